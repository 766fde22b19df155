"""Builds pod templates and ConfigMaps from a spec. Nothing here calls the Kubernetes API."""
