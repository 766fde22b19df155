"""What the gateway costs, and what its routing gains: `python -m benchmarks.gateway`.

The gateway runs in a process of its own, with a fixed set of pods. Where a model would be the
bottleneck, the replicas are the pod's own routes over a fake that emits tokens at a set pace.
"""
