import pytest

from tests.runtime.engine.models.without_torch import TorchlessProcess

pytest.register_assert_rewrite("tests.runtime.engine.models.harness")


@pytest.fixture(scope="session")
def torchless():
    process = TorchlessProcess()
    yield process
    process.stop()
