"""Runs models from an MLflow registry, with a backend for each flavor."""
