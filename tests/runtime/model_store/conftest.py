import shutil
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from tests.hub import Hub
from tests.runtime.model_store.models import MODEL, SIZE, read_config, write
from wakeful_runtime.model_store import files, retries
from wakeful_runtime.model_store.cache import ModelCache, written_bytes
from wakeful_runtime.model_store.store import ModelStore


@pytest.fixture
def hub(tmp_path, monkeypatch):
    folder = write(tmp_path / "source", MODEL | {"tokenizer.json": "{}"})
    with Hub({f"acme/{name}": folder for name in "abc"}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
        monkeypatch.setattr(retries, "_DELAYS_S", (0,))
        monkeypatch.setattr(retries, "_PATIENT_DELAYS_S", (0, 0, 0))
        monkeypatch.delenv("HF_TOKEN", raising=False)
        yield hub


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """Holds the cache, and `taken` bytes of other files."""
    disk = SimpleNamespace(total=1000 * SIZE, taken=0)

    def usage(_):
        used = disk.taken + sum(map(written_bytes, (tmp_path / "cache").rglob("blobs")))
        return SimpleNamespace(total=disk.total, used=used, free=disk.total - used)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    return disk


@pytest.fixture
def fetch(tmp_path, hub, disk):
    """Fetches as a new replica would. It goes on using the model until its `cache` is closed."""
    caches = []

    def fetch(
        model,
        revision=None,
        *,
        pins=None,
        check=read_config,
        kind=files.MODEL,
        root="cache",
        **options,
    ):
        caches.append(cache := ModelCache(tmp_path / root, **options))
        progress = []
        store = ModelStore(cache, pins or {}, progress.append)
        stored = store.fetch(model, revision, check, kind)
        return SimpleNamespace(
            folder=stored.folder,
            commit=stored.commit,
            identity=stored.identity,
            pins=store.pins,
            progress=progress,
            cache=cache,
        )

    yield fetch
    for cache in caches:
        cache.close()
