"""Pieces of llguidance's grammar language."""

import json


class GrammarError(Exception):
    """The request's fault. The message is a sentence for its sender."""


class ToolError(GrammarError):
    """The fault is in a tool's schema."""


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def pattern(text: str) -> str:
    """What matches just `text` within a regular expression."""
    return "".join(each if each.isalnum() else code_point(ord(each)) for each in text)


def code_point(number: int) -> str:
    return f"\\x{{{number:x}}}"


def token(number: int) -> str:
    return f"<[{number}]>"
