"""What the llama.cpp and vLLM backends share: each starts a server and calls it over HTTP."""
