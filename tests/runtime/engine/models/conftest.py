import pytest

from tests.runtime.engine.models.without_torch import TorchlessProcess


@pytest.fixture(scope="session")
def torchless():
    process = TorchlessProcess()
    yield process
    process.stop()
