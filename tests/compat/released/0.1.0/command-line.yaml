chat:
  options:
    --api-key: {default: null, variable: WAKEFUL_API_KEY}
    --max-tokens: {default: null, variable: null}
    --prompt: {default: null, variable: null}
    --system: {default: null, variable: null}
    --temperature: {default: null, variable: null}
    --url: {default: 'http://127.0.0.1:8080', variable: WAKEFUL_URL}
    -p: {default: null, variable: null}
    -s: {default: null, variable: null}
    name: {default: null, variable: null}
  required: []
gateway:
  options: {}
  required: []
operator:
  options: {}
  required: []
render:
  options:
    --filename: {default: null, variable: null}
    -f: {default: null, variable: null}
    more_files: {default: null, variable: null}
  required: [--filename]
serve:
  options:
    --alias:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_ALIAS]
    --api-key:
      has an effect: true
      takes a value: true
      variables: [WAKEFUL_API_KEY, API_KEY, LLAMA_API_KEY]
    --batch-size:
      has an effect: true
      takes a value: true
      variables: [MAX_BATCH_PREFILL_TOKENS, LLAMA_ARG_BATCH]
    --cache-type-k:
      takes a value: true
      variables: []
    --cache-type-v:
      takes a value: true
      variables: []
    --chat-template:
      has an effect: true
      takes a value: true
      variables: []
    --chat-template-file:
      has an effect: true
      takes a value: true
      variables: []
    --cont-batching:
      takes a value: false
      variables: []
    --cors-allow-origin:
      has an effect: true
      takes a value: true
      variables: [CORS_ALLOW_ORIGIN]
    --ctx-size:
      has an effect: true
      takes a value: true
      variables: [MAX_TOTAL_TOKENS, LLAMA_ARG_CTX_SIZE]
    --cuda-graphs:
      takes a value: true
      variables: [CUDA_GRAPHS]
    --cuda-memory-fraction:
      has an effect: true
      takes a value: true
      variables: [CUDA_MEMORY_FRACTION]
    --disable-crash-reports:
      takes a value: false
      variables: []
    --disable-custom-kernels:
      takes a value: false
      variables: [DISABLE_CUSTOM_KERNELS]
    --disable-grammar-support:
      takes a value: false
      variables: [DISABLE_GRAMMAR_SUPPORT]
    --disable-usage-stats:
      takes a value: false
      variables: []
    --draft-max:
      has an effect: true
      takes a value: true
      variables: [SPECULATE]
    --draft-model:
      has an effect: true
      takes a value: true
      variables: []
    --dtype:
      has an effect: true
      takes a value: true
      variables: [DTYPE]
    --embedding:
      takes a value: false
      variables: []
    --embeddings:
      takes a value: false
      variables: []
    --enable-prefill-logprobs:
      takes a value: false
      variables: [ENABLE_PREFILL_LOGPROBS]
    --engine:
      has an effect: true
      takes a value: true
      variables: []
    --engine-args:
      has an effect: true
      takes a value: true
      variables: []
    --env:
      takes a value: false
      variables: []
    --flash-attn:
      takes a value: true
      variables: []
    --gpu-layers:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_N_GPU_LAYERS]
    --gpus:
      has an effect: true
      takes a value: true
      variables: []
    --graceful-termination-timeout:
      takes a value: true
      variables: [GRACEFUL_TERMINATION_TIMEOUT]
    --hf-file:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_HF_FILE]
    --hf-repo:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_HF_REPO]
    --host:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_HOST]
    --hostname:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_HOST]
    --huggingface-hub-cache:
      has an effect: true
      takes a value: true
      variables: [WEIGHTS_CACHE_OVERRIDE]
    --in-container:
      has an effect: true
      takes a value: false
      variables: []
    --jinja:
      takes a value: false
      variables: []
    --json-output:
      has an effect: true
      takes a value: false
      variables: [JSON_OUTPUT]
    --kv-cache-dtype:
      takes a value: true
      variables: [KV_CACHE_DTYPE]
    --kv-cache-size:
      has an effect: true
      takes a value: true
      variables: []
    --log-disable:
      takes a value: false
      variables: []
    --lora:
      has an effect: true
      takes a value: true
      variables: []
    --lora-adapters:
      has an effect: true
      takes a value: true
      variables: [LORA_ADAPTERS]
    --lora-base:
      takes a value: true
      variables: []
    --lora-init-without-apply:
      has an effect: true
      takes a value: false
      variables: []
    --low-vram:
      takes a value: false
      variables: []
    --main-gpu:
      takes a value: true
      variables: []
    --master-addr:
      takes a value: true
      variables: [MASTER_ADDR]
    --master-port:
      takes a value: true
      variables: [MASTER_PORT]
    --max-batch-prefill-tokens:
      has an effect: true
      takes a value: true
      variables: [MAX_BATCH_PREFILL_TOKENS, LLAMA_ARG_BATCH]
    --max-batch-size:
      has an effect: true
      takes a value: true
      variables: [MAX_BATCH_SIZE, LLAMA_ARG_N_PARALLEL]
    --max-batch-total-tokens:
      has an effect: true
      takes a value: true
      variables: [MAX_BATCH_TOTAL_TOKENS]
    --max-best-of:
      has an effect: true
      takes a value: true
      variables: [MAX_BEST_OF]
    --max-client-batch-size:
      has an effect: true
      takes a value: true
      variables: [MAX_CLIENT_BATCH_SIZE]
    --max-concurrent-requests:
      has an effect: true
      takes a value: true
      variables: [MAX_CONCURRENT_REQUESTS]
    --max-context:
      has an effect: true
      takes a value: true
      variables: [MAX_TOTAL_TOKENS, LLAMA_ARG_CTX_SIZE]
    --max-input-length:
      has an effect: true
      takes a value: true
      variables: [MAX_INPUT_TOKENS, MAX_INPUT_LENGTH]
    --max-input-tokens:
      has an effect: true
      takes a value: true
      variables: [MAX_INPUT_TOKENS, MAX_INPUT_LENGTH]
    --max-stop-sequences:
      has an effect: true
      takes a value: true
      variables: [MAX_STOP_SEQUENCES]
    --max-tokens:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_N_PREDICT]
    --max-top-n-tokens:
      has an effect: true
      takes a value: true
      variables: [MAX_TOP_N_TOKENS]
    --max-total-tokens:
      has an effect: true
      takes a value: true
      variables: [MAX_TOTAL_TOKENS, LLAMA_ARG_CTX_SIZE]
    --max-waiting-tokens:
      takes a value: true
      variables: [MAX_WAITING_TOKENS]
    --memory-f32:
      takes a value: false
      variables: []
    --metrics:
      takes a value: false
      variables: []
    --min-p:
      has an effect: true
      takes a value: true
      variables: []
    --mlock:
      has an effect: true
      takes a value: false
      variables: [LLAMA_ARG_MLOCK]
    --model:
      has an effect: true
      takes a value: true
      variables: [MODEL_ID, LLAMA_ARG_MODEL]
    --model-draft:
      has an effect: true
      takes a value: true
      variables: []
    --model-id:
      has an effect: true
      takes a value: true
      variables: [MODEL_ID, LLAMA_ARG_MODEL]
    --n-gpu-layers:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_N_GPU_LAYERS]
    --n-predict:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_N_PREDICT]
    --no-console:
      has an effect: true
      takes a value: false
      variables: [LLAMA_ARG_NO_WEBUI]
    --no-mmap:
      has an effect: true
      takes a value: false
      variables: [LLAMA_ARG_NO_MMAP]
    --no-webui:
      has an effect: true
      takes a value: false
      variables: [LLAMA_ARG_NO_WEBUI]
    --num-shard:
      has an effect: true
      takes a value: true
      variables: [NUM_SHARD]
    --numa:
      takes a value: true
      variables: []
    --otlp-endpoint:
      has an effect: true
      takes a value: true
      variables: [OTLP_ENDPOINT]
    --otlp-service-name:
      has an effect: true
      takes a value: true
      variables: [OTLP_SERVICE_NAME]
    --parallel:
      has an effect: true
      takes a value: true
      variables: [MAX_BATCH_SIZE, LLAMA_ARG_N_PARALLEL]
    --path:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_STATIC_PATH]
    --payload-limit:
      has an effect: true
      takes a value: true
      variables: [PAYLOAD_LIMIT]
    --pooling:
      takes a value: true
      variables: []
    --port:
      has an effect: true
      takes a value: true
      variables: [PORT, LLAMA_ARG_PORT]
    --predict:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_N_PREDICT]
    --prometheus-port:
      takes a value: true
      variables: [PROMETHEUS_PORT]
    --quantize:
      has an effect: true
      takes a value: true
      variables: [QUANTIZE]
    --repeat-penalty:
      has an effect: true
      takes a value: true
      variables: []
    --repetition-penalty:
      has an effect: true
      takes a value: true
      variables: []
    --rerank:
      takes a value: false
      variables: []
    --reranking:
      takes a value: false
      variables: []
    --revision:
      has an effect: true
      takes a value: true
      variables: [REVISION]
    --rope-factor:
      has an effect: true
      takes a value: true
      variables: [ROPE_FACTOR]
    --rope-freq-base:
      takes a value: true
      variables: []
    --rope-scale:
      has an effect: true
      takes a value: true
      variables: [ROPE_FACTOR]
    --rope-scaling:
      has an effect: true
      takes a value: true
      variables: [ROPE_SCALING]
    --shard-uds-path:
      takes a value: true
      variables: [SHARD_UDS_PATH]
    --sharded:
      has an effect: true
      takes a value: true
      variables: [SHARDED]
    --slots:
      takes a value: false
      variables: []
    --speculate:
      has an effect: true
      takes a value: true
      variables: [SPECULATE]
    --split-mode:
      takes a value: true
      variables: []
    --temp:
      has an effect: true
      takes a value: true
      variables: []
    --temperature:
      has an effect: true
      takes a value: true
      variables: []
    --tensor-split:
      takes a value: true
      variables: []
    --threads:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_THREADS]
    --threads-batch:
      takes a value: true
      variables: []
    --threads-http:
      takes a value: true
      variables: []
    --timeout:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_TIMEOUT]
    --tokenizer-config-path:
      takes a value: true
      variables: [TOKENIZER_CONFIG_PATH]
    --top-k:
      has an effect: true
      takes a value: true
      variables: []
    --top-p:
      has an effect: true
      takes a value: true
      variables: []
    --trust-remote-code:
      has an effect: true
      takes a value: false
      variables: [TRUST_REMOTE_CODE]
    --ubatch-size:
      takes a value: true
      variables: []
    --usage-stats:
      takes a value: true
      variables: [USAGE_STATS]
    --validation-workers:
      takes a value: true
      variables: [VALIDATION_WORKERS]
    --verbose:
      takes a value: false
      variables: []
    --waiting-served-ratio:
      takes a value: true
      variables: [WAITING_SERVED_RATIO]
    --watermark-delta:
      takes a value: true
      variables: [WATERMARK_DELTA]
    --watermark-gamma:
      takes a value: true
      variables: [WATERMARK_GAMMA]
    --weights-cache-override:
      has an effect: true
      takes a value: true
      variables: [WEIGHTS_CACHE_OVERRIDE]
    -a:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_ALIAS]
    -b:
      has an effect: true
      takes a value: true
      variables: [MAX_BATCH_PREFILL_TOKENS, LLAMA_ARG_BATCH]
    -c:
      has an effect: true
      takes a value: true
      variables: [MAX_TOTAL_TOKENS, LLAMA_ARG_CTX_SIZE]
    -cb:
      takes a value: false
      variables: []
    -ctk:
      takes a value: true
      variables: []
    -ctv:
      takes a value: true
      variables: []
    -e:
      takes a value: false
      variables: []
    -fa:
      takes a value: true
      variables: []
    -hf:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_HF_REPO]
    -hff:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_HF_FILE]
    -hfr:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_HF_REPO]
    -lv:
      takes a value: false
      variables: []
    -m:
      has an effect: true
      takes a value: true
      variables: [MODEL_ID, LLAMA_ARG_MODEL]
    -md:
      has an effect: true
      takes a value: true
      variables: []
    -mg:
      takes a value: true
      variables: []
    -n:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_N_PREDICT]
    -ngl:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_N_GPU_LAYERS]
    -np:
      has an effect: true
      takes a value: true
      variables: [MAX_BATCH_SIZE, LLAMA_ARG_N_PARALLEL]
    -p:
      has an effect: true
      takes a value: true
      variables: [PORT, LLAMA_ARG_PORT]
    -sm:
      takes a value: true
      variables: []
    -t:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_THREADS]
    -tb:
      takes a value: true
      variables: []
    -to:
      has an effect: true
      takes a value: true
      variables: [LLAMA_ARG_TIMEOUT]
    -ts:
      takes a value: true
      variables: []
    -ub:
      takes a value: true
      variables: []
    -v:
      takes a value: false
      variables: []
  required: []
status:
  options:
    --api-key: {default: null, variable: WAKEFUL_API_KEY}
    --json: {default: false, variable: null}
    --url: {default: 'http://127.0.0.1:8080', variable: WAKEFUL_URL}
    name: {default: null, variable: null}
  required: []
up:
  options:
    --filename:
      default: []
      variable: null
    --host: {default: 127.0.0.1, variable: null}
    --keys: {default: null, variable: null}
    --port: {default: 8080, variable: null}
    --secrets-dir: {default: null, variable: null}
    --standby: {default: 1, variable: WAKEFUL_STANDBY}
    --state-dir: {default: null, variable: null}
    -f:
      default: []
      variable: null
    more_files: {default: null, variable: null}
  required: []
wakeful:
  options:
    --version: {default: false, variable: null}
  required: []
