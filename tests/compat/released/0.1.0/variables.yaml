names: [AWS_ACCESS_KEY_ID, AWS_CA_BUNDLE, AWS_DEFAULT_REGION, AWS_ENDPOINT_URL, AWS_REGION, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, HF_DEACTIVATE_ASYNC_LOAD, HF_ENDPOINT, HF_FILE, HF_HOME, HF_HUB_CACHE,
  HF_HUB_OFFLINE, HF_MODULES_CACHE, HF_REPO, HF_TOKEN, HUGGINGFACE_HUB_CACHE, MLFLOW_DISABLE_TELEMETRY, MLFLOW_REGISTRY_URI, MLFLOW_TRACKING_PASSWORD, MLFLOW_TRACKING_TOKEN, MLFLOW_TRACKING_URI, MLFLOW_TRACKING_USERNAME,
  OPENAI_API_BASE, OPENAI_API_KEY, OPENAI_API_TYPE, OPENAI_API_VERSION, OPENAI_BASE_URL, OPENAI_DEPLOYMENT_NAME, OPENAI_ORGANIZATION, OTEL_EXPORTER_OTLP_ENDPOINT, OTEL_SDK_DISABLED, OTEL_SERVICE_NAME, OTEL_TRACES_EXPORTER,
  RUNPOD_AI_API_KEY, RUNPOD_ENDPOINT_ID, RUNPOD_GPU_COUNT, RUNPOD_LOG_LEVEL, RUNPOD_PING_INTERVAL, RUNPOD_POD_HOSTNAME, RUNPOD_POD_ID, RUNPOD_SKIP_AUTO_SYSTEM_CHECKS, RUNPOD_SKIP_GPU_CHECK, RUNPOD_WEBHOOK_GET_JOB,
  RUNPOD_WEBHOOK_PING, RUNPOD_WEBHOOK_POST_OUTPUT, RUNPOD_WEBHOOK_POST_STREAM, WAKEFUL_API_KEY, WAKEFUL_CACHE_DIR, WAKEFUL_CACHE_MAX_BYTES, WAKEFUL_CLIENT_TIMEOUT_SECONDS, WAKEFUL_CORS_ORIGINS, WAKEFUL_CPU_RANKS,
  WAKEFUL_CPU_REQUEST, WAKEFUL_DATABRICKS_CLOSED_SCOPES, WAKEFUL_DATABRICKS_IDLE_TIMEOUT, WAKEFUL_DATABRICKS_NAMESPACE, WAKEFUL_DATABRICKS_SECRET_SCOPES, WAKEFUL_DATABRICKS_VARIABLES, WAKEFUL_DEFAULT_ENDPOINT,
  WAKEFUL_DEFAULT_NAMESPACE, WAKEFUL_DRAIN_SECONDS, WAKEFUL_EXTERNAL_API_KEY, WAKEFUL_EXTERNAL_CAPACITY, WAKEFUL_EXTERNAL_KEY_HEADER, WAKEFUL_EXTERNAL_RETRY_SECONDS, WAKEFUL_EXTERNAL_TIMEOUT, WAKEFUL_GATEWAY_SELECTOR,
  WAKEFUL_GPUS, WAKEFUL_HANDLER_CANCEL_SECONDS, WAKEFUL_HANDLER_SILENCE_SECONDS, WAKEFUL_HANDLER_START_SECONDS, WAKEFUL_HOST, WAKEFUL_INSTALLATION_FILE, WAKEFUL_INTERNAL_HOST, WAKEFUL_INTERNAL_PORT, WAKEFUL_JOBS_DATABASE,
  WAKEFUL_JOBS_FOLLOW_NAMES, WAKEFUL_JOB_KEEP_SECONDS, WAKEFUL_JOB_LEASE_SECONDS, WAKEFUL_KEEP_WEIGHTS, WAKEFUL_KERNELS, WAKEFUL_KERNEL_CACHE_DIR, WAKEFUL_KEYS_FILE, WAKEFUL_KV_CACHE_BYTES, WAKEFUL_LEASE_NAME,
  WAKEFUL_LOG_FORMAT, WAKEFUL_LOG_LEVEL, WAKEFUL_MAX_BAD_WORDS, WAKEFUL_MAX_BIASES, WAKEFUL_MAX_BODY_BYTES, WAKEFUL_MAX_CHOICES, WAKEFUL_MAX_CHUNK_BYTES, WAKEFUL_MAX_FETCH_SECONDS, WAKEFUL_MAX_GRAMMAR_BYTES,
  WAKEFUL_MAX_GRAMMAR_SECONDS, WAKEFUL_MAX_HELD_BYTES, WAKEFUL_MAX_HELD_REQUESTS, WAKEFUL_MAX_IMAGES, WAKEFUL_MAX_IMAGE_BYTES, WAKEFUL_MAX_IMAGE_PIXELS, WAKEFUL_MAX_INPUTS, WAKEFUL_MAX_INPUT_TOKENS, WAKEFUL_MAX_JOB_ATTEMPTS,
  WAKEFUL_MAX_JOB_BYTES, WAKEFUL_MAX_JOB_STREAM_BYTES, WAKEFUL_MAX_JSON_DEPTH, WAKEFUL_MAX_MESSAGES, WAKEFUL_MAX_OUTPUT_BYTES, WAKEFUL_MAX_PARTS, WAKEFUL_MAX_PROMPT_LOGPROBS, WAKEFUL_MAX_QUEUED_JOBS, WAKEFUL_MAX_QUEUED_JOB_BYTES,
  WAKEFUL_MAX_RANK_SILENCE_SECONDS, WAKEFUL_MAX_RESUMES, WAKEFUL_MAX_SEQUENCES, WAKEFUL_MAX_STEP_SECONDS, WAKEFUL_MAX_STOP_LENGTH, WAKEFUL_MAX_STOP_STRINGS, WAKEFUL_MAX_SYNC_JOB_BYTES, WAKEFUL_MAX_TOOLS,
  WAKEFUL_MAX_TOP_N_TOKENS, WAKEFUL_MEMORY_REQUEST, WAKEFUL_NAMESPACES, WAKEFUL_OPERATOR_KEY, WAKEFUL_PINS, WAKEFUL_POD_NAME, WAKEFUL_POD_NAMESPACE, WAKEFUL_POD_UID, WAKEFUL_PORT, WAKEFUL_PREFIX_ROUTING,
  WAKEFUL_PRELOAD, WAKEFUL_PUBLIC_KEY, WAKEFUL_REPLICA_TIMEOUT_SECONDS, WAKEFUL_RESUME, WAKEFUL_SCORING_DIR, WAKEFUL_SETTINGS, WAKEFUL_SHARE_SECONDS, WAKEFUL_SHUTDOWN_DELAY_SECONDS, WAKEFUL_SIGNING_KEY_FILE,
  WAKEFUL_STANDBY, WAKEFUL_STARTUP_SECONDS, WAKEFUL_SYNC_JOB_KEEP_SECONDS, WAKEFUL_TERMINATION_LOG, WAKEFUL_THREADS, WAKEFUL_TOKENIZER_BYTES, WAKEFUL_URL, WAKEFUL_URL_ALLOW_LIST, WAKEFUL_WATERMARK_KEY,
  WAKEFUL_WEBHOOK_RETRY_SECONDS, WAKEFUL_WEBHOOK_TIMEOUT_SECONDS, WAKEFUL_WORKER_PORT, XDG_CACHE_HOME, XDG_STATE_HOME]
wakeful_api:
  schema:
    $defs: {}
    properties:
      WAKEFUL_MAX_BAD_WORDS: {default: 4096, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_BIASES: {default: 262144, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_BODY_BYTES: {default: 33554432, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_CHOICES: {default: 16, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_FETCH_SECONDS: {default: 10, exclusiveMinimum: 0, type: number}
      WAKEFUL_MAX_GRAMMAR_BYTES: {default: 1048576, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_GRAMMAR_SECONDS: {default: 5, exclusiveMinimum: 0, type: number}
      WAKEFUL_MAX_IMAGES: {default: 16, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_IMAGE_BYTES: {default: 33554432, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_IMAGE_PIXELS: {default: 50000000, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_INPUTS: {default: 2048, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_INPUT_TOKENS:
        anyOf:
        - {exclusiveMinimum: 0, type: integer}
        - {type: 'null'}
        default: null
      WAKEFUL_MAX_JSON_DEPTH: {default: 64, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_MESSAGES: {default: 16384, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_PARTS: {default: 65536, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_PROMPT_LOGPROBS: {default: 262144, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_RANK_SILENCE_SECONDS: {default: 30, minimum: 2, type: number}
      WAKEFUL_MAX_SEQUENCES: {default: 128, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_STEP_SECONDS: {default: 600, exclusiveMinimum: 0, type: number}
      WAKEFUL_MAX_STOP_LENGTH: {default: 1024, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_STOP_STRINGS: {default: 64, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_TOOLS: {default: 256, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_TOP_N_TOKENS: {default: 128, minimum: 0, type: integer}
      WAKEFUL_URL_ALLOW_LIST:
        default: []
        items: {type: string}
        type: array
    required: []
wakeful_gateway:
  schema:
    $defs: {}
    properties:
      WAKEFUL_CLIENT_TIMEOUT_SECONDS: {default: 600, exclusiveMinimum: 0, type: number}
      WAKEFUL_CORS_ORIGINS:
        default: []
        items: {type: string}
        type: array
      WAKEFUL_DATABRICKS_CLOSED_SCOPES:
        default: []
        items: {type: string}
        type: array
      WAKEFUL_DATABRICKS_IDLE_TIMEOUT: {default: 5m, type: string}
      WAKEFUL_DATABRICKS_NAMESPACE: {type: string}
      WAKEFUL_DATABRICKS_SECRET_SCOPES:
        default: []
        items: {type: string}
        type: array
      WAKEFUL_DATABRICKS_VARIABLES:
        default: []
        items: {type: string}
        type: array
      WAKEFUL_DEFAULT_ENDPOINT:
        anyOf:
        - {type: string}
        - {type: 'null'}
        default: null
      WAKEFUL_DEFAULT_NAMESPACE: {default: default, type: string}
      WAKEFUL_DRAIN_SECONDS: {default: 300, minimum: 0, type: number}
      WAKEFUL_HOST: {default: '', type: string}
      WAKEFUL_INTERNAL_HOST:
        anyOf:
        - {type: string}
        - {type: 'null'}
        default: null
      WAKEFUL_INTERNAL_PORT: {default: 9090, maximum: 65535, minimum: 0, type: integer}
      WAKEFUL_JOBS_DATABASE:
        anyOf:
        - {format: password, type: string, writeOnly: true}
        - {type: 'null'}
        default: null
      WAKEFUL_JOBS_FOLLOW_NAMES: {default: false, type: boolean}
      WAKEFUL_JOB_KEEP_SECONDS: {default: 1800, exclusiveMinimum: 0, type: number}
      WAKEFUL_JOB_LEASE_SECONDS: {default: 10, exclusiveMinimum: 0, type: number}
      WAKEFUL_KEYS_FILE:
        anyOf:
        - {format: path, type: string}
        - {type: 'null'}
        default: null
      WAKEFUL_MAX_HELD_BYTES: {default: 536870912, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_HELD_REQUESTS: {default: 1024, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_JOB_ATTEMPTS: {default: 3, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_JOB_BYTES: {default: 10485760, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_JOB_STREAM_BYTES: {default: 67108864, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_QUEUED_JOBS: {default: 250000, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_QUEUED_JOB_BYTES: {default: 536870912, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_RESUMES: {default: 16, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_SYNC_JOB_BYTES: {default: 20971520, exclusiveMinimum: 0, type: integer}
      WAKEFUL_NAMESPACES:
        default: []
        items: {type: string}
        type: array
      WAKEFUL_POD_UID: {type: string}
      WAKEFUL_PORT: {default: 8080, maximum: 65535, minimum: 0, type: integer}
      WAKEFUL_PREFIX_ROUTING: {default: true, type: boolean}
      WAKEFUL_REPLICA_TIMEOUT_SECONDS: {default: 8, minimum: 3.0, type: number}
      WAKEFUL_RESUME: {default: true, type: boolean}
      WAKEFUL_SHARE_SECONDS: {default: 30, minimum: 0, type: number}
      WAKEFUL_SHUTDOWN_DELAY_SECONDS: {default: 0, minimum: 0, type: number}
      WAKEFUL_SIGNING_KEY_FILE:
        anyOf:
        - {format: path, type: string}
        - {type: 'null'}
        default: null
      WAKEFUL_SYNC_JOB_KEEP_SECONDS: {default: 60, exclusiveMinimum: 0, type: number}
      WAKEFUL_WEBHOOK_RETRY_SECONDS: {default: 10, minimum: 0, type: number}
      WAKEFUL_WEBHOOK_TIMEOUT_SECONDS: {default: 10, exclusiveMinimum: 0, type: number}
    required: [WAKEFUL_POD_UID, WAKEFUL_DATABRICKS_NAMESPACE]
wakeful_operator:
  schema:
    $defs: {}
    properties:
      WAKEFUL_GATEWAY_SELECTOR: {type: string}
      WAKEFUL_INSTALLATION_FILE: {format: path, type: string}
      WAKEFUL_LEASE_NAME: {type: string}
      WAKEFUL_NAMESPACES:
        default: []
        items: {type: string}
        type: array
      WAKEFUL_POD_NAME: {type: string}
      WAKEFUL_POD_NAMESPACE: {type: string}
      WAKEFUL_PORT: {default: 9090, type: integer}
      WAKEFUL_SIGNING_KEY_FILE: {format: path, type: string}
    required: [WAKEFUL_INSTALLATION_FILE, WAKEFUL_SIGNING_KEY_FILE, WAKEFUL_POD_NAME, WAKEFUL_POD_NAMESPACE, WAKEFUL_LEASE_NAME, WAKEFUL_GATEWAY_SELECTOR]
wakeful_runtime:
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
          apiKeySecretRef:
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
    properties:
      WAKEFUL_CACHE_DIR:
        anyOf:
        - {format: path, type: string}
        - {type: 'null'}
        default: null
      WAKEFUL_CACHE_MAX_BYTES:
        anyOf:
        - {exclusiveMinimum: 0, type: integer}
        - {type: 'null'}
        default: null
      WAKEFUL_CPU_REQUEST:
        anyOf:
        - {minimum: 0, type: integer}
        - {type: 'null'}
        default: null
      WAKEFUL_DRAIN_SECONDS: {default: 300, minimum: 0, type: number}
      WAKEFUL_EXTERNAL_CAPACITY: {default: 256, exclusiveMinimum: 0, type: integer}
      WAKEFUL_EXTERNAL_RETRY_SECONDS: {default: 20, minimum: 0, type: number}
      WAKEFUL_EXTERNAL_TIMEOUT: {default: 600, exclusiveMinimum: 0, type: number}
      WAKEFUL_GPUS: {default: 0, minimum: 0, type: integer}
      WAKEFUL_HANDLER_CANCEL_SECONDS: {default: 15, exclusiveMinimum: 0, type: number}
      WAKEFUL_HANDLER_SILENCE_SECONDS: {default: 30, exclusiveMinimum: 0, type: number}
      WAKEFUL_HANDLER_START_SECONDS: {default: 3600, exclusiveMinimum: 0, type: number}
      WAKEFUL_HOST: {default: '', type: string}
      WAKEFUL_KEEP_WEIGHTS: {default: true, type: boolean}
      WAKEFUL_KV_CACHE_BYTES:
        anyOf:
        - {exclusiveMinimum: 0, type: integer}
        - {type: 'null'}
        default: null
      WAKEFUL_MAX_CHUNK_BYTES: {default: 1048576, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MAX_OUTPUT_BYTES: {default: 20971520, exclusiveMinimum: 0, type: integer}
      WAKEFUL_MEMORY_REQUEST:
        anyOf:
        - {minimum: 0, type: integer}
        - {type: 'null'}
        default: null
      WAKEFUL_OPERATOR_KEY:
        anyOf:
        - {type: string}
        - {type: 'null'}
        default: null
      WAKEFUL_PINS:
        anyOf:
        - contentMediaType: application/json
          contentSchema:
            additionalProperties: {type: string}
            type: object
          type: string
        - {type: 'null'}
        default: null
      WAKEFUL_POD_UID: {type: string}
      WAKEFUL_PORT: {default: 8000, maximum: 65535, minimum: 0, type: integer}
      WAKEFUL_PRELOAD:
        default: auto
        enum: [auto, transformers]
        type: string
      WAKEFUL_PUBLIC_KEY: {type: string}
      WAKEFUL_SETTINGS:
        anyOf:
        - contentMediaType: application/json
          contentSchema: {$ref: '#/$defs/RuntimeSettings'}
          type: string
        - {type: 'null'}
        default: null
      WAKEFUL_STARTUP_SECONDS: {default: 3600, exclusiveMinimum: 0, type: number}
      WAKEFUL_THREADS:
        anyOf:
        - {exclusiveMinimum: 0, type: integer}
        - {type: 'null'}
        default: null
      WAKEFUL_TOKENIZER_BYTES: {default: 12582912, minimum: 0, type: integer}
      WAKEFUL_WATERMARK_KEY: {default: 15485863, exclusiveMaximum: 9223372036854775808, exclusiveMinimum: 0, type: integer}
      WAKEFUL_WORKER_PORT: {default: 0, maximum: 65535, minimum: 0, type: integer}
    required: [WAKEFUL_POD_UID, WAKEFUL_PUBLIC_KEY]
