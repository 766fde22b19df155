"""Recognizes GGUF files by name or magic number, and picks one from a repository."""

import re
from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.sources import OCI_SCHEME
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.utils.errors import model_not_found, unsupported_model

MAGIC = b"GGUF"
# GGML's magic numbers are little-endian integers, so they read backwards.
_GGML_MAGICS = (b"lmgg", b"fmgg", b"tjgg", b"algg")
_PART = re.compile(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", re.IGNORECASE | re.DOTALL)
_DEFAULT_QUANTIZATION = "Q4_K_M"
"""The same default as for llama.cpp's `-hf`."""
_MAX_LISTED = 12
# Best first. F32 doubles the size for nothing, and not every device computes in BF16.
_PRECISIONS = ("f16", "bf16", "q8_0", "f32")
_PRECISION = re.compile(rf"(?<![a-z0-9])({'|'.join(_PRECISIONS)})(?![a-z0-9])")
_words = re.compile(r"[a-z0-9]+").findall


def is_named(name: str) -> bool:
    return name.lower().endswith(".gguf")


def is_projector(name: str) -> bool:
    """An mmproj file holds only a multimodal model's vision encoder."""
    return is_named(name) and "mmproj" in name.lower()


def magic_of(model: str) -> bytes | None:
    """Returns the file's first four bytes, or None if it is not a readable file."""
    with suppress(OSError, ValueError, RuntimeError):
        if (path := Path(model).expanduser()).is_file():
            with path.open("rb") as file:
                return file.read(4)
    return None


def parts_of(name: str) -> list[str]:
    """Returns all the files of a split model, given any one of them."""
    if not (part := _PART.fullmatch(name)) or not int(part[2]):
        return [name]
    stem, count, suffix = part.groups()
    return [f"{stem}-{index:05}-of-{count}{suffix}" for index in range(1, int(count) + 1)]


def choose(wanted: str, location: str, names: Collection[str]) -> list[str]:
    """`wanted` is a file name, a quantization such as Q8_0, or empty for the default."""
    first_parts = sorted({parts_of(name)[0] for name in names if is_named(name)})
    models = [name for name in first_parts if not is_projector(name)]
    if is_named(wanted):
        first = parts_of(wanted)[0]
        in_subfolders = [name for name in first_parts if name.endswith(f"/{first}")]
        found = [first] if first in first_parts else in_subfolders
    else:
        word = re.compile(
            rf"(?:^|[-./_]){re.escape(wanted or _DEFAULT_QUANTIZATION)}[-./]", re.IGNORECASE
        )
        found = list(filter(word.search, models)) or ([] if wanted else models)
    if len(found) == 1:
        parts = parts_of(found[0])
        if missing := [name for name in parts if name not in names]:
            message = f"{location} lacks {missing[0]}, which is a part of the model. Add it."
            raise model_not_found(message)
        return parts
    if not first_parts:
        reject_ggml(location, names)
        raise unsupported_model(
            f"{location} has no GGUF file, and llama.cpp runs nothing else. Convert it with"
            " convert_hf_to_gguf.py, or an adapter with convert_lora_to_gguf.py.",
        )
    choices = found or models or first_parts
    listed = ", ".join(choices[:_MAX_LISTED]) + (", ..." if choices[_MAX_LISTED:] else "")
    cause = "several GGUF files" if found else f"no {wanted or 'model'}"
    raise model_not_found(f"{location} has {cause}. Name one of: {listed}.")


def choose_projector(model: str, names: Collection[str]) -> str | None:
    """Picks the mmproj file for the file `model`: the one with its name, and then by precision."""

    def rank(name: str) -> tuple[bool, int, str]:
        precision = _PRECISION.search(name.lower())
        words = set(_words(_PRECISION.sub("", name.lower()))) - {"mmproj", "model"}
        order = _PRECISIONS.index(precision[1]) if precision else len(_PRECISIONS)
        return not words <= set(_words(model.lower())), order, name

    return min(filter(is_projector, names), key=rank, default=None)


def reject_ggml(model: str, names: Collection[str] = ()) -> None:
    """Raises `FatalError` for a GGML file, or for a repository with one among its `names`."""
    magic = None if names else magic_of(model)
    old = [name for name in sorted(names or [model]) if fnmatch(name.lower(), "*ggml*.bin")]
    if magic in _GGML_MAGICS or (old and magic is None):
        raise FatalError(
            FailureReason.UNSUPPORTED_QUANTIZATION,
            f"{f'{model} ({old[0]})' if names else model} is in the old GGML format, which"
            " llama.cpp has not read since August 2023. Get a GGUF: most models have one on the"
            " Hub, in a repository that ends in -GGUF, or convert this file with llama.cpp's"
            " convert_llama_ggml_to_gguf.py.",
        )


def reject_file(model: str) -> None:
    """Raises `FatalError` for a GGUF or GGML file, on behalf of an engine that reads folders."""
    reject_ggml(model)
    if is_named(model) or magic_of(model) == MAGIC:
        raise _needs_llamacpp(model, "Set engine: llamacpp")


def reject_repository(model: str, names: Collection[str]) -> None:
    if first := min(filter(is_named, names), default=None):
        separator = "/" if model.startswith(("/", ".")) or "://" in model else ":"
        if model.startswith(OCI_SCHEME) and "#" not in model:
            separator = "#"
        file = f"{model}{separator}{first}"
        raise _needs_llamacpp(model, f"Name one of its files, such as {file}")
    if names:
        reject_ggml(model, names)


def _needs_llamacpp(model: str, fix: str) -> FatalError:
    return FatalError(
        FailureReason.UNSUPPORTED_QUANTIZATION,
        f"{model} is in GGUF, which only llama.cpp runs. {fix}, or name the model that it was made"
        " from, with quantize: int8 or int4 for about the same size.",
    )
