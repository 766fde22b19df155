"""Structured output with llguidance, for the built-in engine and for vLLM."""
