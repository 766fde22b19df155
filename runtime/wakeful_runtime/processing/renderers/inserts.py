"""Puts texts with real control tokens into messages, whose own texts are all escaped."""

import re
import secrets

_SECRET = secrets.token_hex(8)
_PLACEHOLDER = re.compile(rf"{_SECRET}(\d+)x")


class Inserts:
    def __init__(self) -> None:
        self._texts: list[str] = []

    def placeholder(self, text: str) -> str:
        """Returns what a message holds in the text's place."""
        self._texts.append(text)
        return f"{_SECRET}{len(self._texts) - 1}x"

    def fill(self, prompt: str) -> str:
        return (
            _PLACEHOLDER.sub(lambda at: self._texts[int(at[1])], prompt) if self._texts else prompt
        )
