"""Constrains an answer to a JSON Schema, a regular expression, a grammar or tool calls."""
