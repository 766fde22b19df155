# Chats may have `image_url` parts.
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata: {name: look}
spec:
  model: HuggingFaceTB/SmolVLM-256M-Instruct
  env:
    # Without this, only public addresses are fetched.
    - {name: WAKEFUL_URL_ALLOW_LIST, value: images.media.svc.cluster.local}
