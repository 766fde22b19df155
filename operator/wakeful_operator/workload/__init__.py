"""The object that runs one revision's replicas, and what can be learned of their health."""
