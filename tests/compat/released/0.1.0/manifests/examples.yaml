apiVersion: v1
items:
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: assistant}
  spec:
    adapters:
    - {model: 'pvc://models/adapters/support', name: support}
    - {model: 'pvc://models/adapters/sql', name: sql}
    model: HuggingFaceTB/SmolLM2-360M-Instruct
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: busy}
  spec:
    autoscaling: {holdTimeout: 90s, idleTimeout: 2m, maxReplicas: 4, scaleDownDelay: 30s, targetConcurrency: 8}
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    quantize: int8
    resources:
      limits: {cpu: 1, memory: 2Gi}
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: writer}
  spec:
    aliases: [gpt-3.5-turbo]
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    routes:
    - {endpoint: writer-next, weight: 10}
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: writer-next}
  spec: {model: HuggingFaceTB/SmolLM2-360M-Instruct, quantize: int8}
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: chat}
  spec: {gpus: 0, model: HuggingFaceTB/SmolLM2-135M-Instruct, quantize: int8, scaleToZero: true}
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: fine-tuned}
  spec: {model: 'pvc://models/support/v3', scaleToZero: false}
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: gpt}
  spec:
    engine: external
    external:
      apiKeySecretRef: {name: openai}
      url: https://api.openai.com/v1
    model: gpt-4o-mini
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: gguf}
  spec: {maxContext: 4096, model: 'HuggingFaceTB/SmolLM2-360M-Instruct-GGUF:smollm2-360m-instruct-q8_0.gguf'}
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: llama}
  spec:
    autoscaling: {idleTimeout: 15m}
    gpus: 1
    maxContext: 8192
    model: meta-llama/Llama-3.2-3B-Instruct
    resources:
      requests: {memory: 12Gi}
    tokenSecretRef: {name: hugging-face}
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: speller}
  spec:
    autoscaling: {maxReplicas: 2}
    command: [python, -u, handler/handler.py]
    engine: handler
    image: wakeful-example-handler:0.1.0
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: look}
  spec:
    env:
    - {name: WAKEFUL_URL_ALLOW_LIST, value: pictures.media.svc.cluster.local}
    model: HuggingFaceTB/SmolVLM-256M-Instruct
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: summarize}
  spec:
    defaults: {maxTokens: 100, temperature: 0.2}
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    prompt:
    - {content: You write one-sentence summaries., role: system}
    - {content: 'Summarize this:


        {text}', role: user}
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: poet}
  spec:
    env:
    - name: OPENAI_API_KEY
      valueFrom:
        secretKeyRef: {key: api-key, name: openai}
    model: models:/main.ml.poet@champion
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: tuned}
  spec: {model: 's3://models/smollm2-tuned'}
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: embed}
  spec: {model: sentence-transformers/all-MiniLM-L6-v2}
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: rerank}
  spec: {model: cross-encoder/ms-marco-MiniLM-L6-v2}
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: qwen}
  spec:
    autoscaling: {holdTimeout: 30m, idleTimeout: 30m}
    gpus: 4
    maxContext: 16384
    model: Qwen/Qwen2.5-72B-Instruct
    resources:
      requests: {cpu: '4', memory: 32Gi}
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: support}
  spec:
    autoscaling: {idleTimeout: 15m}
    gpus: 1
    model: Qwen/Qwen2.5-7B-Instruct
    priority: 10
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: coder}
  spec:
    autoscaling: {idleTimeout: 8h}
    gpus: 1
    model: Qwen/Qwen2.5-Coder-7B-Instruct
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: drafts}
  spec:
    autoscaling: {idleTimeout: 8h}
    gpus: 1
    model: HuggingFaceTB/SmolLM2-1.7B-Instruct
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: editor}
  spec: {model: HuggingFaceTB/SmolLM2-360M-Instruct, speculate: 4}
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: drafted}
  spec:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    speculate: {model: HuggingFaceTB/SmolLM2-135M-Instruct, tokens: 3}
- apiVersion: wakeful.dev/v1alpha1
  kind: StandbyPool
  metadata: {name: warm}
  spec: {size: 2}
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: quick-small}
  spec:
    autoscaling: {idleTimeout: 1m}
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    standbyPool: warm
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: quick-larger}
  spec:
    autoscaling: {idleTimeout: 1m}
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    quantize: int8
    standbyPool: warm
- apiVersion: wakeful.dev/v1alpha1
  kind: InferenceEndpoint
  metadata: {name: large}
  spec:
    autoscaling: {holdTimeout: 30m, idleTimeout: 30m, targetConcurrency: 128}
    engine: vllm
    engineArgs: [--kv-cache-dtype=fp8]
    gpus: 4
    maxContext: 16384
    model: Qwen/Qwen2.5-32B-Instruct
    quantize: fp8
    resources:
      requests: {cpu: 8, memory: 64Gi}
kind: List
