"""Models from an MLflow registry, each run as its flavour needs."""
