"""Runs a model in torch's own kernels: on a GPU, or on a processor that ours do not suit.

Only `cuda` calls `torch.cuda`, so the rest runs on the CPU as it does on a GPU. Each fast path
is tried against a plain one before it is used. Where it fails or disagrees, the log says why and
the plain one runs.
"""
