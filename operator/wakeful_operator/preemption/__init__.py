"""Many endpoints on few GPUs: an idle one gives way to one that finds none free.

Each plan states its endpoint's `Stake`. The `Line` weighs all stakes, and tells each endpoint its
`Share`, which its next plan carries out. Kubernetes still places every pod.
"""
