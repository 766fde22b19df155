"""Turns what the scheduler chose into the arrays that the ops read."""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from operator import add, attrgetter

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import NO_STATE, InputBatch
from wakeful_runtime.engine.runner import ModelInfo, ScheduledTokens
from wakeful_runtime.engine.runners.image_inputs import image_rows, last_visible, mrope_positions


def prepare_inputs(
    scheduled: Sequence[ScheduledTokens], info: ModelInfo, num_blocks: int, num_states: int = 0
) -> InputBatch:
    """Checks every index, because the kernels check none."""
    count = len(scheduled)
    token_ids = [token for seq in scheduled for token in seq.token_ids]
    starts = [seq.start for seq in scheduled]
    lengths = [len(seq.token_ids) for seq in scheduled]
    num_logits = [seq.num_logits for seq in scheduled]
    num_hidden = [seq.num_hidden_states for seq in scheduled]
    if lengths == num_logits == [1] * count and not any(num_hidden) and min(starts) >= 0:
        query_start_loc = np.arange(count + 1)
        seq_indices = logits_rows = query_start_loc[:-1]
        positions, hidden_state_rows = np.array(starts, np.int64), query_start_loc[:0]
    else:
        for seq in scheduled:
            seq.check()
        query_start_loc = np.cumsum([0, *lengths])
        rows, seq_indices = np.arange(len(token_ids)), np.arange(count).repeat(lengths)
        positions = rows + (starts - query_start_loc[:-1])[seq_indices]
        from_end = query_start_loc[1:][seq_indices] - rows
        logits_rows = rows[from_end <= np.array(num_logits)[seq_indices]]
        hidden_state_rows = rows[from_end <= np.array(num_hidden)[seq_indices]]
    ends = list(map(add, starts, lengths))
    if not -info.max_placeholders <= min(token_ids) <= max(token_ids) < info.vocab_size:
        raise ValueError(f"a token is outside the vocabulary of {info.vocab_size}")
    if max(ends) > info.context_length:
        raise ValueError(f"a position is outside the context of {info.context_length}")
    tables = _block_tables(scheduled, ends, info)
    # As an unsigned number, a negative one is too large.
    if tables.size and tables.view(np.uint64).max() >= num_blocks:
        raise ValueError(f"a block is outside the cache of {num_blocks}")
    reads, writes = _state_slots(scheduled, num_states) if info.state_bytes else (None, None)
    scales, has_images = lora_scales(scheduled, info), any(map(attrgetter("images"), scheduled))
    return InputBatch(
        token_ids=np.array(token_ids, np.int64),
        positions=positions,
        seq_indices=seq_indices,
        query_start_loc=query_start_loc,
        block_tables=tables,
        logits_rows=logits_rows,
        hidden_state_rows=hidden_state_rows,
        lora_scales=scales if len(token_ids) == count else scales[seq_indices],
        images=image_rows(scheduled) if has_images else (),
        mrope_positions=mrope_positions(scheduled, positions) if has_images else None,
        last_visible=last_visible(scheduled, positions) if has_images else None,
        state_reads=reads,
        state_writes=writes,
    )


def prepare_mtp_inputs(
    scheduled: Sequence[ScheduledTokens], info: ModelInfo, num_blocks: int
) -> InputBatch:
    """For a step of the multi-token prediction head."""
    if not all(len(seq.token_ids) == seq.num_logits == 1 for seq in scheduled):
        raise ValueError("the multi-token prediction head takes one token of each sequence")
    return prepare_inputs(scheduled, replace(info, state_bytes=0), num_blocks)


def _block_tables(
    scheduled: Sequence[ScheduledTokens], ends: list[int], info: ModelInfo
) -> NDArray[np.int64]:
    """Returns `InputBatch.block_tables`. The KV cache manager's arrays are copied as bytes."""
    size, num_groups = info.block_size, len(info.cache_groups)
    width = -(-max(ends) // size)
    entries = array("q", [0]) * (num_groups * len(scheduled) * width)
    first = 0
    for group in range(num_groups):
        for seq, end in zip(scheduled, ends, strict=True):
            needed, tables = (end + size - 1) // size, seq.block_tables
            table = tables[group] if group < len(tables) else ()
            if type(table) is not array or len(table) != needed:
                if len(table) < needed:
                    raise ValueError(f"sequence {seq.sequence_id} has too few blocks")
                table = array("q", table[:needed])
            entries[first : first + needed] = table
            first += width
    return np.frombuffer(entries, np.int64).reshape(num_groups, len(scheduled), width)


def _state_slots(
    scheduled: Sequence[ScheduledTokens], num_states: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Returns `InputBatch.state_reads` and `state_writes`."""
    reads: list[int] = []
    writes: list[int] = []
    slots: list[int] = []
    read_only: set[int] = set()
    for seq in scheduled:
        lengths = [seq.start, *(length for length, _ in seq.state_writes)]
        if (
            (seq.state_read is None) != (seq.start == 0)
            or lengths[-1] != seq.start + len(seq.token_ids)
            or lengths != sorted(set(lengths))
        ):
            raise ValueError(f"the state slots of sequence {seq.sequence_id} are malformed")
        for before, (length, slot) in zip(lengths, seq.state_writes, strict=False):
            writes += [NO_STATE] * (length - before - 1) + [slot]
            slots.append(slot)
        reads.append(NO_STATE if seq.state_read is None else seq.state_read)
        if seq.state_read is not None and seq.state_read != slots[-1]:
            read_only.add(seq.state_read)
    slots += read_only
    if not 0 <= min(slots) <= max(slots) < num_states:
        raise ValueError(f"a state slot is outside the pool of {num_states}")
    if len(set(slots)) < len(slots):
        raise ValueError("a state slot is written while it is in other use")
    return np.array(reads, np.int64), np.array(writes, np.int64)


def lora_scales(scheduled: Sequence[ScheduledTokens], info: ModelInfo) -> NDArray[np.float32]:
    """As `InputBatch.lora_scales`, with one row for each sequence."""
    adapted = [(index, seq) for index, seq in enumerate(scheduled) if seq.adapter is not None]
    scales = np.zeros((len(scheduled), len(info.adapters) if adapted else 0), np.float32)
    for index, seq in adapted:
        if seq.adapter not in info.adapters:
            raise ValueError(f"sequence {seq.sequence_id} names an adapter that is not loaded")
        scales[index, info.adapters.index(seq.adapter)] = seq.adapter_scale
    return scales
