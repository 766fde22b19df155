import json

import pytest

from tests.runtime.engine.devices import (  # noqa: F401
    device,
    fallbacks,
    gpus,
    needs,
    simulated,
)
from tests.tiny_models import write_tiny_model

pytest.register_assert_rewrite("tests.runtime.engine.models.harness")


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
