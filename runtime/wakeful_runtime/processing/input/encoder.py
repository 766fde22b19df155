"""Tokenizes a draft, without ever working through a text that is far too long."""

from itertools import accumulate

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.tokens import PlacedPiece, Tokenized
from wakeful_runtime.processing.renderers.rendered import RenderedPrompt
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer
from wakeful_runtime.processing.tokenizer.escaping import TokenEscaper

_SLICE_CHARACTERS = 2**16
# Cutting a text in two can add some tokens at the cut, above all within a mask.
_TOKENS_AT_A_CUT = 32

Span = tuple[int, int, int]
"""A token, and where it starts and ends in a text."""


class PromptEncoder:
    def __init__(self, tokenizer: BaseTokenizer, markers: TokenEscaper) -> None:
        self._tokenizer = tokenizer
        self._markers = markers

    def shorten(self, draft: RenderedPrompt, most: int) -> int | None:
        """Drops text before the last `most` tokens. If it did, gives how many are surely left."""
        count = 0
        for at in reversed(range(len(draft.parts))):
            if isinstance(text := draft.parts[at], int):
                continue
            for start in range(len(text) - _SLICE_CHARACTERS, 0, -_SLICE_CHARACTERS):
                piece = self._markers.unmask(text[start : start + _SLICE_CHARACTERS])
                count += len(self._tokenizer.encode(_checked(piece, draft))) - _TOKENS_AT_A_CUT
                if count > most:
                    draft.parts[: at + 1] = [text[start:]]
                    return count
        return None

    def encode(self, draft: RenderedPrompt) -> list[int]:
        tokens: list[int] = []
        for part in draft.parts:
            tokens += (
                [part] if isinstance(part, int) else self._markers.encode(_checked(part, draft))
            )
        before, after = self.added_to(draft, tokens[:1])
        return before + tokens + after

    def added_to(self, draft: RenderedPrompt, first: list[int]) -> tuple[list[int], list[int]]:
        if not draft.adds_special_tokens:
            return [], []
        before, after = self._tokenizer.added_special_ids
        # The caller may have written the beginning-of-text token.
        return ([] if before == first == [self._tokenizer.bos_id] else before), after

    def place(self, draft: RenderedPrompt) -> tuple[str, list[Span]]:
        """The tokens of `encode`, with their places in bytes."""
        texts, spans, offset = [], list[Span](), 0
        for part in draft.parts:
            if isinstance(part, int):
                text = self._tokenizer.piece(part).text
                spans.append((part, offset, offset + len(text.encode())))
            else:
                text = self._markers.unmask(_checked(part, draft))
                spans += self._in_bytes(self._markers.place(part), text, offset)
            texts.append(text)
            offset += len(text.encode())
        before, after = self.added_to(draft, [token for token, _, _ in spans[:1]])
        spans = [*((each, 0, 0) for each in before), *spans, *((x, offset, offset) for x in after)]
        return "".join(texts), spans

    def tokenized(self, text: str, spans: list[Span]) -> Tokenized:
        piece = self._tokenizer.piece
        tokens = [
            PlacedPiece(**vars(piece(id_)), start=start, end=end) for id_, start, end in spans
        ]
        return Tokenized(text=text, tokens=tokens)

    def _in_bytes(self, spans: list[Span], text: str, offset: int) -> list[Span]:
        """The tokenizer gives the whole of a character to each token that has a part in it."""
        byte_at = [*accumulate((len(each.encode()) for each in text), initial=offset)]
        placed, reached = [], offset
        for token, first, last in spans:
            start, end = max(byte_at[first], reached), byte_at[last]
            piece = self._tokenizer.piece(token)
            if piece.partial_bytes:
                end = min(end, start + len(piece.partial_bytes))
            elif piece.text == " " and text[first:last].strip():
                end = start  # SentencePiece has put it there.
            placed.append((token, start, reached := max(start, end)))
        return placed


def _checked(text: str, draft: RenderedPrompt) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        message = "The text holds half of a surrogate pair."
        raise RequestError(ErrorCode.INVALID_REQUEST, message, field=draft.source) from error
    return text
