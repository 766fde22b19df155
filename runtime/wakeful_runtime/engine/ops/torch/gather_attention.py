"""Attention in plain torch, which first gathers each sequence's blocks into one tensor.

That copies the sequence's whole cache at every step. It is the reference for Triton's kernels,
and runs where they cannot: on a CPU, and on cards older than Ampere.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from wakeful_runtime.engine.ops.interface import AttentionSpec, QKNorm
from wakeful_runtime.engine.ops.torch.batch import DeviceBatch
from wakeful_runtime.engine.ops.torch.rope import Rotation

GroupAttention = Callable[
    [AttentionSpec, torch.Tensor, torch.Tensor, torch.Tensor | None], torch.Tensor
]
"""Takes the queries, a cache shaped (num_blocks, block_size, kv_parts, num_kv_heads, head_dim),
and any sinks."""

# A step is computed in chunks, to bound its memory. One row alone may exceed these.
_MAX_KEYS = 1 << 16
_MAX_SCORES = 1 << 20
_MAX_CHUNKS_IN_GRAPH = 8


class _Chunk(NamedTuple):
    """Consecutive rows, with the same number from each of some sequences."""

    rows: slice
    seqs: slice
    seq_len: int


@dataclass(slots=True)
class GatherAttention:
    block_size: int

    def write(
        self,
        spec: AttentionSpec,
        heads: torch.Tensor,
        slots: torch.Tensor,
        slot_mapping: torch.Tensor,
        qk_norm: QKNorm | None,
        rotation: Rotation | None,
    ) -> torch.Tensor:
        qk = heads[:, : spec.num_heads + spec.num_kv_heads]
        if qk_norm:
            torch.mul(torch.rms_norm(qk, qk.shape[-1:], None, qk_norm.eps), qk_norm.weight, out=qk)
            if qk_norm.includes_values and spec.kv_source is None:
                values = heads[:, qk.shape[1] :]
                values.copy_(torch.rms_norm(values, values.shape[-1:], None, qk_norm.eps))
        if rotation:
            rotation.apply(qk, spec.num_heads)
        if spec.kv_source is None:
            _store(slots, slot_mapping, heads[:, spec.num_heads :])
        return heads[:, : spec.num_heads]

    def begin(self, batch: DeviceBatch, windows: Sequence[int | None]) -> list[GroupAttention]:
        return [self._begin(batch, group, window) for group, window in enumerate(windows)]

    def _begin(self, batch: DeviceBatch, group: int, sliding_window: int | None) -> GroupAttention:
        chunks = list(_chunks(batch.sizes))
        positions = torch.arange(max(x.seq_len for x in chunks), device=batch.positions.device)

        def slots_of(seqs: slice, seq_len: int) -> torch.Tensor:
            # A slot past the end, or behind the window, may hold another sequence's NaN. Even a
            # weight of zero would let that through, so the nearest valid slot is read instead.
            valid = torch.minimum(positions[:seq_len], batch.seq_lens[seqs, None] - 1)
            if sliding_window:
                first_query = batch.positions[batch.query_start_loc[seqs], None]
                valid = torch.maximum(valid, first_query - (sliding_window - 1))
            blocks = batch.block_tables[group, seqs].gather(1, valid // self.block_size)
            return blocks * self.block_size + valid % self.block_size

        # The chunks of one long prompt read the same slots.
        distinct = {chunk.seqs.start: chunk for chunk in chunks}
        slots = {first: slots_of(chunk.seqs, chunk.seq_len) for first, chunk in distinct.items()}

        def attend(
            spec: AttentionSpec,
            queries: torch.Tensor,
            cache: torch.Tensor,
            sinks: torch.Tensor | None,
        ) -> torch.Tensor:
            last_visible = batch.positions
            if spec.has_bidirectional_images and batch.last_visible is not None:
                last_visible = batch.last_visible
            outputs = []
            for rows, seqs, seq_len in chunks:
                gathered = cache.flatten(0, 1)[slots[seqs.start]].to(queries.dtype)
                keys = positions[:seq_len]
                is_masked = keys > last_visible[rows].view(len(gathered), -1, 1)
                if spec.sliding_window:
                    own, size = (
                        batch.positions[rows].view(len(gathered), -1, 1),
                        spec.sliding_window,
                    )
                    is_masked |= keys < (own - own % size if spec.is_chunked else own + 1 - size)
                outputs.append(attend_gathered(spec, queries[rows], gathered, is_masked, sinks))
            return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

        return attend

    def graph_seq_len(self, num_rows: int, seq_len: int, context_length: int) -> int | None:
        return seq_len if num_rows * seq_len <= _MAX_CHUNKS_IN_GRAPH * _MAX_KEYS else None

    def working_bytes(self, spec: AttentionSpec, context_length: int) -> int:
        gathered = (
            max(_MAX_KEYS, context_length) * spec.kv_parts * spec.num_kv_heads * spec.head_dim
        )
        # Each value exists about three times, in two to four bytes.
        return 8 * (gathered + max(_MAX_SCORES, context_length) * spec.num_heads)


def _store(slots: torch.Tensor, slot_mapping: torch.Tensor, x: torch.Tensor) -> None:
    if slots.itemsize > 1:
        slots.index_copy_(0, slot_mapping, x.to(slots.dtype))
        return
    # torch turns what is beyond fp8's range into NaN or infinity, and copies fp8 only as bytes.
    limit = torch.finfo(slots.dtype).max
    rounded = x.clamp(-limit, limit).to(slots.dtype)
    slots.view(torch.uint8).index_copy_(0, slot_mapping, rounded.view(torch.uint8))


def _chunks(sizes: list[tuple[int, int]]) -> Iterator[_Chunk]:
    """Sequences with one row go together, and one with many rows may be split."""
    row = seq = 0
    while seq < len(sizes):
        (count, seq_len), end = sizes[seq], seq + 1
        while count == 1 and end < len(sizes) and sizes[end][0] == 1:
            longest = max(seq_len, sizes[end][1])
            if (end + 1 - seq) * longest > _MAX_KEYS:
                break
            seq_len, end = longest, end + 1
        last_row = row + count * (end - seq)
        stride = last_row - row if count == 1 else max(_MAX_SCORES // seq_len, 1)
        for first in range(row, last_row, stride):
            yield _Chunk(slice(first, min(first + stride, last_row)), slice(seq, end), seq_len)
        row, seq = last_row, end


def attend_gathered(
    spec: AttentionSpec,
    queries: torch.Tensor,
    gathered: torch.Tensor,
    is_masked: torch.Tensor,
    sinks: torch.Tensor | None,
) -> torch.Tensor:
    """`is_masked` is shaped (seqs, queries, keys)."""
    keys, values = gathered[:, :, 0], gathered[:, :, -1]
    grouped = (queries * spec.scale).view(
        *is_masked.shape[:2], spec.num_kv_heads, -1, spec.head_dim
    )
    scores = torch.einsum("sqkgd,stkd->skgqt", grouped, keys).float()
    if spec.soft_cap:
        scores.div_(spec.soft_cap).tanh_().mul_(spec.soft_cap)
    weights = scores.masked_fill_(is_masked[:, None, None], -torch.inf).softmax(-1)
    if sinks is not None:
        # This is the part of the softmax that the sink leaves to the keys.
        by_head = sinks.view(spec.num_kv_heads, -1, 1, 1)
        weights.mul_(torch.sigmoid(scores.logsumexp(-1, keepdim=True) - by_head))
    attended = torch.einsum("skgqt,stkd->sqkgd", weights.to(values.dtype), values)
    return attended.reshape(queries.shape)
