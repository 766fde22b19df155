"""Which of a repository's files the engine reads. The rest can be ten times their size."""

import hashlib
import json
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store import gguf

CONFIG = "config.json"
MODULES = "modules.json"
"""Lists the stages of a sentence-transformers model, each with a folder of its own."""
QUANTIZATION_CONFIGS = {"quantize_config.json": "gptq", "quant_config.json": "awq"}
"""Where each method was described before config.json had a place for it."""

_SAMPLES, _SAMPLE_BYTES = 32, 4096

Fetch = Callable[[str], Path]


@dataclass(frozen=True, slots=True)
class ModelFormat:
    """What a repository is wanted for."""

    name: str
    noun: str
    config: str
    weights: tuple[str, ...]
    """By preference."""
    descriptions: tuple[str, ...] = ()
    """Patterns of the other files that tell whether it can run."""
    extras: tuple[str, ...] = ()
    choose: Callable[[str, Collection[str]], list[str]] | None = None
    """Picks the weights from a model's files, where they have no fixed names and no config."""


MODEL = ModelFormat(
    name="model",
    noun="a model in transformers' format",
    config=CONFIG,
    weights=("model.safetensors", "pytorch_model.bin"),
    descriptions=(MODULES, "config_sentence_transformers.json", *QUANTIZATION_CONFIGS),
    extras=(
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "added_tokens.json",
        "chat_template.*",
        "vocab.*",
        "merges.txt",
        "*.model",
        "*.tiktoken",
        "preprocessor_config.json",
        "processor_config.json",
        "sentence_*_config.json",
    ),
)
MODEL_WITH_CODE = replace(MODEL, name="model-with-code", extras=(*MODEL.extras, "*.py"))
ADAPTER = ModelFormat(
    name="adapter",
    noun="a LoRA adapter in peft's format",
    config="adapter_config.json",
    weights=("adapter_model.safetensors", "adapter_model.bin"),
)


@dataclass(frozen=True, slots=True)
class Selection:
    descriptions: list[str]
    weights: list[str]
    extras: list[str]

    @property
    def names(self) -> list[str]:
        return [*self.descriptions, *self.extras, *self.weights]


def read_json(path: Path) -> dict[str, Any]:
    """The object in one of a model's files, which is empty if the file is absent."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise _unsupported(f"The model's {path.name} is not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise _unsupported(f"The model's {path.name} must hold a JSON object.")
    return content


def read_modules(folder: Path) -> list[tuple[str, str]]:
    """The class and the folder of each stage. None at all if this is an ordinary model."""
    try:
        modules = json.loads((folder / MODULES).read_bytes())
        stages = [(each["type"], PurePosixPath(each["path"])) for each in modules]
        if any(len(path.parts) > 1 or path.name == ".." for _, path in stages):
            raise ValueError("a stage is not in a folder of the model")
        return [(str(type_), path.name or ".") for type_, path in stages]
    except FileNotFoundError:
        return []
    except (ValueError, LookupError, TypeError) as error:
        raise _unsupported(f"The model's {MODULES} cannot be read ({error!r}).") from error


def select(kind: ModelFormat, model: str, names: Collection[str], fetch: Fetch) -> Selection:
    """`fetch` is asked for nothing but small files that name others."""

    def matching(patterns: tuple[str, ...]) -> list[str]:
        top = (name for name in sorted(names) if "/" not in name)
        return [name for name in top if any(fnmatch(name, pattern) for pattern in patterns)]

    if kind.choose:
        return Selection([], kind.choose(model, names), [])
    weights = _weights(kind, model, names, fetch)
    descriptions, extras = [kind.config, *matching(kind.descriptions)], matching(kind.extras)
    if MODULES in descriptions:
        for _, stage in read_modules(fetch(MODULES).parent):
            descriptions += [name for name in [f"{stage}/{CONFIG}"] if name in names]
            extras += [name for each in kind.weights if (name := f"{stage}/{each}") in names][:1]
    return Selection(descriptions, weights, extras)


def select_in(kind: ModelFormat, folder: Path) -> Selection:
    """Raises `FatalError` unless the folder holds a whole model."""
    paths = [*folder.iterdir(), *(folder.glob("*/*") if (folder / MODULES).exists() else ())]
    if kind.choose:
        paths = list(folder.rglob("*"))
    names = [str(path.relative_to(folder)) for path in paths if path.is_file()]
    return select(kind, str(folder), names, folder.joinpath)


def digest(folder: Path, names: Collection[str]) -> str:
    """Tells folders apart without reading them whole. Copies on other nodes have the same."""
    hashed = hashlib.sha256()
    for name in sorted(names):
        with (folder / name).open("rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            hashed.update(f"{name} {size}".encode())
            for offset in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
                hashed.update(os.pread(file.fileno(), _SAMPLE_BYTES, offset))
    return hashed.hexdigest()


def _weights(kind: ModelFormat, model: str, names: Collection[str], fetch: Fetch) -> list[str]:
    """One complete set, with its index."""
    for whole in kind.weights if kind.config in names else ():
        if whole in names:
            return [whole]
        if (index := f"{whole}.index.json") in names:
            shards = sorted(set(read_json(fetch(index)).get("weight_map", {}).values()))
            if missing := [shard for shard in shards if shard not in names]:
                raise _unsupported(f"{model} lacks {missing[0]}, which its {index} names.")
            return [index, *shards]
    gguf.refuse_repository(model, names)
    if kind is not ADAPTER and ADAPTER.config in names:
        raise _unsupported(
            f"{model} is a LoRA adapter. Name its base model, and put this one in adapters."
        )
    lack = kind.config
    if kind.config in names:
        lack = f"weights: neither {' nor '.join(kind.weights)}, whole or in shards"
    raise _unsupported(f"{model} has no {lack}. Name {kind.noun}.")


def _unsupported(message: str) -> FatalError:
    return FatalError(FailureReason.UNSUPPORTED_MODEL, message)
