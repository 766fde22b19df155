"""Keeps a message that spells out a control token from ending its own turn.

Such text is replaced by a secret escape while the chat template is rendered, so any control token
in the result is the template's own. The tokenizer then treats escaped text as ordinary text.
"""

import re
import secrets
from collections.abc import Container, Mapping
from typing import Any


class TokenEscaper:
    def __init__(self, control_ids: Mapping[str, int]) -> None:
        self.secret = secrets.token_hex(8)
        self._escapes = {text: f"{self.secret}m{id_}m" for text, id_ in control_ids.items()}
        self.originals = {escape: text for text, escape in self._escapes.items()}
        controls = "|".join(map(re.escape, sorted(control_ids, key=len, reverse=True))) or "(?!)"
        self.control_pattern = re.compile(controls)
        self.control_or_escape_pattern = re.compile(rf"{controls}|{self.secret}m\d+m")

    def escape(self, text: str, keep: Container[str] = ()) -> str:
        return self.control_pattern.sub(
            lambda match: match[0] if match[0] in keep else self._escapes[match[0]], text
        )

    def escape_json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.escape_json(key): self.escape_json(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.escape_json(item) for item in value]
        return self.escape(value) if isinstance(value, str) else value

    def unescape(self, text: str) -> str:
        return self.substitute(text, self.originals) if self.secret in text else text

    def substitute(self, text: str, table: Mapping[str, str]) -> str:
        """Replaces, in one pass, the control tokens and the escapes that are in the table."""
        return self.control_or_escape_pattern.sub(lambda match: table.get(match[0], match[0]), text)
