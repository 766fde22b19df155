"""Code that runs inside vLLM's own interpreter, and so may import only the standard library."""
