"""`engine: vllm`: runs a model in vLLM's server. It follows the flags and API of vLLM 0.35.0."""
