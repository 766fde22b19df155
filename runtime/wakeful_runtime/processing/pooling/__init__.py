"""Embedding and reranking: what happens before and after the model, for any backend."""
