"""The built-in engine. Start at `core.py`, whose step joins scheduler, runner and sampler."""
