"""A vocabulary as llguidance wants it.

It can read a tokenizer.json itself, but only of two kinds, and holds the interpreter's lock for
all the time that this takes.
"""

import time
from collections.abc import Callable, Collection

from llguidance import LLTokenizer, TokenizerWrapper


def lexicon_of(
    spellings: list[bytes],
    control_tokens: Collection[int],
    eos_ids: Collection[int],
    tokenize: Callable[[str], list[int]],
) -> LLTokenizer:
    """It has one token more than the model, which stands in as the end if the model has none."""
    source = _Source(spellings, control_tokens, tokenize)
    ends = [*sorted(eos_ids), source.eos_token_id]
    source.plain = LLTokenizer(TokenizerWrapper(source), eos_token=ends, slices=[])
    time.sleep(0.02)  # Both halves hold the lock, so let the engine take a step between them.
    return source.plain.with_slices(LLTokenizer.general_slices())


class _Source:
    bos_token_id = None

    def __init__(
        self,
        spellings: list[bytes],
        control_tokens: Collection[int],
        tokenize: Callable[[str], list[int]],
    ) -> None:
        self.eos_token_id = len(spellings)
        self.tokens = [*spellings, b"end"]
        self._controls = {*control_tokens, self.eos_token_id}
        self.special_token_ids = list(self._controls)
        self.plain: LLTokenizer | None = None
        self._tokenize = tokenize

    def __call__(self, text: str) -> list[int]:
        """The tokens for text that a grammar leaves no choice about: the usual ones, if exact."""
        if self.plain is None:
            raise TypeError("llguidance is asking whether bytes will do")
        for tokenize in (self._tokenize, self.plain.greedy_tokenize):
            if self._spell(tokens := tokenize(text), text):
                return tokens
        return []

    def _spell(self, tokens: list[int], text: str) -> bool:
        if not self._controls.isdisjoint(tokens) or max(tokens, default=0) > self.eos_token_id:
            return False
        return b"".join(self.tokens[token] for token in tokens) == text.encode()
