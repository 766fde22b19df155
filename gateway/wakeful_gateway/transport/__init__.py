"""The HTTP client for replicas, and the ways in which a call to one can fail."""
