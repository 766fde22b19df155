"""The inner loop for the matrices of a quantized checkpoint. Each lane is a column.

Twice an E2M1 number is a small integer, so MXFP4 and NVFP4 are multiplied as integers too, by
16-bit inputs. E4M3 is multiplied as float32, or with VNNI as in `fp8_fixed_point`.

A few rows take each weight straight from memory, and unpack it in a register. With more, a block of
weights is unpacked once, and all rows go through it while it is in the L1 cache. Both ways add the
same products in the same order, so a row's result does not depend on how many are beside it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from wakeful_runtime.engine.ops.cpu.kernels import fp8_fixed_point, vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    F32,
    I8,
    I16,
    I32,
    Pointer,
    Value,
    Variable,
    constant,
    loop,
    select,
    specialized,
    when,
    while_loop,
)
from wakeful_runtime.engine.ops.cpu.kernels.inputs import INTEGER_SUM_GROUP, integer_trailer
from wakeful_runtime.engine.ops.cpu.kernels.packed_matrix import (
    PackedFormat,
    group_layout,
    packed_format,
)
from wakeful_runtime.engine.ops.cpu.kernels.panel import Panel, row_tiles
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.cpu.kernels.vector import CACHE_LINE, fma, minimum
from wakeful_runtime.engine.ops.packed import VALUES

_E4M3_UNIT = 256.0
"""An E4M3 number is this many times the float16 that has its sign, exponent and mantissa."""
_DOUBLED_E2M1 = [int(2 * value) for value in VALUES["e2m1"]]
# A word is 32 bits of a row's inputs. Each is multiplied by four registers of weights.
_STEP_WORDS, _BLOCK_WORDS, _REGISTERS = 4, 64, 4
_FEW_ROWS = 4
_STREAMS, _PAGE = 4, 4096

Words = Iterator[tuple[Value, list[Value]]]
"""Yields the index of each word of inputs, and the weights that it is multiplied by."""


@dataclass(frozen=True, slots=True)
class PackedPanel:
    """Finds the fields of a `panel_layout`."""

    start: Pointer
    format: PackedFormat
    target: Target

    @property
    def width(self) -> int:
        return self.target.packed_tile[1]

    @property
    def group_bytes(self) -> int:
        return group_layout(self.format, self.width).itemsize

    def field(self, name: str, group: Value) -> Pointer:
        fields: Any = group_layout(self.format, self.width).fields
        factors = 4 * self.width if self.format.has_factors else 0
        offset: int = factors + fields[name][1]
        return self.start + (group * self.group_bytes + offset)

    def scales(self, group: Value) -> Value:
        stored, kind = self.field("scales", group), self.format.scale
        if kind == "e8m0":
            return (stored.load(self.width).to(I32, signed=False) << 23).view(F32)
        if kind == "e4m3":
            return _widen_e4m3(stored.load(self.width), self.target) * _E4M3_UNIT
        return vector.widen(stored.view(vector.STORED_AS[kind]).load(self.width), kind, self.target)


class _Prefetcher:
    """Prefetches the weights a few pages at a time, a line from each in turn.

    The loads go straight through a panel, but memory delivers several streams faster than one. With
    several tiles of rows, the next panel is fetched evenly over the work on this one.
    """

    def __init__(self, panel: Panel, weights: PackedPanel, inputs: int, few_rows: int) -> None:
        """`step` is to be called for each so many `inputs` of each tile."""
        size = panel.padded_features // weights.format.group * weights.group_bytes
        # With more than a few rows, unpacking is one more pass over the weights.
        tiles = (panel.rows - 1) // panel.target.packed_tile[0] + 1
        tiles = select(panel.rows > few_rows, tiles + 1, 1)
        self._bytes = -(-weights.group_bytes * inputs // weights.format.group)
        self._pace = (tiles + (self._bytes - 1)) // tiles
        self._next = Variable(weights.start.address + select(tiles > 1, size, 0) + _STREAMS * _PAGE)

    def step(self) -> None:
        self._fetch()
        self._next.value += self._pace

    def skim(self, steps: int) -> None:
        """Stands for several steps of one tile among many, which advance only a few lines."""
        end = self._next.value + self._pace * steps
        with while_loop(lambda: self._next.value < end):
            self._fetch()
            self._next.value += _STREAMS * CACHE_LINE
        self._next.value = end

    def _fetch(self) -> None:
        within = self._next.value & (_STREAMS * _PAGE - 1)
        first = Pointer.at(self._next.value - within + within // _STREAMS, I8)
        for line in range(max(round(self._bytes / (_STREAMS * CACHE_LINE)), 1)):
            for stream in range(_STREAMS):
                vector.prefetch(first + (stream * _PAGE + line * CACHE_LINE))


def multiply_packed(panel: Panel) -> None:
    _Loop(panel).emit()


class _Loop:
    """A *run* is the inputs whose products are summed in registers. It lies within one group."""

    def __init__(self, panel: Panel) -> None:
        self._panel, self._target = panel, panel.target
        self._format = packed_format(panel.format)
        self._weights = PackedPanel(panel.weights, self._format, panel.target)
        self._width, self._per_word = self._weights.width, self._format.inputs_per_word
        self._is_float = self._format.inputs == "float32"
        self._step, self._block = _STEP_WORDS * self._per_word, _BLOCK_WORDS * self._per_word
        self._run = min(self._format.group, self._block)
        self._few_rows = min(_FEW_ROWS, panel.target.packed_tile[0])
        self._prefetcher = _Prefetcher(panel, self._weights, self._step, self._few_rows)
        self._unpacked = Pointer.on_stack(F32, _BLOCK_WORDS * self._width)

    def emit(self) -> None:
        panel, few = self._panel, self._few_rows
        for count in specialized(panel.rows, few):
            inputs = [panel.input_row(constant(row)) for row in range(count)]
            for start in loop(0, panel.padded_features, self._run):
                self._tile(constant(0), inputs, start, self._unpack)
        with when(panel.rows > few):
            for first in loop(0, panel.padded_features, self._block):
                self._many_rows(first, minimum(first + self._block, panel.padded_features))
        if self._format.inputs == "int16":
            self._apply_row_scales()

    def _many_rows(self, first: Value, end: Value) -> None:
        for start in loop(first, end, self._run):
            for word, weights in self._unpack(start):
                for register, each in enumerate(weights):
                    self._slot(word, register).store(each)
        for row, inputs in row_tiles(self._panel, self._target.packed_tile[0]):
            # The hardware does not foresee reads that are this short and this far apart.
            for x in inputs:
                for line in range(0, _BLOCK_WORDS, CACHE_LINE // 4):
                    vector.prefetch(x + end // self._per_word + line)
            for start in loop(first, end, self._run):
                self._tile(row, inputs, start, self._read_unpacked)

    def _tile(
        self, row: Value, inputs: list[Pointer], start: Value, read: Callable[[Value], Words]
    ) -> None:
        zero = constant(0, F32 if self._is_float else I32, self._target.lanes)
        sums = [[Variable(zero) for _ in range(_REGISTERS)] for _ in inputs]
        for word, weights in read(start):
            for x, row_sums in zip(inputs, sums, strict=True):
                for w, each in zip(weights, row_sums, strict=True):
                    each.value = self._add_products(each.value, x[word], w)
        group, totals = start // self._format.group, (self._panel.sums + row * self._width).opaque()
        scales, offsets = self._weights.scales(group), self._offsets(group)
        for i, (x, row_sums) in enumerate(zip(inputs, sums, strict=True)):
            products = vector.join([each.value for each in row_sums]).to(F32)
            if offsets is not None:
                sums_of_inputs = integer_trailer(x, self._panel.in_features)[1]
                own = sums_of_inputs + start // INTEGER_SUM_GROUP
                products = fma(
                    vector.reduce(own.load(self._run // INTEGER_SUM_GROUP)), offsets, products
                )
            if self._format.inputs == "fp8":
                scale = fp8_fixed_point.input_scale(x, self._panel.in_features, start)[0]
                products *= scale * fp8_fixed_point.WEIGHT_UNIT
            total = totals + i * self._width
            total.store(
                fma(
                    products,
                    scales * _E4M3_UNIT if self._is_float else scales,
                    total.load(self._width),
                )
            )

    def _add_products(self, sums: Value, word: Value, weights: Value) -> Value:
        if self._is_float:
            return fma(word, weights, sums)
        pairs = word.splat(sums.lanes).view(I16)
        return vector.add_int16_pairs(sums, pairs, weights.view(I16), self._target)

    def _offsets(self, group: Value) -> Value | None:
        """Returns what each weight of the group is more than the integer that stood for it."""
        offset = -8.0 if self._format.element == "uint4" else 0.0
        if self._format.has_zeros:
            return offset - self._weights.field("zeros", group).load(self._width).to(I32).to(F32)
        return constant(offset, F32, self._width) if offset else None

    def _apply_row_scales(self) -> None:
        panel = self._panel
        factors = constant(0.5 if self._format.element == "e2m1" else 1.0, F32, self._width)
        if self._format.has_factors:
            factors *= panel.weights.view(F32).load(self._width)
        for row in loop(0, panel.rows):
            scale, _ = integer_trailer(panel.input_row(row), panel.in_features)
            total = panel.sums + row * self._width
            total.store(total.load(self._width) * factors * scale[0])

    def _unpack(self, start: Value) -> Words:
        group, bytes_per_input = self._format.group, self._width * self._format.bits // 8
        codes = self._weights.field("codes", start // group) + start % group * bytes_per_input
        for k in loop(0, self._run, self._step):
            self._prefetcher.step()
            for word in range(_STEP_WORDS):
                step = codes + k * bytes_per_input
                weights = [self._register(step, word, each) for each in range(_REGISTERS)]
                yield (start + k) // self._per_word + word, weights

    def _register(self, step: Pointer, word: int, register: int) -> Value:
        target, element = self._target, self._format.element
        count = target.lanes * self._per_word
        if self._format.bits == 4:
            nibbles = (step.view(I16) + register * count).load(count)
            if element == "e2m1":
                return _doubled_e2m1(nibbles, word, target)
            return (nibbles >> 4 * word) & 15
        codes = (step + (word * _REGISTERS + register) * count).load(count)
        if element == "int8":
            return codes.to(I16)
        return (
            _widen_e4m3(codes, target)
            if self._is_float
            else fp8_fixed_point.e4m3_to_integers(codes)
        )

    def _read_unpacked(self, start: Value) -> Words:
        first, lanes = start // self._per_word, self._target.lanes
        self._prefetcher.skim(self._run // self._step)
        # With more than one word in a step, LLVM loads too far ahead and spills the sums.
        for word in loop(first, first + self._run // self._per_word):
            yield word, [self._slot(word, each).load(lanes) for each in range(_REGISTERS)]

    def _slot(self, word: Value, register: int) -> Pointer:
        place = (word & (_BLOCK_WORDS - 1)) * self._width
        return self._unpacked + place + register * self._target.lanes


def _widen_e4m3(codes: Value, target: Target) -> Value:
    """In units of `_E4M3_UNIT`. The shift leaves a copy of the sign in the exponent."""
    return vector.widen((codes.to(I16) << 7) & 0xBF80, "float16", target)


def _doubled_e2m1(words: Value, nibble: int, target: Target) -> Value:
    if target.has("avx512bw") and words.lanes == 32:
        # With the table repeated, the index's fifth bit need not be masked.
        return vector.look_up_words(_DOUBLED_E2M1 * 2, words >> 4 * nibble)
    # One look-up serves both bytes of each word.
    both = vector.look_up(_DOUBLED_E2M1, ((words >> 4 * (nibble % 2)) & 0x0F0F).view(I8), target)
    return (both.view(I16) >> 8 * (nibble // 2)).to(I8).to(I16)
