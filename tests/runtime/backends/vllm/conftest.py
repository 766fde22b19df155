import os

import pytest

from tests.runtime.backends.vllm import fake_server


@pytest.fixture
def vllm_on_path(tmp_path, monkeypatch):
    """The fake server, unless WAKEFUL_TEST_VLLM names a folder with a real `vllm`."""
    real = os.environ.get("WAKEFUL_TEST_VLLM")
    path = f"{real}{os.pathsep}{os.environ['PATH']}" if real else fake_server.install(tmp_path)
    monkeypatch.setenv("PATH", path)
