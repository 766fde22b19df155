"""Decides how each weight matrix is held: as it is mapped, converted, quantized or repacked."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.loader.checkpoint import MemoryLock
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.loader.weight_cache import CachedWeight, WeightCache
from wakeful_runtime.engine.ops.cpu.kernels.inputs import Inputs
from wakeful_runtime.engine.ops.cpu.kernels.kernel import address
from wakeful_runtime.engine.ops.cpu.kernels.matrix import (
    FLOAT_STEP,
    STORAGE,
    Matrix,
    Order,
    convert,
    format_of,
    group_layout,
)
from wakeful_runtime.engine.ops.cpu.kernels.packed import Packed, repack
from wakeful_runtime.engine.ops.cpu.kernels.pool import Pool
from wakeful_runtime.engine.ops.cpu.kernels.quantize import Quantizer

# Up to this share of the weights at int8, an int4 model stays under 0.4 of its 16-bit size.
_SMALL_VOCABULARY_SHARE = 1 / 3


class CpuWeightFactory:
    def __init__(
        self,
        pool: Pool,
        options: LoadOptions,
        release: Callable[[NDArray[Any]], None],
        source: tuple[Path, str] | None = None,
    ) -> None:
        """With a `source` what is made is kept for the next start, once `finish` is called.

        That is the checkpoint's folder, and a name for the code that picks the matrices from it.
        """
        self._source = source
        self._has_made = False
        self._pool = pool
        self._options = options
        self._release = release
        self._quantize = Quantizer(pool, release)
        self._lock = MemoryLock() if options.tuning.locks_weights else None
        self._rows = cache(lambda depth: Inputs.for_weights("int4", depth, pool.target).rows)
        self._last_order: Order | None = None
        self.bytes_made = 0
        self.kernel = options.quantization
        """The integer kernel that the layers run in."""
        self.has_expanded = False

    def matrix(
        self, stored: NDArray[Any] | Packed, vocabulary_share: float | None = None
    ) -> Matrix:
        """Embeddings and the output layer come with their share of the model's weights.

        They suffer most from int4, and get int8 if there is room.
        """
        if isinstance(stored, Packed):
            matrix = self._from_packed(stored)
        elif self._is_usable(stored):
            matrix = self._held(Matrix.of(stored))
        else:
            matrix = self._made(stored.shape, lambda: self._from_floats(stored, vocabulary_share))
        self.bytes_made += matrix.data.nbytes
        if self._lock:
            self._lock(address(matrix.data), matrix.data.nbytes)
        return matrix

    def finish(self) -> None:
        if self._has_made and self._kept:
            self._kept.finish(lambda data: data.reshape(-1).view(np.uint8))

    @cached_property
    def _kept(self) -> WeightCache | None:
        options = self._options
        if not (self._source and options.tuning.artifact_cache):
            return None
        folder, reader = self._source
        asked = (reader, options.dtype, options.quantization, self._pool.target)
        return WeightCache(options.tuning.artifact_cache, folder, asked, self._pool.threads)

    def _is_usable(self, stored: NDArray[Any]) -> bool:
        """As it lies in the file."""
        options = self._options
        is_as_asked = not options.quantization and options.dtype in (None, format_of(stored))
        return is_as_asked and stored.flags.c_contiguous and not stored.shape[1] % FLOAT_STEP

    def _held(self, mapped: Matrix) -> Matrix:
        if self._options.tuning.maps_weights:
            return mapped
        matrix = replace(mapped, data=mapped.data.copy())
        self._release(mapped.data)
        return matrix

    def _made(self, shape: tuple[int, ...], make: Callable[[], Matrix]) -> Matrix:
        self._has_made = True
        if not self._kept:
            return make()
        found = self._kept.find(shape)
        matrix = self._held(self._restored(found, *shape)) if found else make()
        about = {"format": matrix.format, "rows": len(matrix.data)}
        self._kept.add(shape, CachedWeight(about, [matrix.data]))
        return matrix

    def _restored(self, record: CachedWeight, columns: int, depth: int) -> Matrix:
        format_, (data,) = record.about["format"], record.parts
        layout = STORAGE.get(format_) or group_layout(format_, self._pool.target.integer_tile[1])
        return Matrix(format_, columns, depth, data.view(layout).reshape(record.about["rows"], -1))

    def _from_floats(self, stored: NDArray[Any], vocabulary_share: float | None) -> Matrix:
        options = self._options
        if options.quantization:
            is_spared = vocabulary_share is not None and vocabulary_share <= _SMALL_VOCABULARY_SHARE
            return self._quantize(stored, "int8" if is_spared else options.quantization)
        matrix = Matrix.of(convert(stored, options.dtype) if options.dtype else stored)
        self._release(stored)
        return matrix

    def _from_packed(self, packed: Packed) -> Matrix:
        format_ = packed.format()

        def make() -> Matrix:
            if not format_:
                return self._from_floats(convert(packed.dense(), format_of(packed.scales)), None)
            data = repack(packed, format_, self._pool, self._quantize.allocate)
            return Matrix(format_, *packed.shape, data)

        matrix = self._made(packed.shape, make)
        if format_:
            matrix = replace(matrix, order=self._order(packed.order()))
            self.kernel = f"int{packed.bits}"
        else:
            self.has_expanded = True
        for part in (packed.words, packed.scales):
            self._release(part)
        return matrix

    def _order(self, sources: NDArray[np.int64]) -> Order | None:
        """Matrices that take the same inputs come one after another, and share theirs."""
        if (np.diff(sources) == 1).all():
            return None
        if not (self._last_order and np.array_equal(self._last_order.sources, sources)):
            self._last_order = Order(sources, self._rows(len(sources)))
        return self._last_order
