"""Recovers the raw bytes of tokens, since the tokenizers library decodes only to text."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_FALLBACK_BYTE = re.compile("<0x([0-9A-Fa-f]{2})>")
# A byte-level vocabulary writes a visible byte as itself, and the others from U+0100 on.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {
    chr(0x100 + rank): byte for rank, byte in enumerate(sorted({*range(256)} - {*_VISIBLE}))
}


def token_bytes(
    tokenizer: "Tokenizer", tokens: Sequence[int], context_ids: list[int]
) -> list[bytes]:
    """Decodes each token after `context_ids`, to keep its leading space. Unknown ids give b''."""
    context_length = len(tokenizer.decode(context_ids))
    texts = tokenizer.decode_batch(
        [[*context_ids, token] for token in tokens], skip_special_tokens=False
    )
    return [
        _partial_bytes(tokenizer.id_to_token(token) or "", text[context_length:])
        if "\N{REPLACEMENT CHARACTER}" in text
        else text[context_length:].encode()
        for token, text in zip(tokens, texts, strict=True)
    ]


def _partial_bytes(piece: str, text: str) -> bytes:
    if match := _FALLBACK_BYTE.fullmatch(piece):
        return bytes.fromhex(match[1])
    if all(character in BYTE_OF for character in piece):
        return bytes(BYTE_OF[character] for character in piece)
    return text.encode()
