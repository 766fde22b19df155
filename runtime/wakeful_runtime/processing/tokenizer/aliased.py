"""Tokenizes text that holds escapes, which the tokenizers library has no notion of.

The real control tokens are renamed to secret aliases and the escapes are undone. The text then
goes, in one piece, to a copy of the tokenizer that parses only the aliases.
"""

import json
from bisect import bisect_right

from tokenizers import AddedToken, Tokenizer

from wakeful_runtime.processing.tokenizer.base import TokenSpan
from wakeful_runtime.processing.tokenizer.escaping import TokenEscaper


class AliasedTokenizer:
    def __init__(
        self, original: Tokenizer, control_ids: dict[str, int], escaper: TokenEscaper
    ) -> None:
        self._escaper = escaper
        self._aliases = {text: f"{escaper.secret}a{id_}a" for text, id_ in control_ids.items()}
        self._replacements = self._aliases | escaper.originals
        serialized = json.loads(original.to_str())
        alias_tokens = {}
        for token in serialized["added_tokens"]:
            if alias := self._aliases.get(token["content"]):
                token["special"] = True
                options = {name: token[name] for name in ("lstrip", "rstrip", "normalized")}
                alias_tokens[token["id"]] = AddedToken(alias, **options)
        # A unigram model would match a control token's text as a piece of its own vocabulary.
        if serialized["model"]["type"] == "Unigram":
            for piece in serialized["model"]["vocab"]:
                piece[0] = self._aliases.get(piece[0], piece[0])
        self._copy = Tokenizer.from_str(json.dumps(serialized))
        self._copy.encode_special_tokens = True
        self._copy.add_tokens(list(alias_tokens.values()))
        self._real_ids = {
            self._copy.token_to_id(token.content): id_ for id_, token in alias_tokens.items()
        }

    def encode(self, text: str) -> list[int]:
        aliased = self._escaper.substitute(text, self._replacements)
        (encoding,) = self._copy.encode_batch_fast([aliased], add_special_tokens=False)
        return [self._real_ids.get(token, token) for token in encoding.ids]

    def encode_with_offsets(self, text: str) -> list[TokenSpan]:
        aliased = self._escaper.substitute(text, self._replacements)
        (encoding,) = self._copy.encode_batch([aliased], add_special_tokens=False)
        # Where each alias ends in `aliased`, and how many characters the aliases add up to there.
        alias_ends, added, shift = [0], [0], 0
        for match in self._escaper.control_or_escape_pattern.finditer(text):
            shift += (growth := len(self._replacements[match[0]]) - len(match[0]))
            if match[0] in self._aliases:
                alias_ends.append(match.end() + shift)
                added.append(added[-1] + growth)

        def unaliased(offset: int) -> int:
            return offset - added[bisect_right(alias_ends, offset) - 1]

        return [
            (self._real_ids.get(token, token), unaliased(start), unaliased(end))
            for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)
        ]
