"""Speculative decoding: draft tokens are proposed ahead, so that one step may yield several.

A draft token is accepted only if it equals the token that the model samples for its position.
Sampling noise is keyed by seed and position, so the output is the same as without speculation.
"""
