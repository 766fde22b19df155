"""`engine: llamacpp`: the adapter to llama-server, which runs GGUF models."""
