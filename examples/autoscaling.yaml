# Up to four replicas, one for every eight open requests, and none after two idle minutes.
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata:
  name: busy
spec:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  quantize: int8
  prefixCache:
    persist: true  # keeps prompts on the node's disk: see docs/operate/prefix-cache.md
  autoscaling:
    maxReplicas: 4
    targetConcurrency: 8
    scaleDownDelay: 30s
    idleTimeout: 2m
    holdTimeout: 90s
  resources:
    limits:
      cpu: 1
      memory: 2Gi
