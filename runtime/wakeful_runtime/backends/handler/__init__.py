"""`engine: handler`: passes jobs to a RunPod handler, by speaking RunPod's worker protocol."""
