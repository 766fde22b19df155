"""Runs encoder models, which embed texts or score them against a query."""
