"""Reads a model from an OCI registry, as an image or as an artifact."""
