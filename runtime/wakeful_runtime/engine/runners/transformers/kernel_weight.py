"""Runs transformers' own layers on the engine's weights and linear kernels.

Each weight matrix is replaced with a `KernelWeight`: a tensor subclass with no storage, which
implements torch's linear, matmul and embedding functions. No module is replaced, so a family's own
subclasses, transposed weights and stacks of experts work as they are. Any other operator gets a
temporary dequantized copy, which is slow but correct.
"""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from wakeful_runtime.engine.ops.cpu.kernels.inputs import LinearInput
from wakeful_runtime.engine.ops.cpu.kernels.kernel import MAX_ROWS, buffer
from wakeful_runtime.engine.ops.cpu.kernels.linear import permuted_linear
from wakeful_runtime.engine.ops.cpu.kernels.matrix import Matrix
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program, ThreadPool
from wakeful_runtime.engine.ops.torch.linear import LinearMethod


class CpuLinearMethod(LinearMethod):
    """A matrix of the CPU kernels, for torch's float32 tensors."""

    def __init__(self, matrix: Matrix, buffers: "SharedBuffers") -> None:
        super().__init__((matrix.out_features, matrix.in_features), torch.float32, torch.empty(0))
        self._matrix, self._buffers, self._pool = matrix, buffers, buffers.pool
        self._x, self._out = buffers.x(self.in_features), buffers.out(self.out_features)

    @cached_property
    def _program(self) -> Program:
        """A model may have tens of thousands of experts, of which a start needs few."""
        inputs = self._buffers.inputs(self._matrix.format, self.in_features)
        return Program([inputs.copy(self._x), *permuted_linear(inputs, [self._matrix], self._out)])

    def read_rows(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self._matrix.dequantize_rows(rows.numpy()))

    def _multiply(self, x: torch.Tensor) -> torch.Tensor:
        if self._pool.target.prefers_torch(self._matrix.format, len(x)):
            weight = torch.from_numpy(self._matrix.data).view(torch.bfloat16)
            return functional.linear(x.bfloat16(), weight[:, : self.in_features])
        rows, out = x.numpy(force=True), np.empty((len(x), self.out_features), np.float32)
        for first in range(0, len(rows), MAX_ROWS):
            count = min(MAX_ROWS, len(rows) - first)
            self._x[:count] = rows[first : first + count]
            self._pool.run(self._program, count)
            out[first : first + count] = self._out[:count]
        return torch.from_numpy(out)


class SharedBuffers:
    """The kernels' inputs and outputs, by width. All of a model's matrices use the same ones."""

    def __init__(self, pool: ThreadPool) -> None:
        self.pool = pool
        self.x, self.out = cache(buffer), cache(buffer)
        self.inputs = cache(partial(LinearInput.for_weights, target=pool.target))


class KernelWeight(torch.Tensor):
    """Shaped (out_features, in_features), or the reverse. A stack of experts has one more axis."""

    matrices: list[LinearMethod]
    is_transposed: bool
    is_stack: bool

    @staticmethod
    def __new__(
        cls: Any, matrices: list[LinearMethod], is_transposed: bool, is_stack: bool
    ) -> "KernelWeight":
        matrix = matrices[0]
        shape = (matrix.out_features, matrix.in_features)[:: -1 if is_transposed else 1]
        stack = (len(matrices),) if is_stack else ()
        # Otherwise torch would track its views, which are views of a copy.
        with torch.inference_mode():
            self: KernelWeight = cls._make_wrapper_subclass(
                cls, stack + shape, dtype=matrix.dtype, device=matrix.device
            )
        self.matrices, self.is_transposed, self.is_stack = matrices, is_transposed, is_stack
        return self

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not kwargs or func is functional.embedding:
            result = _by_kernel(func, args)
            if result is not None:
                return result
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if func._schema.is_mutable and isinstance(args[0], cls):
            raise NotImplementedError(f"this model changes its weights while it runs ({func})")
        args, kwargs = tree_map_only(cls, cls.dense, (args, kwargs or {}))
        return func(*args, **kwargs)

    def dense(self) -> torch.Tensor:
        copies = [m.read_rows(torch.arange(m.out_features, device=m.device)) for m in self.matrices]
        dense = torch.stack(copies) if self.is_stack else copies[0]
        return dense.mT if self.is_transposed else dense


def _by_kernel(func: Callable[..., Any], args: tuple[Any, ...]) -> torch.Tensor | None:
    match args:
        case (x, KernelWeight(is_stack=False, is_transposed=False) as w, *bias):
            if func is functional.linear:
                return w.matrices[0](x, *bias)
            if func is functional.embedding:
                return w.matrices[0].read_rows(x.flatten()).reshape(*x.shape, -1)
        case (x, KernelWeight(is_stack=False, is_transposed=True) as w) if func in _MATMUL:
            return w.matrices[0](x)
        case (KernelWeight(is_stack=False, is_transposed=False) as w, x) if func in _MATMUL:
            return w.matrices[0](x.mT).mT
        case (bias, x, KernelWeight(is_stack=False, is_transposed=True) as w) if (
            func is torch.addmm
        ):
            return w.matrices[0](x, bias)
        case (KernelWeight(is_stack=False) as w,) if func in _TRANSPOSE:
            return KernelWeight(w.matrices, not w.is_transposed, False)
        case (KernelWeight(is_stack=True) as w, index) if func is torch.Tensor.__getitem__:
            if isinstance(index, int) or (torch.is_tensor(index) and index.ndim == 0):
                return KernelWeight([w.matrices[index]], w.is_transposed, False)
    return None


_MATMUL = (torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__)
_TRANSPOSE = (torch.Tensor.t, torch.Tensor.T.__get__)  # type: ignore[attr-defined]
