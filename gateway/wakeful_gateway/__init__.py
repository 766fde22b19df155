"""The gateway: it authenticates a request, holds it until a replica is free, and proxies it."""
