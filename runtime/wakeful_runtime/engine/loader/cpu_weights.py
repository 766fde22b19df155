"""Stores weights for the CPU kernels: mapped as they are, or converted, quantized or repacked."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.loader.checkpoint import MemoryLock
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.loader.quantization import describe_formats
from wakeful_runtime.engine.loader.weight_cache import CachedWeight, WeightCache
from wakeful_runtime.engine.loader.weights import NotNative, StoredMatrix
from wakeful_runtime.engine.ops.cpu.kernels.inputs import LinearInput
from wakeful_runtime.engine.ops.cpu.kernels.kernel import address
from wakeful_runtime.engine.ops.cpu.kernels.matrix import (
    FLOAT_STEP,
    STORAGE,
    InputPermutation,
    Matrix,
    convert,
    format_of,
)
from wakeful_runtime.engine.ops.cpu.kernels.packed_matrix import (
    PackedMatrix,
    format_for,
    is_packed,
    packed_format,
    panel_layout,
)
from wakeful_runtime.engine.ops.cpu.kernels.quantize import Quantizer
from wakeful_runtime.engine.ops.cpu.kernels.rotated import rotated_layout
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import ThreadPool
from wakeful_runtime.engine.ops.cpu.lora import CpuLoRAStack
from wakeful_runtime.engine.ops.packed import PackedWeight

if TYPE_CHECKING:
    from wakeful_runtime.engine.ops.cpu.moe import CpuExpertStack


class CpuWeightFactory:
    """A `WeightFactory`. Matrices that take the same input are not joined, so they stay mapped."""

    def __init__(
        self,
        options: LoadOptions,
        pool: ThreadPool,
        release: Callable[[NDArray[Any]], None],
        source: tuple[Path, str] | None,
    ) -> None:
        """`release` is given each tensor of the checkpoint that is no longer needed in memory.

        `source` is the checkpoint's folder and a name for the code that reads it. With it, the
        matrices that had to be converted go to the weight cache.
        """
        self.dtype = options.dtype or "auto"
        self.has_dequantized = False
        self.matrix_bytes = 0
        self._options, self._pool, self._release, self._source = options, pool, release, source
        self._has_converted = False
        self._kept_formats: set[str] = set()
        self._quantize = Quantizer(pool, release)
        self._lock = MemoryLock() if options.tuning.locks_weights else None
        self._order_inputs = cache(partial(LinearInput.for_weights, target=pool.target))
        self._last_order: InputPermutation | None = None

    @property
    def quantization(self) -> str | None:
        return describe_formats(self._kept_formats, self._options.quantization)

    def matrices(
        self,
        stored: Sequence[StoredMatrix],
        vocab_fraction: float | None = None,
        names: Sequence[str] = (),
    ) -> list[Matrix]:
        matrices = [
            self._matrix(each, self._format(name, vocab_fraction))
            for each, name in zip(stored, names or [""] * len(stored), strict=True)
        ]
        for matrix in matrices:
            self.matrix_bytes += matrix.data.nbytes
            if self._lock:
                self._lock(address(matrix.data), matrix.data.nbytes)
        return matrices

    def float_matrices(self, stored: Sequence[StoredMatrix]) -> list[Matrix]:
        floats = [each.dense() if isinstance(each, PackedWeight) else each for each in stored]
        if self.dtype == "float32" or len({each.dtype for each in floats}) > 1:
            floats = [convert(each, "float32") for each in floats]
        self.matrix_bytes += sum(each.nbytes for each in floats)
        return [Matrix.of(each.copy()) for each in floats]

    def expert_stack(
        self, weights: Sequence[Sequence[Matrix]], bias: NDArray[np.float32] | None
    ) -> "CpuExpertStack":
        from wakeful_runtime.engine.ops.cpu.moe import CpuExpertStack

        format_ = weights[0][0].format
        if any(
            x.format != format_ or x.order is not each[0].order for each in weights for x in each
        ):
            raise NotNative("the experts of one layer are not all quantized alike")
        return CpuExpertStack(weights, bias, self._pool.target)

    def vector(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        return values

    def float32_vector(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        return values

    def lora(self, widths: Sequence[int]) -> CpuLoRAStack:
        return CpuLoRAStack(widths, self._pool.target)

    def read_rows(self, weight: Sequence[Matrix], rows: NDArray[np.int64]) -> NDArray[np.float32]:
        return weight[0].dequantize_rows(rows)

    def finish(self) -> None:
        if self._has_converted and self._cache:
            self._cache.finish(lambda data: data.reshape(-1).view(np.uint8))

    @cached_property
    def _cache(self) -> WeightCache | None:
        options = self._options
        if not (self._source and options.tuning.artifact_cache):
            return None
        folder, reader = self._source
        key = (reader, options.dtype, options.quantization, self._pool.target)
        return WeightCache(options.tuning.artifact_cache, folder, key, self._pool.threads)

    def _format(self, name: str, vocab_fraction: float | None) -> str | None:
        """What a matrix of floats is quantized to."""
        if self._options.quantization == "int4":
            return self._options.mixed_precision.format(name, vocab_fraction)
        return self._options.quantization

    def _matrix(self, stored: StoredMatrix, quantize_to: str | None) -> Matrix:
        if isinstance(stored, PackedWeight):
            return self._from_packed(stored, quantize_to)
        options, format_ = self._options, format_of(stored)
        is_as_asked = not options.quantization and options.dtype in (None, format_)
        if is_as_asked and stored.flags.c_contiguous and not stored.shape[1] % FLOAT_STEP:
            return self._mapped_or_copied(Matrix(format_, len(stored), stored.shape[1], stored))
        return self._cached(stored.shape, lambda: self._from_floats(stored, quantize_to))

    def _mapped_or_copied(self, mapped: Matrix) -> Matrix:
        if self._options.tuning.maps_weights:
            return mapped
        matrix = replace(mapped, data=mapped.data.copy())
        self._release(mapped.data)
        return matrix

    def _cached(self, shape: tuple[int, ...], make: Callable[[], Matrix]) -> Matrix:
        self._has_converted = True
        if not self._cache:
            return make()
        found = self._cache.find(shape)
        matrix = self._mapped_or_copied(self._restore(found, *shape)) if found else make()
        metadata = {"format": matrix.format, "rows": len(matrix.data)}
        self._cache.add(shape, CachedWeight(metadata, [matrix.data]))
        return matrix

    def _restore(self, cached: CachedWeight, out_features: int, in_features: int) -> Matrix:
        format_, (data,) = cached.metadata["format"], cached.parts
        if is_packed(format_):
            width = self._pool.target.packed_tile[1]
            panels = data.view(panel_layout(packed_format(format_), width, in_features))
            return PackedMatrix(format_, out_features, in_features, panels)
        layout = STORAGE.get(format_) or rotated_layout(format_, self._pool.target.lanes)
        data = data.view(layout).reshape(cached.metadata["rows"], -1)
        return Matrix(format_, out_features, in_features, data)

    def _from_floats(self, stored: NDArray[Any], quantize_to: str | None) -> Matrix:
        options = self._options
        if stored.flags.f_contiguous and not stored.flags.c_contiguous:
            stored = self._with_outputs_first(stored)
        if quantize_to:
            return self._quantize(stored, quantize_to)
        matrix = Matrix.of(convert(stored, options.dtype) if options.dtype else stored)
        self._release(stored)
        return matrix

    def _with_outputs_first(self, stored: NDArray[Any]) -> NDArray[Any]:
        from wakeful_runtime.engine.ops.cpu.kernels.transpose import copy_transposed

        if self._options.quantization or self._options.dtype not in (None, format_of(stored)):
            upright = np.empty(stored.shape, stored.dtype)
        else:
            upright = (
                self._quantize.allocate(stored.nbytes).view(stored.dtype).reshape(stored.shape)
            )
        copy_transposed(stored, upright, self._pool)
        self._release(stored)
        return upright

    def _from_packed(self, packed: PackedWeight, quantize_to: str | None) -> Matrix:
        matrix = self._cached(packed.shape, lambda: self._repacked(packed, quantize_to))
        if not isinstance(matrix, PackedMatrix):
            self.has_dequantized = True
            return matrix
        self._kept_formats.add(packed.format)
        if (order := packed.order()) is None:
            return matrix
        return replace(matrix, order=self._input_order(order, matrix.format))

    def _repacked(self, packed: PackedWeight, quantize_to: str | None) -> Matrix:
        from wakeful_runtime.engine.ops.cpu.kernels.repack import repack

        options = self._options
        is_narrow_enough = packed.bits == 4 or options.quantization in (None, packed.format)
        matrix: Matrix
        if is_narrow_enough and (format_ := format_for(packed, self._pool.target)):
            matrix = repack(packed, format_, self._pool, self._quantize.allocate)
        else:
            dtype = "float32" if options.quantization else options.dtype or "bfloat16"
            matrix = self._from_floats(convert(packed.dense(), dtype), quantize_to)
        for part in packed.arrays:
            self._release(part)
        return matrix

    def _input_order(self, indices: NDArray[np.int64], format_: str) -> InputPermutation:
        """For act-order. Matrices with the same input arrive in a row, and then share one."""
        if not (self._last_order and np.array_equal(self._last_order.indices, indices)):
            rows = self._order_inputs(format_, len(indices)).rows
            self._last_order = InputPermutation(indices, rows)
        return self._last_order
