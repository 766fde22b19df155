"""Proxies requests to replicas, and retries or resumes those whose replica is lost."""
