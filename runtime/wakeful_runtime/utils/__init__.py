"""Helpers that every layer of the runtime may import, and that import none of them."""
