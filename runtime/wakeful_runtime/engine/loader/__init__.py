"""Reads a checkpoint's tensors, and stores each weight in the form that the ops multiply with."""
