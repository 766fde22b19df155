"""The tokenizer of a Hugging Face model folder, over the tokenizers library."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import models

from wakeful_runtime.model_store.files import CONFIG, TOOL_TEMPLATE, read_json
from wakeful_runtime.processing.tokenizer import base
from wakeful_runtime.processing.tokenizer.aliased import AliasedTokenizer
from wakeful_runtime.processing.tokenizer.hf_loader import load_backend_tokenizer

_FALLBACK_BYTE = re.compile("<0x([0-9A-Fa-f]{2})>")
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
# More invalid characters in a row than this will never become valid, and re-decoding is slow.
_MAX_HELD_BACK = 64
# Tokens decoded in one call. Between calls, other threads get the interpreter's lock.
_DECODE_BATCH = 1024


class HfTokenizer(base.BaseTokenizer):
    def __init__(self, folder: Path, *, trust_remote_code: bool = False) -> None:
        model_config = read_json(folder / CONFIG)
        config = read_json(folder / "tokenizer_config.json")
        if "added_tokens_decoder" not in config:
            config |= read_json(folder / "special_tokens_map.json")
        backend, self.named_tokens, implied_template = load_backend_tokenizer(
            folder, config, model_config, trust_remote_code=trust_remote_code
        )
        backend.no_truncation()
        backend.no_padding()
        templates = _read_chat_templates(folder, {"chat_template": implied_template} | config)
        added = backend.get_added_tokens_decoder()
        info = {id_: base.AddedTokenInfo(each.content, each.special) for id_, each in added.items()}
        super().__init__(info, template_text="".join(templates.values()))
        self.backend_tokenizer = backend
        self.chat_template = templates.get("default") or None
        self.tool_template = templates.get("tool_use") or None
        self.context_ids: list[int] = backend.encode("a", add_special_tokens=False).ids
        """A plain word. Tokens that are decoded after it keep their leading space."""
        self.bos_id = self._named_id("bos_token")
        self.eos_ids = _read_eos_ids(folder, model_config) | _id_set(self._named_id("eos_token"))
        # Normalization can turn other text, such as full-width brackets, into a control token.
        self._matches_normalized = backend.normalizer is not None and (
            isinstance(backend.model, models.Unigram)
            or any(token.special and token.normalized for token in added.values())
        )

    @cached_property
    def added_special_ids(self) -> tuple[list[int], list[int]]:
        encoding = self.backend_tokenizer.encode("a")
        own = [index for index, is_added in enumerate(encoding.special_tokens_mask) if not is_added]
        return (encoding.ids[: own[0]], encoding.ids[own[-1] + 1 :]) if own else ([], [])

    def has_text(self, token: int) -> bool:
        """False for a special token, and for the ids that only pad the model's vocabulary."""
        is_known = self.backend_tokenizer.id_to_token(token) is not None
        return is_known and token not in self.special_tokens

    def bytes_of(self, token: int) -> bytes:
        return self._decode_bytes([token])[0]

    def vocab_bytes(self, vocab_size: int) -> list[bytes]:
        """Returns `bytes_of` every id. It is slow, so call it off the event loop."""
        result: list[bytes] = []
        for start in range(0, vocab_size, _DECODE_BATCH):
            result += self._decode_bytes(range(start, min(start + _DECODE_BATCH, vocab_size)))
        return result

    def encode(self, text: str) -> list[int]:
        # Only the library's batch methods release the interpreter's lock.
        (encoding,) = self.backend_tokenizer.encode_batch_fast([text], add_special_tokens=False)
        ids: list[int] = encoding.ids
        return ids

    def needs_aliases(self, escaped: str) -> bool:
        """Whether the text needs `AliasedTokenizer`, which is slow to build on first use."""
        has_escapes = self.escaper.secret in escaped
        return has_escapes or (self._matches_normalized and not escaped.isascii())

    def encode_escaped(self, text: str) -> list[int]:
        return self._aliased.encode(text) if self.needs_aliases(text) else self.encode(text)

    def encode_with_offsets(self, text: str) -> list[base.TokenSpan]:
        if self.needs_aliases(text):
            return self._aliased.encode_with_offsets(text)
        (encoding,) = self.backend_tokenizer.encode_batch([text], add_special_tokens=False)
        return [(id_, *span) for id_, span in zip(encoding.ids, encoding.offsets, strict=True)]

    def decode(self, tokens: list[int]) -> str:
        text: str = self.backend_tokenizer.decode_batch([tokens], skip_special_tokens=False)[0]
        return text

    def detokenizer(self, *, continues_text: bool) -> "HfDetokenizer":
        return HfDetokenizer(self, continues_text=continues_text)

    def first_difference(self, other: "HfTokenizer") -> int | None:
        """Returns the lowest id that the two vocabularies share and give different text."""
        ours, theirs = self.backend_tokenizer, other.backend_tokenizer
        ids = range(min(ours.get_vocab_size(), theirs.get_vocab_size()))
        return next((id_ for id_ in ids if ours.id_to_token(id_) != theirs.id_to_token(id_)), None)

    @cached_property
    def _aliased(self) -> AliasedTokenizer:
        return AliasedTokenizer(self.backend_tokenizer, self.control_ids, self.escaper)

    def _decode_bytes(self, tokens: Sequence[int]) -> list[bytes]:
        """Decodes each token after `context_ids`, to keep its leading space."""
        backend, context = self.backend_tokenizer, self.context_ids
        start = len(backend.decode(context))
        texts = backend.decode_batch([[*context, id_] for id_ in tokens], skip_special_tokens=False)
        return [
            _raw_bytes(backend.id_to_token(token) or "", text[start:])
            if _REPLACEMENT in text
            else text[start:].encode()
            for token, text in zip(tokens, texts, strict=True)
        ]

    def _named_id(self, name: str) -> int | None:
        content = self.named_tokens.get(name)
        return self.backend_tokenizer.token_to_id(content) if content else None


class HfDetokenizer:
    """Decodes new tokens after the previous ones, and returns the difference.

    Decoding each token alone would lose the spaces that SentencePiece keeps between tokens, and
    break characters whose bytes span several tokens.
    """

    def __init__(self, tokenizer: HfTokenizer, *, continues_text: bool) -> None:
        self._tokenizer = tokenizer
        self._context = tokenizer.context_ids if continues_text else []
        self._pending: list[int] = []
        self._emitted = 0
        """How many characters of the pending tokens' text have been returned."""

    def push(self, token: int) -> str:
        if not self._tokenizer.has_text(token):
            return ""
        self._pending.append(token)
        text = self._pending_text()
        complete = text.rstrip(_REPLACEMENT)
        if len(complete) == len(text) or len(text) - len(complete) > _MAX_HELD_BACK:
            new_text = text[self._emitted :]
            self._context, self._pending, self._emitted = self._pending, [], 0
            return new_text
        new_text = complete[self._emitted :]
        self._emitted += len(new_text)
        return new_text

    def flush(self) -> str:
        rest = self._pending_text()[self._emitted :] if self._pending else ""
        self._context, self._pending, self._emitted = self._tokenizer.context_ids, [], 0
        return rest

    def _pending_text(self) -> str:
        decode = self._tokenizer.backend_tokenizer.decode
        # With byte fallback, an invalid byte corrupts the bytes before it, but not a plain word.
        for context in (self._context, self._tokenizer.context_ids):
            prefix: str = decode(context)
            text: str = decode(context + self._pending)
            if text.startswith(prefix):
                break
        return text[len(prefix) :]


def _raw_bytes(piece: str, text: str) -> bytes:
    """The library decodes only to text, so a partial character is read from the token's piece."""
    if match := _FALLBACK_BYTE.fullmatch(piece):
        return bytes.fromhex(match[1])
    if all(character in base.BYTE_OF for character in piece):
        return bytes(base.BYTE_OF[character] for character in piece)
    return text.encode()


def _read_chat_templates(folder: Path, config: dict[str, Any]) -> dict[str, str]:
    """Each file takes the place of the template with its name in the JSON files."""
    paths = {"default": folder / "chat_template.jinja", "tool_use": folder / TOOL_TEMPLATE}
    files = {name: path.read_text("utf-8-sig") for name, path in paths.items() if path.is_file()}
    return files if "default" in files else _configured_templates(folder, config) | files


def _configured_templates(folder: Path, config: dict[str, Any]) -> dict[str, str]:
    # The processor's template comes before the tokenizer's, since it handles images.
    source = (
        read_json(folder / "chat_template.json").get("chat_template")
        or read_json(folder / "processor_config.json").get("chat_template")
        or config.get("chat_template")
        or ""
    )
    if isinstance(source, list):
        return {entry["name"]: entry["template"] for entry in source}
    return source if isinstance(source, dict) else {"default": source}


def _read_eos_ids(folder: Path, model_config: dict[str, Any]) -> frozenset[int]:
    """A nested `text_config` is the last resort, since it often keeps its base model's EOS."""
    generation_config = read_json(folder / "generation_config.json")
    ids = _id_set(generation_config.get("eos_token_id")) | _id_set(model_config.get("eos_token_id"))
    return ids or _id_set((model_config.get("text_config") or {}).get("eos_token_id"))


def _id_set(ids: int | list[int] | None) -> frozenset[int]:
    return frozenset(ids if isinstance(ids, list) else [] if ids is None else [ids])
