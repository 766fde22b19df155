"""Validates a request, and turns it into token ids and an output processor."""
