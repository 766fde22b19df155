"""Measures jobs from end to end: gateways, runtimes and workers with the real `runpod` package.

Each runs in a process of its own, on loopback. `chaos` needs PostgreSQL's programs.
"""
