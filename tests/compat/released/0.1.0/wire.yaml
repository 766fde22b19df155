messages:
  demand.DemandReport:
    samples:
    - fields:
        endpoints:
        - held: 1
          in_flight: {uid: 2}
          name: b
          namespace: a
          unresponsive: [c]
      line: '{"endpoints":[{"namespace":"a","name":"b","held":1,"held_s":0.0,"in_flight":{"uid":2},"jobs":0,"of_jobs":0,"idle_s":0.0,"unresponsive":["c"]}]}'
    schema:
      $defs:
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
      properties:
        endpoints:
          default: []
          items: {$ref: '#/$defs/EndpointDemand'}
          type: array
      type: object
  errors.Failure:
    samples:
    - fields: {message: No model., reason: InvalidSpec}
      line: '{"reason":"InvalidSpec","message":"No model."}'
    schema:
      $defs:
        FailureReason:
          enum: [ModelNotFound, GatedModel, HubUnreachable, UnsupportedModel, UnsupportedQuantization, OutOfMemory, CacheFull, GPUUnavailable, ImagePullFailed, SecretMissing, PodRejected, InvalidSpec, RuntimeCrashed,
            Evicted, HandlerFailed, RegistryUnreachable, StorageUnreachable, AccessDenied]
          type: string
      properties:
        message: {type: string}
        reason: {$ref: '#/$defs/FailureReason'}
      required: [reason, message]
      type: object
  errors.Problem:
    samples:
    - fields: {code: replica_busy, field: prompt, message: Full., retry_after_s: 1}
      line: '{"code":"replica_busy","message":"Full.","field":"prompt","retry_after_s":1}'
    schema:
      $defs:
        ErrorCode:
          enum: [invalid_request, context_length_exceeded, not_supported, invalid_api_key, forbidden, not_found, model_not_found, method_not_allowed, request_timeout, request_too_large, queue_full, rate_limit_exceeded,
            internal_error, gateway_starting, gateway_stopping, replica_lost, replica_busy, hold_timeout, endpoint_paused, endpoint_failed, store_unavailable, upstream_error, upstream_rate_limited]
          type: string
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
  generation.GenerateRequest:
    samples:
    - fields: {prompt: Hi}
      line: '{"prompt":"Hi","add_special_tokens":true,"parses_special_tokens":true,"continues_last_message":false,"template_options":{},"columns":{},"sampling":{},"dialect_sampling":{},"stop":[],"stop_token_ids":[],"ignore_eos":false,"adapter_scale":1.0,"odds_after_sampling":false,"produced":[]}'
    - fields:
        messages:
        - content:
          - What is this?
          - {is_coarse: true, url: 'data:image/png;base64,AA=='}
          name: Ann
          role: user
        - reasoning: Look it up.
          role: assistant
          tool_calls:
          - {arguments: '{}', id: '1', name: find}
        - {content: A cat., role: tool, tool_call_id: '1'}
        template_options: {enable_thinking: false}
        toolbox:
          instructions: Use tools.
          only: find
          tools:
          - description: Finds.
            name: find
            parameters: {type: object}
      line: '{"add_special_tokens":true,"parses_special_tokens":true,"messages":[{"role":"user","content":["What is this?",{"url":"data:image/png;base64,AA==","is_coarse":true}],"name":"Ann","tool_calls":[]},{"role":"assistant","content":"","reasoning":"Look
        it up.","tool_calls":[{"id":"1","name":"find","arguments":"{}"}]},{"role":"tool","content":"A cat.","tool_calls":[],"tool_call_id":"1"}],"toolbox":{"tools":[{"name":"find","description":"Finds.","parameters":{"type":"object"},"is_strict":false}],"choice":"auto","only":"find","is_parallel":true,"instructions":"Use
        tools."},"continues_last_message":false,"template_options":{"enable_thinking":false},"columns":{},"sampling":{},"dialect_sampling":{},"stop":[],"stop_token_ids":[],"ignore_eos":false,"adapter_scale":1.0,"odds_after_sampling":false,"produced":[]}'
    - fields:
        adapter: sql
        columns: {question: 'Why?'}
        constraint: {kind: regex, source: a+}
        dialect_max_tokens: 16
        dialect_sampling: {temperature: 0.8}
        extras: {user: ann}
        infill:
          files:
          - {name: c.py, text: d}
          prefix: a
          suffix: b
        keep_last: 100
        logprobs: 1
        max_tokens: 5
        produced: [9, 8]
        prompt:
        - 1
        - Hi
        - {is_coarse: true, url: 'data:image/png;base64,AA=='}
        prompt_logprobs: 1
        sampling:
          bad_words:
          - 'no'
          - [5, 6]
          frequency_penalty: 0.1
          logit_bias: {'5': -1}
          min_p: 0.1
          min_tokens: 1
          mirostat: 2
          mirostat_eta: 0.2
          mirostat_tau: 4
          penalty_window: 64
          presence_penalty: 0.2
          repetition_penalty: 1.1
          seed: 9223372036854775808
          temperature: 0.5
          text_bias: {a: 1}
          top_k: 40
          top_p: 0.9
          typical_p: 0.9
          watermark: true
        stop: [END]
        stop_token_ids: [2]
      line: '{"prompt":[1,"Hi",{"url":"data:image/png;base64,AA==","is_coarse":true}],"infill":{"prefix":"a","suffix":"b","files":[{"name":"c.py","text":"d"}]},"add_special_tokens":true,"parses_special_tokens":true,"continues_last_message":false,"template_options":{},"columns":{"question":"Why?"},"keep_last":100,"sampling":{"temperature":0.5,"top_k":40,"top_p":0.9,"min_p":0.1,"typical_p":0.9,"seed":9223372036854775808,"repetition_penalty":1.1,"frequency_penalty":0.1,"presence_penalty":0.2,"penalty_window":64,"mirostat":2,"mirostat_tau":4.0,"mirostat_eta":0.2,"logit_bias":{"5":-1.0},"text_bias":{"a":1.0},"bad_words":["no",[5,6]],"min_tokens":1,"watermark":true},"dialect_sampling":{"temperature":0.8},"max_tokens":5,"dialect_max_tokens":16,"stop":["END"],"stop_token_ids":[2],"ignore_eos":false,"constraint":{"kind":"regex","source":"a+"},"adapter":"sql","adapter_scale":1.0,"logprobs":1,"odds_after_sampling":false,"prompt_logprobs":1,"produced":[9,8],"extras":{"user":"ann"}}'
    schema:
      $defs:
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
        Constraint:
          properties:
            kind:
              enum: [json, regex, gbnf]
              type: string
            source: {type: string}
          required: [kind, source]
          type: object
        Image:
          properties:
            is_coarse: {default: false, type: boolean}
            url: {type: string}
          required: [url]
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
        SourceFile:
          properties:
            name: {type: string}
            text: {type: string}
          required: [name, text]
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
  generation.WireEvent:
    samples:
    - fields:
        prompt_tokens: 3
        sampling:
          bad_words:
          - 'no'
          - [5, 6]
          frequency_penalty: 0.1
          logit_bias: {'5': -1}
          min_p: 0.1
          min_tokens: 1
          mirostat: 2
          mirostat_eta: 0.2
          mirostat_tau: 4
          penalty_window: 64
          presence_penalty: 0.2
          repetition_penalty: 1.1
          seed: 9223372036854775808
          temperature: 0.5
          text_bias: {a: 1}
          top_k: 40
          top_p: 0.9
          typical_p: 0.9
          watermark: true
        seed: 1
        type: started
      line: '{"type":"started","prompt_tokens":3,"seed":1,"sampling":{"temperature":0.5,"top_k":40,"top_p":0.9,"min_p":0.1,"typical_p":0.9,"seed":9223372036854775808,"repetition_penalty":1.1,"frequency_penalty":0.1,"presence_penalty":0.2,"penalty_window":64,"mirostat":2,"mirostat_tau":4.0,"mirostat_eta":0.2,"logit_bias":{"5":-1.0},"text_bias":{"a":1.0},"bad_words":["no",[5,6]],"min_tokens":1,"watermark":true},"is_truncated":false}'
    - fields:
        tokens:
        - chosen:
            id: 7
            logprob: -0.5
            partial_bytes: [195]
            text: �
          top:
          - id: 7
            logprob: -0.5
            partial_bytes: [195]
            text: �
        type: prompt_scored
      line: '{"type":"prompt_scored","tokens":[{"chosen":{"id":7,"text":"�","partial_bytes":[195],"is_special":false,"logprob":-0.5},"top":[{"id":7,"text":"�","partial_bytes":[195],"is_special":false,"logprob":-0.5}]}]}'
    - fields:
        id: 7
        index: 0
        is_last: true
        odds:
          chosen:
            id: 7
            logprob: -0.5
            partial_bytes: [195]
            text: �
          top:
          - id: 7
            logprob: -0.5
            partial_bytes: [195]
            text: �
        reasoning: Hm
        text: é
        tool_calls:
        - {arguments: '{', id: '1', index: 0, name: find}
        type: token
      line: '{"type":"token","index":0,"id":7,"text":"é","reasoning":"Hm","tool_calls":[{"index":0,"id":"1","name":"find","arguments":"{"}],"odds":{"chosen":{"id":7,"text":"�","partial_bytes":[195],"is_special":false,"logprob":-0.5},"top":[{"id":7,"text":"�","partial_bytes":[195],"is_special":false,"logprob":-0.5}]},"is_last":true}'
    - fields: {completion_tokens: 1, reason: stop, stop: END, type: finished}
      line: '{"type":"finished","reason":"stop","stop":"END","completion_tokens":1,"reasoning_tokens":0,"cached_tokens":0,"queue_s":0.0,"prefill_s":0.0,"decode_s":0.0}'
    - fields: {completion_tokens: 1, late_prompt_tokens: 3, reason: eos, type: finished}
      line: '{"type":"finished","reason":"eos","completion_tokens":1,"late_prompt_tokens":3,"reasoning_tokens":0,"cached_tokens":0,"queue_s":0.0,"prefill_s":0.0,"decode_s":0.0}'
    - fields:
        problem: {code: replica_busy, field: prompt, message: Full., retry_after_s: 1}
        type: aborted
      line: '{"type":"aborted","problem":{"code":"replica_busy","message":"Full.","field":"prompt","retry_after_s":1}}'
    schema:
      $defs:
        Aborted:
          properties:
            problem: {$ref: '#/$defs/Problem'}
            type: {const: aborted, default: aborted, type: string}
          required: [problem]
          type: object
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
        ErrorCode:
          enum: [invalid_request, context_length_exceeded, not_supported, invalid_api_key, forbidden, not_found, model_not_found, method_not_allowed, request_timeout, request_too_large, queue_full, rate_limit_exceeded,
            internal_error, gateway_starting, gateway_stopping, replica_lost, replica_busy, hold_timeout, endpoint_paused, endpoint_failed, store_unavailable, upstream_error, upstream_rate_limited]
          type: string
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
        Odds:
          properties:
            chosen: {$ref: '#/$defs/Candidate'}
            top:
              default: []
              items: {$ref: '#/$defs/Candidate'}
              type: array
          required: [chosen]
          type: object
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
        PromptScored:
          properties:
            tokens:
              items: {$ref: '#/$defs/Odds'}
              type: array
            type: {const: prompt_scored, default: prompt_scored, type: string}
          required: [tokens]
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
      oneOf:
      - {$ref: '#/$defs/Started'}
      - {$ref: '#/$defs/PromptScored'}
      - {$ref: '#/$defs/Token'}
      - {$ref: '#/$defs/Finished'}
      - {$ref: '#/$defs/Aborted'}
  replica.Assignment:
    samples:
    - fields:
        endpoint: uid
        pins: {a/b@main: c}
        settings:
          defaults:
            stop: [END]
            topK: 4
          model: acme/tiny
          quantize: int8
      line: '{"endpoint":"uid","settings":{"model":"acme/tiny","engine":"auto","engine_args":[],"quantize":"int8","dtype":"auto","adapters":[],"prompt":[],"defaults":{"top_k":4,"stop":["END"]},"trust_remote_code":false,"gpus":0},"pins":{"a/b@main":"c"}}'
    schema:
      $defs:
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
        Defaults:
          properties:
            frequency_penalty:
              anyOf:
              - {maximum: 2, minimum: -2, type: number}
              - {type: 'null'}
              default: null
            max_tokens:
              anyOf:
              - {ge: 1, le: 2147483647, type: integer}
              - {type: 'null'}
              default: null
            min_p:
              anyOf:
              - {maximum: 1, minimum: 0, type: number}
              - {type: 'null'}
              default: null
            presence_penalty:
              anyOf:
              - {maximum: 2, minimum: -2, type: number}
              - {type: 'null'}
              default: null
            repetition_penalty:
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
            top_k:
              anyOf:
              - {ge: 0, le: 2147483647, type: integer}
              - {type: 'null'}
              default: null
            top_p:
              anyOf:
              - {maximum: 1, minimum: 0, type: number}
              - {type: 'null'}
              default: null
            typical_p:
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
        Engine:
          enum: [auto, builtin, llamacpp, vllm, external, handler]
          type: string
        External:
          properties:
            api_key_secret_ref:
              anyOf:
              - {$ref: '#/$defs/ApiKeyReference'}
              - {type: 'null'}
              default: null
            url: {maxLength: 2048, pattern: '^https?://[^\s/@?#]+(/[^\s#]*)?$', type: string}
          required: [url]
          type: object
        PromptMessage:
          properties:
            content: {maxLength: 32768, type: string}
            role:
              enum: [system, user, assistant]
              type: string
          required: [role, content]
          type: object
        Quantize:
          enum: [int8, int4, bitsandbytes, bitsandbytes-nf4, bitsandbytes-fp4, eetq, fp8, gptq, awq, marlin, exl2]
          type: string
        RopeScaling:
          properties:
            factor: {maximum: 1024, minimum: 1, type: number}
            type:
              enum: [linear, dynamic, yarn]
              type: string
          required: [type, factor]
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
              default: {frequency_penalty: null, max_tokens: null, min_p: null, presence_penalty: null, repetition_penalty: null, stop: null, temperature: null, top_k: null, top_p: null, typical_p: null,
                watermark: null}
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
      properties:
        endpoint: {type: string}
        pins:
          additionalProperties: {type: string}
          default: {}
          type: object
        settings: {$ref: '#/$defs/RuntimeSettings'}
      required: [endpoint, settings]
      type: object
  replica.ReplicaState:
    samples:
    - fields:
        download: {doneBytes: 1, totalBytes: 2}
        stage: downloading
      line: '{"stage":"downloading","download":{"done_bytes":1,"total_bytes":2}}'
    - fields:
        stage: spent
        startup: {age_s: 2, load_s: 1}
        trouble: Hung.
      line: '{"stage":"spent","trouble":"Hung.","startup":{"age_s":2.0,"standby":false,"import_s":0.0,"load_s":1.0,"is_over":false}}'
    schema:
      $defs:
        Download:
          properties:
            done_bytes: {type: integer}
            total_bytes: {type: integer}
          required: [done_bytes, total_bytes]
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
        LoadedModel:
          properties:
            cache_bytes: {type: integer}
            checkpoint_quantization:
              anyOf:
              - {type: string}
              - {type: 'null'}
              default: null
            commit:
              anyOf:
              - {type: string}
              - {type: 'null'}
              default: null
            context_length: {type: integer}
            dtype: {type: string}
            expanded:
              anyOf:
              - {type: boolean}
              - {type: 'null'}
              default: null
            name: {type: string}
            original_weight_bytes: {type: integer}
            quantization:
              anyOf:
              - {type: string}
              - {type: 'null'}
              default: null
            shards: {type: integer}
            task: {$ref: '#/$defs/Task', default: generate}
            weight_bytes: {type: integer}
          required: [name]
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
        Stage:
          enum: [standby, starting, downloading, loading, ready, draining, spent]
          type: string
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
        Task:
          enum: [generate, embed, rerank, run]
          type: string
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
  running.RunRequest:
    samples:
    - fields:
        extras:
          s3Config: {}
        id: job-1
        input: {a: 1}
      line: '{"id":"job-1","input":{"a":1},"extras":{"s3Config":{}}}'
    schema:
      properties:
        extras:
          additionalProperties: true
          default: {}
          type: object
        id: {pattern: '^[-\w]{1,128}$', type: string}
        input: {default: null}
      required: [id]
      type: object
  running.WireRunEvent:
    samples:
    - fields: {capacity: 1, type: taken}
      line: '{"type":"taken","capacity":1}'
    - fields: {output: a, type: chunk}
      line: '{"type":"chunk","output":"a"}'
    - fields: {output: 0.5, type: progress}
      line: '{"type":"progress","output":0.5}'
    - fields:
        error: Oh
        output: [1]
        type: returned
      line: '{"type":"returned","output":[1],"error":"Oh"}'
    schema:
      $defs:
        Aborted:
          properties:
            problem: {$ref: '#/$defs/Problem'}
            type: {const: aborted, default: aborted, type: string}
          required: [problem]
          type: object
        Chunk:
          properties:
            output: {default: null}
            type: {const: chunk, default: chunk, type: string}
          type: object
        ErrorCode:
          enum: [invalid_request, context_length_exceeded, not_supported, invalid_api_key, forbidden, not_found, model_not_found, method_not_allowed, request_timeout, request_too_large, queue_full, rate_limit_exceeded,
            internal_error, gateway_starting, gateway_stopping, replica_lost, replica_busy, hold_timeout, endpoint_paused, endpoint_failed, store_unavailable, upstream_error, upstream_rate_limited]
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
        Taken:
          properties:
            capacity: {type: integer}
            type: {const: taken, default: taken, type: string}
          required: [capacity]
          type: object
      oneOf:
      - {$ref: '#/$defs/Taken'}
      - {$ref: '#/$defs/Chunk'}
      - {$ref: '#/$defs/Progress'}
      - {$ref: '#/$defs/Returned'}
      - {$ref: '#/$defs/Aborted'}
  tokens.DetokenizeRequest:
    samples:
    - fields:
        tokens: [1, 2]
      line: '{"tokens":[1,2]}'
    schema:
      properties:
        tokens:
          items: {maximum: 2147483647, minimum: 0, type: integer}
          type: array
      required: [tokens]
      type: object
  tokens.Detokenized:
    samples:
    - fields: {text: a}
      line: '{"text":"a"}'
    schema:
      properties:
        text: {type: string}
      required: [text]
      type: object
  tokens.TokenizeRequest:
    samples:
    - fields:
        messages:
        - content:
          - What is this?
          - {is_coarse: true, url: 'data:image/png;base64,AA=='}
          name: Ann
          role: user
        - reasoning: Look it up.
          role: assistant
          tool_calls:
          - {arguments: '{}', id: '1', name: find}
        - {content: A cat., role: tool, tool_call_id: '1'}
        template_options: {enable_thinking: false}
        toolbox:
          instructions: Use tools.
          only: find
          tools:
          - description: Finds.
            name: find
            parameters: {type: object}
      line: '{"add_special_tokens":true,"parses_special_tokens":true,"messages":[{"role":"user","content":["What is this?",{"url":"data:image/png;base64,AA==","is_coarse":true}],"name":"Ann","tool_calls":[]},{"role":"assistant","content":"","reasoning":"Look
        it up.","tool_calls":[{"id":"1","name":"find","arguments":"{}"}]},{"role":"tool","content":"A cat.","tool_calls":[],"tool_call_id":"1"}],"toolbox":{"tools":[{"name":"find","description":"Finds.","parameters":{"type":"object"},"is_strict":false}],"choice":"auto","only":"find","is_parallel":true,"instructions":"Use
        tools."},"continues_last_message":false,"template_options":{"enable_thinking":false},"columns":{}}'
    schema:
      $defs:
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
        Image:
          properties:
            is_coarse: {default: false, type: boolean}
            url: {type: string}
          required: [url]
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
        SourceFile:
          properties:
            name: {type: string}
            text: {type: string}
          required: [name, text]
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
  tokens.Tokenized:
    samples:
    - fields:
        text: a
        tokens:
        - {end: 1, id: 1, start: 0, text: a}
      line: '{"text":"a","tokens":[{"id":1,"text":"a","is_special":false,"start":0,"end":1}]}'
    schema:
      $defs:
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
      properties:
        text: {type: string}
        tokens:
          items: {$ref: '#/$defs/PlacedPiece'}
          type: array
      required: [text, tokens]
      type: object
  vectors.EmbedRequest:
    samples:
    - fields:
        dimensions: 2
        inputs:
        - a
        - [1]
        normalize: true
      line: '{"inputs":["a",[1]],"normalize":true,"dimensions":2,"truncate":false}'
    schema:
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
  vectors.Embeddings:
    samples:
    - fields:
        prompt_tokens: 1
        vectors:
        - [0.6, 0.8]
      line: '{"vectors":[[0.6,0.8]],"prompt_tokens":1}'
    schema:
      properties:
        prompt_tokens: {type: integer}
        vectors:
          items:
            items: {type: number}
            type: array
          type: array
      required: [vectors, prompt_tokens]
      type: object
  vectors.Ranking:
    samples:
    - fields:
        prompt_tokens: 2
        scores: [0.5]
      line: '{"scores":[0.5],"prompt_tokens":2}'
    schema:
      properties:
        prompt_tokens: {type: integer}
        scores:
          items: {type: number}
          type: array
      required: [scores, prompt_tokens]
      type: object
  vectors.RerankRequest:
    samples:
    - fields:
        documents: [b]
        query: a
        squashes: false
      line: '{"query":"a","documents":["b"],"truncate":false,"squashes":false}'
    schema:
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
tokens: {assignment: Bearer eyJhbGciOiJFZERTQSIsInR5cCI6IkpXVCJ9.eyJhdWQiOiJwb2Qvc2V0dGluZ3MvNDQxMzZmYTM1NWIzNjc4YTExNDZhZDE2ZjdlODY0OWU5NGZiNGZjMjFmZTc3ZTgzMTBjMDYwZjYxY2FhZmY4YSIsImV4cCI6MTc5ODIzMzk4MC44ODgxNTg4fQ.F0SAzoMXnvCwM81geg_uyNlx5ZZYeI1v4g65LjOKzIIwKVHXZTfXiMIzXtnd9cezMgXu8PP7gRArPo1XvzUODw,
  call: Bearer eyJhbGciOiJFZERTQSIsInR5cCI6IkpXVCJ9.eyJhdWQiOiJwb2QiLCJleHAiOjE3OTgyMzM5NjB9.GnPYp0Aguz4IFSuSc1dR9q4PcyO79Tf5KGGIbvAQfRUaQdfB5VH29e_XKpRf_0I77_DWSd4gvr3XtLwkwJjIAA, public key: MHkahRtQaM2wijL4anGl0VrLig/yAPvLea1QdNe4rxg=}
