# Each request's input fills the placeholder.
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata: {name: summarize}
spec:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  prompt:
    - {role: system, content: You write one-sentence summaries.}
    - {role: user, content: "Summarize this:\n\n{text}"}
  defaults: {temperature: 0.2, maxTokens: 100}
