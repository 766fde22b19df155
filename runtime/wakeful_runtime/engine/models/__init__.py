"""The native model families: one file each, with its config, weight names and forward pass."""
