"""A GGUF's tokens. Their spellings are read from the file, and the server does the tokenizing."""

import asyncio
import codecs
import re
from dataclasses import dataclass
from functools import cached_property

from wakeful_api.contract.generation import Piece
from wakeful_runtime.backends.llamacpp.header import GgufHeader
from wakeful_runtime.backends.servers.client import ServerClient
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer, is_tag
from wakeful_runtime.processing.tokenizer.escaping import TokenEscaper
from wakeful_runtime.processing.tokenizer.token_bytes import BYTE_OF

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)
_NAMED = {"bos": "bos", "eos": "eos", "unk": "unknown", "sep": "seperator", "pad": "padding"}
_FROM_BYTE_LEVEL = str.maketrans({character: chr(byte) for character, byte in BYTE_OF.items()})
_APART = "\x02"
"""No vocabulary joins it to what follows."""
_Utf8 = codecs.getincrementaldecoder("utf-8")


@dataclass(frozen=True, slots=True)
class _Added:
    content: str
    special: bool


class GgufTokenizer(BaseTokenizer):
    """What tokenizes waits for the event loop, and so is for other threads."""

    def __init__(
        self, header: GgufHeader, client: ServerClient, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._client, self._loop, values = client, loop, header.values
        self._words: list[bytes] = values.get("tokenizer.ggml.tokens", [])
        self._kinds: list[int] = values.get("tokenizer.ggml.token_type") or [_NORMAL] * len(self)
        self._family = values.get("tokenizer.ggml.model")
        self._spellings: dict[int, bytes] = {}
        self._pieces: dict[int, Piece] = {}
        ids = {
            name: id_
            for name, key in _NAMED.items()
            if 0 <= (id_ := values.get(f"tokenizer.ggml.{key}_token_id", -1)) < len(self)
        }
        self.named_tokens = {f"{name}_token": self._word(id_) for name, id_ in ids.items()}
        self.bos_id = ids.get("bos")
        self.eos_ids = frozenset([ids["eos"]] if "eos" in ids else [])
        self.chat_template = values.get("tokenizer.chat_template") or None
        self.tool_template = values.get("tokenizer.chat_template.tool_use") or None
        self.added = {
            id_: _Added(self._word(id_), special=kind != _USER_DEFINED)
            for id_, kind in enumerate(self._kinds)
            if _UNKNOWN <= kind <= _USER_DEFINED and self._words[id_]
        }
        self.special_tokens = {id_: each for id_, each in self.added.items() if each.special}
        written = f"{self.chat_template}{self.tool_template}"
        self.control_tokens = {
            id_: each
            for id_, each in self.added.items()
            if each.special or is_tag(each.content, written)
        }
        self.puts_space_first = values.get(
            "tokenizer.ggml.add_space_prefix", self._family in ("llama", "bert", "t5")
        )

    def __len__(self) -> int:
        return len(self._words)

    @cached_property
    def added_special_ids(self) -> tuple[list[int], list[int]]:
        own, whole = self.encode("a"), self.tokenize("a", adds=True)
        at = whole.index(own[0]) if own else len(whole)
        return whole[:at], whole[at + len(own) :]

    def spelling(self, token: int) -> bytes:
        """As in the middle of a text. A special token is spelled out."""
        if (spelling := self._spellings.get(token)) is None:
            spelling = self._spellings[token] = self._spell(token)
        return spelling

    def text_bytes(self, token: int) -> bytes:
        return b"" if token in self.special_tokens else self.spelling(token)

    def piece(self, token: int) -> Piece:
        if (piece := self._pieces.get(token)) is None:
            raw = self.spelling(token)
            piece = self._pieces[token] = Piece.of(token, raw, token in self.special_tokens)
        return piece

    def encode(self, text: str) -> list[int]:
        return self.tokenize(text)

    def decode(self, tokens: list[int]) -> str:
        text = b"".join(map(self.spelling, tokens)).decode(errors="replace")
        return text.removeprefix(" ") if self.puts_space_first else text

    def tokenize(self, text: str, *, parses: bool = True, adds: bool = False) -> list[int]:
        if not (text or adds):
            return []
        body = {"content": text, "parse_special": parses, "add_special": adds}
        reply = asyncio.run_coroutine_threadsafe(self._client.call("/tokenize", body), self._loop)
        tokens: list[int] = reply.result()["tokens"]
        return tokens

    def tokenize_within(self, text: str) -> list[int]:
        """As in the middle of a text, where SentencePiece puts no space in front."""
        if not self.puts_space_first:
            return self.tokenize(text, parses=False)
        return self.tokenize(_APART + text, parses=False)[len(self.tokenize(_APART)) :]

    def partial_tokens(self) -> dict[bytes, int]:
        """Those whose bytes are not whole characters. It takes a while."""
        found = {}
        for token, word in enumerate(self._words):
            if not word.isascii() or self._kinds[token] == _BYTE:
                raw = self._spell(token)
                if raw.decode(errors="ignore").encode() != raw:
                    found[raw] = token
        return found

    def _word(self, token: int) -> str:
        return self._words[token].decode(errors="replace")

    def _spell(self, token: int) -> bytes:
        word, kind = self._words[token], self._kinds[token]
        if kind == _BYTE and word.startswith(b"<0x"):
            return bytes.fromhex(word[3:5].decode())
        if kind != _NORMAL:
            return b"" if kind == _UNUSED else word
        if self._family == "gpt2":
            return self._word(token).translate(_FROM_BYTE_LEVEL).encode("latin-1", "replace")
        if self._family == "rwkv":
            return word.decode("unicode_escape").encode("latin-1")
        return word.replace("▁".encode(), b" ")


class GgufDetokenizer:
    """Turns tokens into text as they come. A character is released only when it is whole."""

    def __init__(self, tokenizer: GgufTokenizer, *, continues_text: bool) -> None:
        self._bytes_of = tokenizer.text_bytes
        self._decoder = _Utf8("replace")
        self._drops_space = tokenizer.puts_space_first and not continues_text

    def push(self, token: int) -> str:
        raw = self._bytes_of(token)
        if self._drops_space and raw:
            raw, self._drops_space = raw.removeprefix(b" "), False
        return self._decoder.decode(raw)

    def flush(self) -> str:
        return self._decoder.decode(b"", final=True)


class GgufTokenEscaper(TokenEscaper):
    """The server can only parse all special tokens or none, so a masked text goes in pieces."""

    def __init__(self, tokenizer: GgufTokenizer) -> None:
        super().__init__(tokenizer)
        self._tokenizer = tokenizer
        tags = [each.content for each in tokenizer.control_tokens.values() if not each.special]
        # It matches these whatever it is told, unless they are cut in two.
        cuts = (f"(?<={re.escape(tag[0])})(?={re.escape(tag[1:])})" for tag in tags)
        self._within_tags = re.compile("|".join(cuts) or "(?!)")

    def encode(self, text: str) -> list[int]:
        if self._secret not in text:
            return self._tokenizer.encode(text)
        tokens, start = list[int](), 0
        for control in self._spelling.finditer(text):
            tokens += [*self._as_text(text[start : control.start()]), self._ids[control[0]]]
            start = control.end()
        return tokens + self._as_text(text[start:])

    def place(self, text: str) -> list[tuple[int, int, int]]:
        """Where the tokenizer changes the text, as by lowering it, a token has no width."""
        whole = self.unmask(text).encode()
        character_at = [at for at, each in enumerate(whole.decode()) for _ in each.encode()]
        character_at.append(character_at[-1] + 1 if whole else 0)
        spans, at = [], 0
        for token in self.encode(text):
            raw = self._tokenizer.spelling(token)
            if not whole.startswith(raw, at):
                raw = raw.removeprefix(b" ")
            found = whole[at : at + len(raw) + 8].lower().find(raw.lower())
            start, at = (at + found, at + found + len(raw)) if found >= 0 else (at, at)
            last = character_at[at - 1] + 1 if at > start else character_at[start]
            spans.append((token, character_at[start], last))
        return spans

    def _as_text(self, masked: str) -> list[int]:
        first, *rest = self._within_tags.split(self.unmask(masked))
        tokens = self._tokenizer.tokenize(first, parses=False)
        return tokens + [each for part in rest for each in self._tokenizer.tokenize_within(part)]
