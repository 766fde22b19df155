"""Knows llama.cpp's files by their names: which are meant, and what to do with the wrong ones."""

import re
from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason

MAGIC = b"GGUF"
# The old ones are 32-bit numbers, and so read backwards.
_OLD_MAGICS = (b"lmgg", b"fmgg", b"tjgg", b"algg")
_PART = re.compile(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", re.IGNORECASE | re.DOTALL)
_USUAL = "Q4_K_M"
"""As for llama.cpp's own -hf."""
_MOST_LISTED = 12


def is_named(name: str) -> bool:
    return name.lower().endswith(".gguf")


def magic_of(model: str) -> bytes | None:
    """None if it is no file that can be read."""
    with suppress(OSError, ValueError, RuntimeError):
        if (path := Path(model).expanduser()).is_file():
            with path.open("rb") as file:
                return file.read(4)
    return None


def parts_of(name: str) -> list[str]:
    """All the files of a split model, given any of them."""
    if not (part := _PART.fullmatch(name)) or not int(part[2]):
        return [name]
    stem, count, ending = part.groups()
    return [f"{stem}-{at:05}-of-{count}{ending}" for at in range(1, int(count) + 1)]


def choose(wanted: str, place: str, names: Collection[str]) -> list[str]:
    """`wanted` is a file, or a word of its name such as Q8_0, or empty for the usual one."""
    firsts = sorted({parts_of(name)[0] for name in names if is_named(name)})
    # Those hold only the eyes of a vision model.
    models = [name for name in firsts if "mmproj" not in name.lower()]
    if is_named(wanted):
        first = parts_of(wanted)[0]
        found = [first] if first in firsts else [x for x in firsts if x.endswith(f"/{first}")]
    else:
        word = re.compile(rf"(?:^|[-./_]){re.escape(wanted or _USUAL)}[-./]", re.IGNORECASE)
        found = list(filter(word.search, models)) or ([] if wanted else models)
    if len(found) == 1:
        parts = parts_of(found[0])
        if missing := [name for name in parts if name not in names]:
            message = f"{place} lacks {missing[0]}, which is a part of the model. Add it."
            raise FatalError(FailureReason.MODEL_NOT_FOUND, message)
        return parts
    if not firsts:
        refuse_old(place, names)
        raise FatalError(
            FailureReason.UNSUPPORTED_MODEL,
            f"{place} has no GGUF file, and llama.cpp runs nothing else. Convert it with"
            " convert_hf_to_gguf.py, or an adapter with convert_lora_to_gguf.py.",
        )
    choices = found or models or firsts
    listed = ", ".join(choices[:_MOST_LISTED]) + (", ..." if choices[_MOST_LISTED:] else "")
    cause = "several GGUF files" if found else f"no {wanted or 'model'}"
    raise FatalError(FailureReason.MODEL_NOT_FOUND, f"{place} has {cause}. Name one of: {listed}.")


def refuse_old(model: str, names: Collection[str] = ()) -> None:
    """Raises `FatalError` for a GGML file, or for a repository with one among its `names`."""
    magic = None if names else magic_of(model)
    old = [name for name in sorted(names or [model]) if fnmatch(name.lower(), "*ggml*.bin")]
    if magic in _OLD_MAGICS or (old and magic is None):
        raise FatalError(
            FailureReason.UNSUPPORTED_QUANTIZATION,
            f"{f'{model} ({old[0]})' if names else model} is in the old GGML format, which"
            " llama.cpp has not read since August 2023. Get a GGUF: most models have one on the"
            " Hub, in a repository that ends in -GGUF, or convert this file with llama.cpp's"
            " convert_llama_ggml_to_gguf.py.",
        )


def refuse_file(model: str) -> None:
    """For the engines that read folders: a file on disk, or one named as `repository:file`."""
    refuse_old(model)
    if is_named(model) or magic_of(model) == MAGIC:
        raise _for_llamacpp(model, "Set engine: llamacpp")


def refuse_repository(model: str, names: Collection[str]) -> None:
    if first := min(filter(is_named, names), default=None):
        file = f"{model}/{first}" if model.startswith(("/", ".", "s3:")) else f"{model}:{first}"
        raise _for_llamacpp(model, f"Name one of its files, such as {file}")
    if names:
        refuse_old(model, names)


def _for_llamacpp(model: str, fix: str) -> FatalError:
    return FatalError(
        FailureReason.UNSUPPORTED_QUANTIZATION,
        f"{model} is in GGUF, which only llama.cpp runs. {fix}, or name the model that it was made"
        " from, with quantize: int8 or int4 for about the same size.",
    )
