"""Tokenizes a rendered prompt, without ever tokenizing all of a text that is far too long."""

from itertools import accumulate

from wakeful_runtime.processing.renderers.chat import RenderedPrompt
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer, TokenSpan, check_utf8

_SLICE_CHARACTERS = 2**16
# Cutting a text in two can add this many tokens at the cut, above all inside an escape.
_TOKENS_PER_CUT = 32


class PromptEncoder:
    def __init__(self, tokenizer: BaseTokenizer) -> None:
        self._tokenizer = tokenizer

    def drop_excess(self, prompt: RenderedPrompt, max_tokens: int) -> int | None:
        """Removes from the prompt text that is certain to lie before its last `max_tokens` tokens.

        Returns a lower bound on the tokens that are left, or None if nothing was removed.
        """
        count = 0
        for index in reversed(range(len(prompt.parts))):
            if isinstance(text := prompt.parts[index], int):
                continue
            for start in range(len(text) - _SLICE_CHARACTERS, 0, -_SLICE_CHARACTERS):
                chunk = self._tokenizer.escaper.unescape(text[start : start + _SLICE_CHARACTERS])
                check_utf8(chunk, prompt.source_field)
                count += len(self._tokenizer.encode(chunk)) - _TOKENS_PER_CUT
                if count > max_tokens:
                    prompt.parts[: index + 1] = [text[start:]]
                    return count
        return None

    def encode(self, prompt: RenderedPrompt) -> list[int]:
        tokens, encode, field = list[int](), self._tokenizer.encode_escaped, prompt.source_field
        for part in prompt.parts:
            tokens += [part] if isinstance(part, int) else encode(check_utf8(part, field))
        before, after = self.special_ids(prompt, tokens[:1])
        return before + tokens + after

    def special_ids(self, prompt: RenderedPrompt, first: list[int]) -> tuple[list[int], list[int]]:
        """Returns the tokens to add before and after a prompt whose first token is `first`."""
        if not prompt.add_special_tokens:
            return [], []
        before, after = self._tokenizer.added_special_ids
        # The client may have written the BOS token itself.
        return ([] if before == first == [self._tokenizer.bos_id] else before), after

    def encode_with_offsets(self, prompt: RenderedPrompt) -> tuple[str, list[TokenSpan]]:
        """Returns the prompt's text, and the tokens of `encode` with their byte offsets in it."""
        texts, spans, offset = [], list[TokenSpan](), 0
        for part in prompt.parts:
            if isinstance(part, int):
                text = self._tokenizer.piece(part).text
                spans.append((part, offset, offset + len(text.encode())))
            else:
                text = self._tokenizer.escaper.unescape(check_utf8(part, prompt.source_field))
                spans += self._to_bytes(self._tokenizer.encode_with_offsets(part), text, offset)
            texts.append(text)
            offset += len(text.encode())
        before, after = self.special_ids(prompt, [token for token, _, _ in spans[:1]])
        spans = [(id_, 0, 0) for id_ in before] + spans + [(id_, offset, offset) for id_ in after]
        return "".join(texts), spans

    def _to_bytes(self, spans: list[TokenSpan], text: str, offset: int) -> list[TokenSpan]:
        """Tokens that share a character have the same character offsets, but not the same bytes."""
        byte_at = [*accumulate((len(character.encode()) for character in text), initial=offset)]
        result, previous_end = [], offset
        for token, first, last in spans:
            start, end = max(byte_at[first], previous_end), byte_at[last]
            piece = self._tokenizer.piece(token)
            if piece.partial_bytes:
                end = min(end, start + len(piece.partial_bytes))
            elif piece.text == " " and text[first:last].strip():
                end = start  # SentencePiece added this space, which is not in the text.
            result.append((token, start, previous_end := max(start, end)))
        return result
