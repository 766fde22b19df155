"""The inner loop for a quantized checkpoint's integers and 4-bit floats, with 16-bit inputs.

Twice an E2M1 number is a small integer, so MXFP4 and NVFP4 are multiplied as integers too.
"""

from dataclasses import dataclass

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    F32,
    I8,
    I16,
    I32,
    Pointer,
    Value,
    Variable,
    call,
    constant,
    loop,
    select,
)
from wakeful_runtime.engine.ops.cpu.kernels.inputs import integer_trailer
from wakeful_runtime.engine.ops.cpu.kernels.packed_matrix import (
    PackedFormat,
    group_layout,
    packed_format,
)
from wakeful_runtime.engine.ops.cpu.kernels.panel import Panel, row_tiles
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.cpu.kernels.vector import CACHE_LINE, fma
from wakeful_runtime.engine.ops.packed import VALUES

E4M3_AS_FLOAT16 = 256.0
"""An E4M3 number is this many times the float16 that has its sign, exponent and mantissa."""

_DOUBLED_E2M1 = [int(2 * value) for value in VALUES["e2m1"]]
_INPUTS_PER_SUM = 32
_STEP = 8
_STREAMS, _PAGE = 4, 4096


@dataclass(frozen=True, slots=True)
class PackedPanel:
    """Finds the fields of a `panel_layout`."""

    start: Pointer
    format: PackedFormat
    target: Target

    @property
    def width(self) -> int:
        return self.format.width(self.target)

    @property
    def group_bytes(self) -> int:
        return group_layout(self.format, self.width).itemsize

    def field(self, name: str, group: Value) -> Pointer:
        fields = group_layout(self.format, self.width).fields or {}
        factors = 4 * self.width if self.format.has_factors else 0
        return self.start + (group * self.group_bytes + (factors + fields[name][1]))

    def scales(self, group: Value) -> Value:
        """E4M3 scales come out `E4M3_AS_FLOAT16` times too small."""
        stored, kind = self.field("scales", group), self.format.scale
        if kind == "e8m0":
            return (stored.load(self.width).to(I32, signed=False) << 23).view(F32)
        if kind == "e4m3":
            return vector.widen(e4m3_as_float16(stored.load(self.width)), "float16", self.target)
        return vector.widen(stored.view(vector.STORED_AS[kind]).load(self.width), kind, self.target)


class PagePrefetcher:
    """Prefetches the weights a few pages at a time, a line from each in turn.

    The loads go straight through a panel, but memory delivers several streams faster than one. With
    several tiles of rows, the next panel is fetched evenly over the work on this one.
    """

    def __init__(self, panel: Panel, weights: PackedPanel, tile_rows: int, inputs: int) -> None:
        """`step` is to be called for each so many `inputs` of each tile."""
        size = panel.padded_features // weights.format.group * weights.group_bytes
        tiles = (panel.rows - 1) // tile_rows + 1
        self._bytes = -(-weights.group_bytes * inputs // weights.format.group)
        self._pace = (tiles + (self._bytes - 1)) // tiles
        self._next = Variable(weights.start.address + select(tiles > 1, size, 0) + _STREAMS * _PAGE)

    def step(self) -> None:
        within = self._next.value & (_STREAMS * _PAGE - 1)
        first = Pointer.at(self._next.value - within + within // _STREAMS, I8)
        for line in range(max(round(self._bytes / (_STREAMS * CACHE_LINE)), 1)):
            for stream in range(_STREAMS):
                vector.prefetch(first + (stream * _PAGE + line * CACHE_LINE))
        self._next.value += self._pace


def e4m3_as_float16(codes: Value) -> Value:
    """Extending the sign and shifting leaves one copy of the sign too many, in the exponent."""
    return (codes.to(I16) << 7) & 0xBF80


def multiply_packed(panel: Panel) -> None:
    """Each lane is a column. Sums are exact integers within a group, and floats across groups."""
    target, format_ = panel.target, packed_format(panel.format)
    weights, size = PackedPanel(panel.weights, format_, target), format_.group
    (tile_rows, width), groups = target.integer_tile, panel.padded_features // size
    prefetcher = PagePrefetcher(panel, weights, tile_rows, _STEP)
    for row, inputs in row_tiles(panel, tile_rows):
        totals = [panel.sums + (row + i) * width for i in range(len(inputs))]
        trailers = [integer_trailer(x, panel.in_features) for x in inputs]
        for group in loop(0, groups):
            codes = weights.field("codes", group)
            sums = [[Variable(constant(0, I32, target.lanes)) for _ in range(2)] for _ in inputs]
            for k in loop(0, size, _STEP):
                prefetcher.step()
                starts = [x.view(I16) + group * size + k for x in inputs]
                _step(weights, starts, codes + k * (width * format_.bits // 8), sums)
            scales, offsets = weights.scales(group), _offsets(weights, group)
            for total, row_sums, (_, input_sums) in zip(totals, sums, trailers, strict=True):
                products = vector.join([s.value for s in row_sums]).to(F32)
                if offsets is not None:
                    count = size // _INPUTS_PER_SUM
                    input_sum = vector.reduce((input_sums + group * count).load(count))
                    products = fma(input_sum, offsets, products)
                total.store(fma(products, scales, total.load(width)))
        factors = constant(0.5 if format_.element == "e2m1" else 1.0, F32, width)
        if format_.has_factors:
            factors *= panel.weights.view(F32).load(width) * E4M3_AS_FLOAT16
        for total, (scale, _) in zip(totals, trailers, strict=True):
            total.store(total.load(width) * factors * scale[0])


def _offsets(weights: PackedPanel, group: Value) -> Value | None:
    """Returns what each weight of the group is more than the integer that it was multiplied as."""
    offset = -8.0 if weights.format.element == "uint4" else 0.0
    if weights.format.has_zeros:
        return offset - weights.field("zeros", group).load(weights.width).to(I32).to(F32)
    return constant(offset, F32, weights.width) if offset else None


def _step(
    weights: PackedPanel, inputs: list[Pointer], codes: Pointer, sums: list[list[Variable]]
) -> None:
    """Accumulates eight weights of each column, a pair at a time."""
    target, width = weights.target, weights.width
    for pair in range(_STEP // 2):
        if weights.format.bits == 8:
            halves = [(codes + (2 * pair + half) * width).load(width).to(I16) for half in range(2)]
        else:
            words = [(codes.view(I16) + half * width).load(width) for half in range(2)]
            if weights.format.element == "e2m1":
                halves = [_doubled_e2m1(each, pair, target) for each in words]
            else:
                halves = [(each >> 4 * pair) & 15 for each in words]
        for row, row_sums in zip(inputs, sums, strict=True):
            x = row.view(I32)[pair].splat(target.lanes).view(I16)
            for w, total in zip(halves, row_sums, strict=True):
                total.value = vector.add_int16_pairs(total.value, x, w, target)


def _doubled_e2m1(words: Value, nibble: int, target: Target) -> Value:
    if target.has("avx512bw") and words.lanes == 32:
        # The look-up reads five bits. With the table repeated, the fifth need not be masked.
        table = constant(_DOUBLED_E2M1 * 2, I16)
        return call("llvm.x86.avx512.permvar.hi.512", table.ir.type, table, words >> 4 * nibble)
    # One look-up serves both bytes of each word.
    both = vector.look_up(_DOUBLED_E2M1, ((words >> 4 * (nibble % 2)) & 0x0F0F).view(I8), target)
    return (both.view(I16) >> 8 * (nibble // 2)).to(I8).to(I16)
