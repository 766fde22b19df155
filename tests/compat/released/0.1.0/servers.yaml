pod requests:
  a chat: {line: '{"add_special_tokens":true,"parses_special_tokens":true,"messages":[{"role":"user","content":"Hi","tool_calls":[]}],"continues_last_message":false,"template_options":{},"columns":{},"sampling":{"temperature":0.0,"seed":1},"dialect_sampling":{},"max_tokens":4,"stop":[],"stop_token_ids":[],"ignore_eos":true,"adapter_scale":1.0,"odds_after_sampling":false,"produced":[]}',
    path: /wakeful/v1/generate}
  a prompt: {line: '{"prompt":"Hi","add_special_tokens":true,"parses_special_tokens":true,"continues_last_message":false,"template_options":{},"columns":{},"sampling":{"temperature":0.0,"seed":1},"dialect_sampling":{},"max_tokens":4,"stop":[],"stop_token_ids":[],"ignore_eos":true,"adapter_scale":1.0,"logprobs":1,"odds_after_sampling":false,"prompt_logprobs":1,"produced":[]}',
    path: /wakeful/v1/generate}
  a refusal: {line: '{"prompt":"Hi","add_special_tokens":true,"parses_special_tokens":true,"continues_last_message":false,"template_options":{},"columns":{},"sampling":{"temperature":0.0,"seed":1},"dialect_sampling":{},"max_tokens":4,"stop":[],"stop_token_ids":[],"ignore_eos":true,"adapter":"absent","adapter_scale":1.0,"odds_after_sampling":false,"produced":[]}',
    path: /wakeful/v1/generate}
  a resumed stream: {line: '{"prompt":"Hi","add_special_tokens":true,"parses_special_tokens":true,"continues_last_message":false,"template_options":{},"columns":{},"sampling":{"temperature":0.0,"seed":1},"dialect_sampling":{},"max_tokens":4,"stop":[],"stop_token_ids":[],"ignore_eos":true,"adapter_scale":1.0,"odds_after_sampling":false,"produced":[70,71]}',
    path: /wakeful/v1/generate}
  a seeded draw: {line: '{"prompt":"Hi","add_special_tokens":true,"parses_special_tokens":true,"continues_last_message":false,"template_options":{},"columns":{},"sampling":{"seed":7},"dialect_sampling":{},"max_tokens":4,"stop":[],"stop_token_ids":[],"ignore_eos":true,"adapter_scale":1.0,"odds_after_sampling":false,"produced":[]}',
    path: /wakeful/v1/generate}
  detokenizing: {line: '{"tokens":[1,70]}', path: /wakeful/v1/detokenize}
  tokenizing: {line: '{"prompt":"é","add_special_tokens":true,"parses_special_tokens":true,"continues_last_message":false,"template_options":{},"columns":{}}', path: /wakeful/v1/tokenize}
servers:
  gateway:
    routes: {DELETE /api/2.0/serving-endpoints/front: 200, GET /: 200, GET /.well-known/databricks-config: 200, GET /api/2.0/serving-endpoints: 200, GET /api/2.0/serving-endpoints/front: 200, GET /api/2.0/serving-endpoints/front/metrics: 200,
      GET /api/2.0/serving-endpoints/front/served-models/front/build-logs: 200, GET /api/2.0/serving-endpoints/front/served-models/front/logs: 200, GET /chat: 200, GET /console: 307, GET /console/: 200,
      'GET /console/api/endpoint?id={name}.default': 200, GET /console/api/endpoints: 200, GET /console/api/server: 200, GET /docs: 200, GET /endpoints: 200, 'GET /endpoints/{name}': 200, 'GET /endpoints/{name}/v1/models': 200,
      GET /health: 200, GET /info: 422, GET /lora-adapters: 400, GET /models: 200, 'GET /models/{name}': 200, GET /openapi.json: 200, GET /ping: 200, GET /props: 400, GET /slots: 400, GET /v1: 200, GET /v1/health: 200,
      GET /v1/info: 422, GET /v1/models: 200, 'GET /v1/models/{name}': 200, 'GET /v1/responses/{id}': 404, 'GET /v2/{name}/health': 200, 'GET /v2/{name}/openai/v1/models': 200, 'GET /v2/{name}/status/{job}': 200,
      'GET /v2/{name}/stream/{job}': 200, PATCH /api/2.0/serving-endpoints/front/tags: 200, POST /: 422, POST /api/2.0/serving-endpoints: 400, POST /apply-template: 400, POST /chat: 422, POST /chat-stream: 422,
      POST /chat/completions: 400, POST /chat_tokenize: 422, POST /completion: 400, POST /completions: 400, POST /detokenize: 400, POST /embedding: 400, POST /embeddings: 400, 'POST /endpoints/{name}/generate': 422,
      'POST /engines/{engine}/chat/completions': 400, 'POST /engines/{engine}/completions': 400, 'POST /engines/{engine}/embeddings': 400, POST /generate: 422, POST /generate_stream: 422, POST /infill: 400,
      POST /invocations: 400, POST /rerank: 400, POST /responses: 400, POST /serving-endpoints/chat/completions: 400, POST /serving-endpoints/completions: 400, POST /serving-endpoints/embeddings: 400, POST /serving-endpoints/responses: 400,
      'POST /serving-endpoints/{name}/invocations': 400, POST /tokenize: 422, POST /v1: 422, POST /v1/chat/completions: 400, POST /v1/completions: 400, POST /v1/embeddings: 400, 'POST /v1/engines/{engine}/chat/completions': 400,
      'POST /v1/engines/{engine}/completions': 400, 'POST /v1/engines/{engine}/embeddings': 400, POST /v1/rerank: 400, POST /v1/reranking: 400, POST /v1/responses: 400, POST /v2/rerank: 400, 'POST /v2/{name}/cancel/{job}': 200,
      'POST /v2/{name}/purge-queue': 200, 'POST /v2/{name}/retry/{job}': 400, 'POST /v2/{name}/run': 400, 'POST /v2/{name}/runsync': 400, 'POST /v2/{name}/status/{job}': 200, 'POST /v2/{name}/stream/{job}': 200,
      PUT /api/2.0/serving-endpoints/front/config: 400}
  gateway, internal:
    metrics:
      wakeful_gateway_held_requests:
        labels: [endpoint, namespace]
        type: gauge
      wakeful_gateway_hold_seconds:
        labels: [endpoint, namespace]
        type: histogram
      wakeful_gateway_in_flight_requests:
        labels: [endpoint, namespace]
        type: gauge
      wakeful_gateway_job_delay_seconds:
        labels: [endpoint, namespace]
        type: histogram
      wakeful_gateway_job_store_up:
        labels: []
        type: gauge
      wakeful_gateway_jobs_ended:
        labels: [endpoint, namespace, state]
        type: counter
      wakeful_gateway_jobs_lost:
        labels: [cause, endpoint, namespace]
        type: counter
      wakeful_gateway_jobs_submitted:
        labels: [endpoint, namespace]
        type: counter
      wakeful_gateway_queued_jobs:
        labels: [endpoint, namespace]
        type: gauge
      wakeful_gateway_requests:
        labels: [endpoint, namespace, outcome]
        type: counter
      wakeful_gateway_responses:
        labels: [status]
        type: counter
      wakeful_gateway_resumes:
        labels: [endpoint, namespace]
        type: counter
      wakeful_gateway_retries:
        labels: [cause, endpoint, namespace]
        type: counter
      wakeful_gateway_routed_requests:
        labels: [endpoint, namespace, outcome, target]
        type: counter
      wakeful_gateway_running_jobs:
        labels: [endpoint, namespace]
        type: gauge
      wakeful_gateway_time_between_tokens_seconds:
        labels: [endpoint, namespace]
        type: histogram
      wakeful_gateway_time_to_first_token_seconds:
        labels: [endpoint, namespace]
        type: histogram
      wakeful_gateway_tokens:
        labels: [endpoint, key, kind, namespace]
        type: counter
      wakeful_gateway_usable_replicas:
        labels: [endpoint, namespace]
        type: gauge
      wakeful_gateway_webhooks:
        labels: [endpoint, namespace, outcome]
        type: counter
    routes: {GET /healthz: 200, GET /metrics: 200, GET /readyz: 200, GET /wakeful/v1/demand: 401}
  local controller:
    metrics:
      wakeful_operator_endpoint_phase:
        labels: [endpoint, namespace, phase]
        type: gauge
      wakeful_operator_endpoint_reason:
        labels: [endpoint, namespace, reason]
        type: gauge
      wakeful_operator_gpu_seconds:
        labels: [endpoint, namespace]
        type: counter
      wakeful_operator_gpu_yields:
        labels: [endpoint, namespace]
        type: counter
      wakeful_operator_gpus:
        labels: [endpoint, namespace]
        type: gauge
      wakeful_operator_leader:
        labels: []
        type: gauge
      wakeful_operator_reconcile_errors:
        labels: []
        type: counter
      wakeful_operator_reconcile_seconds:
        labels: []
        type: histogram
      wakeful_operator_replica_seconds:
        labels: [endpoint, namespace]
        type: counter
      wakeful_operator_replicas:
        labels: [endpoint, namespace, state]
        type: gauge
      wakeful_operator_saved_gpu_seconds:
        labels: [endpoint, namespace]
        type: counter
      wakeful_operator_saved_replica_seconds:
        labels: [endpoint, namespace]
        type: counter
      wakeful_operator_standby_claims:
        labels: [namespace, outcome, pool]
        type: counter
      wakeful_operator_standby_yields:
        labels: [namespace, pool]
        type: counter
      wakeful_operator_standbys:
        labels: [namespace, pool, state]
        type: gauge
      wakeful_operator_upgrade_endpoints:
        labels: [state]
        type: gauge
      wakeful_operator_wake_seconds:
        labels: [endpoint, namespace]
        type: histogram
      wakeful_operator_wake_stage_seconds:
        labels: [stage, standby]
        type: histogram
    routes: {}
  operator:
    metrics:
      wakeful_operator_endpoint_phase:
        labels: [endpoint, namespace, phase]
        type: gauge
      wakeful_operator_endpoint_reason:
        labels: [endpoint, namespace, reason]
        type: gauge
      wakeful_operator_gpu_seconds:
        labels: [endpoint, namespace]
        type: counter
      wakeful_operator_gpu_yields:
        labels: [endpoint, namespace]
        type: counter
      wakeful_operator_gpus:
        labels: [endpoint, namespace]
        type: gauge
      wakeful_operator_leader:
        labels: []
        type: gauge
      wakeful_operator_reconcile_errors:
        labels: []
        type: counter
      wakeful_operator_reconcile_seconds:
        labels: []
        type: histogram
      wakeful_operator_replica_seconds:
        labels: [endpoint, namespace]
        type: counter
      wakeful_operator_replicas:
        labels: [endpoint, namespace, state]
        type: gauge
      wakeful_operator_saved_gpu_seconds:
        labels: [endpoint, namespace]
        type: counter
      wakeful_operator_saved_replica_seconds:
        labels: [endpoint, namespace]
        type: counter
      wakeful_operator_standby_claims:
        labels: [namespace, outcome, pool]
        type: counter
      wakeful_operator_standby_yields:
        labels: [namespace, pool]
        type: counter
      wakeful_operator_standbys:
        labels: [namespace, pool, state]
        type: gauge
      wakeful_operator_upgrade_endpoints:
        labels: [state]
        type: gauge
      wakeful_operator_wake_seconds:
        labels: [endpoint, namespace]
        type: histogram
      wakeful_operator_wake_stage_seconds:
        labels: [stage, standby]
        type: histogram
    routes: {GET /healthz: 200, GET /metrics: 200}
  pod:
    lines:
      a chat: ['{"type":"started","prompt_tokens":21,"seed":1,"sampling":{"temperature":0.0,"seed":1},"is_truncated":false}', '{"type":"token","index":0,"id":70,"text":"d"}', '{"type":"token","index":1,"id":179,"text":""}',
        '{"type":"token","index":2,"id":83,"text":"�q"}', '{"type":"token","index":3,"id":196,"text":"\u0005","is_last":true}', '{"type":"finished","reason":"length","completion_tokens":4,"reasoning_tokens":0,"cached_tokens":0,"queue_s":0.00018259300009049184,"prefill_s":0.0008445839998785232,"decode_s":0.0025116920000982645}']
      a prompt: ['{"type":"started","prompt_tokens":2,"seed":1,"sampling":{"temperature":0.0,"seed":1},"is_truncated":false}', '{"type":"prompt_scored","tokens":[{"chosen":{"id":42,"text":"H","is_special":false},"top":[]},{"chosen":{"id":75,"text":"i","is_special":false,"logprob":-4.96275520324707},"top":[{"id":244,"text":"�","partial_bytes":[147],"is_special":false,"logprob":-3.148642063140869}]}]}',
        '{"type":"token","index":0,"id":27,"text":"9","odds":{"chosen":{"id":27,"text":"9","is_special":false,"logprob":-2.9028561115264893},"top":[{"id":27,"text":"9","is_special":false,"logprob":-2.9028561115264893}]}}',
        '{"type":"token","index":1,"id":101,"text":"","odds":{"chosen":{"id":101,"text":"�","partial_bytes":[165],"is_special":false,"logprob":-2.139065980911255},"top":[{"id":101,"text":"�","partial_bytes":[165],"is_special":false,"logprob":-2.139065980911255}]}}',
        '{"type":"token","index":2,"id":20,"text":"�2","odds":{"chosen":{"id":20,"text":"2","is_special":false,"logprob":-3.2242066860198975},"top":[{"id":20,"text":"2","is_special":false,"logprob":-3.2242066860198975}]}}',
        '{"type":"token","index":3,"id":57,"text":"W","odds":{"chosen":{"id":57,"text":"W","is_special":false,"logprob":-3.4948322772979736},"top":[{"id":57,"text":"W","is_special":false,"logprob":-3.4948322772979736}]},"is_last":true}',
        '{"type":"finished","reason":"length","completion_tokens":4,"reasoning_tokens":0,"cached_tokens":0,"queue_s":0.0001093849998596852,"prefill_s":0.0009543500000290805,"decode_s":0.009971004000135508}']
      a refusal: ['{"code":"model_not_found","message":"There is no adapter ''absent''. The model has: none.","field":"adapter"}']
      a resumed stream: ['{"type":"started","prompt_tokens":2,"seed":1,"sampling":{"temperature":0.0,"seed":1},"is_truncated":false}', '{"type":"token","index":2,"id":179,"text":""}', '{"type":"token","index":3,"id":37,"text":"�C","is_last":true}',
        '{"type":"finished","reason":"length","completion_tokens":4,"reasoning_tokens":0,"cached_tokens":0,"queue_s":0.00006575400016117783,"prefill_s":0.00038708599981873704,"decode_s":0.0007393070000034641}']
      a seeded draw: ['{"type":"started","prompt_tokens":2,"seed":7,"sampling":{"seed":7},"is_truncated":false}', '{"type":"token","index":0,"id":167,"text":""}', '{"type":"token","index":1,"id":8,"text":"�&"}',
        '{"type":"token","index":2,"id":239,"text":""}', '{"type":"token","index":3,"id":68,"text":"�b","is_last":true}', '{"type":"finished","reason":"length","completion_tokens":4,"reasoning_tokens":0,"cached_tokens":0,"queue_s":0.00008067199996730778,"prefill_s":0.0007687320000968612,"decode_s":0.0028812349999043363}']
      detokenizing: ['{"result":{"text":"<|im_start|>d"}}']
      state: ['{"stage":"ready","info":{"engine":"builtin","model":{"name":"acme/tiny","commit":"fdc85959c1abe1c568d39dacdc47d8ddabec5d6b","task":"generate","dtype":"float32","original_weight_bytes":313344,"weight_bytes":313344,"context_length":2048,"cache_bytes":67108864},"pins":{"acme/tiny@main":"fdc85959c1abe1c568d39dacdc47d8ddabec5d6b"},"capacity":64,"is_batched":true,"fingerprint":"dd93028f77f1c2c9","adapters":[],"takes_images":false,"chat_template":"{%
          for message in messages %}<|im_start|>{{ message[''role''] }}\n{{ message[''content''] }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}","bos_id":1,"sampling":{},"speculates":false},"startup":{"age_s":1.4556103310001163,"standby":false,"import_s":0.8624835680002434,"load_s":0.4922358549997625,"is_over":false}}']
      tokenizing: ['{"result":{"text":"é","tokens":[{"id":130,"text":"�","partial_bytes":[195],"is_special":false,"start":0,"end":1},{"id":105,"text":"�","partial_bytes":[169],"is_special":false,"start":1,"end":2}]}}']
    metrics:
      tgi_batch_current_max_tokens:
        labels: []
        type: gauge
      tgi_batch_current_size:
        labels: []
        type: gauge
      tgi_batch_decode_duration:
        labels: [method]
        type: histogram
      tgi_batch_filter_duration:
        labels: [method]
        type: histogram
      tgi_batch_forward_duration:
        labels: [method]
        type: histogram
      tgi_batch_inference_count:
        labels: [method]
        type: unknown
      tgi_batch_inference_duration:
        labels: [method]
        type: histogram
      tgi_batch_inference_failure:
        labels: [method]
        type: unknown
      tgi_batch_inference_success:
        labels: [method]
        type: unknown
      tgi_batch_next_size:
        labels: []
        type: histogram
      tgi_queue_size:
        labels: []
        type: gauge
      tgi_request_count:
        labels: []
        type: unknown
      tgi_request_duration:
        labels: []
        type: histogram
      tgi_request_failure:
        labels: [err]
        type: unknown
      tgi_request_generated_tokens:
        labels: []
        type: histogram
      tgi_request_inference_duration:
        labels: []
        type: histogram
      tgi_request_input_length:
        labels: []
        type: histogram
      tgi_request_max_new_tokens:
        labels: []
        type: histogram
      tgi_request_mean_time_per_token_duration:
        labels: []
        type: histogram
      tgi_request_queue_duration:
        labels: []
        type: histogram
      tgi_request_skipped_tokens:
        labels: []
        type: histogram
      tgi_request_success:
        labels: []
        type: unknown
      tgi_request_validation_duration:
        labels: []
        type: histogram
      wakeful_runtime_cached_tokens:
        labels: []
        type: counter
      wakeful_runtime_generated_tokens:
        labels: []
        type: counter
      wakeful_runtime_kv_cache_bytes:
        labels: []
        type: gauge
      wakeful_runtime_kv_cache_idle_bytes:
        labels: []
        type: gauge
      wakeful_runtime_kv_cache_usage_ratio:
        labels: []
        type: gauge
      wakeful_runtime_kv_cache_used_bytes:
        labels: []
        type: gauge
      wakeful_runtime_load_seconds:
        labels: []
        type: gauge
      wakeful_runtime_original_weight_bytes:
        labels: []
        type: gauge
      wakeful_runtime_preemptions:
        labels: []
        type: counter
      wakeful_runtime_prompt_tokens:
        labels: []
        type: counter
      wakeful_runtime_requests:
        labels: [outcome]
        type: counter
      wakeful_runtime_running_requests:
        labels: []
        type: gauge
      wakeful_runtime_speculation_accepted_tokens:
        labels: []
        type: counter
      wakeful_runtime_speculation_proposed_tokens:
        labels: []
        type: counter
      wakeful_runtime_time_between_tokens_seconds:
        labels: []
        type: histogram
      wakeful_runtime_time_to_first_token_seconds:
        labels: []
        type: histogram
      wakeful_runtime_waiting_requests:
        labels: []
        type: gauge
      wakeful_runtime_weight_bytes:
        labels: []
        type: gauge
    routes: {GET /healthz: 200, GET /metrics: 200, GET /readyz: 200, GET /wakeful/v1/state: 200, GET /warm: 200, POST /wakeful/v1/detokenize: 400, POST /wakeful/v1/embed: 400, POST /wakeful/v1/generate: 400,
      POST /wakeful/v1/rerank: 400, POST /wakeful/v1/run: 400, POST /wakeful/v1/tokenize: 400, PUT /wakeful/v1/settings: 409}
  serve:
    metrics:
      tgi_batch_current_max_tokens:
        labels: []
        type: gauge
      tgi_batch_current_size:
        labels: []
        type: gauge
      tgi_batch_decode_duration:
        labels: [method]
        type: histogram
      tgi_batch_filter_duration:
        labels: [method]
        type: histogram
      tgi_batch_forward_duration:
        labels: [method]
        type: histogram
      tgi_batch_inference_count:
        labels: [method]
        type: unknown
      tgi_batch_inference_duration:
        labels: [method]
        type: histogram
      tgi_batch_inference_failure:
        labels: [method]
        type: unknown
      tgi_batch_inference_success:
        labels: [method]
        type: unknown
      tgi_batch_next_size:
        labels: []
        type: histogram
      tgi_queue_size:
        labels: []
        type: gauge
      tgi_request_count:
        labels: []
        type: unknown
      tgi_request_duration:
        labels: []
        type: histogram
      tgi_request_failure:
        labels: [err]
        type: unknown
      tgi_request_generated_tokens:
        labels: []
        type: histogram
      tgi_request_inference_duration:
        labels: []
        type: histogram
      tgi_request_input_length:
        labels: []
        type: histogram
      tgi_request_max_new_tokens:
        labels: []
        type: histogram
      tgi_request_mean_time_per_token_duration:
        labels: []
        type: histogram
      tgi_request_queue_duration:
        labels: []
        type: histogram
      tgi_request_skipped_tokens:
        labels: []
        type: histogram
      tgi_request_success:
        labels: []
        type: unknown
      tgi_request_validation_duration:
        labels: []
        type: histogram
      wakeful_runtime_cached_tokens:
        labels: []
        type: counter
      wakeful_runtime_generated_tokens:
        labels: []
        type: counter
      wakeful_runtime_kv_cache_bytes:
        labels: []
        type: gauge
      wakeful_runtime_kv_cache_idle_bytes:
        labels: []
        type: gauge
      wakeful_runtime_kv_cache_usage_ratio:
        labels: []
        type: gauge
      wakeful_runtime_kv_cache_used_bytes:
        labels: []
        type: gauge
      wakeful_runtime_load_seconds:
        labels: []
        type: gauge
      wakeful_runtime_original_weight_bytes:
        labels: []
        type: gauge
      wakeful_runtime_preemptions:
        labels: []
        type: counter
      wakeful_runtime_prompt_tokens:
        labels: []
        type: counter
      wakeful_runtime_requests:
        labels: [outcome]
        type: counter
      wakeful_runtime_running_requests:
        labels: []
        type: gauge
      wakeful_runtime_speculation_accepted_tokens:
        labels: []
        type: counter
      wakeful_runtime_speculation_proposed_tokens:
        labels: []
        type: counter
      wakeful_runtime_time_between_tokens_seconds:
        labels: []
        type: histogram
      wakeful_runtime_time_to_first_token_seconds:
        labels: []
        type: histogram
      wakeful_runtime_waiting_requests:
        labels: []
        type: gauge
      wakeful_runtime_weight_bytes:
        labels: []
        type: gauge
    routes: {GET /: 200, GET /.well-known/databricks-config: 200, GET /chat: 200, GET /console: 307, GET /console/: 200, GET /console/api/endpoints: 200, GET /console/api/server: 200, GET /docs: 200, GET /health: 200,
      GET /info: 200, GET /lora-adapters: 200, GET /metrics: 200, GET /models: 200, 'GET /models/{name}': 200, GET /openapi.json: 200, GET /ping: 200, GET /props: 200, GET /slots: 200, GET /v1: 200, GET /v1/health: 200,
      GET /v1/info: 200, GET /v1/models: 200, 'GET /v1/models/{name}': 200, 'GET /v1/responses/{id}': 404, POST /: 422, POST /apply-template: 400, POST /chat: 422, POST /chat-stream: 422, POST /chat/completions: 400,
      POST /chat_tokenize: 422, POST /completion: 400, POST /completions: 400, POST /detokenize: 400, POST /embedding: 400, POST /embeddings: 400, 'POST /engines/{engine}/chat/completions': 400, 'POST /engines/{engine}/completions': 400,
      'POST /engines/{engine}/embeddings': 400, POST /generate: 422, POST /generate_stream: 422, POST /infill: 400, POST /invocations: 400, POST /rerank: 400, POST /responses: 400, POST /serving-endpoints/chat/completions: 400,
      POST /serving-endpoints/completions: 400, POST /serving-endpoints/embeddings: 400, POST /serving-endpoints/responses: 400, 'POST /serving-endpoints/{name}/invocations': 400, POST /tokenize: 422, POST /v1: 422,
      POST /v1/chat/completions: 400, POST /v1/completions: 400, POST /v1/embeddings: 400, 'POST /v1/engines/{engine}/chat/completions': 400, 'POST /v1/engines/{engine}/completions': 400, 'POST /v1/engines/{engine}/embeddings': 400,
      POST /v1/rerank: 400, POST /v1/reranking: 400, POST /v1/responses: 400, POST /v2/rerank: 400}
