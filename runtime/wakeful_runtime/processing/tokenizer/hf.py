"""A model's tokenizer, its named tokens and its chat template, as transformers would load them.

Importing transformers takes seconds, so the common kinds of tokenizer are read directly.
"""

from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, pre_tokenizers

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.generation import Piece
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store.files import CONFIG, read_json
from wakeful_runtime.processing.tokenizer import cache as tokenizer_cache
from wakeful_runtime.processing.tokenizer import spiece
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer, is_tag
from wakeful_runtime.processing.tokenizer.token_bytes import token_bytes

_TOKEN_NAMES = tuple(f"{kind}_token" for kind in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_TOKEN_TRAITS = ("content", "special", "normalized", "lstrip", "rstrip", "single_word")


class HfTokenizer(BaseTokenizer):
    special_tokens: dict[int, AddedToken]
    control_tokens: dict[int, AddedToken]

    def __init__(self, folder: Path, *, trust_remote_code: bool = False) -> None:
        model = read_json(folder / CONFIG)
        config = read_json(folder / "tokenizer_config.json")
        if "added_tokens_decoder" not in config:
            config |= read_json(folder / "special_tokens_map.json")
        named = {name: _content(config[name]) for name in _TOKEN_NAMES if config.get(name)}
        try:
            tokenizer = _read_directly(folder, config, named, model.get("model_type"))
            if tokenizer is None and spiece.is_alone(folder, config, model):
                tokenizer, named = spiece.read(folder, config, named)
            if tokenizer is None:
                tokenizer, named = _read_with_transformers(folder, trust_remote_code)
        except Exception as error:  # The tokenizers library raises nothing narrower.
            cause = str(error).strip().partition("\n")[0]
            fix = "Add a tokenizer.json to it."
            if "auto_map" in config and not trust_remote_code:
                fix = "It is code in the repository: set trustRemoteCode if you trust that."
            raise FatalError(
                FailureReason.UNSUPPORTED_MODEL,
                f"The model's tokenizer cannot be loaded ({cause}). {fix}",
            ) from error
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self.backend_tokenizer = tokenizer
        self.named_tokens = named
        self.model_type = model.get("model_type")
        templates = _read_chat_templates(folder, config)
        self.chat_template = templates.get("default") or None
        self.tool_template = templates.get("tool_use") or None
        self.response_template = config.get("response_template")
        added = tokenizer.get_added_tokens_decoder()
        self.special_tokens = {id_: token for id_, token in added.items() if token.special}
        written = "".join(templates.values())
        self.control_tokens = {
            id_: token
            for id_, token in added.items()
            if token.special or is_tag(token.content, written)
        }
        self.context_ids: list[int] = tokenizer.encode("a", add_special_tokens=False).ids
        self._pieces: dict[int, Piece] = {}
        self.bos_id = self._id_of("bos_token")
        generation = read_json(folder / "generation_config.json")
        self.eos_ids = _all_ids(
            generation.get("eos_token_id"), model.get("eos_token_id"), self._id_of("eos_token")
        )

    @cached_property
    def added_special_ids(self) -> tuple[list[int], list[int]]:
        encoding = self.backend_tokenizer.encode("a")
        own = [at for at, is_added in enumerate(encoding.special_tokens_mask) if not is_added]
        return (encoding.ids[: own[0]], encoding.ids[own[-1] + 1 :]) if own else ([], [])

    def has_text(self, token: int) -> bool:
        """False also past the tokenizer's end, where a model's rows are only padding."""
        return (
            token not in self.special_tokens
            and self.backend_tokenizer.id_to_token(token) is not None
        )

    def piece(self, token: int) -> Piece:
        if (piece := self._pieces.get(token)) is None:
            (raw,) = token_bytes(self.backend_tokenizer, [token], self.context_ids)
            piece = self._pieces[token] = Piece.of(token, raw, token in self.special_tokens)
        return piece

    def encode(self, text: str) -> list[int]:
        # Unlike `encode`, this lets go of the interpreter's lock.
        ids: list[int] = self.backend_tokenizer.encode_batch_fast([text], add_special_tokens=False)[
            0
        ].ids
        return ids

    def decode(self, tokens: list[int]) -> str:
        text: str = self.backend_tokenizer.decode_batch([tokens], skip_special_tokens=False)[0]
        return text

    def first_difference(self, other: "HfTokenizer") -> int | None:
        """The least id that both know and that they spell differently."""
        for token in range(
            min(self.backend_tokenizer.get_vocab_size(), other.backend_tokenizer.get_vocab_size())
        ):
            if self.backend_tokenizer.id_to_token(token) != other.backend_tokenizer.id_to_token(
                token
            ):
                return token
        return None

    def _id_of(self, name: str) -> int | None:
        content = self.named_tokens.get(name)
        return self.backend_tokenizer.token_to_id(content) if content else None


def _read_directly(
    folder: Path, config: dict[str, Any], named: dict[str, str], model_type: str | None
) -> Tokenizer | None:
    """None unless it is certain what transformers would make of the files."""
    if not (folder / "tokenizer.json").is_file():
        return None
    tokenizer = tokenizer_cache.load(folder / "tokenizer.json")
    if config.get("split_special_tokens") or not _has_all_tokens(tokenizer, folder, config, named):
        return None
    # transformers rebuilds the first stages for some classes, whatever tokenizer.json says.
    match (config.get("tokenizer_class") or "").removesuffix("Fast"), model_type:
        case "PreTrainedTokenizer" | "TokenizersBackend", _:
            pass
        case "Qwen2Tokenizer", "qwen2" | "qwen3" if not config.get("add_prefix_space"):
            pass
        case "LlamaTokenizer", "mistral" | "phi3":
            pass
        case "GPT2Tokenizer", "llama" | "gpt2":
            tokenizer.normalizer = None
            tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(bool(config.get("add_prefix_space")))
        case "LlamaTokenizer", "llama" if (
            getattr(tokenizer.model, "byte_fallback", False)
            and config.get("add_prefix_space") is not False
        ):
            scheme = "always" if config.get("legacy") else "first"
            tokenizer.normalizer = None
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
        case _:
            return None
    return tokenizer


def _has_all_tokens(
    tokenizer: Tokenizer, folder: Path, config: dict[str, Any], named: dict[str, str]
) -> bool:
    """Whether tokenizer.json agrees with the other files, which a fine-tune often edits alone."""
    added = {token.content: token for token in tokenizer.get_added_tokens_decoder().values()}
    wanted: list[dict[str, Any]] = [*config.get("added_tokens_decoder", {}).values()]
    wanted += ({"content": each} for each in read_json(folder / "added_tokens.json"))
    special = [*named.values()]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        more = config.get(key) or []
        special += map(_content, more.values() if isinstance(more, dict) else more)
    wanted += ({"content": each, "special": True} for each in special)
    return all(
        getattr(added.get(token["content"]), trait, None) == token[trait]
        for token in wanted
        for trait in _TOKEN_TRAITS
        if trait in token
    )


def _read_with_transformers(
    folder: Path, trust_remote_code: bool
) -> tuple[Tokenizer, dict[str, str]]:
    from transformers import AutoTokenizer

    loaded: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    # Given no files at all, it makes a tokenizer that knows only its special tokens.
    if len(loaded) <= len(loaded.added_tokens_decoder) + 1:
        raise ValueError("it has no vocabulary")
    return loaded.backend_tokenizer, dict(loaded.special_tokens_map)


def _read_chat_templates(folder: Path, config: dict[str, Any]) -> dict[str, str]:
    if (path := folder / "chat_template.jinja").is_file():
        return {"default": path.read_text(encoding="utf-8-sig")}
    # The processor's file, which knows of pictures.
    source = read_json(folder / "chat_template.json").get("chat_template")
    source = source or config.get("chat_template") or ""
    if isinstance(source, list):
        return {each["name"]: each["template"] for each in source}
    return source if isinstance(source, dict) else {"default": source}


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else str(token["content"])


def _all_ids(*sources: int | list[int] | None) -> frozenset[int]:
    lists = (each if isinstance(each, list) else [each] for each in sources if each is not None)
    return frozenset(token for each in lists for token in each)
