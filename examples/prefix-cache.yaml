# An agent's history outlives the replica, so a turn after a sleep does not compute it again.
# This keeps prompts on the node's disk, unencrypted: see docs/operate/prefix-cache.md.
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata:
  name: agent
spec:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  quantize: int8
  prefixCache:
    persist: true
    maxSize: 2Gi
    ttl: 8h
  autoscaling:
    idleTimeout: 1m
