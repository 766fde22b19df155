# A modelcar from a private registry, kept on the GPU nodes so that no wake waits for a download.
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata: {name: modelcar}
spec:
  model: oci://registry.example.com/models/granite-3.3-8b-instruct:1.0
  gpus: 1
  prefetch: {}
  pod:
    imagePullSecrets: [{name: registry}]
---
# A base model from the Hub, with adapters from two clouds.
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata: {name: clouds}
spec:
  model: hf://HuggingFaceTB/SmolLM2-135M-Instruct:main
  adapters:
    - {name: sql, model: "gs://my-models/adapters/sql"}
    - {name: support, model: "az://adapters@myaccount/support"}
  # For Azure: a Secret with AZURE_STORAGE_SAS_TOKEN.
  envFrom: [{secretRef: {name: azure}}]
  pod:
    # For Google Cloud: an account with workload identity.
    serviceAccountName: model-reader
