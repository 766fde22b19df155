# For /v1/embeddings and /v1/rerank. Each model's task is inferred from its files.
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata: {name: embed}
spec:
  model: sentence-transformers/all-MiniLM-L6-v2
---
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata: {name: rerank}
spec:
  model: cross-encoder/ms-marco-MiniLM-L6-v2
