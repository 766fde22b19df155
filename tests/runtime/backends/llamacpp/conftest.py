import pytest

from tests.runtime.backends.llamacpp.harness import path_with_llama_server


@pytest.fixture(scope="module")
def llama_server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", path_with_llama_server())
        yield
