"""Loads the tokenizer that transformers would build from a model's files.

Importing transformers takes seconds, so the common tokenizer classes are loaded without it.
"""

from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers

from wakeful_runtime.model_store.files import read_json
from wakeful_runtime.processing.tokenizer import cache, spiece, tekken
from wakeful_runtime.utils.errors import unsupported_model

_TOKEN_NAMES = tuple(f"{kind}_token" for kind in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_TOKEN_FIELDS = ("content", "special", "normalized", "lstrip", "rstrip", "single_word")

_GENERIC = "TokenizersBackend"
"""The class that takes tokenizer.json as it is. The others keep only its vocabulary and merges."""
_DEFAULT_TOKENS = {
    _GENERIC: {},
    "GemmaTokenizer": {f"{x}_token": f"<{x}>" for x in ("bos", "eos", "unk", "pad", "mask")},
    "GPT2Tokenizer": dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>"),
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "Qwen2Tokenizer": dict.fromkeys(("eos_token", "unk_token", "pad_token"), "<|endoftext|>"),
    "Qwen3_5Tokenizer": dict.fromkeys(("eos_token", "unk_token", "pad_token"), "<|endoftext|>"),
}
# transformers gives these model types the generic class, whichever their files name.
_GENERIC_TYPES = (
    *("glm4_moe", "llava", "llava_next", "phi3", "smolvlm"),
    *("ministral", "ministral3", "mistral", "mistral3", "mixtral"),
)


class Loaded(NamedTuple):
    tokenizer: Tokenizer
    named_tokens: dict[str, str]
    """The text of each, such as `bos_token`."""
    chat_template: str | None = None
    """One that the tokenizer's format implies, for a model whose files have none."""


def load_backend_tokenizer(
    folder: Path, config: dict[str, Any], model_config: dict[str, Any], *, trust_remote_code: bool
) -> Loaded:
    try:
        if spiece.applies(folder, config, model_config):
            named = {name: _content(config[name]) for name in _TOKEN_NAMES if config.get(name)}
            return Loaded(*spiece.load(folder, config, named))
        if tekken.applies(folder):
            return Loaded(*tekken.load(folder))
        loaded = _load_directly(folder, config, str(model_config.get("model_type")))
        return loaded or _load_with_transformers(folder, trust_remote_code)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        cause = str(error).strip().partition("\n")[0]
        fix = "Add a tokenizer.json to it."
        if "auto_map" in config and not trust_remote_code:
            fix = "It is code in the repository: set trustRemoteCode if you trust that."
        message = f"The model's tokenizer cannot be loaded ({cause}). {fix}"
        raise unsupported_model(message) from error


def _load_directly(folder: Path, config: dict[str, Any], model_type: str) -> Loaded | None:
    """Returns None unless the result is certain to equal transformers'."""
    if not (folder / "tokenizer.json").is_file() or config.get("split_special_tokens"):
        return None
    if config.get("fix_mistral_regex") and model_type.startswith(("mistral", "ministral")):
        return None
    tokenizer = cache.load(folder / "tokenizer.json")
    name = _class_name(tokenizer, config, model_type)
    if name is None or not _set_pipeline(tokenizer, name, config):
        return None
    named = _named_tokens(_DEFAULT_TOKENS[name] | config)
    _add_tokens(tokenizer, folder, config, named)
    return Loaded(tokenizer, named)


def _class_name(tokenizer: Tokenizer, config: dict[str, Any], model_type: str) -> str | None:
    """The class that `AutoTokenizer` chooses: the one that the files name, with exceptions."""
    declared = (config.get("tokenizer_class") or "").removesuffix("Fast")
    is_byte_level = isinstance(tokenizer.decoder, decoders.ByteLevel)
    match declared, model_type:
        case _, "qwen3_5" | "qwen3_5_moe" | "qwen3_5_moe_text" if is_byte_level:
            return "Qwen3_5Tokenizer"
        case "PreTrainedTokenizer" | "TokenizersBackend", _:
            return _GENERIC
        case _ if "auto_map" in config:
            return None
        case _ if model_type in _GENERIC_TYPES:
            return _GENERIC
        case _, "qwen2":
            return "Qwen2Tokenizer"
        case "LlamaTokenizer", _ if is_byte_level and model_type.startswith(("llama", "qwen3")):
            return _GENERIC
        # Other families borrow these classes, and transformers overrules some of them.
        case "Qwen2Tokenizer" | "Qwen3_5Tokenizer", _ if model_type.startswith(("qwen2", "qwen3")):
            return declared
        case "GemmaTokenizer", _ if model_type.startswith("gemma"):
            return declared
        case "GPT2Tokenizer" | "LlamaTokenizer", "gpt2" | "idefics3" | "llama":
            return declared
    return None


def _set_pipeline(tokenizer: Tokenizer, name: str, config: dict[str, Any]) -> bool:
    """Replaces the stages that the class would. Returns False if that is not enough."""
    has_byte_fallback = getattr(tokenizer.model, "byte_fallback", False)
    add_prefix_space = config.get("add_prefix_space")
    match name:
        case "GPT2Tokenizer":
            tokenizer.normalizer = None
            tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(bool(add_prefix_space))
        case "Qwen2Tokenizer" | "Qwen3_5Tokenizer" if not has_byte_fallback:
            pattern = _qwen_pattern(joins_marks=name == "Qwen3_5Tokenizer")
            to_bytes = pre_tokenizers.ByteLevel(bool(add_prefix_space), use_regex=False)
            tokenizer.normalizer = normalizers.NFC()
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
                [pre_tokenizers.Split(pattern, "isolated"), to_bytes]
            )
        case "LlamaTokenizer" if has_byte_fallback and add_prefix_space is not False:
            scheme = "always" if config.get("legacy") else "first"
            tokenizer.normalizer = None
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
        case "GemmaTokenizer" if has_byte_fallback:
            tokenizer.normalizer = normalizers.Replace(" ", "▁")
            tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
            tokenizer.decoder = decoders.Sequence(spiece.decoder_stages())
        case _:
            return name == _GENERIC
    return True


def _qwen_pattern(*, joins_marks: bool) -> Regex:
    """Qwen3.5 keeps combining marks with their letters, and earlier Qwens split them off."""
    letter = r"\p{L}\p{M}" if joins_marks else r"\p{L}"
    alternatives = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)",
        rf"[^\r\n\p{{L}}\p{{N}}]?[{letter}]+",
        r"\p{N}",
        rf" ?[^\s{letter}\p{{N}}]+[\r\n]*",
        r"\s*[\r\n]+|\s+(?!\S)|\s+",
    )
    return Regex("|".join(alternatives))


def _named_tokens(config: dict[str, Any]) -> dict[str, str]:
    """The usual ones such as `bos_token`, then the model's own such as `image_token`."""
    given = {name: config.get(name) for name in _TOKEN_NAMES}
    given |= {name: token for name, token in config.items() if name.endswith("_token")}
    for key in ("model_specific_special_tokens", "extra_special_tokens"):
        given |= config[key] if isinstance(config.get(key), dict) else {}
    return {name: _content(x) for name, x in given.items() if x and isinstance(x, str | dict)}


def _add_tokens(
    tokenizer: Tokenizer, folder: Path, config: dict[str, Any], named: dict[str, str]
) -> None:
    """Adds what the other files say and tokenizer.json does not. Qwen3.5's lacks seven tokens."""
    extra = config.get("extra_special_tokens") or config.get("additional_special_tokens")
    special = [*named.values(), *map(_content, extra if isinstance(extra, list) else ())]
    present = tokenizer.get_added_tokens_decoder()
    if "added_tokens_decoder" in config:
        listed = {int(id_): AddedToken(**x) for id_, x in config["added_tokens_decoder"].items()}
    else:
        listed = {
            id_: AddedToken(text, special=text in special, normalized=text not in special)
            for text, id_ in read_json(folder / "added_tokens.json").items()
        } | present
    tokens, names = [], set(named.values())
    for id_, token in sorted(listed.items()):
        is_changed = id_ not in present or _fields(token) != _fields(present[id_])
        # A named token is special, even where it is listed as ordinary, as Gemma's mask is.
        if token.content in names and not token.special:
            token.special = is_changed = True
        if is_changed:
            tokens.append(token)
    known = {token.content for token in (present | listed).values()}
    tokens += (AddedToken(text, special=True) for text in special if text not in known)
    if tokens:
        tokenizer.add_tokens(tokens)


def _fields(token: AddedToken) -> list[object]:
    return [getattr(token, field) for field in _TOKEN_FIELDS]


def _load_with_transformers(folder: Path, trust_remote_code: bool) -> Loaded:
    from transformers import AutoTokenizer

    loaded: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    # Given no files at all, transformers builds a tokenizer that has only its special tokens.
    if len(loaded) <= len(loaded.added_tokens_decoder) + 1:
        raise ValueError("it has no vocabulary")
    return Loaded(loaded.backend_tokenizer, dict(loaded.special_tokens_map))


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else str(token["content"])
