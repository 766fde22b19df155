"""Attention in plain torch: gather the sequences' blocks, then attend.

It copies each sequence's whole cache at each step. It is the reference for the fused kernels, and
runs where they cannot: with a soft cap, in float32, and on cards before Ampere.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch

from wakeful_runtime.engine.ops.cpu.kernels.cache import AttentionShape
from wakeful_runtime.engine.ops.torch.batch import Step

# The most in one piece of a step, unless one row alone has more.
_MOST_KEYS = 1 << 16
_MOST_PAIRS = 1 << 20
_PIECES_IN_A_GRAPH = 8


class _Piece(NamedTuple):
    """Consecutive rows, the same number from each of some spans."""

    rows: slice
    spans: slice
    reach: int


@dataclass(slots=True)
class Gather:
    block_size: int

    def begin(
        self, step: Step
    ) -> Callable[[AttentionShape, torch.Tensor, torch.Tensor], torch.Tensor]:
        pieces = list(_pieces(step.extents))
        places = torch.arange(max(each.reach for each in pieces), device=step.slots.device)
        # The pieces of a span that was cut see the same slots.
        distinct = {piece.spans.start: piece for piece in pieces}
        seen = {key: self._slots(step, x.spans, places[: x.reach]) for key, x in distinct.items()}

        def attend(
            shape: AttentionShape, queries: torch.Tensor, cache: torch.Tensor
        ) -> torch.Tensor:
            outputs = []
            for rows, spans, reach in pieces:
                gathered = cache.flatten(0, 1)[seen[spans.start]].to(queries.dtype)
                ages = step.positions[rows].view(len(gathered), -1, 1) - places[:reach]
                outputs.append(_attend(shape, queries[rows], gathered, ages))
            return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

        return attend

    def reach(self, rows: int, length: int, context_length: int) -> int | None:
        return length if rows * length <= _PIECES_IN_A_GRAPH * _MOST_KEYS else None

    def working_bytes(self, shape: AttentionShape, context_length: int) -> int:
        heads = shape.heads
        gathered = max(_MOST_KEYS, context_length) * 2 * heads.keys * heads.dim
        # Each is there about three times, in two to four bytes.
        return 8 * (gathered + max(_MOST_PAIRS, context_length) * heads.queries)

    def _slots(self, step: Step, spans: slice, places: torch.Tensor) -> torch.Tensor:
        """Past its end a sequence repeats its last, since what else lies there may be NaN."""
        places = torch.minimum(places, step.lengths[spans, None] - 1)
        blocks = step.tables[spans].gather(1, places // self.block_size)
        return blocks * self.block_size + places % self.block_size


def _pieces(extents: list[tuple[int, int]]) -> Iterator[_Piece]:
    """Spans of one row go together, and a longer one may be cut."""
    row = span = 0
    while span < len(extents):
        (count, reach), end = extents[span], span + 1
        while count == 1 and end < len(extents) and extents[end][0] == 1:
            longest = max(reach, extents[end][1])
            if (end + 1 - span) * longest > _MOST_KEYS:
                break
            reach, end = longest, end + 1
        last_row = row + count * (end - span)
        stride = last_row - row if count == 1 else max(_MOST_PAIRS // reach, 1)
        for first in range(row, last_row, stride):
            yield _Piece(slice(first, min(first + stride, last_row)), slice(span, end), reach)
        row, span = last_row, end


def _attend(
    shape: AttentionShape, queries: torch.Tensor, gathered: torch.Tensor, ages: torch.Tensor
) -> torch.Tensor:
    """`ages` is how far each key lies behind each query, shaped (spans, queries, keys)."""
    keys, values = gathered.unbind(2)
    grouped = (queries * shape.scale).view(*ages.shape[:2], shape.heads.keys, -1, shape.heads.dim)
    scores = torch.einsum("sqkgd,stkd->skgqt", grouped, keys).float()
    if shape.soft_cap:
        scores.div_(shape.soft_cap).tanh_().mul_(shape.soft_cap)
    is_hidden = (ages < 0) | (ages >= shape.window) if shape.window else ages < 0
    weights = scores.masked_fill_(is_hidden[:, None, None], -torch.inf).softmax(-1)
    return torch.einsum("skgqt,stkd->sqkgd", weights.to(values.dtype), values).reshape(
        queries.shape
    )
