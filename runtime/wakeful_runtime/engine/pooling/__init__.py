"""Embedding texts, and ranking them against a query."""
