"""Reads Mistral's tekken.json, the only tokenizer file of Mistral Small 3.2 and Magistral.

It lists byte strings by rank, as tiktoken's files do, and has neither merges nor a chat template.
"""

from base64 import b64decode
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, processors

from wakeful_runtime.model_store.files import TEKKEN, read_json
from wakeful_runtime.processing.tokenizer.base import BYTE_OF

_NAMED = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
# Early files do not list their special tokens, which are these.
_EARLY_SPECIAL_TOKENS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    *("[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]"),
    *("[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"),
    "[TOOL_CONTENT]",
)
_FIRST_VERSION_WITH_SYSTEM_PROMPT = 7
# Successive messages of one role make one turn.
_CHAT_TEMPLATE = """\
{% set openers = {"system": "[SYSTEM_PROMPT]", "user": "[INST]", "assistant": ""} %}
{% set closers = {"system": "[/SYSTEM_PROMPT]", "user": "[/INST]", "assistant": eos_token} %}
{{ bos_token -}}
{% for message in messages %}
  {% set joins = message.role != "system" %}
  {% set is_joined = joins and not loop.first and loop.previtem.role == message.role %}
  {% set goes_on = joins and not loop.last and loop.nextitem.role == message.role %}
  {{- ("\\n\\n" if is_joined else openers[message.role]) + message.content -}}
  {{- "" if goes_on else closers[message.role] -}}
{% endfor %}"""


def applies(folder: Path) -> bool:
    return (folder / TEKKEN).is_file() and not (folder / "tokenizer.json").is_file()


def load(folder: Path) -> tuple[Tokenizer, dict[str, str], str | None]:
    """Returns the tokenizer, its named tokens, and the chat template of its version."""
    stored = read_json(folder / TEKKEN)
    config, special = stored["config"], _special_tokens(stored)
    # The file has more tokens than the model.
    entries = stored["vocab"][: config["default_vocab_size"] - len(special)]
    printable = {byte: character for character, byte in BYTE_OF.items()}
    pieces = [b64decode(x["token_bytes"]).decode("latin-1").translate(printable) for x in entries]
    vocab = {piece: id_ for id_, piece in enumerate([*special, *pieces])}
    tokenizer = Tokenizer(models.BPE(vocab, _merges(pieces), ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(config["pattern"]), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    bos = _NAMED["bos_token"]
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{bos} $A", pair=f"{bos} $A {bos} $B", special_tokens=[(bos, vocab[bos])]
    )
    tokenizer.add_special_tokens([AddedToken(text, normalized=False) for text in special])
    version = int(config["version"].removeprefix("v"))
    template = _CHAT_TEMPLATE if version >= _FIRST_VERSION_WITH_SYSTEM_PROMPT else None
    return tokenizer, dict(_NAMED), template


def _special_tokens(stored: dict[str, Any]) -> list[str]:
    """They take the lowest ids, of which the spare ones have only a number."""
    listed = {each["rank"]: each["token_str"] for each in stored.get("special_tokens") or ()}
    texts = listed or dict(enumerate(_EARLY_SPECIAL_TOKENS))
    count = stored["config"]["default_num_special_tokens"]
    return [texts.get(id_, f"<SPECIAL_{id_}>") for id_ in range(count)]


def _merges(pieces: list[str]) -> list[tuple[str, str]]:
    """Any two tokens that spell a third may be merged, in the order of that token's rank."""
    known = set(pieces)
    return [
        (piece[:cut], piece[cut:])
        for piece in pieces
        for cut in range(1, len(piece))
        if piece[:cut] in known and piece[cut:] in known
    ]
