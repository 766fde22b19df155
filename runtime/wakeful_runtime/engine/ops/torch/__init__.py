"""The ops in torch: on a GPU, or on a processor that Wakeful's kernels do not support.

Only the `cuda` module calls `torch.cuda`, so the rest runs on a CPU as it does on a GPU. Each fast
kernel must pass a self-test against a reference implementation before it is used. If it fails, the
log says why and the reference runs.
"""
