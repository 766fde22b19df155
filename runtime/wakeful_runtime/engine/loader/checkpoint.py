"""The tensors of a safetensors checkpoint, as views of the mapped files.

The safetensors library copies each tensor unless it may import torch, so the header is read here.
"""

import ctypes
import errno
import json
import logging
import math
import mmap
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wakeful_api.contract.errors import FatalError
from wakeful_runtime.engine.ops.cpu.kernels.kernel import address, round_up
from wakeful_runtime.engine.ops.cpu.kernels.matrix import format_of
from wakeful_runtime.engine.ops.packed import E4M3, E8M0
from wakeful_runtime.utils.background import in_background
from wakeful_runtime.utils.errors import unsupported_model

logger = logging.getLogger(__name__)

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_FLOATS = {"F32": "f", "F16": "e", "BF16": "H"}
"""numpy's letter for each. It has no bfloat16, so 16-bit integers stand for that."""
_STORAGE: dict[str, np.dtype[Any]] = {
    **{name: np.dtype(letter) for name, letter in _FLOATS.items()},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 32, 64)},
    "U8": np.dtype("u1"),
    "F8_E4M3": E4M3,
    "F8_E8M0": E8M0,
}
_MAX_HEADER_BYTES = 100 << 20
# One page fault maps this much of a file that is in the page cache.
_FAULT_BYTES = 64 << 10

TEXT_WEIGHT_RENAMES = {
    r"^(?:model\.text_model|model\.language_model|language_model\.model)\.": "model.",
    r"^language_model\.(?!lm_head)": "model.",
    r"^language_model\.lm_head\.": "lm_head.",
}
"""From a tensor's name in a multimodal model to its name in the language model alone."""

_libc = ctypes.CDLL(None, use_errno=True)
_madvise, _mlock = _libc.madvise, _libc.mlock
_mlock.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def damaged(cause: str) -> FatalError:
    return unsupported_model(
        f"The weights are damaged or incomplete: {cause}. Fetch or copy them again."
    )


def is_float(tensor: NDArray[Any]) -> bool:
    """8-bit floats do not count, since they mean nothing without their scales."""
    return tensor.dtype.char in _FLOATS.values()


def float_format(tensors: Mapping[str, Any], first: str = "") -> str:
    """Returns the type of the tensor `first`, or if that is quantized, of another weight."""
    weights = (tensor for name, tensor in tensors.items() if name.endswith(".weight"))
    candidates = (x for x in chain([tensors.get(first)], weights) if isinstance(x, np.ndarray))
    return next((format_of(each) for each in candidates if is_float(each)), "bfloat16")


def expect_tensor(tensors: Mapping[str, Any], name: str, shape: tuple[int, ...]) -> Any:
    tensor = tensors.get(name)
    if tensor is None or (isinstance(tensor, np.ndarray) and not is_float(tensor)):
        raise damaged(f"there is no floating-point tensor {name}")
    if tensor.shape != shape:
        raise damaged(f"{name} is shaped {tensor.shape}, and config.json calls for {shape}")
    return tensor


def text_weight_name(name: str) -> str:
    for pattern, replacement in TEXT_WEIGHT_RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def is_copy(one: object, other: object) -> bool:
    """Compares a sample of rows, since reading two whole matrices would slow a wake."""
    if not (isinstance(one, np.ndarray) and isinstance(other, np.ndarray)):
        return False
    step = max(len(other) // 16, 1)
    return np.array_equal(one[::step], other[::step])


def map_tensors(folder: Path) -> dict[str, NDArray[Any]]:
    """Returns the tensors by name, or nothing if there are no safetensors files."""
    tensors: dict[str, NDArray[Any]] = {}
    name = _SINGLE if (folder / _SINGLE).exists() else _INDEX
    if not (folder / name).exists():
        return tensors
    try:
        files = [name] if name == _SINGLE else _weight_files(folder / name)
        for name in files:
            tensors |= _map_file(folder / name)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        if getattr(error, "errno", None) == errno.ENOMEM:
            raise
        raise damaged(f"{name} cannot be read ({error})") from error
    return tensors


def _weight_files(index: Path) -> list[str]:
    return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))


def _map_file(path: Path) -> dict[str, NDArray[Any]]:
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    start = 8 + int.from_bytes(mapped[:8], "little")
    if start > min(len(mapped), _MAX_HEADER_BYTES):
        raise ValueError("it has no safetensors header")
    tensors, whole = {}, np.frombuffer(mapped, np.uint8)
    for name, entry in json.loads(mapped[8:start]).items():
        if name == "__metadata__" or entry["dtype"] not in _STORAGE:
            continue
        (first, end), shape, storage = (
            entry["data_offsets"],
            entry["shape"],
            _STORAGE[entry["dtype"]],
        )
        size = math.prod(shape) * storage.itemsize
        if not 0 <= first <= end <= len(whole) - start or end - first != size:
            raise ValueError(f"it does not hold all of {name}")
        tensors[name] = np.ndarray(shape, storage, whole, start + first)
    return tensors


class MemoryLock:
    """Calls `mlock`, until the process reaches its limit."""

    def __init__(self) -> None:
        self._has_failed = False

    def __call__(self, start: int, size: int) -> None:
        if not self._has_failed and _mlock(start, size):
            self._has_failed = True
            logger.warning(
                "Not all of the weights could be locked in memory (%s). Raise ulimit -l.",
                os.strerror(ctypes.get_errno()),
            )


class MappedFiles:
    """Controls which pages of a checkpoint's mapped files are resident."""

    def __init__(self, folder: Path) -> None:
        self._paths = {str(path.resolve()) for path in folder.iterdir()}
        self.find()

    def find(self) -> None:
        """Notes where the files are mapped now. Without /proc, nothing is released early."""
        self._ranges: list[range] = []
        with suppress(OSError):
            for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
                addresses, *_, path = line.split(maxsplit=5)
                if path in self._paths:
                    self._ranges.append(range(*(int(end, 16) for end in addresses.split("-"))))

    def release(self, array: NDArray[Any]) -> None:
        """Drops an array's pages if it is in the files. It can still be read, from the disk."""
        first, end = np.lib.array_utils.byte_bounds(array)
        for mapping in self._ranges:
            if first in mapping:
                first, end = round_up(first, mmap.PAGESIZE), end - end % mmap.PAGESIZE
                _madvise(first, max(0, min(end, mapping.stop) - first), mmap.MADV_DONTNEED)

    def read_ahead(self, arrays: Iterable[NDArray[Any]]) -> None:
        """Faults in those of some contiguous arrays that are in the files, on another thread.

        Neighbouring arrays are joined into one range, because the thread needs the GIL between two
        ranges and loading a tokenizer holds it throughout. `MADV_POPULATE_READ` would block `mmap`.
        """
        held, runs = list(arrays), list[range]()
        firsts = np.array([address(each) for each in held], np.int64)
        ends = firsts + np.array([each.nbytes for each in held], np.int64)
        for mapping in self._ranges:
            is_inside = (mapping.start <= firsts) & (firsts < mapping.stop)
            starts, stops = np.sort(firsts[is_inside]), np.sort(ends[is_inside])
            gaps = starts[1:] - stops[:-1] >= _FAULT_BYTES
            runs += map(range, [*starts[:1], *starts[1:][gaps]], [*stops[:-1][gaps], *stops[-1:]])

        def touch() -> None:
            for run in runs:
                memory = (ctypes.c_uint8 * len(run)).from_address(run.start)
                np.frombuffer(memoryview(memory), np.uint8)[::_FAULT_BYTES].sum()
            held.clear()  # These references have kept the files mapped until here.

        if runs:
            in_background("read-ahead", touch)

    def release_all(self) -> None:
        for mapping in self._ranges:
            _madvise(mapping.start, len(mapping), mmap.MADV_DONTNEED)
