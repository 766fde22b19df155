"""Reads what a GGUF file says of itself. The gguf package takes seconds over a vocabulary."""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store import gguf
from wakeful_runtime.utils.units import format_bytes

_STRING, _ARRAY = 8, 9
_FORMATS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_LENGTH = struct.Struct("<Q").unpack_from
_UNUSED = "tokenizer.ggml.merges"
_TEXT_SIGNS = {
    b"version https://git-lfs": "a pointer of Git LFS: fetch the file itself with git lfs pull",
    b"<!doctype": "a web page: download from its resolve/ address, and not from blob/",
    b"<html": "a web page: download from its resolve/ address, and not from blob/",
}


@dataclass(frozen=True, slots=True)
class GgufHeader:
    values: dict[str, Any]
    """A list of strings stays in bytes."""
    tensors: dict[str, list[int]]
    """Their shapes. A matrix has its inputs first."""

    @property
    def architecture(self) -> str:
        return str(self.values.get("general.architecture", ""))

    def number(self, key: str) -> int:
        """One of the architecture's, or 0. Of one for each layer, the largest."""
        value = self.values.get(f"{self.architecture}.{key}", 0)
        value = max(value, default=0) if isinstance(value, list) else value
        return int(value) if isinstance(value, int | float) else 0


def read_header(path: Path, name: str) -> GgufHeader:
    """Raises `FatalError`, in which the file is called `name`."""
    gguf.refuse_old(str(path))
    size = path.stat().st_size
    with path.open("rb") as file:
        if not (start := file.read(64)).startswith(gguf.MAGIC):
            signs = (x for sign, x in _TEXT_SIGNS.items() if start.lower().strip().startswith(sign))
            what = next(signs, "something else: name a .gguf file" if start else "empty")
            raise _unsupported(f"{name} is no GGUF file. It is {what}.")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            try:
                return _Reader(content, name).header()
            except (struct.error, EOFError, OverflowError) as error:
                raise cut_short(f"{name}, at {format_bytes(size)},") from error
            except (KeyError, RecursionError) as error:
                raise _unsupported(f"{name} is damaged. Fetch it again.") from error


def cut_short(name: str) -> FatalError:
    return _unsupported(f"{name} is cut short: its download or copy did not end. Fetch it again.")


class _Reader:
    def __init__(self, content: mmap.mmap, name: str) -> None:
        self._content, self._name, self._at = content, name, len(gguf.MAGIC)

    def header(self) -> GgufHeader:
        version, tensor_count, value_count = self._take("IQQ")
        if version not in (2, 3):
            raise _unsupported(
                f"{self._name} is in version {version} of GGUF, or for a big-endian machine, and"
                " llama.cpp reads versions 2 and 3. Get a newer file."
            )
        values = {self._text(): self._value(*self._take("I")) for _ in range(value_count)}
        values.pop(_UNUSED, None)
        tensors, last = {}, 0
        for _ in range(tensor_count):
            name, (rank,) = self._text(), self._take("I")
            *shape, _, offset = self._take(f"{rank}QIQ")
            tensors[name], last = shape, max(last, offset)
        # llama.cpp knows each type's size, and notices a cut within the last tensor.
        if self._at + last > len(self._content):
            raise EOFError
        return GgufHeader(values, tensors)

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._text()
        if kind != _ARRAY:
            return self._take(_FORMATS[kind])[0]
        kind, count = self._take("IQ")
        if kind == _STRING:
            return self._strings(count)
        return list(self._take(f"{count}{_FORMATS[kind]}"))

    def _text(self) -> str:
        return self._strings(1)[0].decode(errors="replace")

    def _strings(self, count: int) -> list[bytes]:
        content, end, strings = self._content, self._at, []
        for _ in range(count):
            start = end + 8
            end = start + _LENGTH(content, end)[0]
            strings.append(content[start:end])
        if end > len(content):
            raise EOFError
        self._at = end
        return strings

    def _take(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._content, self._at)
        self._at += struct.calcsize(f"<{layout}")
        return values


def _unsupported(message: str) -> FatalError:
    return FatalError(FailureReason.UNSUPPORTED_MODEL, message)
