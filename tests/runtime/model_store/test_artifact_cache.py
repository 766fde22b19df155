import errno
from types import SimpleNamespace

import pytest

from wakeful_api.contract.errors import FatalError
from wakeful_runtime.model_store import cache as cache_module
from wakeful_runtime.model_store.artifact_cache import ArtifactCache
from wakeful_runtime.model_store.cache import ModelCache


@pytest.fixture(autouse=True)
def disk(monkeypatch):
    usage = SimpleNamespace(total=10_000, free=9000)
    monkeypatch.setattr(cache_module.shutil, "disk_usage", lambda _: usage)
    return usage


def store(root, name, size, **options):
    """A model in a cache that is capped at 100 bytes, and in use until that is closed."""
    cache = ModelCache(root, max_bytes=100, **options)
    entry = cache.acquire(name, "c0ffee", "model")
    cache.reserve(entry, {"weights": size})
    entry.folder.mkdir(parents=True, exist_ok=True)
    return cache, entry.folder


def keep(cache, folder, size, chunks=None):
    artifact_cache = ArtifactCache(cache)
    path = artifact_cache.path(folder, "made.bin")
    artifact_cache.write_later(path, size, chunks or [bytes(size)])
    artifact_cache.flush()
    return path


def test_an_artifact_counts_against_the_cap_and_goes_with_its_model(tmp_path):
    cache, folder = store(tmp_path, "a/a", 40)
    made = keep(cache, folder, 30)
    assert made.read_bytes() == bytes(30)
    with pytest.raises(FatalError, match="capped"):
        store(tmp_path, "b/b", 31)
    cache.close()
    store(tmp_path, "b/b", 31)[0].close()
    assert not made.exists()
    assert not folder.exists()


@pytest.mark.parametrize(("kubelets", "margin"), [(0.15, 1500), (0, 500)])
def test_an_artifact_evicts_no_model_and_leaves_the_disk_its_margin(
    tmp_path, disk, caplog, kubelets, margin
):
    idle, other = store(tmp_path, "a/a", 40)
    idle.close()
    cache, folder = store(tmp_path, "b/b", 40, min_free_fraction=kubelets)
    assert not keep(cache, folder, 21).exists()
    disk.free = margin + 19
    assert not keep(cache, folder, 20).exists()
    disk.free = margin + 20
    assert keep(cache, folder, 20).exists()
    assert other.exists()
    assert caplog.text.count("the cache has no") == 2
    assert cache.recent_folders() == [folder, other]
    cache.close()


def test_a_failed_write_leaves_nothing_and_a_second_writer_stands_back(tmp_path, caplog):
    cache, folder = store(tmp_path, "a/a", 40)
    directory = cache.entry_dir_of(folder)

    def chunks():
        yield b"half"
        assert not keep(cache, folder, 8).exists()
        raise OSError(errno.ENOSPC, "No space left on device")

    before = set(directory.iterdir())
    keep(cache, folder, 8, chunks())
    assert set(directory.iterdir()) == before
    assert len(caplog.records) == 1
    assert "No space left" in caplog.text
    cache.close()
