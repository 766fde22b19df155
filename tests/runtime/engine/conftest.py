import json

import pytest

from tests.runtime.engine.devices import device, fallbacks, gpus, needs, simulated  # noqa: F401
from tests.tiny_models import write_tiny_model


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
