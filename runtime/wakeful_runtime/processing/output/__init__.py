"""Turns generated tokens into text, reasoning and tool calls, and finds where they end."""
