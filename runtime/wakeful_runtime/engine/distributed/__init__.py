"""Tensor parallelism: one model over several processes, behind one `ModelRunner`.

Rank 0 is the engine's own process, so logits are sampled where they are computed. The other ranks
repeat each call that it makes of its runner, and know nothing of requests.
"""
