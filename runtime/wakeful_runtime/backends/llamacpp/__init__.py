"""`engine: llamacpp`: runs GGUF models in llama-server."""
