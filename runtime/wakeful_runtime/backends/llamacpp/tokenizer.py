"""A GGUF file's tokenizer. Its vocabulary is read from the file, and llama-server tokenizes."""

import asyncio
import codecs
import re
from functools import cached_property
from itertools import groupby

from wakeful_runtime.backends.llamacpp.header import GgufHeader
from wakeful_runtime.backends.servers.client import ServerClient
from wakeful_runtime.processing.tokenizer import base

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)
# "seperator" is how GGUF spells it.
_GGUF_NAMES = {"bos": "bos", "eos": "eos", "unk": "unknown", "sep": "seperator", "pad": "padding"}
_FROM_BYTE_LEVEL = str.maketrans({char: chr(byte) for char, byte in base.BYTE_OF.items()})
_WORD_JOINER = "\u2060"
_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class GgufTokenizer(base.BaseTokenizer):
    """The methods that encode block on the event loop, so call them from another thread."""

    def __init__(
        self,
        header: GgufHeader,
        client: ServerClient,
        loop: asyncio.AbstractEventLoop,
        media_marker: str = "",
    ) -> None:
        """`media_marker` is the text that stands for an image in a prompt to the server."""
        self._client, self._loop, values = client, loop, header.values
        self._vocab: list[bytes] = values.get("tokenizer.ggml.tokens", [])
        self._types: list[int] = values.get("tokenizer.ggml.token_type") or [_NORMAL] * len(self)
        self._model = values.get("tokenizer.ggml.model")
        self._media_marker, self.media_id = media_marker, len(self)
        """The marker is a control token of our own, just past the vocabulary."""
        self._bytes = {self.media_id: media_marker.encode()}
        ids = {
            name: id_
            for name, key in _GGUF_NAMES.items()
            if 0 <= (id_ := values.get(f"tokenizer.ggml.{key}_token_id", -1)) < len(self)
        }
        self.named_tokens = {f"{name}_token": self._text(id_) for name, id_ in ids.items()}
        self.bos_id = ids.get("bos")
        self.eos_ids = frozenset([ids["eos"]] if "eos" in ids else [])
        self.chat_template = values.get("tokenizer.chat_template") or None
        self.tool_template = values.get("tokenizer.chat_template.tool_use") or None
        by_default = self._model in ("llama", "bert", "t5")
        self.adds_space_prefix = values.get("tokenizer.ggml.add_space_prefix", by_default)
        added = {
            id_: base.AddedTokenInfo(self._text(id_), special=type_ != _USER_DEFINED)
            for id_, type_ in enumerate(self._types)
            if _UNKNOWN <= type_ <= _USER_DEFINED and self._vocab[id_]
        }
        if media_marker:
            added[self.media_id] = base.AddedTokenInfo(media_marker, special=True)
        super().__init__(added, template_text=f"{self.chat_template}{self.tool_template}")
        # The server parses a user-defined token whatever it is told, unless it is split in two.
        tags = (text for text, id_ in self.control_ids.items() if id_ not in self.special_tokens)
        splits = (f"(?<={re.escape(tag[0])})(?={re.escape(tag[1:])})" for tag in tags)
        self._inside_tags = re.compile("|".join(splits) or "(?!)")

    def __len__(self) -> int:
        return len(self._vocab)

    @cached_property
    def added_special_ids(self) -> tuple[list[int], list[int]]:
        own, whole = self.encode("a"), self._tokenize("a", add_special=True)
        start = whole.index(own[0]) if own else len(whole)
        return whole[:start], whole[start + len(own) :]

    def bytes_of(self, token: int) -> bytes:
        if (raw := self._bytes.get(token)) is None:
            raw = self._bytes[token] = self._decode_token(token)
        return raw

    def text_bytes(self, token: int) -> bytes:
        return b"" if token in self.special_tokens else self.bytes_of(token)

    def partial_tokens(self) -> dict[bytes, int]:
        """Returns the tokens whose bytes are not whole characters. It is slow."""
        found = {}
        for token, entry in enumerate(self._vocab):
            if not entry.isascii() or self._types[token] == _BYTE:
                raw = self._decode_token(token)
                if raw.decode(errors="ignore").encode() != raw:
                    found[raw] = token
        return found

    def encode(self, text: str) -> list[int]:
        return self._tokenize(text)

    def encode_escaped(self, text: str) -> list[int]:
        """The server parses either all special tokens or none, so the text goes in pieces."""
        if self._media_marker and len(parts := text.split(self._media_marker)) > 1:
            return [id_ for part in parts for id_ in (self.media_id, *self.encode_escaped(part))][
                1:
            ]
        if self.escaper.secret not in text:
            return self.encode(text)
        # Each piece costs a call, so only those with an escape are sent by themselves.
        spans = [match.span() for match in self.escaper.control_pattern.finditer(text)]
        tokens, sent, start = list[int](), 0, 0
        for end, next_start in [*spans, (len(text), len(text))]:
            if self.escaper.secret in (piece := text[start:end]):
                tokens += self.encode(text[sent:start]) + self._encode_plain(piece)
                sent = end
            start = next_start
        return tokens + self.encode(text[sent:])

    def encode_with_offsets(self, text: str) -> list[base.TokenSpan]:
        """The server gives no offsets, so each token is searched for. One not found is empty."""
        whole = self.escaper.unescape(text).encode()
        character_at = [index for index, char in enumerate(whole.decode()) for _ in char.encode()]
        character_at.append(character_at[-1] + 1 if whole else 0)
        spans, end = [], 0
        for token in self.encode_escaped(text):
            raw = self.bytes_of(token)
            if not whole.startswith(raw, end):
                raw = raw.removeprefix(b" ")
            found = whole[end : end + len(raw) + 8].lower().find(raw.lower())
            start, end = (end + found, end + found + len(raw)) if found >= 0 else (end, end)
            last = character_at[end - 1] + 1 if end > start else character_at[start]
            spans.append((token, character_at[start], last))
        return spans

    def decode(self, tokens: list[int]) -> str:
        text = b"".join(map(self.bytes_of, tokens)).decode(errors="replace")
        return text.removeprefix(" ") if self.adds_space_prefix else text

    def to_prompt(self, tokens: list[int]) -> str:
        """Returns the text from which the server makes these tokens, or the nearest to them."""
        before, _ = self.added_special_ids  # The server adds these again.
        tokens = tokens[len(before) :] if tokens[: len(before)] == before else tokens
        texts = []
        for is_added, run in groupby(tokens, set(self.added_ids.values()).__contains__):
            text, _ = codecs.utf_8_decode(b"".join(map(self.bytes_of, run)), "replace", False)
            if not is_added:
                # SentencePiece puts a space after each added token.
                text = self._break_controls(text.removeprefix(" " * self.adds_space_prefix))
            texts.append(text)
        return "".join(texts).replace("\0", "\ufffd")  # The server would stop reading at a NUL.

    def detokenizer(self, *, continues_text: bool) -> "GgufDetokenizer":
        return GgufDetokenizer(self, continues_text=continues_text)

    def _tokenize(
        self, text: str, *, parse_special: bool = True, add_special: bool = False
    ) -> list[int]:
        if not (text or add_special):
            return []
        body = {"content": text, "parse_special": parse_special, "add_special": add_special}
        reply = asyncio.run_coroutine_threadsafe(self._client.call("/tokenize", body), self._loop)
        tokens: list[int] = reply.result()["tokens"]
        return tokens

    def _encode_plain(self, escaped: str) -> list[int]:
        first, *rest = self._inside_tags.split(self.escaper.unescape(escaped))
        tokens = self._tokenize(first, parse_special=False)
        # The rest continues a text, so it must not get SentencePiece's leading space.
        separator = base.SEPARATOR if self.adds_space_prefix else ""
        for part in rest:
            skipped = len(self._tokenize(separator))
            tokens += self._tokenize(separator + part, parse_special=False)[skipped:]
        return tokens

    def _break_controls(self, text: str) -> str:
        """The server parses every control token that a prompt spells, so each gets an invisible
        character inside it. Otherwise a message could end its own turn."""
        return self.escaper.control_pattern.sub(
            lambda match: match[0][0] + _WORD_JOINER + self._break_controls(match[0][1:]), text
        )

    def _text(self, token: int) -> str:
        return self._vocab[token].decode(errors="replace")

    def _decode_token(self, token: int) -> bytes:
        entry, type_ = self._vocab[token], self._types[token]
        if type_ == _BYTE and entry.startswith(b"<0x"):
            return bytes.fromhex(entry[3:5].decode())
        if type_ != _NORMAL:
            return b"" if type_ == _UNUSED else entry
        if self._model == "gpt2":
            return self._text(token).translate(_FROM_BYTE_LEVEL).encode("latin-1", "replace")
        if self._model == "rwkv":
            return entry.decode("unicode_escape").encode("latin-1")
        return entry.replace("▁".encode(), b" ")


class GgufDetokenizer:
    def __init__(self, tokenizer: GgufTokenizer, *, continues_text: bool) -> None:
        self._bytes_of = tokenizer.text_bytes
        self._decoder = _Utf8Decoder("replace")
        self._drops_space = tokenizer.adds_space_prefix and not continues_text

    def push(self, token: int) -> str:
        raw = self._bytes_of(token)
        if self._drops_space and raw:
            raw, self._drops_space = raw.removeprefix(b" "), False
        return self._decoder.decode(raw)

    def flush(self) -> str:
        return self._decoder.decode(b"", final=True)
