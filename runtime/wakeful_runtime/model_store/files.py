"""Selects the files of a repository that an engine reads. The rest can be ten times their size."""

import hashlib
import json
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from wakeful_runtime.model_store import gguf
from wakeful_runtime.utils.errors import unsupported_model

CONFIG = "config.json"
TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
MODULES = "modules.json"
"""Lists the modules of a sentence-transformers model, each of which has its own folder."""
TEKKEN = "tekken.json"
"""Mistral's own tokenizer file. Some of its repositories have no other."""
QUANTIZATION_CONFIGS = {
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
    "hf_quant_config.json": "modelopt",
}
"""The files that described each method before config.json had `quantization_config`."""

_TOKENIZER_CONFIG = "tokenizer_config.json"
_VOCABULARIES = ("tokenizer.json", TEKKEN, "vocab.*", "*.model", "*.tiktoken")
_BYTE_TOKENIZERS = ("ByT5", "Canine", "Perceiver")
_SAMPLES, _SAMPLE_BYTES = 32, 4096

FetchFile = Callable[[str], Path]
"""Downloads one of a model's files by name, and returns its path."""


@dataclass(frozen=True, slots=True)
class ModelFormat:
    """Which files make up a model, an adapter or the like."""

    name: str
    """Part of the manifest's name in the cache, so it must not change."""
    noun: str
    config: str
    weights: tuple[str, ...]
    """The names that the weights may have, best first."""
    configs: tuple[str, ...] = ()
    """Patterns of further files that are needed to tell whether the model can run."""
    extras: tuple[str, ...] = ()
    choose: Callable[[str, Collection[str]], list[str]] | None = None
    """Picks the weights, for a format with no fixed file names and no config."""
    needs_tokenizer: bool = False


MODEL = ModelFormat(
    name="model",
    noun="a model in transformers' format",
    config=CONFIG,
    weights=("model.safetensors", "pytorch_model.bin"),
    configs=(MODULES, "config_sentence_transformers.json", *QUANTIZATION_CONFIGS),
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
class FileSelection:
    configs: list[str]
    weights: list[str]
    extras: list[str]

    @property
    def names(self) -> list[str]:
        return [*self.configs, *self.extras, *self.weights]


def read_json(path: Path) -> dict[str, Any]:
    """Returns the JSON object in one of a model's files, or an empty one if the file is absent."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise unsupported_model(f"The model's {path.name} is not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise unsupported_model(f"The model's {path.name} must hold a JSON object.")
    return content


def read_modules(folder: Path) -> list[tuple[str, str]]:
    """Returns each sentence-transformers module's class and folder. Other models have none."""
    try:
        listed = json.loads((folder / MODULES).read_bytes())
        modules = [(each["type"], PurePosixPath(each["path"])) for each in listed]
        if any(len(path.parts) > 1 or path.name == ".." for _, path in modules):
            raise ValueError("a module is not in a folder of the model")
        return [(str(type_), path.name or ".") for type_, path in modules]
    except FileNotFoundError:
        return []
    except (ValueError, LookupError, TypeError) as error:
        raise unsupported_model(f"The model's {MODULES} cannot be read ({error!r}).") from error


def select(
    model_format: ModelFormat, model: str, names: Collection[str], fetch: FetchFile
) -> FileSelection:
    """Fetches only the small files that list other files."""

    def matching(patterns: tuple[str, ...]) -> list[str]:
        top = (name for name in sorted(names) if "/" not in name)
        return [name for name in top if any(fnmatch(name, pattern) for pattern in patterns)]

    if model_format.choose:
        return FileSelection([], model_format.choose(model, names), [])
    weights = _select_weights(model_format, model, names, fetch)
    configs = [model_format.config, *matching(model_format.configs)]
    extras = matching(model_format.extras)
    if "chat_template.*" in model_format.extras and TOOL_TEMPLATE in names:
        extras.append(TOOL_TEMPLATE)
    if "tokenizer.json" in model_format.extras and "tokenizer.json" not in names:
        extras += matching((TEKKEN,))
    if MODULES in configs:
        for _, module in read_modules(fetch(MODULES).parent):
            configs += [name for name in [f"{module}/{CONFIG}"] if name in names]
            candidates = (f"{module}/{name}" for name in model_format.weights)
            extras += [name for name in candidates if name in names][:1]
    return FileSelection(configs, weights, extras)


def may_lack_files(model_format: ModelFormat, names: Collection[str]) -> bool:
    """Whether `TOOL_TEMPLATE` or `TEKKEN` could belong with files selected without them."""
    if "tokenizer.json" not in model_format.extras:
        return False
    return "chat_template.jinja" in names or not _has_vocabulary(names)


def _has_vocabulary(names: Collection[str]) -> bool:
    return any(fnmatch(name, pattern) for name in names for pattern in _VOCABULARIES)


def check_tokenizer(model: str, selection: FileSelection, fetch: FetchFile) -> None:
    """Raises `FatalError` if no tokenizer can be built from the selected files."""
    if _has_vocabulary(selection.extras):
        return
    config = read_json(fetch(_TOKENIZER_CONFIG)) if _TOKENIZER_CONFIG in selection.extras else {}
    if not (
        "auto_map" in config or str(config.get("tokenizer_class")).startswith(_BYTE_TOKENIZERS)
    ):
        raise unsupported_model(
            f"{model} has no tokenizer: none of {', '.join(_VOCABULARIES)}. Add the tokenizer's"
            " files of the model that it was made from."
        )


def select_in(model_format: ModelFormat, folder: Path) -> FileSelection:
    """Raises `FatalError` unless the folder holds a whole model."""
    paths = [
        *folder.iterdir(),
        folder / TOOL_TEMPLATE,
        *(folder.glob("*/*") if (folder / MODULES).exists() else ()),
    ]
    if model_format.choose:
        paths = list(folder.rglob("*"))
    names = [str(path.relative_to(folder)) for path in paths if path.is_file()]
    return select(model_format, str(folder), names, folder.joinpath)


def digest(folder: Path, names: Collection[str]) -> str:
    """Hashes samples of each file, so it is fast, and equal for copies on different nodes."""
    hashed = hashlib.sha256()
    for name in sorted(names):
        with (folder / name).open("rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            hashed.update(f"{name} {size}".encode())
            for offset in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
                hashed.update(os.pread(file.fileno(), _SAMPLE_BYTES, offset))
    return hashed.hexdigest()


def _select_weights(
    model_format: ModelFormat, model: str, names: Collection[str], fetch: FetchFile
) -> list[str]:
    """Returns one complete set of weights, with its index if it is sharded."""
    for single in model_format.weights if model_format.config in names else ():
        if single in names:
            return [single]
        if (index := f"{single}.index.json") in names:
            shards = sorted(set(read_json(fetch(index)).get("weight_map", {}).values()))
            if missing := [shard for shard in shards if shard not in names]:
                raise unsupported_model(f"{model} lacks {missing[0]}, which its {index} names.")
            return [index, *shards]
    gguf.reject_repository(model, names)
    if model_format is not ADAPTER and ADAPTER.config in names:
        raise unsupported_model(
            f"{model} is a LoRA adapter. Name its base model, and put this one in adapters."
        )
    missing_part = model_format.config
    if model_format.config in names:
        missing_part = f"weights: neither {' nor '.join(model_format.weights)}, whole or in shards"
    raise unsupported_model(f"{model} has no {missing_part}. Name {model_format.noun}.")
