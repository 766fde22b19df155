"""The implementations of `BaseBackend`. A process imports only the one that it runs."""
