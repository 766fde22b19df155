"""Holds an answer to a schema, a regular expression or a grammar, with llguidance."""
