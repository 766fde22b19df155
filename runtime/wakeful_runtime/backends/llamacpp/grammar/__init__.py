"""Every constraint becomes plain GBNF here, which the server enforces and the adapter follows.

llama-server cannot be trusted with the rest: it drops a grammar that it cannot parse and the
keywords of a schema that it does not know, aborts at a dead end, and cannot begin in the middle.
"""
