"""Keeps a message that spells a special token from ending its own turn.

The spelling is masked while the template is rendered, so any special token in the result is the
template's. When the text is tokenized, what a mask hides is split as any other text is.
"""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Container
from typing import Any

from wakeful_runtime.processing.tokenizer.base import BaseTokenizer


class TokenEscaper(ABC):
    def __init__(self, tokenizer: BaseTokenizer) -> None:
        self._secret = secret = secrets.token_hex(8)
        self._ids = ids = {token.content: id_ for id_, token in tokenizer.control_tokens.items()}
        self._masks = {content: f"{secret}m{id_}m" for content, id_ in ids.items()}
        self._unmasked = {mask: content for content, mask in self._masks.items()}
        spellings = "|".join(map(re.escape, sorted(ids, key=len, reverse=True))) or "(?!)"
        self._spelling = re.compile(spellings)
        self._spelling_or_mask = re.compile(rf"{spellings}|{secret}m\d+m")

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abstractmethod
    def place(self, text: str) -> list[tuple[int, int, int]]:
        """Each token of `encode`, with the characters of the unmasked text that it spans."""

    def mask(self, text: str, but: Container[str] = ()) -> str:
        return self._spelling.sub(lambda at: at[0] if at[0] in but else self._masks[at[0]], text)

    def mask_all(self, value: Any) -> Any:
        """Every string in a JSON value."""
        if isinstance(value, dict):
            return {self.mask_all(key): self.mask_all(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.mask_all(each) for each in value]
        return self.mask(value) if isinstance(value, str) else value

    def unmask(self, text: str) -> str:
        if self._secret not in text:
            return text
        return self._spelling_or_mask.sub(lambda at: self._unmasked.get(at[0], at[0]), text)
