"""Tokenizers: the interface that every backend implements, and the Hugging Face one."""
