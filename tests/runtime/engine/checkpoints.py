"""Loads and edits the tiny checkpoints."""

import json

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.runner import ScheduledTokens
from wakeful_runtime.engine.runners.load import load_runner


def load(folder, blocks=64, **settings):
    runner = load_runner(folder, RuntimeSettings(model=str(folder), **settings), threads=2)
    allocate(runner, blocks)
    return runner


def allocate(runner, blocks=64):
    """Makes room for whatever `schedule` asks for with block numbers below `blocks`."""
    info = runner.info
    states = blocks * info.block_size if info.state_bytes else 0
    runner.allocate(blocks * len(info.cache_groups), states)


def schedule(runner, sequence_id, token_ids, start, blocks, num_logits, **more):
    """Gives each KV cache group blocks of its own, less those that the engine would have freed.

    Recurrent state goes with the blocks, which have a slot for each position. It is kept at the end
    of every block and wherever there are logits, so a later call can go on from any of those.
    """
    size, groups = runner.info.block_size, runner.info.cache_groups
    tables = []
    for index, group in enumerate(groups):
        freed = max(start + 1 - (group.sliding_window or start + 1), 0) // size
        tables.append([0] * freed + [block * len(groups) + index for block in blocks][freed:])
    if runner.info.state_bytes:
        more = _state_slots(start, start + len(token_ids), num_logits, blocks, size) | more
    return ScheduledTokens(sequence_id, token_ids, start, tables, num_logits, **more)


def _state_slots(start, end, num_logits, blocks, size):
    def slot(length):
        return blocks[(length - 1) // size] * size + (length - 1) % size

    kept = [n for n in range(start + 1, end) if n % size == 0 or n > end - num_logits] + [end]
    return {
        "state_read": slot(start) if start else None,
        "state_writes": [(length, slot(length)) for length in kept],
    }


def edit_config(folder, *, without=(), **fields):
    config = json.loads((folder / "config.json").read_text()) | fields
    kept = {name: value for name, value in config.items() if name not in without}
    (folder / "config.json").write_text(json.dumps(kept))
