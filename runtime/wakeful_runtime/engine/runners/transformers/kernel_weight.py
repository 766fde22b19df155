"""Puts our linear kernels under transformers' own layers.

Each weight matrix gives way to a stand-in: a tensor with no memory behind it, which answers
torch's linear, matmul and embedding functions with our kernels. No module is replaced, so a
family's own subclasses, transposed weights and stacks of experts work as they are. Anything else
that reads a stand-in reads a temporary dense copy, which is slow but right.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from wakeful_runtime.engine.ops.cpu.kernels.inputs import Inputs
from wakeful_runtime.engine.ops.cpu.kernels.kernel import MAX_ROWS, buffer
from wakeful_runtime.engine.ops.cpu.kernels.linear import project
from wakeful_runtime.engine.ops.cpu.kernels.matrix import Matrix
from wakeful_runtime.engine.ops.cpu.kernels.pool import Pool, Program


class Multiplier(Protocol):
    """A weight matrix, however and wherever it is held."""

    columns: int
    depth: int
    dtype: torch.dtype
    device: torch.device

    def __call__(self, x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor: ...

    def take(self, columns: torch.Tensor) -> torch.Tensor: ...


class Workshop:
    """The buffers that all of a model's matrices share."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.sources, self.results = cache(buffer), cache(buffer)
        self.inputs = cache(partial(Inputs.for_weights, target=pool.target))


class KernelMultiplier:
    def __init__(self, matrix: Matrix, shop: Workshop) -> None:
        self.matrix, self.columns, self.depth = matrix, matrix.columns, matrix.depth
        self.dtype, self.device = torch.float32, torch.device("cpu")
        self._pool = shop.pool
        self._source, self._result = shop.sources(matrix.depth), shop.results(matrix.columns)
        inputs = shop.inputs(matrix.format, matrix.depth)
        self._program = Program(
            [inputs.copy(self._source), *project(inputs, [matrix], self._result)]
        )

    def __call__(self, x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        rows = x.numpy(force=True).reshape(-1, x.shape[-1])
        if self._pool.target.prefers_torch(self.matrix.format, len(rows)):
            weights = torch.from_numpy(self.matrix.data).view(torch.bfloat16)
            result = functional.linear(x.bfloat16(), weights[:, : self.matrix.depth]).float()
        else:
            result = torch.from_numpy(
                self._multiply(rows).reshape(*x.shape[:-1], self.matrix.columns)
            )
        return result if bias is None else result.add_(bias)

    def take(self, columns: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.matrix.take(columns.numpy()))

    def _multiply(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        result = np.empty((len(rows), self.matrix.columns), np.float32)
        for first in range(0, len(rows), MAX_ROWS):
            count = min(MAX_ROWS, len(rows) - first)
            self._source[:count] = rows[first : first + count]
            self._pool.run(self._program, count)
            result[first : first + count] = self._result[:count]
        return result


class KernelWeight(torch.Tensor):
    """Shaped (columns, depth), or the other way if transposed. A stack has one more axis."""

    multipliers: list[Multiplier]
    is_transposed: bool
    is_stack: bool

    @staticmethod
    def __new__(
        cls: Any, multipliers: list[Multiplier], is_transposed: bool, is_stack: bool
    ) -> "KernelWeight":
        matrix = multipliers[0]
        shape = (matrix.depth, matrix.columns) if is_transposed else (matrix.columns, matrix.depth)
        stack = (len(multipliers),) if is_stack else ()
        # Otherwise torch would track its views, which are views of a copy.
        with torch.inference_mode():
            self: KernelWeight = cls._make_wrapper_subclass(
                cls, stack + shape, dtype=matrix.dtype, device=matrix.device
            )
        self.multipliers, self.is_transposed, self.is_stack = multipliers, is_transposed, is_stack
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
        matrices = [m.take(torch.arange(m.columns, device=m.device)) for m in self.multipliers]
        dense = torch.stack(matrices) if self.is_stack else matrices[0]
        return dense.mT if self.is_transposed else dense


def _by_kernel(func: Callable[..., Any], args: tuple[Any, ...]) -> torch.Tensor | None:
    match args:
        case (x, KernelWeight(is_stack=False, is_transposed=False) as w, *bias):
            if func is functional.linear:
                return w.multipliers[0](x, *bias)
            if func is functional.embedding:
                return w.multipliers[0].take(x.flatten()).reshape(*x.shape, -1)
        case (x, KernelWeight(is_stack=False, is_transposed=True) as w) if func in _MATMUL:
            return w.multipliers[0](x)
        case (bias, x, KernelWeight(is_stack=False, is_transposed=True) as w) if (
            func is torch.addmm
        ):
            return w.multipliers[0](x, bias)
        case (KernelWeight(is_stack=False) as w,) if func in _TRANSPOSE:
            return KernelWeight(w.multipliers, not w.is_transposed, False)
        case (KernelWeight(is_stack=True) as w, index) if func is torch.Tensor.__getitem__:
            if isinstance(index, int) or (torch.is_tensor(index) and index.ndim == 0):
                return KernelWeight([w.multipliers[index]], w.is_transposed, False)
    return None


_MATMUL = (torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__)
_TRANSPOSE = (torch.Tensor.t, torch.Tensor.T.__get__)  # type: ignore[attr-defined]
