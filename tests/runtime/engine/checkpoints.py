import json

import pytest

from tests.tiny_models import write_tiny_model
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.runners.load import load_runner


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Writes each tiny model once. A test that changes one works on a copy."""
    folders = {}

    def tiny(family, **overrides):
        key = json.dumps([family, overrides])
        if key not in folders:
            folders[key] = write_tiny_model(tmp_path_factory.mktemp(family), family, **overrides)
        return folders[key]

    return tiny


def load(folder, blocks=64, **settings):
    runner = load_runner(folder, RuntimeSettings(model=str(folder), **settings), threads=2)
    runner.allocate(blocks)
    return runner


def edit_config(folder, *, without=(), **fields):
    config = json.loads((folder / "config.json").read_text()) | fields
    kept = {name: value for name, value in config.items() if name not in without}
    (folder / "config.json").write_text(json.dumps(kept))
