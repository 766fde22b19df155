"""Loads and edits the tiny checkpoints."""

import json

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.runners.load import load_runner


def load(folder, blocks=64, **settings):
    runner = load_runner(folder, RuntimeSettings(model=str(folder), **settings), threads=2)
    runner.allocate(blocks)
    return runner


def edit_config(folder, *, without=(), **fields):
    config = json.loads((folder / "config.json").read_text()) | fields
    kept = {name: value for name, value in config.items() if name not in without}
    (folder / "config.json").write_text(json.dumps(kept))
