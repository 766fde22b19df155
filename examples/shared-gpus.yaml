# More endpoints than GPUs. One that finds no free GPU preempts the endpoint that has been idle longest.
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata:
  name: support
spec:
  model: Qwen/Qwen2.5-7B-Instruct
  gpus: 1
  # The other two cannot preempt it, and it is served first when several wait.
  priority: 10
  autoscaling:
    idleTimeout: 15m
---
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata:
  name: coder
spec:
  model: Qwen/Qwen2.5-Coder-7B-Instruct
  gpus: 1
  # A long timeout blocks nobody, because an idle endpoint is preempted when its GPU is needed.
  autoscaling:
    idleTimeout: 8h
---
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata:
  name: drafts
spec:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
  gpus: 1
  autoscaling:
    idleTimeout: 8h
