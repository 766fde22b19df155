"""A kernel, and a call of one whose arguments are bound, so that it can run many times."""

import struct
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Any, get_args

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels import jit
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    ADDRESS,
    F32,
    F64,
    I8,
    I64,
    VOID,
    Pointer,
    Value,
)
from wakeful_runtime.engine.ops.cpu.kernels.target import Target

MAX_ROWS = 256
"""The most rows in one run. It sizes every buffer, and keeps them in the processor's cache."""

SIGNATURE = ir.FunctionType(VOID, [ADDRESS, I64, I64, I64, I64])

Int = Annotated[Value, I64]
Float = Annotated[Value, F32]
IntPtr = Annotated[Pointer, I64]
FloatPtr = Annotated[Pointer, F32]
BytePtr = Annotated[Pointer, I8]


@dataclass(frozen=True, slots=True)
class KernelTask:
    """A thread's unit of work: one part of a call, for the rows from `first` up to `end`."""

    target: Target
    part: Value
    first: Value
    end: Value
    thread: Value


@dataclass(frozen=True, slots=True)
class KernelCall:
    code: int
    arguments: NDArray[np.int64]
    parts: int
    """How many independent pieces, such as panels or heads, the work on each row has."""
    rows_per_task: int
    memory: tuple[object, ...]
    """Keeps alive all that the arguments point to."""


class Kernel:
    """Decorates a function that emits the IR for one `KernelTask`.

    Its other positional parameters choose a variant, and each variant is compiled on first use.
    Its keyword parameters are known when it runs, and are annotated with the types above.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self._body = body
        self._parameters = {
            name: get_args(annotation)
            for name, annotation in body.__annotations__.items()
            if annotation in (Int, Float, IntPtr, FloatPtr, BytePtr)
        }
        self._code = cache(self._compile)

    def __call__(
        self,
        target: Target,
        *variant: Hashable,
        parts: int = 1,
        rows_per_task: int = MAX_ROWS,
        keep: object = None,
        **arguments: NDArray[Any] | float,
    ) -> KernelCall:
        words = [
            _encode_argument(arguments[name], *kind) for name, kind in self._parameters.items()
        ]
        code = self._code(target, variant)
        memory = (keep, *arguments.values())
        return KernelCall(code, np.array(words, np.int64), parts, rows_per_task, memory)

    def _compile(self, target: Target, variant: tuple[Hashable, ...]) -> int:
        name = f"{self._body.__module__}.{self._body.__name__}{variant}"
        return jit.address_of(name, target, SIGNATURE, partial(self.write, target, variant))

    def write(self, target: Target, variant: tuple[Hashable, ...], table: Any, *task: Any) -> None:
        arguments: dict[str, Value | Pointer] = {}
        for index, (name, (kind, element)) in enumerate(self._parameters.items()):
            word = Pointer(table, I64)[index]
            if kind is Pointer:
                arguments[name] = Pointer.at(word, element)
            else:
                arguments[name] = word.view(F64).to(F32) if element == F32 else word
        self._body(KernelTask(target, *map(Value, task)), *variant, **arguments)


def address(array: NDArray[Any]) -> int:
    return array.ctypes.data


def buffer(width: int, rows: int = MAX_ROWS) -> NDArray[np.float32]:
    """Returns (rows, width) zeros. Rows start on cache lines, and vectors may overrun them."""
    stride = round_up(width, 64) + 80
    memory = np.zeros(rows * stride + 16, np.float32)
    aligned = memory[-address(memory) % 64 // 4 :][: rows * stride]
    return aligned.reshape(rows, stride)[:, :width]


def stride(array: NDArray[Any]) -> int:
    return array.strides[0] // array.itemsize


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _encode_argument(argument: Any, kind: type, element: object) -> int:
    if kind is Pointer:
        return address(argument)
    return int(struct.unpack("q", struct.pack("d", argument))[0] if element == F32 else argument)
