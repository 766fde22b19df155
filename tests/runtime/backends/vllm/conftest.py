import pytest

from tests.runtime.backends.vllm.harness import REAL, path_with_vllm

collect_ignore = [] if REAL else ["test_against_transformers.py", "test_grammars.py"]


@pytest.fixture
def vllm_on_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", path_with_vllm(tmp_path))
