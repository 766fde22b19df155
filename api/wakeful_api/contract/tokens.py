"""Requests to tokenize and detokenize, which do not run the model."""

from wakeful_api.contract.base import Message
from wakeful_api.contract.generation import Input, Piece
from wakeful_api.contract.sampling import TokenId


class TokenizeRequest(Input):
    """Gives the tokens that `generate` would read, even if they are none or too many for it.

    A prompt without `add_special_tokens` is only text: the endpoint's `prompt` does not wrap it.
    """


class PlacedPiece(Piece):
    start: int
    end: int
    """Byte offsets in the text. A token that the tokenizer added has no width."""


class Tokenized(Message):
    text: str
    """The prompt, or the messages as the template renders them."""
    tokens: list[PlacedPiece]


class DetokenizeRequest(Message):
    tokens: list[TokenId]


class Detokenized(Message):
    text: str
    """The text includes the special tokens."""
