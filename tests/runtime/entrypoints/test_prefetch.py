"""A pod that prefetches, as a process."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.hub import Hub
from tests.runtime.model_store.models import MODEL, write
from tests.tiny_gguf import write_lora, write_reciter, write_reciter_folder
from wakeful_api.contract.adapters import AdapterSet, WantedAdapter
from wakeful_api.contract.errors import Failure
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.backends.prefetch import fetch_weights
from wakeful_runtime.model_store.cache import ModelCache

ADAPTER = {"adapter_config.json": "{}", "adapter_model.safetensors": "lora"}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    (folder / "gguf").mkdir()
    write_reciter(folder / "gguf/model.gguf")
    write_lora(folder / "gguf/lora.gguf")
    models = {
        "acme/model": write_reciter_folder(folder / "model"),
        "acme/draft": write(folder / "draft", MODEL | {"tokenizer.json": "{}"}),
        "acme/lora": write(folder / "lora", ADAPTER),
        "acme/gguf": folder / "gguf",
    }
    with Hub(models) as hub:
        yield hub


def start(hub, folder, model):
    variables = {
        "HF_ENDPOINT": hub.url,
        "HF_HUB_OFFLINE": "0",
        "WAKEFUL_SETTINGS": RuntimeSettings(model=model).model_dump_json(),
        "WAKEFUL_CACHE_DIR": str(folder / "cache"),
        "WAKEFUL_CACHE_MIN_FREE_PERCENT": "0",
        "WAKEFUL_TERMINATION_LOG": str(folder / "log"),
        "WAKEFUL_POD_UID": "pod",
        "WAKEFUL_PUBLIC_KEY": "unused",
    }
    command = [sys.executable, "-m", "wakeful_runtime.entrypoints.prefetch", folder / "ready"]
    return subprocess.Popen(command, env=os.environ | variables)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it runs only in a pod")
def test_it_holds_the_weights_against_eviction_without_python(hub, tmp_path):
    process, cache = start(hub, tmp_path, "acme/model"), ModelCache(tmp_path / "cache")
    try:
        while Path(f"/proc/{process.pid}/comm").read_text() != "sleep\n":
            assert process.poll() is None
            time.sleep(0.05)
        [entry] = cache.root.glob("models/*")
        assert (tmp_path / "ready").exists()
        cache.evict(entry)
        assert list(entry.rglob("model.safetensors"))
    finally:
        process.kill()
        process.wait()
    cache.evict(entry)
    assert not entry.exists()


@pytest.mark.slow
def test_a_failure_is_left_for_the_operator(hub, tmp_path):
    (tmp_path / "ready").touch()
    assert start(hub, tmp_path, "acme/typo").wait() == 1
    assert Failure.from_termination_log((tmp_path / "log").read_text()).reason == "ModelNotFound"
    assert not (tmp_path / "ready").exists()


@pytest.mark.parametrize(
    ("engine", "model", "draft", "adapter", "manifests"),
    [
        ("auto", "acme/model", "acme/draft", "acme/lora", ["adapter", "model", "model"]),
        ("vllm", "acme/model", "/mnt/claims/draft", "acme/lora", ["adapter", "vllm"]),
        ("llamacpp", "hf://acme/gguf/model.gguf", None, "acme/gguf:lora.gguf", ["gguf", "gguf"]),
    ],
)
def test_each_engine_gets_its_own_files(
    hub, tmp_path, monkeypatch, engine, model, draft, adapter, manifests
):
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    settings = RuntimeSettings(engine=engine, model=model, speculate=draft and {"model": draft})
    models = (adapter, "acme/typo", "/mnt/claims/lora")
    adapters = [WantedAdapter(name=f"a{i}", model=each) for i, each in enumerate(models)]
    fetch_weights(settings, ModelCache(tmp_path), {}, AdapterSet(adapters=adapters))
    found = (path.stem.partition("-")[0] for path in tmp_path.glob("models/*/*.json"))
    assert sorted(found) == manifests
