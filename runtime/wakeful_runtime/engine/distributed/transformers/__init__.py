"""Tensor parallelism for the families that run on transformers' layers."""
