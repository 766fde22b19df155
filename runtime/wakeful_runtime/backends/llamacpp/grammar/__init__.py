"""Compiles every constraint to plain GBNF, which llama-server enforces and this backend tracks.

llama-server cannot be trusted with more: it ignores a grammar that it cannot parse and the schema
keywords that it does not know, aborts at a dead end, and cannot start in the middle of a grammar.
"""
