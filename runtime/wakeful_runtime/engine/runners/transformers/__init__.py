"""Runs a family that has no file in `models` on the layers that transformers defines."""
