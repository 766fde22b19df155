"""What writing a prompt needs to know of a model's tokens, whoever does the tokenizing."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol

from wakeful_api.contract.generation import Piece
from wakeful_runtime.processing.tokenizer import fim as infill
from wakeful_runtime.processing.tool_parsers import formats as syntax


class Added(Protocol):
    @property
    def content(self) -> str: ...

    @property
    def special(self) -> bool: ...


class BaseTokenizer(ABC):
    named_tokens: dict[str, str]
    model_type: str | None = None
    chat_template: str | None
    tool_template: str | None
    response_template: dict[str, Any] | None = None
    special_tokens: Mapping[int, Added]
    control_tokens: Mapping[int, Added]
    """The tokens that give a prompt its structure, though not all are called special."""
    bos_id: int | None
    eos_ids: frozenset[int]

    @property
    @abstractmethod
    def added_special_ids(self) -> tuple[list[int], list[int]]:
        """What the tokenizer puts before a text, and after it."""

    @abstractmethod
    def piece(self, token: int) -> Piece: ...

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The text by itself. The spelling of a special token is that token."""

    @abstractmethod
    def decode(self, tokens: list[int]) -> str:
        """Special tokens are spelled out."""


def is_tag(spelling: str, templates: str) -> bool:
    is_bracketed = spelling.endswith((">", "]")) and len(spelling) > 4
    return (
        spelling in syntax.TAGS
        or spelling in infill.TAGS
        or (is_bracketed and spelling in templates)
    )
