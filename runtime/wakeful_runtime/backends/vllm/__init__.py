"""The adapter to vLLM's server. It follows the flags and the replies of vLLM 0.35.0."""
