"""Loads and edits the tiny checkpoints."""

import json

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.runner import ScheduledTokens
from wakeful_runtime.engine.runners.load import load_runner


def load(folder, blocks=64, **settings):
    runner = load_runner(folder, RuntimeSettings(model=str(folder), **settings), threads=2)
    runner.allocate(blocks * len(runner.info.cache_groups))
    return runner


def schedule(runner, sequence_id, token_ids, start, blocks, num_logits, **more):
    """Gives each KV cache group blocks of its own, less those that the engine would have freed."""
    size, groups = runner.info.block_size, runner.info.cache_groups
    tables = []
    for index, group in enumerate(groups):
        freed = max(start + 1 - (group.sliding_window or start + 1), 0) // size
        tables.append([0] * freed + [block * len(groups) + index for block in blocks][freed:])
    return ScheduledTokens(sequence_id, token_ids, start, tables, num_logits, **more)


def edit_config(folder, *, without=(), **fields):
    config = json.loads((folder / "config.json").read_text()) | fields
    kept = {name: value for name, value in config.items() if name not in without}
    (folder / "config.json").write_text(json.dumps(kept))
