"""Reads manifest files, parses their YAML, and validates the endpoints and pools in them."""
