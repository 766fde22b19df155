# A model too large for one GPU, over four. Each holds a quarter of the weights and of the KV cache.
# To try it with no GPU, see docs/models/gpus.md.
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata:
  name: qwen
spec:
  model: Qwen/Qwen2.5-72B-Instruct
  gpus: 4
  maxContext: 16384
  autoscaling:
    idleTimeout: 30m
    holdTimeout: 30m
  resources:
    requests:
      cpu: "4"
      memory: 32Gi
