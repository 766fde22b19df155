"""The tokenizer interface. Hugging Face models and GGUF files each have an implementation."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from wakeful_api.contract.errors import invalid_request
from wakeful_api.contract.generation import Piece
from wakeful_runtime.processing.tokenizer.escaping import TokenEscaper
from wakeful_runtime.processing.tokenizer.fim import FIM_TAGS
from wakeful_runtime.processing.tool_parsers.known import TAGS

SEPARATOR = "\x02"
"""No vocabulary merges this with what follows, so text after it is tokenized as a continuation."""

_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {
    chr(0x100 + rank): byte for rank, byte in enumerate(sorted({*range(256)} - {*_VISIBLE}))
}
"""A byte-level vocabulary writes a visible byte as itself, and the others from U+0100 on."""

TokenSpan = tuple[int, int, int]
"""A token id, and where the token starts and ends in a text."""


class AddedTokenInfo(NamedTuple):
    content: str
    special: bool


class Detokenizer(Protocol):
    """Decodes one stream of tokens incrementally, and returns only whole characters."""

    def push(self, token: int) -> str: ...

    def flush(self) -> str:
        """Returns the incomplete character that is held back, if any."""


class BaseTokenizer(ABC):
    named_tokens: dict[str, str]
    """The text of `bos_token`, `eos_token` and so on, which chat templates use as variables."""
    chat_template: str | None
    tool_template: str | None
    bos_id: int | None
    eos_ids: frozenset[int]

    def __init__(self, added: Mapping[int, AddedTokenInfo], template_text: str) -> None:
        self.added_ids = {token.content: id_ for id_, token in added.items()}
        self.special_tokens = {id_: token for id_, token in added.items() if token.special}
        self.control_ids = {
            token.content: id_
            for id_, token in added.items()
            if token.special or _is_tag(token.content, template_text)
        }
        """The special tokens, and the other added tokens that give a prompt its structure."""
        self.escaper = TokenEscaper(self.control_ids)
        self._pieces: dict[int, Piece] = {}

    def piece(self, token: int) -> Piece:
        if (piece := self._pieces.get(token)) is None:
            is_special = token in self.special_tokens
            piece = self._pieces[token] = Piece.of(token, self.bytes_of(token), is_special)
        return piece

    @property
    @abstractmethod
    def added_special_ids(self) -> tuple[list[int], list[int]]:
        """The tokens that `add_special_tokens` puts before a text, and those it puts after."""

    @abstractmethod
    def bytes_of(self, token: int) -> bytes:
        """Returns the token's bytes as in the middle of a text, so with any leading space."""

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """Adds no special tokens, but parses those that the text spells out."""

    @abstractmethod
    def encode_escaped(self, text: str) -> list[int]:
        """Like `encode`, but tokenizes what `escaper` has escaped as ordinary text."""

    @abstractmethod
    def encode_with_offsets(self, text: str) -> list[TokenSpan]:
        """Like `encode_escaped`, with character offsets into the unescaped text."""

    @abstractmethod
    def decode(self, tokens: list[int]) -> str:
        """Special tokens are spelled out, not skipped."""

    @abstractmethod
    def detokenizer(self, *, continues_text: bool) -> Detokenizer:
        """The first token keeps its leading space only if the stream continues a text."""


def check_utf8(text: str, field: str) -> str:
    """JSON can carry a lone surrogate, which no tokenizer accepts."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise invalid_request("The text holds half of a surrogate pair.", field) from error
    return text


def _is_tag(content: str, template_text: str) -> bool:
    is_bracketed = content.endswith((">", "]")) and len(content) > 4
    return content in TAGS or content in FIM_TAGS or (is_bracketed and content in template_text)
