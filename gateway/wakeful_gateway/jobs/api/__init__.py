"""The HTTP API through which clients submit jobs and read their output."""
