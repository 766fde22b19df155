"""The formats in which models write tool calls and reasoning, and their streaming parsers."""
