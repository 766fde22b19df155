"""Tokenizes a masked text with the tokenizers library.

The template's special tokens are renamed to secret aliases, the masks are lifted, and the text
goes whole to a copy of the tokenizer that knows the aliases alone.
"""

import json
from bisect import bisect_right
from functools import cached_property

from tokenizers import AddedToken, Tokenizer, models

from wakeful_runtime.processing.tokenizer.escaping import TokenEscaper
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer


class HfTokenEscaper(TokenEscaper):
    def __init__(self, tokenizer: HfTokenizer) -> None:
        super().__init__(tokenizer)
        self._tokenizer = tokenizer
        self._aliases = {content: f"{self._secret}a{id_}a" for content, id_ in self._ids.items()}
        self._swaps = self._aliases | self._unmasked
        # Normalizing can make a spelling of what was none, from full-width brackets for one.
        self._sees_normalized = tokenizer.backend_tokenizer.normalizer is not None and (
            isinstance(tokenizer.backend_tokenizer.model, models.Unigram)
            or any(token.normalized for token in tokenizer.special_tokens.values())
        )

    def needs_aliases(self, text: str) -> bool:
        return self._secret in text or (self._sees_normalized and not text.isascii())

    def encode(self, text: str) -> list[int]:
        if not self.needs_aliases(text):
            return self._tokenizer.encode(text)
        tokenizer, real_ids = self._aliased
        (encoding,) = tokenizer.encode_batch_fast([self._swap(text)], add_special_tokens=False)
        return [real_ids.get(token, token) for token in encoding.ids]

    def place(self, text: str) -> list[tuple[int, int, int]]:
        if not self.needs_aliases(text):
            (encoding,) = self._tokenizer.backend_tokenizer.encode_batch(
                [text], add_special_tokens=False
            )
            return [(id_, *span) for id_, span in zip(encoding.ids, encoding.offsets, strict=True)]
        tokenizer, real_ids = self._aliased
        (encoding,) = tokenizer.encode_batch([self._swap(text)], add_special_tokens=False)
        # Where each alias ends in the swapped text, and how much longer that is by then.
        ends, gains, moved = [0], [0], 0
        for match in self._spelling_or_mask.finditer(text):
            moved += (gain := len(self._swaps[match[0]]) - len(match[0]))
            if match[0] in self._aliases:
                ends.append(match.end() + moved)
                gains.append(gains[-1] + gain)
        return [
            (
                real_ids.get(token, token),
                start - gains[bisect_right(ends, start) - 1],
                end - gains[bisect_right(ends, end) - 1],
            )
            for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)
        ]

    def _swap(self, text: str) -> str:
        return self._spelling_or_mask.sub(lambda match: self._swaps.get(match[0], match[0]), text)

    @cached_property
    def _aliased(self) -> tuple[Tokenizer, dict[int | None, int]]:
        control_tokens = self._tokenizer.control_tokens
        description = json.loads(self._tokenizer.backend_tokenizer.to_str())
        for added in description["added_tokens"]:
            added["special"] |= added["id"] in control_tokens
        # A unigram model would match the spelling as a piece of its own vocabulary.
        if description["model"]["type"] == "Unigram":
            for piece in description["model"]["vocab"]:
                piece[0] = self._aliases.get(piece[0], piece[0])
        tokenizer = Tokenizer.from_str(json.dumps(description))
        tokenizer.encode_special_tokens = True
        aliases = {
            id_: AddedToken(
                self._aliases[token.content],
                lstrip=token.lstrip,
                rstrip=token.rstrip,
                normalized=token.normalized,
            )
            for id_, token in control_tokens.items()
        }
        tokenizer.add_tokens(list(aliases.values()))
        return tokenizer, {
            tokenizer.token_to_id(each.content): id_ for id_, each in aliases.items()
        }
