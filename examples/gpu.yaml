# A gated model on a GPU. Accept its terms on the Hub, then store a token that may read it:
#   kubectl create secret generic hugging-face --from-literal=token="$HF_TOKEN"
# For `wakeful up --secrets-dir DIR`, put the token in the file DIR/hugging-face/token.
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata:
  name: llama
spec:
  model: meta-llama/Llama-3.2-3B-Instruct
  gpus: 1
  maxContext: 8192
  tokenSecretRef:
    name: hugging-face
  prefixCache:
    persist: true  # keeps prompts on the node's disk: see docs/operate/prefix-cache.md
  autoscaling:
    idleTimeout: 15m
  resources:
    requests:
      memory: 12Gi
