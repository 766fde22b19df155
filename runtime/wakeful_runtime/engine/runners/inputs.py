"""Turns what the scheduler chose into the arrays that the ops read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import NO_STATE, InputBatch
from wakeful_runtime.engine.runner import ModelInfo, ScheduledTokens
from wakeful_runtime.engine.runners.image_inputs import image_rows, last_visible, mrope_positions


def prepare_inputs(
    scheduled: Sequence[ScheduledTokens], info: ModelInfo, num_blocks: int, num_states: int = 0
) -> InputBatch:
    """Checks every index, because the kernels check none."""
    token_ids: list[int] = []
    positions: list[int] = []
    seq_indices: list[int] = []
    logits_rows: list[int] = []
    hidden_state_rows: list[int] = []
    query_start_loc = [0]
    needed = [-(-(seq.start + len(seq.token_ids)) // info.block_size) for seq in scheduled]
    tables = np.zeros((len(info.cache_groups), len(scheduled), max(needed)), np.int64)
    for index, (seq, blocks) in enumerate(zip(scheduled, needed, strict=True)):
        seq.check()
        for group in range(len(tables)):
            if group >= len(seq.block_tables) or len(seq.block_tables[group]) < blocks:
                raise ValueError(f"sequence {seq.sequence_id} has too few blocks")
            tables[group, index, :blocks] = seq.block_tables[group][:blocks]
        token_ids += seq.token_ids
        positions += range(seq.start, seq.start + len(seq.token_ids))
        seq_indices += [index] * len(seq.token_ids)
        end = len(token_ids)
        logits_rows += range(end - seq.num_logits, end)
        hidden_state_rows += range(end - seq.num_hidden_states, end)
        query_start_loc.append(end)
    if not 0 <= min(token_ids) <= max(token_ids) < info.vocab_size:
        raise ValueError(f"a token is outside the vocabulary of {info.vocab_size}")
    if max(positions) >= info.context_length:
        raise ValueError(f"a position is outside the context of {info.context_length}")
    if tables.size and not 0 <= tables.min() <= tables.max() < num_blocks:
        raise ValueError(f"a block is outside the cache of {num_blocks}")
    reads, writes = _state_slots(scheduled, num_states) if info.state_bytes else (None, None)
    return InputBatch(
        token_ids=np.array(token_ids, np.int64),
        positions=(places := np.array(positions, np.int64)),
        seq_indices=(rows := np.array(seq_indices, np.int64)),
        query_start_loc=np.array(query_start_loc, np.int64),
        block_tables=tables,
        logits_rows=np.array(logits_rows, np.int64),
        hidden_state_rows=np.array(hidden_state_rows, np.int64),
        lora_scales=lora_scales(scheduled, info)[rows],
        images=image_rows(scheduled),
        mrope_positions=mrope_positions(scheduled, places),
        last_visible=last_visible(scheduled, places),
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
