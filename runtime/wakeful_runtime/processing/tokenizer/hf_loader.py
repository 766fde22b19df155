"""Loads the tokenizer that transformers would build from a model's files.

Importing transformers takes seconds, so the common tokenizer classes are loaded without it.
"""

from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, normalizers, pre_tokenizers

from wakeful_runtime.model_store.files import read_json
from wakeful_runtime.processing.tokenizer import cache, spiece
from wakeful_runtime.utils.errors import unsupported_model

_TOKEN_NAMES = tuple(f"{kind}_token" for kind in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_TOKEN_FIELDS = ("content", "special", "normalized", "lstrip", "rstrip", "single_word")
_GEMMA_TOKENS = {f"{kind}_token": f"<{kind}>" for kind in ("bos", "eos", "unk", "pad", "mask")}

Loaded = tuple[Tokenizer, dict[str, str]]
"""A tokenizer, and the text of its named tokens such as `bos_token`."""


def load_backend_tokenizer(
    folder: Path, config: dict[str, Any], model_config: dict[str, Any], *, trust_remote_code: bool
) -> Loaded:
    named = {name: _content(config[name]) for name in _TOKEN_NAMES if config.get(name)}
    try:
        if spiece.applies(folder, config, model_config):
            return spiece.load(folder, config, named)
        loaded = _load_directly(folder, config, named, model_config.get("model_type"))
        return loaded or _load_with_transformers(folder, trust_remote_code)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        cause = str(error).strip().partition("\n")[0]
        fix = "Add a tokenizer.json to it."
        if "auto_map" in config and not trust_remote_code:
            fix = "It is code in the repository: set trustRemoteCode if you trust that."
        message = f"The model's tokenizer cannot be loaded ({cause}). {fix}"
        raise unsupported_model(message) from error


def _load_directly(
    folder: Path, config: dict[str, Any], named: dict[str, str], model_type: str | None
) -> Loaded | None:
    """Returns None unless the result is certain to equal transformers'."""
    if not (folder / "tokenizer.json").is_file():
        return None
    tokenizer = cache.load(folder / "tokenizer.json")
    has_byte_fallback = getattr(tokenizer.model, "byte_fallback", False)
    mask = None
    # For some classes transformers replaces parts of the pipeline, whatever tokenizer.json says.
    match (config.get("tokenizer_class") or "").removesuffix("Fast"), model_type:
        case ("PreTrainedTokenizer" | "TokenizersBackend", _):
            pass
        case "Qwen2Tokenizer", "qwen2" | "qwen3" if not config.get("add_prefix_space"):
            pass
        case "LlamaTokenizer", "mistral" | "phi3":
            pass
        case "GPT2Tokenizer", "llama" | "gpt2":
            tokenizer.normalizer = None
            tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(bool(config.get("add_prefix_space")))
        case "LlamaTokenizer", "llama" if (
            has_byte_fallback and config.get("add_prefix_space") is not False
        ):
            scheme = "always" if config.get("legacy") else "first"
            tokenizer.normalizer = None
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
        case "GemmaTokenizer", "gemma3" | "gemma3_text" if has_byte_fallback:
            tokenizer.normalizer = normalizers.Replace(" ", "▁")
            tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
            tokenizer.decoder = decoders.Sequence(spiece.decoder_stages())
            # Gemma's files list the mask as an ordinary token, and the class makes it special.
            named = _GEMMA_TOKENS | named
            mask = named.pop("mask_token")
        case _:
            return None
    if config.get("split_special_tokens") or not _has_all_tokens(tokenizer, folder, config, named):
        return None
    if mask:
        tokenizer.add_special_tokens([AddedToken(mask, normalized=False)])
        named["mask_token"] = mask
    return tokenizer, named


def _has_all_tokens(
    tokenizer: Tokenizer, folder: Path, config: dict[str, Any], named: dict[str, str]
) -> bool:
    """Whether tokenizer.json agrees with the other files, which a fine-tune often edits alone."""
    added = {token.content: token for token in tokenizer.get_added_tokens_decoder().values()}
    expected: list[dict[str, Any]] = [*config.get("added_tokens_decoder", {}).values()]
    expected += ({"content": content} for content in read_json(folder / "added_tokens.json"))
    special = [*named.values()]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        extra = config.get(key) or []
        special += map(_content, extra.values() if isinstance(extra, dict) else extra)
    expected += ({"content": content, "special": True} for content in special)
    return all(
        getattr(added.get(token["content"]), field, None) == token[field]
        for token in expected
        for field in _TOKEN_FIELDS
        if field in token
    )


def _load_with_transformers(folder: Path, trust_remote_code: bool) -> Loaded:
    from transformers import AutoTokenizer

    loaded: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    # Given no files at all, transformers builds a tokenizer that has only its special tokens.
    if len(loaded) <= len(loaded.added_tokens_decoder) + 1:
        raise ValueError("it has no vocabulary")
    return loaded.backend_tokenizer, dict(loaded.special_tokens_map)


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else str(token["content"])
