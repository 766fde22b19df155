"""The adapter between the contract and the worker protocol of a RunPod handler."""
