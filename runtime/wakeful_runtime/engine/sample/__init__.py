"""Turns a row of logits into a token: logits processors change the row, and the sampler picks.

The token depends only on the request, the seed and the tokens so far. So it is the same in any
batch, with or without speculative decoding, and on another replica.
"""
