"""The implementations of `ModelRunner`, and the choice among them."""
