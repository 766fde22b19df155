"""What the adapters to llama.cpp and vLLM share: each drives a server of its own."""
