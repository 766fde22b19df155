# Two kinds of speculative decoding. The model verifies each draft token, so only the speed changes.

# Draft tokens are copied from the prompt, which suits editing, extracting and summarising.
# A model with a multi-token prediction head, such as Qwen3.5, drafts with that instead.
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata:
  name: editor
spec:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  speculate: 4
---
# Draft tokens come from a smaller model with the same tokenizer.
apiVersion: wakeful.dev/v1alpha1
kind: InferenceEndpoint
metadata:
  name: drafted
spec:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  speculate:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    tokens: 3
