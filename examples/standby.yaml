# Two endpoints that scale to zero, and a pool of two started pods that either can claim to wake.
apiVersion: wakeful.dev/v1alpha1
kind: StandbyPool
metadata:
  name: warm
spec:
  size: 2
---
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata:
  name: quick-small
spec:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  standbyPool: warm
  prefixCache:
    persist: true  # keeps prompts on the node's disk: see docs/operate/prefix-cache.md
  autoscaling:
    idleTimeout: 1m
---
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata:
  name: quick-larger
spec:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  quantize: int8
  standbyPool: warm
  prefixCache:
    persist: true
  autoscaling:
    idleTimeout: 1m
