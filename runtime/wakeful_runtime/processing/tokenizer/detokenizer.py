"""Turns tokens into text as they come.

Decoding each token alone loses the spaces that SentencePiece keeps between tokens, and breaks
characters whose bytes span several. So new tokens are decoded behind the last ones, and a
character is released only when it is whole.
"""

from wakeful_runtime.processing.tokenizer.hf import HfTokenizer

_BROKEN = "\N{REPLACEMENT CHARACTER}"
# So many broken characters in a row will not mend, and decoding them again and again is slow.
_MOST_WITHHELD = 64


class HfDetokenizer:
    def __init__(self, tokenizer: HfTokenizer, *, continues_text: bool) -> None:
        """The first token keeps its leading space only if it `continues_text`."""
        self._tokenizer = tokenizer
        self._context = tokenizer.context_ids if continues_text else []
        self._pending: list[int] = []
        self._released = 0
        """Characters of the pending tokens' text."""

    def push(self, token: int) -> str:
        if not self._tokenizer.has_text(token):
            return ""
        self._pending.append(token)
        text = self._pending_text()
        whole = text.rstrip(_BROKEN)
        if len(whole) == len(text) or len(text) - len(whole) > _MOST_WITHHELD:
            fresh = text[self._released :]
            self._context, self._pending, self._released = self._pending, [], 0
            return fresh
        fresh = whole[self._released :]
        self._released += len(fresh)
        return fresh

    def flush(self) -> str:
        """What is left at the end, or before a token with no text: a character cut short."""
        rest = self._pending_text()[self._released :] if self._pending else ""
        self._context, self._pending, self._released = self._tokenizer.context_ids, [], 0
        return rest

    def _pending_text(self) -> str:
        decode = self._tokenizer.backend_tokenizer.decode
        # With byte fallback, one bad byte spoils the good ones before it. A plain word is immune.
        for context in (self._context, self._tokenizer.context_ids):
            before: str = decode(context)
            text: str = decode(context + self._pending)
            if text.startswith(before):
                break
        return text[len(before) :]
