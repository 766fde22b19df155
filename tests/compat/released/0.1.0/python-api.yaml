names:
  contract.backend.Backend:
    is async: false
    members:
      detokenize:
        is async: true
        parameters:
          request: {position: 1}
          self: {position: 0}
        required: [self, request]
      embed:
        is async: true
        parameters:
          request: {position: 1}
          self: {position: 0}
        required: [self, request]
      generate:
        is async: false
        parameters:
          request: {position: 1}
          self: {position: 0}
        required: [self, request]
      info:
        is async: true
        parameters:
          self: {position: 0}
        required: [self]
      rerank:
        is async: true
        parameters:
          request: {position: 1}
          self: {position: 0}
        required: [self, request]
      tokenize:
        is async: true
        parameters:
          request: {position: 1}
          self: {position: 0}
        required: [self, request]
    parameters:
      self: {position: 0}
    required: [self]
  contract.backend.Info:
    fields: [engine, model, pins, capacity, is_batched, fingerprint, adapters, takes_images, chat_template, bos_id, sampling, speculates, signature]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.base.Message:
    fields: []
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.base.NDJSON: {value: application/x-ndjson}
  contract.base.PREFIX: {value: /wakeful/v1}
  contract.chat.ChatMessage:
    fields: [role, content, name, reasoning, tool_calls, tool_call_id]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.chat.Image:
    fields: [url, is_coarse]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.chat.Tool:
    fields: [name, description, parameters, is_strict]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.chat.ToolCall:
    fields: [id, name, arguments]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.chat.Toolbox:
    fields: [tools, choice, only, is_parallel, instructions]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.demand.DEMAND_PATH: {value: /wakeful/v1/demand}
  contract.demand.DemandReport:
    fields: [endpoints]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.demand.EndpointDemand:
    fields: [namespace, name, held, held_s, in_flight, jobs, of_jobs, idle_s, unresponsive]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.demand.INTERNAL_PORT_NAME: {value: internal}
  contract.demand.RECENT_S: {}
  contract.demand.REPORT_INTERVAL_S: {}
  contract.errors.ErrorCode:
    members: {BODY_TIMEOUT: request_timeout, CONTEXT_LENGTH_EXCEEDED: context_length_exceeded, ENDPOINT_FAILED: endpoint_failed, ENDPOINT_PAUSED: endpoint_paused, FORBIDDEN: forbidden, GATEWAY_STARTING: gateway_starting,
      GATEWAY_STOPPING: gateway_stopping, HOLD_TIMEOUT: hold_timeout, INTERNAL: internal_error, INVALID_REQUEST: invalid_request, METHOD_NOT_ALLOWED: method_not_allowed, MODEL_NOT_FOUND: model_not_found,
      NOT_FOUND: not_found, NOT_SUPPORTED: not_supported, QUEUE_FULL: queue_full, RATE_LIMITED: rate_limit_exceeded, REPLICA_BUSY: replica_busy, REPLICA_LOST: replica_lost, STORE_UNAVAILABLE: store_unavailable,
      TOO_LARGE: request_too_large, UNAUTHENTICATED: invalid_api_key, UPSTREAM_ERROR: upstream_error, UPSTREAM_RATE_LIMITED: upstream_rate_limited}
  contract.errors.Failure:
    fields: [reason, message]
    members:
      from_termination_log:
        is async: false
        parameters:
          cls: {position: 0}
          text: {position: 1}
        required: [cls, text]
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.errors.FatalError:
    is async: false
    members: {}
    parameters:
      message: {position: 2}
      reason: {position: 1}
      self: {position: 0}
    required: [self, reason, message]
  contract.errors.Problem:
    fields: [code, message, field, retry_after_s]
    members:
      http_status: {}
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.errors.RequestError:
    is async: false
    members:
      from_problem:
        is async: false
        parameters:
          cls: {position: 0}
          problem: {position: 1}
        required: [cls, problem]
    parameters:
      code: {position: 1}
      field: {default: null}
      message: {position: 2}
      retry_after_s: {default: null}
      self: {position: 0}
    required: [self, code, message]
  contract.generation.Aborted:
    fields: [type, problem]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.generation.Alternatives: {}
  contract.generation.Candidate:
    fields: [id, text, partial_bytes, is_special, logprob]
    members:
      of:
        is async: false
        parameters:
          cls: {position: 0}
          is_special: {position: 3}
          raw: {position: 2}
          token: {position: 1}
        required: [cls, token, raw, is_special]
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
      utf8: {}
  contract.generation.Constraint:
    fields: [kind, source]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.generation.Event: {}
  contract.generation.FinishReason:
    members: {EOS: eos, FILTERED: content_filter, LENGTH: length, STOP: stop, TOOL_CALLS: tool_calls}
  contract.generation.Finished:
    fields: [type, reason, stop, completion_tokens, late_prompt_tokens, reasoning_tokens, cached_tokens, queue_s, prefill_s, decode_s]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.generation.GenerateRequest:
    fields: [prompt, infill, add_special_tokens, parses_special_tokens, messages, toolbox, continues_last_message, template_options, columns, keep_last, sampling, dialect_sampling, max_tokens, dialect_max_tokens,
      stop, stop_token_ids, ignore_eos, constraint, adapter, adapter_scale, logprobs, odds_after_sampling, prompt_logprobs, produced, extras]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.generation.Infill:
    fields: [prefix, suffix, files]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.generation.Input:
    fields: [prompt, infill, add_special_tokens, parses_special_tokens, messages, toolbox, continues_last_message, template_options, columns, keep_last]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.generation.LEAST_LOGPROB: {}
  contract.generation.MAX_ALTERNATIVES: {}
  contract.generation.Odds:
    fields: [chosen, top]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.generation.Piece:
    fields: [id, text, partial_bytes, is_special]
    members:
      of:
        is async: false
        parameters:
          cls: {position: 0}
          is_special: {position: 3}
          raw: {position: 2}
          token: {position: 1}
        required: [cls, token, raw, is_special]
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
      utf8: {}
  contract.generation.PromptScored:
    fields: [type, tokens]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.generation.SourceFile:
    fields: [name, text]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.generation.Started:
    fields: [type, prompt_tokens, seed, sampling, is_truncated]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.generation.Token:
    fields: [type, index, id, text, reasoning, tool_calls, odds, is_last]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.generation.ToolCallDelta:
    fields: [index, id, name, arguments]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.generation.WireEvent: {}
  contract.launching.END: {}
  contract.launching.PORT_VARIABLE: {value: WAKEFUL_WORKER_PORT}
  contract.launching.PROGRAMS: {}
  contract.launching.command:
    is async: false
    parameters:
      engine: {position: 0}
    required: [engine]
  contract.launching.is_installed:
    is async: false
    parameters:
      engine: {position: 0}
    required: [engine]
  contract.launching.order:
    is async: false
    parameters:
      arguments: {position: 0}
      variables: {position: 1}
    required: [arguments, variables]
  contract.limits.Limits:
    fields: [max_body_bytes, max_json_depth, max_messages, max_parts, max_stop_strings, max_stop_length, max_choices, max_sequences, max_input_tokens, max_top_n_tokens, max_biases, max_bad_words, max_prompt_logprobs,
      max_step_seconds, max_rank_silence_seconds, max_inputs, max_tools, max_grammar_bytes, max_grammar_seconds, max_images, max_image_pixels, max_image_bytes, max_fetch_seconds]
    members: {}
  contract.replica.Assignment:
    fields: [endpoint, settings, pins]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.replica.DETOKENIZE_PATH: {value: /wakeful/v1/detokenize}
  contract.replica.DRAINED_PATH: {value: /drained}
  contract.replica.EMBED_PATH: {value: /wakeful/v1/embed}
  contract.replica.EXTERNAL_KEY_VARIABLE: {value: WAKEFUL_EXTERNAL_API_KEY}
  contract.replica.GENERATE_PATH: {value: /wakeful/v1/generate}
  contract.replica.HEARTBEAT_INTERVAL_S: {}
  contract.replica.Outcome:
    fields: [result, problem]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.replica.RERANK_PATH: {value: /wakeful/v1/rerank}
  contract.replica.RUN_PATH: {value: /wakeful/v1/run}
  contract.replica.ReplicaState:
    fields: [stage, download, info, trouble, startup]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.replica.Result: {}
  contract.replica.RuntimeSettings:
    fields: [model, engine, engine_args, external, revision, quantize, dtype, max_context, speculate, rope_scaling, adapters, chat_template, prompt, defaults, trust_remote_code, gpus]
    members:
      of:
        is async: false
        parameters:
          cls: {position: 0}
          spec: {position: 1}
        required: [cls, spec]
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.replica.SETTINGS_PATH: {value: /wakeful/v1/settings}
  contract.replica.STATE_PATH: {value: /wakeful/v1/state}
  contract.replica.Stage:
    members: {DOWNLOADING: downloading, DRAINING: draining, LOADING: loading, READY: ready, SPENT: spent, STANDBY: standby, STARTING: starting}
  contract.replica.Startup:
    fields: [age_s, standby, import_s, load_s, first_token_s, is_over]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.replica.TOKENIZE_PATH: {value: /wakeful/v1/tokenize}
  contract.replica.WAIT_QUERY: {value: wait}
  contract.replica.WAIT_S: {}
  contract.replica.WARM_PATH: {value: /warm}
  contract.replica.pin_name:
    is async: false
    parameters:
      repository: {position: 0}
      revision: {position: 1}
    required: [repository, revision]
  contract.running.Chunk:
    fields: [type, output]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.running.Progress:
    fields: [type, output]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.running.Returned:
    fields: [type, output, error]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.running.RunEvent: {}
  contract.running.RunRequest:
    fields: [id, input, extras]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.running.Taken:
    fields: [type, capacity]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.running.WireRunEvent: {}
  contract.sampling.MAX_INT32: {}
  contract.sampling.Sampling:
    fields: [temperature, top_k, top_p, min_p, typical_p, seed, repetition_penalty, frequency_penalty, presence_penalty, penalty_window, mirostat, mirostat_tau, mirostat_eta, logit_bias, text_bias, bad_words,
      min_tokens, watermark]
    members:
      filled_from:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.sampling.Share: {}
  contract.sampling.TokenId: {}
  contract.scoring.FOLDER_VARIABLE: {value: WAKEFUL_SCORING_DIR}
  contract.scoring.ORDER: {value: order.json}
  contract.scoring.REPORT: {value: report.json}
  contract.scoring.command:
    is async: false
    parameters: {}
    required: []
  contract.scoring.leave_note:
    is async: false
    parameters:
      note: {position: 1}
      path: {position: 0}
    required: [path, note]
  contract.scoring.read_note:
    is async: false
    parameters:
      path: {position: 0}
    required: [path]
  contract.signature.Signature:
    fields: [columns, params]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.signing.AssignmentVerifier:
    is async: false
    members:
      check:
        is async: false
        parameters:
          authorization: {position: 1}
          body: {position: 2}
          self: {position: 0}
        required: [self, authorization, body]
    parameters:
      clock: {position: 3}
      operator_key: {position: 1}
      pod_uid: {position: 2}
      self: {position: 0}
    required: [self, operator_key, pod_uid]
  contract.signing.OPERATOR_KEY_VARIABLE: {value: WAKEFUL_OPERATOR_KEY}
  contract.signing.Signer:
    is async: false
    members:
      assignment_headers:
        is async: false
        parameters:
          body: {position: 2}
          pod_uid: {position: 1}
          self: {position: 0}
        required: [self, pod_uid, body]
      from_pem:
        is async: false
        parameters:
          cls: {position: 0}
          pem: {position: 1}
        required: [cls, pem]
      generate:
        is async: false
        parameters:
          cls: {position: 0}
        required: [cls]
      headers:
        is async: false
        parameters:
          pod_uid: {position: 1}
          self: {position: 0}
        required: [self, pod_uid]
      public_key: {}
      to_pem:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
    parameters:
      clock: {position: 2}
      key: {position: 1}
      self: {position: 0}
    required: [self, key]
  contract.signing.Verifier:
    is async: false
    members:
      check:
        is async: false
        parameters:
          authorization: {position: 1}
          self: {position: 0}
        required: [self, authorization]
    parameters:
      clock: {position: 3}
      pod_uid: {position: 2}
      public_key: {position: 1}
      self: {position: 0}
    required: [self, public_key, pod_uid]
  contract.tokens.DetokenizeRequest:
    fields: [tokens]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.tokens.Detokenized:
    fields: [text]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.tokens.PlacedPiece:
    fields: [id, text, partial_bytes, is_special, start, end]
    members:
      of:
        is async: false
        parameters:
          cls: {position: 0}
          is_special: {position: 3}
          raw: {position: 2}
          token: {position: 1}
        required: [cls, token, raw, is_special]
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
      utf8: {}
  contract.tokens.TokenizeRequest:
    fields: [prompt, infill, add_special_tokens, parses_special_tokens, messages, toolbox, continues_last_message, template_options, columns, keep_last]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.tokens.Tokenized:
    fields: [text, tokens]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.urls.UrlRule:
    fields: [url_allow_list]
    members:
      allows:
        is async: false
        parameters:
          address: {position: 2}
          host: {position: 1}
          self: {position: 0}
        required: [self, host, address]
  contract.urls.check:
    is async: false
    parameters:
      rule: {position: 1}
      url: {position: 0}
    required: [url, rule]
  contract.urls.fetch:
    is async: true
    parameters:
      max_bytes: {}
      rule: {default: null}
      timeout_s: {}
      url: {position: 0}
    required: [url, max_bytes, timeout_s]
  contract.urls.is_public:
    is async: false
    parameters:
      address: {position: 0}
    required: [address]
  contract.urls.post:
    is async: true
    parameters:
      document: {position: 1}
      rule: {}
      timeout_s: {}
      url: {position: 0}
    required: [url, document, timeout_s, rule]
  contract.vectors.EmbedRequest:
    fields: [inputs, normalize, dimensions, truncate, adapter, extras]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.vectors.Embeddings:
    fields: [vectors, prompt_tokens]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.vectors.Ranking:
    fields: [scores, prompt_tokens]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  contract.vectors.RerankRequest:
    fields: [query, documents, truncate, squashes]
    members:
      to_line:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.base.Count: {}
  resource.base.KubeModel:
    fields: []
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.base.LARGEST_QUANTITY: {}
  resource.base.Manifest: {}
  resource.base.Quantity: {}
  resource.base.Seconds: {}
  resource.base.cel:
    is async: false
    parameters: {}
    required: []
  resource.base.matching:
    is async: false
    parameters:
      pattern: {position: 0}
      rule: {position: 1}
    required: [pattern, rule]
  resource.base.parse_duration:
    is async: false
    parameters:
      value: {position: 0}
    required: [value]
  resource.base.parse_quantity:
    is async: false
    parameters:
      value: {position: 0}
    required: [value]
  resource.choice.Choice:
    is async: false
    members:
      engine: {}
      reason: {}
    parameters:
      _cls: {position: 0}
      engine: {position: 1}
      reason: {position: 2}
    required: [_cls, engine, reason]
  resource.choice.Row:
    is async: false
    members:
      applies: {}
      engine: {}
      reason: {}
      when: {}
    parameters:
      _cls: {position: 0}
      applies: {position: 2}
      engine: {position: 3}
      reason: {position: 4}
      when: {position: 1}
    required: [_cls, when, applies, engine, reason]
  resource.choice.TABLE: {}
  resource.choice.Wish:
    is async: false
    members:
      gpus: {}
      has_adapters_or_draft: {}
      has_cuda: {}
      model: {}
      quantize: {}
    parameters:
      _cls: {position: 0}
      gpus: {position: 3}
      has_adapters_or_draft: {position: 5}
      has_cuda: {position: 4}
      model: {position: 1}
      quantize: {position: 2}
    required: [_cls, model, quantize, gpus, has_cuda, has_adapters_or_draft]
  resource.choice.choose_engine:
    is async: false
    parameters:
      has_cuda: {default: true}
      spec: {position: 0}
    required: [spec]
  resource.endpoint.InferenceEndpoint:
    fields: [api_version, kind, metadata, spec, status]
    members:
      key: {}
      target_concurrency: {}
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.endpoint.Metadata:
    fields: [name, namespace, uid, generation, creation_timestamp, deletion_timestamp]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.engines.ApiKeyReference:
    fields: [name, key]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.engines.ENGINE_RULES: {}
  resource.engines.Engine:
    members: {AUTO: auto, BUILTIN: builtin, EXTERNAL: external, HANDLER: handler, LLAMACPP: llamacpp, VLLM: vllm}
  resource.engines.External:
    fields: [url, api_key_secret_ref]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.engines.FOR_REPLICAS: {}
  resource.engines.IS_HANDLER: {value: self.engine == 'handler'}
  resource.engines.SERVERS: {}
  resource.engines.check_engine:
    is async: false
    parameters:
      spec: {position: 0}
    required: [spec]
  resource.engines.first_set:
    is async: false
    parameters:
      names: {position: 1}
      spec: {position: 0}
    required: [spec, names]
  resource.engines.model_starts_with:
    is async: false
    parameters: {}
    required: []
  resource.mistakes.FieldPath: {}
  resource.mistakes.Mistake:
    is async: false
    members:
      cause: {}
      path: {}
    parameters:
      _cls: {position: 0}
      cause: {position: 2}
      path: {position: 1}
    required: [_cls, path, cause]
  resource.mistakes.Root: {}
  resource.mistakes.describe_mistakes:
    is async: false
    parameters:
      error: {position: 0}
      root: {position: 1}
    required: [error]
  resource.mistakes.dotted:
    is async: false
    parameters:
      path: {position: 0}
    required: [path]
  resource.mistakes.field_names:
    is async: false
    parameters:
      path: {position: 0}
      root: {position: 1}
    required: [path]
  resource.mistakes.nearest:
    is async: false
    parameters:
      cutoff: {default: 0.6, position: 2}
      names: {position: 1}
      word: {position: 0}
    required: [word, names]
  resource.mistakes.unknown_field:
    is async: false
    parameters:
      path: {position: 0}
      root: {position: 2}
      siblings: {position: 1}
    required: [path, siblings]
  resource.names.API_VERSION: {value: wakeful.dev/v1alpha1}
  resource.names.CLAIMED_AT: {value: wakeful.dev/claimed-at}
  resource.names.CLAIMED_FROM: {value: wakeful.dev/claimed-from}
  resource.names.COMPONENT_LABEL: {value: app.kubernetes.io/component}
  resource.names.ENDPOINT_LABEL: {value: wakeful.dev/endpoint}
  resource.names.EndpointKey:
    is async: false
    members:
      name: {}
      namespace: {}
      of_child:
        is async: false
        parameters:
          cls: {position: 0}
          manifest: {position: 1}
        required: [cls, manifest]
      of_endpoint:
        is async: false
        parameters:
          cls: {position: 0}
          manifest: {position: 1}
        required: [cls, manifest]
    parameters:
      _cls: {position: 0}
      name: {position: 2}
      namespace: {position: 1}
    required: [_cls, namespace, name]
  resource.names.GROUP: {value: wakeful.dev}
  resource.names.KIND: {value: InferenceEndpoint}
  resource.names.Key: {}
  resource.names.MANAGED_BY_LABEL: {value: app.kubernetes.io/managed-by}
  resource.names.NAME_PATTERN: {value: '^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$'}
  resource.names.NAME_RULE: {value: 'a name is at most 63 lower-case letters, digits and hyphens, with no dots'}
  resource.names.PLURAL: {value: inferenceendpoints}
  resource.names.POOL_KIND: {value: StandbyPool}
  resource.names.POOL_LABEL: {value: wakeful.dev/pool}
  resource.names.POOL_PLURAL: {value: standbypools}
  resource.names.PoolKey:
    is async: false
    members:
      of_child:
        is async: false
        parameters:
          cls: {position: 0}
          manifest: {position: 1}
        required: [cls, manifest]
      of_pool:
        is async: false
        parameters:
          cls: {position: 0}
          manifest: {position: 1}
        required: [cls, manifest]
    parameters:
      name: {position: 2}
      namespace: {position: 1}
      self: {position: 0}
    required: [self, namespace, name]
  resource.names.REVISION_LABEL: {value: wakeful.dev/revision}
  resource.names.SHAPE: {value: wakeful.dev/shape}
  resource.names.VERSION: {value: v1alpha1}
  resource.pod.EnvFrom:
    fields: [prefix, secret_ref, config_map_ref]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.pod.EnvSource:
    fields: [secret_key_ref, config_map_key_ref, field_ref]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.pod.EnvVar:
    fields: [name, value, value_from]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.pod.FieldReference:
    fields: [field_path]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.pod.KeyReference:
    fields: [name, optional, key]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.pod.OUR_VARIABLES: {}
  resource.pod.OptionalReference:
    fields: [name, optional]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.pod.PodOptions:
    fields: [labels, annotations, node_selector, affinity, tolerations, topology_spread_constraints, priority_class_name, runtime_class_name, service_account_name, run_as_user, image_pull_secrets, volumes]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.pod.Reference:
    fields: [name]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.pod.Resources:
    fields: [requests, limits]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.pod.Text: {}
  resource.pod.Toleration:
    fields: [key, operator, value, effect, toleration_seconds]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.pod.Volume:
    fields: [mount_path, claim, config_map, secret, writable]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.replica.PORT_NAME: {value: http}
  resource.replica.ReplicaPod:
    is async: false
    members:
      from_manifest:
        is async: false
        parameters:
          cls: {position: 0}
          pod: {position: 1}
        required: [cls, pod]
      is_claimed: {}
      is_ready: {}
      is_terminating: {}
      name: {}
      node: {}
      restarts: {}
      revision: {}
      uid: {}
      url: {}
    parameters:
      is_claimed: {default: false, position: 9}
      is_ready: {position: 6}
      is_terminating: {position: 7}
      name: {position: 2}
      node: {position: 5}
      restarts: {position: 8}
      revision: {position: 3}
      self: {position: 0}
      uid: {position: 1}
      url: {position: 4}
    required: [self, uid, name, revision, url, node, is_ready, is_terminating, restarts]
  resource.replica.pod_url:
    is async: false
    parameters:
      pod: {position: 0}
      port_name: {position: 1}
    required: [pod, port_name]
  resource.routing.ALL_TRAFFIC: {}
  resource.routing.Alias: {}
  resource.routing.Name: {}
  resource.routing.Route:
    fields: [endpoint, weight]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.running.Adapter:
    fields: [name, model, revision]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.running.CLAIM_PATTERN: {value: '^pvc://([a-z0-9][-a-z0-9.]*)(?:/(.*))?$'}
  resource.running.CLAIM_RULE: {value: 'a model on a claim is written pvc://claim/path'}
  resource.running.CLAIM_SCHEME: {value: 'pvc://'}
  resource.running.Defaults:
    fields: [temperature, top_k, top_p, min_p, typical_p, repetition_penalty, frequency_penalty, presence_penalty, watermark, max_tokens, stop]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.running.DraftModel:
    fields: [model, revision, tokens]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.running.Dtype:
    members: {AUTO: auto, BFLOAT16: bfloat16, FLOAT16: float16, FLOAT32: float32}
  resource.running.FORMS: {}
  resource.running.GitRevision: {}
  resource.running.ModelName: {}
  resource.running.NOT_ON_THE_HUB: {}
  resource.running.PromptMessage:
    fields: [role, content]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.running.Quantize:
    members: {AWQ: awq, BITSANDBYTES: bitsandbytes, BITSANDBYTES_FP4: bitsandbytes-fp4, BITSANDBYTES_NF4: bitsandbytes-nf4, EETQ: eetq, EXL2: exl2, FP8: fp8, GPTQ: gptq, INT4: int4, INT8: int8, MARLIN: marlin}
  resource.running.REGISTRY_SCHEME: {value: 'models:/'}
  resource.running.REVISION_RULE: {value: 'revision applies to a model from the Hub, not to a claim, a folder, a bucket or a registry'}
  resource.running.RopeScaling:
    fields: [type, factor]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.running.S3_SCHEME: {value: 's3://'}
  resource.running.SpeculatedTokens: {}
  resource.running.Speculation: {}
  resource.running.check_revision:
    is async: false
    parameters:
      model: {position: 0}
      revision: {position: 1}
    required: [model, revision]
  resource.running.claim_and_path:
    is async: false
    parameters:
      model: {position: 0}
    required: [model]
  resource.servers.IS_GGUF: {value: '(has(self.model) && !self.model.startsWith(''models:/'') && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$''))'}
  resource.servers.IS_GGUF_FILE: {value: '(has(self.model) && !self.model.startsWith(''models:/'') && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$''))'}
  resource.servers.LLAMACPP_LACKS: {}
  resource.servers.Lack:
    is async: false
    members:
      advice: {}
      cel: {}
      is_asked_for: {}
      message:
        is async: false
        parameters:
          engine: {position: 1}
          self: {position: 0}
        required: [self, engine]
      subject: {}
    parameters:
      _cls: {position: 0}
      advice: {position: 2}
      cel: {position: 3}
      is_asked_for: {position: 4}
      subject: {position: 1}
    required: [_cls, subject, advice, cel, is_asked_for]
  resource.servers.VLLM_LACKS: {}
  resource.servers.is_gguf:
    is async: false
    parameters:
      model: {position: 0}
    required: [model]
  resource.servers.is_gguf_file:
    is async: false
    parameters:
      model: {position: 0}
    required: [model]
  resource.spec.Autoscaling:
    fields: [min_replicas, max_replicas, target_concurrency, idle_timeout, scale_down_delay, hold_timeout, max_queue]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.spec.EndpointSpec:
    fields: [model, revision, quantize, gpus, scale_to_zero, autoscaling, replicas, engine, image, command, engine_args, external, dtype, max_context, speculate, rope_scaling, adapters, chat_template, prompt,
      defaults, trust_remote_code, aliases, routes, standby_pool, priority, token_secret_ref, resources, env, env_from, pod]
    members:
      has_companion: {}
      has_own_image: {}
      has_replicas: {}
      has_server: {}
      is_handler: {}
      is_paused: {}
      loads_files: {}
      min_replicas: {}
      models: {}
      own_weight: {}
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.spec.TARGET_CONCURRENCY: {}
  resource.spec.TokenReference:
    fields: [name, key]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.standby.PoolCondition:
    fields: [type, status, reason, message, last_transition_time, observed_generation]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.standby.PoolSpec:
    fields: [size, gpus, preload, resources, pod]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.standby.PoolStatus:
    fields: [observed_generation, replicas, ready_replicas, updated_replicas, selector, conditions]
    members:
      condition:
        is async: false
        parameters:
          kind: {position: 1}
          self: {position: 0}
        required: [self, kind]
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.standby.Preload:
    members: {AUTO: auto, TRANSFORMERS: transformers}
  resource.standby.StandbyPool:
    fields: [api_version, kind, metadata, spec, status]
    members:
      key: {}
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.status.Condition:
    fields: [type, status, reason, message, last_transition_time, observed_generation]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.status.Download:
    fields: [done_bytes, total_bytes]
    members:
      percent: {}
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.status.EndpointStatus:
    fields: [phase, url, observed_generation, replicas, ready_replicas, desired_replicas, selector, serving_revision, retiring_revisions, latest_revision, engine, engine_reason, engine_chosen_for, concurrency,
      model, pins, download, cached_on, last_wake_seconds, last_wake, retries, upgrade, routes, conditions]
    members:
      condition:
        is async: false
        parameters:
          kind: {position: 1}
          self: {position: 0}
        required: [self, kind]
      read:
        is async: false
        parameters:
          cls: {position: 0}
          stored: {position: 1}
        required: [cls, stored]
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.status.FailureReason:
    members: {ACCESS_DENIED: AccessDenied, CACHE_FULL: CacheFull, EVICTED: Evicted, GATED_MODEL: GatedModel, GPU_UNAVAILABLE: GPUUnavailable, HANDLER_FAILED: HandlerFailed, HUB_UNREACHABLE: HubUnreachable,
      IMAGE_PULL_FAILED: ImagePullFailed, INVALID_SPEC: InvalidSpec, MODEL_NOT_FOUND: ModelNotFound, OUT_OF_MEMORY: OutOfMemory, POD_REJECTED: PodRejected, REGISTRY_UNREACHABLE: RegistryUnreachable, RUNTIME_CRASHED: RuntimeCrashed,
      SECRET_MISSING: SecretMissing, STORAGE_UNREACHABLE: StorageUnreachable, UNSUPPORTED_MODEL: UnsupportedModel, UNSUPPORTED_QUANTIZATION: UnsupportedQuantization}
  resource.status.LoadedModel:
    fields: [name, commit, task, dtype, quantization, checkpoint_quantization, expanded, original_weight_bytes, weight_bytes, context_length, cache_bytes, shards]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.status.Phase:
    members: {DEGRADED: Degraded, FAILED: Failed, READY: Ready, SLEEPING: Sleeping, STARTING: Starting, WAKING: Waking}
  resource.status.Retry:
    fields: [revision, reason, message, attempts, failed_at, next_at]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.status.RouteState:
    members: {AVAILABLE: Available, FAILED: Failed, LOOP: Loop, MISSING: Missing, PAUSED: Paused, STARTING: Starting}
  resource.status.RouteStatus:
    fields: [endpoint, state]
    members:
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
  resource.status.Task:
    members: {EMBED: embed, GENERATE: generate, RERANK: rerank, RUN: run}
  resource.status.UpgradeState:
    members: {FAILED: Failed, HALTED: Halted, PROVING: Proving, QUEUED: Queued}
  resource.status.WAKE_STAGES: {}
  resource.status.Wake:
    fields: [standby, decide, schedule, start, imports, load, first_token]
    members:
      stages:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
      to_manifest:
        is async: false
        parameters:
          self: {position: 0}
        required: [self]
schema:
  $defs:
    Aborted:
      properties:
        problem: {$ref: '#/$defs/Problem'}
        type: {const: aborted, default: aborted, type: string}
      required: [problem]
      type: object
    Adapter:
      properties:
        model: {maxLength: 1024, minLength: 1, type: string}
        name: {maxLength: 200, pattern: '^[A-Za-z0-9][-A-Za-z0-9_./]*$', type: string}
        revision:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
          default: null
      required: [name, model]
      type: object
    ApiKeyReference:
      properties:
        key: {default: api-key, minLength: 1, type: string}
        name: {minLength: 1, type: string}
      required: [name]
      type: object
    Assignment:
      properties:
        endpoint: {type: string}
        pins:
          additionalProperties: {type: string}
          default: {}
          type: object
        settings: {$ref: '#/$defs/RuntimeSettings'}
      required: [endpoint, settings]
      type: object
    Autoscaling:
      properties:
        holdTimeout: {default: 10m, minimum: 0, pattern: '^(?:(?:([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+|[0-9]+(?:\.[0-9]+)?)$', x-kubernetes-int-or-string: true}
        idleTimeout: {default: 5m, minimum: 0, pattern: '^(?:(?:([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+|[0-9]+(?:\.[0-9]+)?)$', x-kubernetes-int-or-string: true}
        maxQueue:
          anyOf:
          - {ge: 1, type: integer}
          - {type: 'null'}
          default: null
        maxReplicas: {default: 1, ge: 1, le: 1000, type: integer}
        minReplicas:
          anyOf:
          - {ge: 0, le: 1000, type: integer}
          - {type: 'null'}
          default: null
        scaleDownDelay: {default: 1m, minimum: 0, pattern: '^(?:(?:([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d))+|[0-9]+(?:\.[0-9]+)?)$', x-kubernetes-int-or-string: true}
        targetConcurrency:
          anyOf:
          - {ge: 1, type: integer}
          - {type: 'null'}
          default: null
      type: object
      x-kubernetes-validations:
      - {rule: '!has(self.minReplicas) || self.minReplicas <= self.maxReplicas'}
    Candidate:
      properties:
        id: {type: integer}
        is_special: {default: false, type: boolean}
        logprob:
          anyOf:
          - {type: number}
          - {type: 'null'}
          default: null
        partial_bytes:
          anyOf:
          - items: {type: integer}
            type: array
          - {type: 'null'}
          default: null
        text: {type: string}
      required: [id, text]
      type: object
    ChatMessage:
      properties:
        content:
          anyOf:
          - {type: string}
          - items:
              anyOf:
              - {type: string}
              - {$ref: '#/$defs/Image'}
            type: array
          default: ''
        name:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        reasoning:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        role:
          enum: [system, user, assistant, tool]
          type: string
        tool_call_id:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        tool_calls:
          default: []
          items: {$ref: '#/$defs/ToolCall'}
          type: array
      required: [role]
      type: object
    Chunk:
      properties:
        output: {default: null}
        type: {const: chunk, default: chunk, type: string}
      type: object
    Condition:
      properties:
        lastTransitionTime: {format: date-time, type: string}
        message: {type: string}
        observedGeneration:
          anyOf:
          - {type: integer}
          - {type: 'null'}
          default: null
        reason: {type: string}
        status:
          enum: ['True', 'False', Unknown]
          type: string
        type: {type: string}
      required: [type, status, reason, message, lastTransitionTime]
      type: object
    Constraint:
      properties:
        kind:
          enum: [json, regex, gbnf]
          type: string
        source: {type: string}
      required: [kind, source]
      type: object
    Defaults:
      properties:
        frequencyPenalty:
          anyOf:
          - {maximum: 2, minimum: -2, type: number}
          - {type: 'null'}
          default: null
        maxTokens:
          anyOf:
          - {ge: 1, le: 2147483647, type: integer}
          - {type: 'null'}
          default: null
        minP:
          anyOf:
          - {maximum: 1, minimum: 0, type: number}
          - {type: 'null'}
          default: null
        presencePenalty:
          anyOf:
          - {maximum: 2, minimum: -2, type: number}
          - {type: 'null'}
          default: null
        repetitionPenalty:
          anyOf:
          - {maximum: 100, minimum: 0.01, type: number}
          - {type: 'null'}
          default: null
        stop:
          anyOf:
          - items: {maxLength: 1024, minLength: 1, type: string}
            maxItems: 64
            type: array
          - {type: 'null'}
          default: null
        temperature:
          anyOf:
          - {maximum: 1000, minimum: 0, type: number}
          - {type: 'null'}
          default: null
        topK:
          anyOf:
          - {ge: 0, le: 2147483647, type: integer}
          - {type: 'null'}
          default: null
        topP:
          anyOf:
          - {maximum: 1, minimum: 0, type: number}
          - {type: 'null'}
          default: null
        typicalP:
          anyOf:
          - {maximum: 1, minimum: 0, type: number}
          - {type: 'null'}
          default: null
        watermark:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
          default: null
      type: object
    DemandReport:
      properties:
        endpoints:
          default: []
          items: {$ref: '#/$defs/EndpointDemand'}
          type: array
      type: object
    DetokenizeRequest:
      properties:
        tokens:
          items: {maximum: 2147483647, minimum: 0, type: integer}
          type: array
      required: [tokens]
      type: object
    Detokenized:
      properties:
        text: {type: string}
      required: [text]
      type: object
    Download:
      properties:
        doneBytes: {type: integer}
        totalBytes: {type: integer}
      required: [doneBytes, totalBytes]
      type: object
    DraftModel:
      properties:
        model: {maxLength: 1024, minLength: 1, type: string}
        revision:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
          default: null
        tokens: {default: 4, ge: 1, le: 16, type: integer}
      required: [model]
      type: object
    Dtype:
      enum: [auto, bfloat16, float16, float32]
      type: string
    EmbedRequest:
      properties:
        adapter:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        dimensions:
          anyOf:
          - {minimum: 1, type: integer}
          - {type: 'null'}
          default: null
        extras:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
          default: null
        inputs:
          items:
            anyOf:
            - {type: string}
            - items: {maximum: 2147483647, minimum: 0, type: integer}
              type: array
          minItems: 1
          type: array
        normalize:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
          default: null
        truncate: {default: false, type: boolean}
      required: [inputs]
      type: object
    Embeddings:
      properties:
        prompt_tokens: {type: integer}
        vectors:
          items:
            items: {type: number}
            type: array
          type: array
      required: [vectors, prompt_tokens]
      type: object
    EndpointDemand:
      properties:
        held: {default: 0, type: integer}
        held_s: {default: 0, type: number}
        idle_s: {default: 0, type: number}
        in_flight:
          additionalProperties: {type: integer}
          default: {}
          type: object
        jobs: {default: 0, type: integer}
        name: {type: string}
        namespace: {type: string}
        of_jobs: {default: 0, type: integer}
        unresponsive:
          default: []
          items: {type: string}
          type: array
      required: [namespace, name]
      type: object
    EndpointSpec:
      properties:
        adapters:
          default: []
          items: {$ref: '#/$defs/Adapter'}
          maxItems: 64
          type: array
        aliases:
          default: []
          items: {maxLength: 200, pattern: '^[A-Za-z0-9][-A-Za-z0-9_./@]*$', type: string}
          maxItems: 32
          type: array
        autoscaling:
          $ref: '#/$defs/Autoscaling'
          default: {}
        chatTemplate:
          anyOf:
          - {maxLength: 32768, minLength: 1, type: string}
          - {type: 'null'}
          default: null
        command:
          anyOf:
          - items: {type: string}
            maxItems: 256
            minItems: 1
            type: array
          - {type: 'null'}
          default: null
        defaults:
          $ref: '#/$defs/Defaults'
          default: {frequencyPenalty: null, maxTokens: null, minP: null, presencePenalty: null, repetitionPenalty: null, stop: null, temperature: null, topK: null, topP: null, typicalP: null, watermark: null}
        dtype: {$ref: '#/$defs/Dtype', default: auto}
        engine: {$ref: '#/$defs/Engine', default: auto}
        engineArgs:
          default: []
          items: {type: string}
          maxItems: 256
          type: array
        env:
          default: []
          items: {$ref: '#/$defs/EnvVar'}
          maxItems: 128
          type: array
        envFrom:
          default: []
          items: {$ref: '#/$defs/EnvFrom'}
          type: array
        external:
          anyOf:
          - {$ref: '#/$defs/External'}
          - {type: 'null'}
          default: null
        gpus: {default: 0, ge: 0, le: 64, type: integer}
        image:
          anyOf:
          - {maxLength: 1024, pattern: ^\S+$, type: string}
          - {type: 'null'}
          default: null
        maxContext:
          anyOf:
          - {ge: 2, type: integer}
          - {type: 'null'}
          default: null
        model:
          anyOf:
          - {maxLength: 1024, minLength: 1, type: string}
          - {type: 'null'}
          default: null
        pod:
          $ref: '#/$defs/PodOptions'
          default:
            affinity: {}
            annotations: {}
            imagePullSecrets: []
            labels: {}
            nodeSelector: {}
            priorityClassName: null
            runAsUser: null
            runtimeClassName: null
            serviceAccountName: null
            tolerations: []
            topologySpreadConstraints: []
            volumes: []
        priority: {default: 0, ge: -1000000, le: 1000000, type: integer}
        prompt:
          default: []
          items: {$ref: '#/$defs/PromptMessage'}
          maxItems: 64
          type: array
        quantize:
          anyOf:
          - {$ref: '#/$defs/Quantize'}
          - {type: 'null'}
          default: null
        replicas:
          anyOf:
          - {ge: 0, le: 1000, type: integer}
          - {type: 'null'}
          default: null
        resources:
          $ref: '#/$defs/Resources'
          default:
            limits: {}
            requests: {}
        revision:
          anyOf:
          - {maxLength: 255, minLength: 1, type: string}
          - {type: 'null'}
          default: null
        ropeScaling:
          anyOf:
          - {$ref: '#/$defs/RopeScaling'}
          - {type: 'null'}
          default: null
        routes:
          default: []
          items: {$ref: '#/$defs/Route'}
          maxItems: 16
          type: array
        scaleToZero: {default: true, type: boolean}
        speculate:
          anyOf:
          - oneOf:
            - {ge: 0, le: 16, type: integer}
            - {$ref: '#/$defs/DraftModel'}
          - {type: 'null'}
          default: null
        standbyPool:
          anyOf:
          - {pattern: '^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$', type: string}
          - {type: 'null'}
          default: null
        tokenSecretRef:
          anyOf:
          - {$ref: '#/$defs/TokenReference'}
          - {type: 'null'}
          default: null
        trustRemoteCode: {default: false, type: boolean}
      type: object
      x-kubernetes-validations:
      - {rule: self.scaleToZero || !has(self.autoscaling.minReplicas) || self.autoscaling.minReplicas > 0}
      - {rule: '!has(self.revision) || !(has(self.model) && (self.model.startsWith(''pvc://'') || self.model.startsWith(''s3://'') || self.model.startsWith(''models:/'') || self.model.startsWith(''/'')))'}
      - {rule: '!(has(self.model) && (self.model.startsWith(''pvc://''))) || self.model.matches(''^pvc://([a-z0-9][-a-z0-9.]*)(?:/(.*))?$'')'}
      - {rule: '!(has(self.model) && (self.model.startsWith(''s3://''))) || self.model.matches(''^s3://[^/ ]+(/.*)?$'')'}
      - {rule: '!(has(self.model) && (self.model.startsWith(''models:/''))) || self.model.matches(''^models:/[^/@]+[/@][^/@]+$'')'}
      - {rule: '!has(self.adapters) || self.adapters.all(a, self.adapters.exists_one(b, b.name == a.name))'}
      - {rule: 'has(self.model) || self.engine == ''handler'' || has(self.routes) && self.routes.map(r, r.weight).sum() >= 100'}
      - {rule: '!has(self.routes) || self.routes.map(r, r.weight).sum() <= 100'}
      - {rule: '!has(self.routes) || self.routes.all(a, self.routes.exists_one(b, b.endpoint == a.endpoint))'}
      - {rule: '!has(self.aliases) || self.aliases.all(a, self.aliases.exists_one(b, b == a))'}
      - {rule: has(self.model) || self.engine == 'handler' || !has(self.routes) || !has(self.revision) && !has(self.quantize) && !has(self.ropeScaling) && !has(self.chatTemplate) && !has(self.tokenSecretRef)
          && (!has(self.adapters) || size(self.adapters) == 0) && self.dtype == 'auto' && !self.trustRemoteCode && !has(self.maxContext) && !has(self.defaults) && (!has(self.prompt) || size(self.prompt)
          == 0) && self.gpus == 0 && !has(self.standbyPool) && self.engine == 'auto' && self.priority == 0}
      - {rule: '!(self.engine == ''handler'') || has(self.image) || has(self.command)'}
      - {rule: self.engine == 'handler' || !has(self.command)}
      - {rule: 'has(self.image) || !has(self.pod) || !has(self.pod.runAsUser) || (self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'') && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$'')))
          || (self.engine == ''vllm'')'}
      - {rule: 'self.engine == ''handler'' || !has(self.image) || (self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'') && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$'')))
          || (self.engine == ''vllm'') || self.engine == ''auto'' && (has(self.model) && (self.model.startsWith(''models:/'')))'}
      - {rule: '!has(self.image) || !(has(self.model) && (self.model.startsWith(''models:/''))) || !has(self.revision) && !has(self.quantize) && !has(self.ropeScaling) && !has(self.chatTemplate) && !has(self.tokenSecretRef)
          && (!has(self.adapters) || size(self.adapters) == 0) && self.dtype == ''auto'' && !self.trustRemoteCode && !has(self.maxContext) && !has(self.defaults) && (!has(self.prompt) || size(self.prompt)
          == 0)'}
      - {rule: '(!has(self.engineArgs) || size(self.engineArgs) == 0) || (self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'') && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$'')))
          || (self.engine == ''vllm'')'}
      - {rule: '!(self.engine in [''builtin'', ''vllm'']) || !(has(self.model) && !self.model.startsWith(''models:/'') && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$''))'}
      - {rule: '!has(self.quantize) || self.quantize != ''exl2'''}
      - {rule: '!(has(self.model) && self.model.startsWith(''models:/'')) || !(self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'') && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$'')))'}
      - {rule: '!(has(self.defaults) && has(self.defaults.watermark) && self.defaults.watermark) || !(self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'')
          && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$'')))'}
      - {rule: '!(has(self.quantize)) || !(self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'') && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$'')))'}
      - {rule: '!(self.dtype != ''auto'') || !(self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'') && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$'')))'}
      - {rule: '!(self.trustRemoteCode) || !(self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'') && self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$'')))'}
      - {rule: '!(has(self.ropeScaling) && self.ropeScaling.type == ''dynamic'') || !(self.engine == ''llamacpp'' || self.engine == ''auto'' && (has(self.model) && !self.model.startsWith(''models:/'') &&
          self.model.matches(''(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$|[-_]gguf/?$'')))'}
      - {rule: '!(has(self.model) && self.model.startsWith(''models:/'')) || !(self.engine == ''vllm'')'}
      - {rule: '!(has(self.defaults) && has(self.defaults.watermark) && self.defaults.watermark) || !(self.engine == ''vllm'')'}
      - {rule: '!(has(self.quantize) && self.quantize in [''int8'', ''int4'', ''eetq'', ''bitsandbytes'', ''bitsandbytes-nf4'', ''bitsandbytes-fp4'']) || !(self.engine == ''vllm'')'}
      - {rule: '!(has(self.defaults) && has(self.defaults.typicalP) && self.defaults.typicalP < 1.0) || !(self.engine == ''vllm'')'}
      - {rule: self.engine == 'external' || !has(self.external)}
      - {rule: '!(self.engine == ''external'') || has(self.external) || (has(self.model) && (self.model.startsWith(''models:/'')))'}
      - {rule: '!(self.engine == ''external'') || !(has(self.model) && (self.model.startsWith(''pvc://'') || self.model.startsWith(''s3://'')))'}
      - {rule: self.engine != 'external' || !has(self.revision)}
      - {rule: self.engine != 'external' || !has(self.quantize)}
      - {rule: self.engine != 'external' || !has(self.ropeScaling)}
      - {rule: self.engine != 'external' || !has(self.chatTemplate)}
      - {rule: self.engine != 'external' || !has(self.tokenSecretRef)}
      - {rule: self.engine != 'external' || (!has(self.adapters) || size(self.adapters) == 0)}
      - {rule: self.engine != 'external' || self.dtype == 'auto'}
      - {rule: self.engine != 'external' || !self.trustRemoteCode}
      - {rule: self.engine != 'external' || self.gpus == 0}
      - {rule: self.engine != 'handler' || !has(self.model)}
      - {rule: self.engine != 'handler' || !has(self.revision)}
      - {rule: self.engine != 'handler' || !has(self.quantize)}
      - {rule: self.engine != 'handler' || !has(self.ropeScaling)}
      - {rule: self.engine != 'handler' || !has(self.chatTemplate)}
      - {rule: self.engine != 'handler' || !has(self.tokenSecretRef)}
      - {rule: self.engine != 'handler' || (!has(self.adapters) || size(self.adapters) == 0)}
      - {rule: self.engine != 'handler' || self.dtype == 'auto'}
      - {rule: self.engine != 'handler' || !self.trustRemoteCode}
      - {rule: self.engine != 'handler' || !has(self.maxContext)}
      - {rule: self.engine != 'handler' || !has(self.defaults)}
      - {rule: self.engine != 'handler' || (!has(self.prompt) || size(self.prompt) == 0)}
    EndpointStatus:
      properties:
        cachedOn:
          anyOf:
          - items: {type: string}
            type: array
          - {type: 'null'}
          default: null
        concurrency:
          anyOf:
          - {type: integer}
          - {type: 'null'}
          default: null
        conditions:
          default: []
          items: {$ref: '#/$defs/Condition'}
          type: array
          x-kubernetes-list-map-keys: [type]
          x-kubernetes-list-type: map
        desiredReplicas: {default: 0, type: integer}
        download:
          anyOf:
          - {$ref: '#/$defs/Download'}
          - {type: 'null'}
          default: null
        engine:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        engineChosenFor:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        engineReason:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        lastWake:
          anyOf:
          - {$ref: '#/$defs/Wake'}
          - {type: 'null'}
          default: null
        lastWakeSeconds:
          anyOf:
          - {type: number}
          - {type: 'null'}
          default: null
        latestRevision:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        model:
          anyOf:
          - {$ref: '#/$defs/LoadedModel'}
          - {type: 'null'}
          default: null
        observedGeneration:
          anyOf:
          - {type: integer}
          - {type: 'null'}
          default: null
        phase:
          anyOf:
          - {$ref: '#/$defs/Phase'}
          - {type: 'null'}
          default: null
        pins:
          anyOf:
          - additionalProperties: {type: string}
            type: object
          - {type: 'null'}
          default: null
        readyReplicas: {default: 0, type: integer}
        replicas: {default: 0, type: integer}
        retiringRevisions:
          anyOf:
          - items: {type: string}
            type: array
          - {type: 'null'}
          default: null
        retries:
          anyOf:
          - items: {$ref: '#/$defs/Retry'}
            type: array
          - {type: 'null'}
          default: null
        routes:
          anyOf:
          - items: {$ref: '#/$defs/RouteStatus'}
            type: array
          - {type: 'null'}
          default: null
        selector:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        servingRevision:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        upgrade:
          anyOf:
          - {$ref: '#/$defs/UpgradeState'}
          - {type: 'null'}
          default: null
        url:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
      type: object
    Engine:
      enum: [auto, builtin, llamacpp, vllm, external, handler]
      type: string
    EnvFrom:
      properties:
        configMapRef:
          anyOf:
          - {$ref: '#/$defs/OptionalReference'}
          - {type: 'null'}
          default: null
        prefix:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        secretRef:
          anyOf:
          - {$ref: '#/$defs/OptionalReference'}
          - {type: 'null'}
          default: null
      type: object
    EnvSource:
      properties:
        configMapKeyRef:
          anyOf:
          - {$ref: '#/$defs/KeyReference'}
          - {type: 'null'}
          default: null
        fieldRef:
          anyOf:
          - {$ref: '#/$defs/FieldReference'}
          - {type: 'null'}
          default: null
        secretKeyRef:
          anyOf:
          - {$ref: '#/$defs/KeyReference'}
          - {type: 'null'}
          default: null
      type: object
    EnvVar:
      properties:
        name: {maxLength: 253, minLength: 1, type: string}
        value:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        valueFrom:
          anyOf:
          - {$ref: '#/$defs/EnvSource'}
          - {type: 'null'}
          default: null
      required: [name]
      type: object
      x-kubernetes-validations:
      - {rule: '!(self.name.upperAscii() in [''WAKEFUL_SETTINGS'', ''WAKEFUL_PINS'', ''WAKEFUL_POD_UID'', ''WAKEFUL_PUBLIC_KEY'', ''WAKEFUL_DRAIN_SECONDS'', ''WAKEFUL_HOST'', ''WAKEFUL_PORT'', ''WAKEFUL_CACHE_DIR'',
          ''WAKEFUL_CACHE_MAX_BYTES'', ''WAKEFUL_CPU_REQUEST'', ''WAKEFUL_MEMORY_REQUEST'', ''WAKEFUL_TERMINATION_LOG'', ''WAKEFUL_WORKER_PORT'', ''WAKEFUL_SCORING_DIR'', ''WAKEFUL_OPERATOR_KEY''])'}
    ErrorCode:
      enum: [invalid_request, context_length_exceeded, not_supported, invalid_api_key, forbidden, not_found, model_not_found, method_not_allowed, request_timeout, request_too_large, queue_full, rate_limit_exceeded,
        internal_error, gateway_starting, gateway_stopping, replica_lost, replica_busy, hold_timeout, endpoint_paused, endpoint_failed, store_unavailable, upstream_error, upstream_rate_limited]
      type: string
    External:
      properties:
        apiKeySecretRef:
          anyOf:
          - {$ref: '#/$defs/ApiKeyReference'}
          - {type: 'null'}
          default: null
        url: {maxLength: 2048, pattern: '^https?://[^\s/@?#]+(/[^\s#]*)?$', type: string}
      required: [url]
      type: object
    Failure:
      properties:
        message: {type: string}
        reason: {$ref: '#/$defs/FailureReason'}
      required: [reason, message]
      type: object
    FailureReason:
      enum: [ModelNotFound, GatedModel, HubUnreachable, UnsupportedModel, UnsupportedQuantization, OutOfMemory, CacheFull, GPUUnavailable, ImagePullFailed, SecretMissing, PodRejected, InvalidSpec, RuntimeCrashed,
        Evicted, HandlerFailed, RegistryUnreachable, StorageUnreachable, AccessDenied]
      type: string
    FieldReference:
      properties:
        fieldPath: {type: string}
      required: [fieldPath]
      type: object
    FinishReason:
      enum: [eos, stop, length, tool_calls, content_filter]
      type: string
    Finished:
      properties:
        cached_tokens: {default: 0, type: integer}
        completion_tokens: {type: integer}
        decode_s: {default: 0, type: number}
        late_prompt_tokens:
          anyOf:
          - {type: integer}
          - {type: 'null'}
          default: null
        prefill_s: {default: 0, type: number}
        queue_s: {default: 0, type: number}
        reason: {$ref: '#/$defs/FinishReason'}
        reasoning_tokens: {default: 0, type: integer}
        stop:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        type: {const: finished, default: finished, type: string}
      required: [reason, completion_tokens]
      type: object
    GenerateRequest:
      properties:
        adapter:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        adapter_scale: {default: 1.0, type: number}
        add_special_tokens: {default: true, type: boolean}
        columns:
          additionalProperties: {type: string}
          default: {}
          type: object
        constraint:
          anyOf:
          - {$ref: '#/$defs/Constraint'}
          - {type: 'null'}
          default: null
        continues_last_message: {default: false, type: boolean}
        dialect_max_tokens:
          anyOf:
          - {minimum: 1, type: integer}
          - {type: 'null'}
          default: null
        dialect_sampling: {$ref: '#/$defs/Sampling'}
        extras:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
          default: null
        ignore_eos: {default: false, type: boolean}
        infill:
          anyOf:
          - {$ref: '#/$defs/Infill'}
          - {type: 'null'}
          default: null
        keep_last:
          anyOf:
          - {minimum: 1, type: integer}
          - {type: 'null'}
          default: null
        logprobs:
          anyOf:
          - {maximum: 128, minimum: 0, type: integer}
          - {type: 'null'}
          default: null
        max_tokens:
          anyOf:
          - {minimum: 0, type: integer}
          - {type: 'null'}
          default: null
        messages:
          anyOf:
          - items: {$ref: '#/$defs/ChatMessage'}
            type: array
          - {type: 'null'}
          default: null
        odds_after_sampling: {default: false, type: boolean}
        parses_special_tokens: {default: true, type: boolean}
        produced:
          default: []
          items: {maximum: 2147483647, minimum: 0, type: integer}
          type: array
        prompt:
          anyOf:
          - {type: string}
          - items:
              anyOf:
              - {type: integer}
              - {type: string}
              - {$ref: '#/$defs/Image'}
            type: array
          - {type: 'null'}
          default: null
        prompt_logprobs:
          anyOf:
          - {maximum: 128, minimum: 0, type: integer}
          - {type: 'null'}
          default: null
        sampling: {$ref: '#/$defs/Sampling'}
        stop:
          default: []
          items: {minLength: 1, type: string}
          type: array
        stop_token_ids:
          default: []
          items: {maximum: 2147483647, minimum: 0, type: integer}
          type: array
        template_options:
          additionalProperties: true
          default: {}
          type: object
        toolbox:
          anyOf:
          - {$ref: '#/$defs/Toolbox'}
          - {type: 'null'}
          default: null
      type: object
    Image:
      properties:
        is_coarse: {default: false, type: boolean}
        url: {type: string}
      required: [url]
      type: object
    InferenceEndpoint:
      properties:
        apiVersion: {default: wakeful.dev/v1alpha1, type: string}
        kind: {default: InferenceEndpoint, type: string}
        metadata: {$ref: '#/$defs/Metadata'}
        spec: {$ref: '#/$defs/EndpointSpec'}
        status:
          $ref: '#/$defs/EndpointStatus'
          default:
            cachedOn: null
            concurrency: null
            conditions: []
            desiredReplicas: 0
            download: null
            engine: null
            engineChosenFor: null
            engineReason: null
            lastWake: null
            lastWakeSeconds: null
            latestRevision: null
            model: null
            observedGeneration: null
            phase: null
            pins: null
            readyReplicas: 0
            replicas: 0
            retiringRevisions: null
            retries: null
            routes: null
            selector: null
            servingRevision: null
            upgrade: null
            url: null
      required: [metadata, spec]
      type: object
    Infill:
      properties:
        files:
          default: []
          items: {$ref: '#/$defs/SourceFile'}
          type: array
        prefix: {type: string}
        suffix: {type: string}
      required: [prefix, suffix]
      type: object
    Info:
      properties:
        adapters:
          default: []
          items: {type: string}
          type: array
        bos_id:
          anyOf:
          - {type: integer}
          - {type: 'null'}
          default: null
        capacity: {type: integer}
        chat_template:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        engine: {type: string}
        fingerprint: {default: '', type: string}
        is_batched: {type: boolean}
        model: {$ref: '#/$defs/LoadedModel'}
        pins:
          additionalProperties: {type: string}
          default: {}
          type: object
        sampling:
          $ref: '#/$defs/Sampling'
          default: {}
        signature:
          anyOf:
          - {$ref: '#/$defs/Signature'}
          - {type: 'null'}
          default: null
        speculates: {default: false, type: boolean}
        takes_images: {default: false, type: boolean}
      required: [engine, model, capacity, is_batched]
      type: object
    Input:
      properties:
        add_special_tokens: {default: true, type: boolean}
        columns:
          additionalProperties: {type: string}
          default: {}
          type: object
        continues_last_message: {default: false, type: boolean}
        infill:
          anyOf:
          - {$ref: '#/$defs/Infill'}
          - {type: 'null'}
          default: null
        keep_last:
          anyOf:
          - {minimum: 1, type: integer}
          - {type: 'null'}
          default: null
        messages:
          anyOf:
          - items: {$ref: '#/$defs/ChatMessage'}
            type: array
          - {type: 'null'}
          default: null
        parses_special_tokens: {default: true, type: boolean}
        prompt:
          anyOf:
          - {type: string}
          - items:
              anyOf:
              - {type: integer}
              - {type: string}
              - {$ref: '#/$defs/Image'}
            type: array
          - {type: 'null'}
          default: null
        template_options:
          additionalProperties: true
          default: {}
          type: object
        toolbox:
          anyOf:
          - {$ref: '#/$defs/Toolbox'}
          - {type: 'null'}
          default: null
      type: object
    KeyReference:
      properties:
        key: {minLength: 1, type: string}
        name: {minLength: 1, type: string}
        optional:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
          default: null
      required: [name, key]
      type: object
    KubeModel:
      properties: {}
      type: object
    Limits:
      additionalProperties: false
      properties:
        max_bad_words: {default: 4096, exclusiveMinimum: 0, type: integer}
        max_biases: {default: 262144, exclusiveMinimum: 0, type: integer}
        max_body_bytes: {default: 33554432, exclusiveMinimum: 0, type: integer}
        max_choices: {default: 16, exclusiveMinimum: 0, type: integer}
        max_fetch_seconds: {default: 10, exclusiveMinimum: 0, type: number}
        max_grammar_bytes: {default: 1048576, exclusiveMinimum: 0, type: integer}
        max_grammar_seconds: {default: 5, exclusiveMinimum: 0, type: number}
        max_image_bytes: {default: 33554432, exclusiveMinimum: 0, type: integer}
        max_image_pixels: {default: 50000000, exclusiveMinimum: 0, type: integer}
        max_images: {default: 16, exclusiveMinimum: 0, type: integer}
        max_input_tokens:
          anyOf:
          - {exclusiveMinimum: 0, type: integer}
          - {type: 'null'}
          default: null
        max_inputs: {default: 2048, exclusiveMinimum: 0, type: integer}
        max_json_depth: {default: 64, exclusiveMinimum: 0, type: integer}
        max_messages: {default: 16384, exclusiveMinimum: 0, type: integer}
        max_parts: {default: 65536, exclusiveMinimum: 0, type: integer}
        max_prompt_logprobs: {default: 262144, exclusiveMinimum: 0, type: integer}
        max_rank_silence_seconds: {default: 30, minimum: 2, type: number}
        max_sequences: {default: 128, exclusiveMinimum: 0, type: integer}
        max_step_seconds: {default: 600, exclusiveMinimum: 0, type: number}
        max_stop_length: {default: 1024, exclusiveMinimum: 0, type: integer}
        max_stop_strings: {default: 64, exclusiveMinimum: 0, type: integer}
        max_tools: {default: 256, exclusiveMinimum: 0, type: integer}
        max_top_n_tokens: {default: 128, minimum: 0, type: integer}
      type: object
    LoadedModel:
      properties:
        cacheBytes: {type: integer}
        checkpointQuantization:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        commit:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        contextLength: {type: integer}
        dtype: {type: string}
        expanded:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
          default: null
        name: {type: string}
        originalWeightBytes: {type: integer}
        quantization:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        shards: {type: integer}
        task: {$ref: '#/$defs/Task', default: generate}
        weightBytes: {type: integer}
      required: [name]
      type: object
    Message:
      properties: {}
      type: object
    Metadata:
      properties:
        creationTimestamp:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        deletionTimestamp:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        generation: {default: 1, type: integer}
        name: {maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$', type: string}
        namespace: {default: default, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$', type: string}
        uid:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
      required: [name]
      type: object
    Odds:
      properties:
        chosen: {$ref: '#/$defs/Candidate'}
        top:
          default: []
          items: {$ref: '#/$defs/Candidate'}
          type: array
      required: [chosen]
      type: object
    OptionalReference:
      properties:
        name: {minLength: 1, type: string}
        optional:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
          default: null
      required: [name]
      type: object
    Outcome:
      properties:
        problem:
          anyOf:
          - {$ref: '#/$defs/Problem'}
          - {type: 'null'}
          default: null
        result:
          anyOf:
          - {$ref: '#/$defs/Message'}
          - {type: 'null'}
          default: null
      type: object
    Phase:
      enum: [Starting, Ready, Sleeping, Waking, Degraded, Failed]
      type: string
    Piece:
      properties:
        id: {type: integer}
        is_special: {default: false, type: boolean}
        partial_bytes:
          anyOf:
          - items: {type: integer}
            type: array
          - {type: 'null'}
          default: null
        text: {type: string}
      required: [id, text]
      type: object
    PlacedPiece:
      properties:
        end: {type: integer}
        id: {type: integer}
        is_special: {default: false, type: boolean}
        partial_bytes:
          anyOf:
          - items: {type: integer}
            type: array
          - {type: 'null'}
          default: null
        start: {type: integer}
        text: {type: string}
      required: [id, text, start, end]
      type: object
    PodOptions:
      properties:
        affinity:
          additionalProperties: true
          default: {}
          type: object
        annotations:
          additionalProperties: {type: string}
          default: {}
          type: object
        imagePullSecrets:
          default: []
          items: {$ref: '#/$defs/Reference'}
          type: array
        labels:
          additionalProperties: {type: string}
          default: {}
          type: object
        nodeSelector:
          additionalProperties: {type: string}
          default: {}
          type: object
        priorityClassName:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        runAsUser:
          anyOf:
          - {ge: 1, le: 2147483647, type: integer}
          - {type: 'null'}
          default: null
        runtimeClassName:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        serviceAccountName:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        tolerations:
          default: []
          items: {$ref: '#/$defs/Toleration'}
          type: array
        topologySpreadConstraints:
          default: []
          items: {additionalProperties: true, type: object}
          type: array
        volumes:
          default: []
          items: {$ref: '#/$defs/Volume'}
          maxItems: 32
          type: array
      type: object
      x-kubernetes-validations:
      - {rule: '!has(self.labels) || ![''wakeful.dev/endpoint'', ''wakeful.dev/revision'', ''wakeful.dev/pool'', ''app.kubernetes.io/component'', ''app.kubernetes.io/managed-by''].exists(name, name in self.labels)'}
      - {rule: '!has(self.annotations) || ![''wakeful.dev/claimed-from'', ''wakeful.dev/claimed-at'', ''wakeful.dev/shape''].exists(name, name in self.annotations)'}
    PoolCondition:
      properties:
        lastTransitionTime: {format: date-time, type: string}
        message: {type: string}
        observedGeneration:
          anyOf:
          - {type: integer}
          - {type: 'null'}
          default: null
        reason: {type: string}
        status:
          enum: ['True', 'False', Unknown]
          type: string
        type: {type: string}
      required: [type, status, reason, message, lastTransitionTime]
      type: object
    PoolSpec:
      properties:
        gpus: {default: 0, ge: 0, le: 64, type: integer}
        pod:
          $ref: '#/$defs/PodOptions'
          default:
            affinity: {}
            annotations: {}
            imagePullSecrets: []
            labels: {}
            nodeSelector: {}
            priorityClassName: null
            runAsUser: null
            runtimeClassName: null
            serviceAccountName: null
            tolerations: []
            topologySpreadConstraints: []
            volumes: []
        preload: {$ref: '#/$defs/Preload', default: auto}
        resources:
          $ref: '#/$defs/Resources'
          default:
            limits: {}
            requests: {}
        size: {default: 1, ge: 0, le: 1000, type: integer}
      type: object
      x-kubernetes-validations:
      - {rule: '!has(self.pod) || !has(self.pod.runAsUser)'}
    PoolStatus:
      properties:
        conditions:
          default: []
          items: {$ref: '#/$defs/PoolCondition'}
          type: array
          x-kubernetes-list-map-keys: [type]
          x-kubernetes-list-type: map
        observedGeneration:
          anyOf:
          - {type: integer}
          - {type: 'null'}
          default: null
        readyReplicas: {default: 0, type: integer}
        replicas: {default: 0, type: integer}
        selector:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        updatedReplicas: {default: 0, type: integer}
      type: object
    Preload:
      enum: [auto, transformers]
      type: string
    Problem:
      properties:
        code: {$ref: '#/$defs/ErrorCode'}
        field:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        message: {type: string}
        retry_after_s:
          anyOf:
          - {type: integer}
          - {type: 'null'}
          default: null
      required: [code, message]
      type: object
    Progress:
      properties:
        output: {default: null}
        type: {const: progress, default: progress, type: string}
      type: object
    PromptMessage:
      properties:
        content: {maxLength: 32768, type: string}
        role:
          enum: [system, user, assistant]
          type: string
      required: [role, content]
      type: object
    PromptScored:
      properties:
        tokens:
          items: {$ref: '#/$defs/Odds'}
          type: array
        type: {const: prompt_scored, default: prompt_scored, type: string}
      required: [tokens]
      type: object
    Quantize:
      enum: [int8, int4, bitsandbytes, bitsandbytes-nf4, bitsandbytes-fp4, eetq, fp8, gptq, awq, marlin, exl2]
      type: string
    Ranking:
      properties:
        prompt_tokens: {type: integer}
        scores:
          items: {type: number}
          type: array
      required: [scores, prompt_tokens]
      type: object
    Reference:
      properties:
        name: {minLength: 1, type: string}
      required: [name]
      type: object
    ReplicaState:
      properties:
        download:
          anyOf:
          - {$ref: '#/$defs/Download'}
          - {type: 'null'}
          default: null
        info:
          anyOf:
          - {$ref: '#/$defs/Info'}
          - {type: 'null'}
          default: null
        stage: {$ref: '#/$defs/Stage'}
        startup:
          anyOf:
          - {$ref: '#/$defs/Startup'}
          - {type: 'null'}
          default: null
        trouble:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
      required: [stage]
      type: object
    RerankRequest:
      properties:
        documents:
          items: {type: string}
          minItems: 1
          type: array
        query: {type: string}
        squashes:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
          default: null
        truncate: {default: false, type: boolean}
      required: [query, documents]
      type: object
    Resources:
      properties:
        limits:
          additionalProperties: {minimum: 0, pattern: '^([0-9]+(?:\.[0-9]+)?|\.[0-9]+)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$', x-kubernetes-int-or-string: true}
          default: {}
          type: object
        requests:
          additionalProperties: {minimum: 0, pattern: '^([0-9]+(?:\.[0-9]+)?|\.[0-9]+)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$', x-kubernetes-int-or-string: true}
          default: {}
          type: object
      type: object
    Retry:
      properties:
        attempts: {default: 0, type: integer}
        failedAt:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
          format: date-time
        message: {type: string}
        nextAt:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
          format: date-time
        reason: {$ref: '#/$defs/FailureReason'}
        revision: {type: string}
      required: [revision, reason, message]
      type: object
    Returned:
      properties:
        error:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        output: {default: null}
        type: {const: returned, default: returned, type: string}
      type: object
    RopeScaling:
      properties:
        factor: {maximum: 1024, minimum: 1, type: number}
        type:
          enum: [linear, dynamic, yarn]
          type: string
      required: [type, factor]
      type: object
    Route:
      properties:
        endpoint: {maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$', type: string}
        weight: {ge: 0, le: 100, type: integer}
      required: [endpoint, weight]
      type: object
    RouteState:
      enum: [Available, Starting, Missing, Loop, Paused, Failed]
      type: string
    RouteStatus:
      properties:
        endpoint: {type: string}
        state: {$ref: '#/$defs/RouteState'}
      required: [endpoint, state]
      type: object
    RunRequest:
      properties:
        extras:
          additionalProperties: true
          default: {}
          type: object
        id: {pattern: '^[-\w]{1,128}$', type: string}
        input: {default: null}
      required: [id]
      type: object
    RuntimeSettings:
      properties:
        adapters:
          default: []
          items: {$ref: '#/$defs/Adapter'}
          type: array
        chat_template:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        defaults:
          $ref: '#/$defs/Defaults'
          default: {frequencyPenalty: null, maxTokens: null, minP: null, presencePenalty: null, repetitionPenalty: null, stop: null, temperature: null, topK: null, topP: null, typicalP: null, watermark: null}
        dtype: {$ref: '#/$defs/Dtype', default: auto}
        engine: {$ref: '#/$defs/Engine', default: auto}
        engine_args:
          default: []
          items: {type: string}
          type: array
        external:
          anyOf:
          - {$ref: '#/$defs/External'}
          - {type: 'null'}
          default: null
        gpus: {default: 0, type: integer}
        max_context:
          anyOf:
          - {type: integer}
          - {type: 'null'}
          default: null
        model: {default: '', type: string}
        prompt:
          default: []
          items: {$ref: '#/$defs/PromptMessage'}
          type: array
        quantize:
          anyOf:
          - {$ref: '#/$defs/Quantize'}
          - {type: 'null'}
          default: null
        revision:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        rope_scaling:
          anyOf:
          - {$ref: '#/$defs/RopeScaling'}
          - {type: 'null'}
          default: null
        speculate:
          anyOf:
          - oneOf:
            - {ge: 0, le: 16, type: integer}
            - {$ref: '#/$defs/DraftModel'}
          - {type: 'null'}
          default: null
        trust_remote_code: {default: false, type: boolean}
      type: object
    Sampling:
      properties:
        bad_words:
          default: []
          items:
            anyOf:
            - {type: string}
            - items: {maximum: 2147483647, minimum: 0, type: integer}
              type: array
          type: array
        frequency_penalty: {default: 0.0, type: number}
        logit_bias:
          additionalProperties: {type: number}
          default: {}
          type: object
        min_p: {default: 0.0, maximum: 1, minimum: 0, type: number}
        min_tokens: {default: 0, maximum: 2147483647, minimum: 0, type: integer}
        mirostat:
          default: 0
          enum: [0, 1, 2]
          type: integer
        mirostat_eta: {default: 0.1, minimum: 0, type: number}
        mirostat_tau: {default: 5.0, minimum: 0, type: number}
        penalty_window:
          anyOf:
          - {maximum: 2147483647, minimum: 0, type: integer}
          - {type: 'null'}
          default: null
        presence_penalty: {default: 0.0, type: number}
        repetition_penalty: {default: 1.0, exclusiveMinimum: 0, type: number}
        seed:
          anyOf:
          - {exclusiveMaximum: 18446744073709551616, minimum: -9223372036854775808, type: integer}
          - {type: 'null'}
          default: null
        temperature: {default: 1.0, minimum: 0, type: number}
        text_bias:
          additionalProperties: {type: number}
          default: {}
          type: object
        top_k: {default: 0, maximum: 2147483647, minimum: 0, type: integer}
        top_p: {default: 1.0, maximum: 1, minimum: 0, type: number}
        typical_p: {default: 1.0, maximum: 1, minimum: 0, type: number}
        watermark: {default: false, type: boolean}
      type: object
    Signature:
      properties:
        columns:
          items: {type: string}
          type: array
        params:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
          default: null
      required: [columns]
      type: object
    SourceFile:
      properties:
        name: {type: string}
        text: {type: string}
      required: [name, text]
      type: object
    Stage:
      enum: [standby, starting, downloading, loading, ready, draining, spent]
      type: string
    StandbyPool:
      properties:
        apiVersion: {default: wakeful.dev/v1alpha1, type: string}
        kind: {default: StandbyPool, type: string}
        metadata: {$ref: '#/$defs/Metadata'}
        spec:
          $ref: '#/$defs/PoolSpec'
          default: {}
        status:
          $ref: '#/$defs/PoolStatus'
          default:
            conditions: []
            observedGeneration: null
            readyReplicas: 0
            replicas: 0
            selector: null
            updatedReplicas: 0
      required: [metadata]
      type: object
    Started:
      properties:
        is_truncated: {default: false, type: boolean}
        prompt_tokens: {type: integer}
        sampling: {$ref: '#/$defs/Sampling'}
        seed:
          anyOf:
          - {type: integer}
          - {type: 'null'}
          default: null
        type: {const: started, default: started, type: string}
      required: [prompt_tokens]
      type: object
    Startup:
      properties:
        age_s: {type: number}
        first_token_s:
          anyOf:
          - {type: number}
          - {type: 'null'}
          default: null
        import_s: {default: 0, type: number}
        is_over: {default: false, type: boolean}
        load_s:
          anyOf:
          - {type: number}
          - {type: 'null'}
          default: null
        standby: {default: false, type: boolean}
      required: [age_s]
      type: object
    Taken:
      properties:
        capacity: {type: integer}
        type: {const: taken, default: taken, type: string}
      required: [capacity]
      type: object
    Task:
      enum: [generate, embed, rerank, run]
      type: string
    Token:
      properties:
        id: {type: integer}
        index: {type: integer}
        is_last:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
          default: null
        odds:
          anyOf:
          - {$ref: '#/$defs/Odds'}
          - {type: 'null'}
          default: null
        reasoning:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        text: {type: string}
        tool_calls:
          anyOf:
          - items: {$ref: '#/$defs/ToolCallDelta'}
            type: array
          - {type: 'null'}
          default: null
        type: {const: token, default: token, type: string}
      required: [index, id, text]
      type: object
    TokenReference:
      properties:
        key: {default: token, type: string}
        name: {minLength: 1, type: string}
      required: [name]
      type: object
    TokenizeRequest:
      properties:
        add_special_tokens: {default: true, type: boolean}
        columns:
          additionalProperties: {type: string}
          default: {}
          type: object
        continues_last_message: {default: false, type: boolean}
        infill:
          anyOf:
          - {$ref: '#/$defs/Infill'}
          - {type: 'null'}
          default: null
        keep_last:
          anyOf:
          - {minimum: 1, type: integer}
          - {type: 'null'}
          default: null
        messages:
          anyOf:
          - items: {$ref: '#/$defs/ChatMessage'}
            type: array
          - {type: 'null'}
          default: null
        parses_special_tokens: {default: true, type: boolean}
        prompt:
          anyOf:
          - {type: string}
          - items:
              anyOf:
              - {type: integer}
              - {type: string}
              - {$ref: '#/$defs/Image'}
            type: array
          - {type: 'null'}
          default: null
        template_options:
          additionalProperties: true
          default: {}
          type: object
        toolbox:
          anyOf:
          - {$ref: '#/$defs/Toolbox'}
          - {type: 'null'}
          default: null
      type: object
    Tokenized:
      properties:
        text: {type: string}
        tokens:
          items: {$ref: '#/$defs/PlacedPiece'}
          type: array
      required: [text, tokens]
      type: object
    Toleration:
      properties:
        effect:
          anyOf:
          - enum: [NoSchedule, PreferNoSchedule, NoExecute]
            type: string
          - {type: 'null'}
          default: null
        key:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        operator:
          anyOf:
          - enum: [Exists, Equal]
            type: string
          - {type: 'null'}
          default: null
        tolerationSeconds:
          anyOf:
          - {type: integer}
          - {type: 'null'}
          default: null
        value:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
      type: object
    Tool:
      properties:
        description:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        is_strict: {default: false, type: boolean}
        name: {type: string}
        parameters:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
          default: null
      required: [name]
      type: object
    ToolCall:
      properties:
        arguments: {type: string}
        id: {type: string}
        name: {type: string}
      required: [id, name, arguments]
      type: object
    ToolCallDelta:
      properties:
        arguments: {default: '', type: string}
        id:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        index: {type: integer}
        name:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
      required: [index]
      type: object
    Toolbox:
      properties:
        choice:
          default: auto
          enum: [auto, none, required]
          type: string
        instructions:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        is_parallel: {default: true, type: boolean}
        only:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        tools:
          items: {$ref: '#/$defs/Tool'}
          type: array
      required: [tools]
      type: object
    UpgradeState:
      enum: [Queued, Halted, Proving, Failed]
      type: string
    UrlRule:
      additionalProperties: false
      properties:
        url_allow_list:
          default: []
          items: {type: string}
          type: array
      type: object
    Volume:
      properties:
        claim:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        configMap:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        mountPath: {pattern: ^/, type: string}
        secret:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        writable:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
          default: null
      required: [mountPath]
      type: object
      x-kubernetes-validations:
      - {rule: '[has(self.claim), has(self.configMap), has(self.secret)].exists_one(x, x)'}
      - {rule: has(self.claim) || !has(self.writable)}
    Wake:
      properties:
        decide:
          anyOf:
          - {type: number}
          - {type: 'null'}
          default: null
        firstToken:
          anyOf:
          - {type: number}
          - {type: 'null'}
          default: null
        import:
          anyOf:
          - {type: number}
          - {type: 'null'}
          default: null
        load:
          anyOf:
          - {type: number}
          - {type: 'null'}
          default: null
        schedule:
          anyOf:
          - {type: number}
          - {type: 'null'}
          default: null
        standby: {default: false, type: boolean}
        start:
          anyOf:
          - {type: number}
          - {type: 'null'}
          default: null
      type: object
  properties:
    contract.backend.Info: {$ref: '#/$defs/Info'}
    contract.base.Message: {$ref: '#/$defs/Message'}
    contract.chat.ChatMessage: {$ref: '#/$defs/ChatMessage'}
    contract.chat.Image: {$ref: '#/$defs/Image'}
    contract.chat.Tool: {$ref: '#/$defs/Tool'}
    contract.chat.ToolCall: {$ref: '#/$defs/ToolCall'}
    contract.chat.Toolbox: {$ref: '#/$defs/Toolbox'}
    contract.demand.DemandReport: {$ref: '#/$defs/DemandReport'}
    contract.demand.EndpointDemand: {$ref: '#/$defs/EndpointDemand'}
    contract.errors.Failure: {$ref: '#/$defs/Failure'}
    contract.errors.Problem: {$ref: '#/$defs/Problem'}
    contract.generation.Aborted: {$ref: '#/$defs/Aborted'}
    contract.generation.Candidate: {$ref: '#/$defs/Candidate'}
    contract.generation.Constraint: {$ref: '#/$defs/Constraint'}
    contract.generation.Finished: {$ref: '#/$defs/Finished'}
    contract.generation.GenerateRequest: {$ref: '#/$defs/GenerateRequest'}
    contract.generation.Infill: {$ref: '#/$defs/Infill'}
    contract.generation.Input: {$ref: '#/$defs/Input'}
    contract.generation.Odds: {$ref: '#/$defs/Odds'}
    contract.generation.Piece: {$ref: '#/$defs/Piece'}
    contract.generation.PromptScored: {$ref: '#/$defs/PromptScored'}
    contract.generation.SourceFile: {$ref: '#/$defs/SourceFile'}
    contract.generation.Started: {$ref: '#/$defs/Started'}
    contract.generation.Token: {$ref: '#/$defs/Token'}
    contract.generation.ToolCallDelta: {$ref: '#/$defs/ToolCallDelta'}
    contract.limits.Limits: {$ref: '#/$defs/Limits'}
    contract.replica.Assignment: {$ref: '#/$defs/Assignment'}
    contract.replica.Outcome: {$ref: '#/$defs/Outcome'}
    contract.replica.ReplicaState: {$ref: '#/$defs/ReplicaState'}
    contract.replica.RuntimeSettings: {$ref: '#/$defs/RuntimeSettings'}
    contract.replica.Startup: {$ref: '#/$defs/Startup'}
    contract.running.Chunk: {$ref: '#/$defs/Chunk'}
    contract.running.Progress: {$ref: '#/$defs/Progress'}
    contract.running.Returned: {$ref: '#/$defs/Returned'}
    contract.running.RunRequest: {$ref: '#/$defs/RunRequest'}
    contract.running.Taken: {$ref: '#/$defs/Taken'}
    contract.sampling.Sampling: {$ref: '#/$defs/Sampling'}
    contract.signature.Signature: {$ref: '#/$defs/Signature'}
    contract.tokens.DetokenizeRequest: {$ref: '#/$defs/DetokenizeRequest'}
    contract.tokens.Detokenized: {$ref: '#/$defs/Detokenized'}
    contract.tokens.PlacedPiece: {$ref: '#/$defs/PlacedPiece'}
    contract.tokens.TokenizeRequest: {$ref: '#/$defs/TokenizeRequest'}
    contract.tokens.Tokenized: {$ref: '#/$defs/Tokenized'}
    contract.urls.UrlRule: {$ref: '#/$defs/UrlRule'}
    contract.vectors.EmbedRequest: {$ref: '#/$defs/EmbedRequest'}
    contract.vectors.Embeddings: {$ref: '#/$defs/Embeddings'}
    contract.vectors.Ranking: {$ref: '#/$defs/Ranking'}
    contract.vectors.RerankRequest: {$ref: '#/$defs/RerankRequest'}
    resource.base.KubeModel: {$ref: '#/$defs/KubeModel'}
    resource.endpoint.InferenceEndpoint: {$ref: '#/$defs/InferenceEndpoint'}
    resource.endpoint.Metadata: {$ref: '#/$defs/Metadata'}
    resource.engines.ApiKeyReference: {$ref: '#/$defs/ApiKeyReference'}
    resource.engines.External: {$ref: '#/$defs/External'}
    resource.pod.EnvFrom: {$ref: '#/$defs/EnvFrom'}
    resource.pod.EnvSource: {$ref: '#/$defs/EnvSource'}
    resource.pod.EnvVar: {$ref: '#/$defs/EnvVar'}
    resource.pod.FieldReference: {$ref: '#/$defs/FieldReference'}
    resource.pod.KeyReference: {$ref: '#/$defs/KeyReference'}
    resource.pod.OptionalReference: {$ref: '#/$defs/OptionalReference'}
    resource.pod.PodOptions: {$ref: '#/$defs/PodOptions'}
    resource.pod.Reference: {$ref: '#/$defs/Reference'}
    resource.pod.Resources: {$ref: '#/$defs/Resources'}
    resource.pod.Toleration: {$ref: '#/$defs/Toleration'}
    resource.pod.Volume: {$ref: '#/$defs/Volume'}
    resource.routing.Route: {$ref: '#/$defs/Route'}
    resource.running.Adapter: {$ref: '#/$defs/Adapter'}
    resource.running.Defaults: {$ref: '#/$defs/Defaults'}
    resource.running.DraftModel: {$ref: '#/$defs/DraftModel'}
    resource.running.PromptMessage: {$ref: '#/$defs/PromptMessage'}
    resource.running.RopeScaling: {$ref: '#/$defs/RopeScaling'}
    resource.spec.Autoscaling: {$ref: '#/$defs/Autoscaling'}
    resource.spec.EndpointSpec: {$ref: '#/$defs/EndpointSpec'}
    resource.spec.TokenReference: {$ref: '#/$defs/TokenReference'}
    resource.standby.PoolCondition: {$ref: '#/$defs/PoolCondition'}
    resource.standby.PoolSpec: {$ref: '#/$defs/PoolSpec'}
    resource.standby.PoolStatus: {$ref: '#/$defs/PoolStatus'}
    resource.standby.StandbyPool: {$ref: '#/$defs/StandbyPool'}
    resource.status.Condition: {$ref: '#/$defs/Condition'}
    resource.status.Download: {$ref: '#/$defs/Download'}
    resource.status.EndpointStatus: {$ref: '#/$defs/EndpointStatus'}
    resource.status.LoadedModel: {$ref: '#/$defs/LoadedModel'}
    resource.status.Retry: {$ref: '#/$defs/Retry'}
    resource.status.RouteStatus: {$ref: '#/$defs/RouteStatus'}
    resource.status.Wake: {$ref: '#/$defs/Wake'}
