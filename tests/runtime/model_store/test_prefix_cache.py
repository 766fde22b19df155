"""The bounds of a prefix cache's folder, and its removal."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.prefix_caches import PrefixCacheOwners
from wakeful_api.contract.replica import PrefixCacheSettings
from wakeful_runtime.model_store import prefix_cache
from wakeful_runtime.model_store.cache import WANTED, ModelCache
from wakeful_runtime.model_store.evictor import evict_for_room
from wakeful_runtime.model_store.prefix_sweeper import sweep, sweep_node


@pytest.fixture(autouse=True)
def disk(monkeypatch):
    monkeypatch.setattr(prefix_cache, "keep_sweeping", lambda *_, **__: None)
    usage = SimpleNamespace(total=10**6, free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    return usage


def opened(cache, owner="uid", max_bytes=1000, ttl_s=100):
    settings = PrefixCacheSettings(owner=owner, max_bytes=max_bytes, ttl_s=ttl_s)
    return prefix_cache.open_prefix_cache(cache, settings)


def write(folder, name, size=100, age_s=0):
    with folder.reserve(size) as fits:
        if fits:
            (path := folder.files / name).write_bytes(bytes(size))
            os.utime(path, (then := time.time() - age_s, then))
            assert sum(each.stat().st_size for each in folder.files.iterdir()) <= folder.max_bytes
    return fits


def names(folder):
    return sorted(each.name for each in folder.files.iterdir())


def left_behind(root, owner, **ages_s):
    """The folder of an endpoint whose replica has ended."""
    folder = opened(cache := ModelCache(root), owner)
    for name, age_s in (ages_s or {"fresh": 0}).items():
        write(folder, name, age_s=age_s)
    cache.close()
    return folder


def test_the_least_recently_used_files_make_room(tmp_path):
    folder = opened(ModelCache(tmp_path))
    for name, age_s in {"a": 1, "b": 3, "c": 2}.items():
        assert write(folder, name, 300, age_s)
    assert write(folder, "d", 300)
    assert not write(folder, "larger than the whole", 1001)
    assert (names(folder), folder.used_bytes) == (["a", "c", "d"], 900)
    assert folder.files.stat().st_mode & 0o777 == 0o700


def test_several_writers_together_keep_to_the_bound(tmp_path):
    def fill(writer):
        folder = opened(ModelCache(tmp_path))
        assert all(write(folder, f"{writer}-{n}", 70) for n in range(40))
        return folder

    with ThreadPoolExecutor(4) as pool:
        folder, *_ = pool.map(fill, range(4))
    assert 800 < folder.used_bytes == 70 * len(names(folder)) <= 1000


def test_it_keeps_to_the_model_caches_cap_and_a_download_evicts_it_once_unused(tmp_path):
    weights, replica = (ModelCache(tmp_path, max_bytes=1000) for _ in range(2))
    weights.reserve(weights.acquire("a/b", "1", "model"), {"weights": 700})
    folder = opened(replica)
    assert [write(folder, "a", 200), write(folder, "b", 400)] == [True, False]
    other = weights.acquire("a/c", "1", "model")
    replica.close()
    weights.reserve(other, {"weights": 200})
    assert not folder.directory.exists()


@pytest.mark.parametrize(("kubelets", "margin"), [(0.15, 150_000), (0, 50_000)])
def test_it_leaves_the_disk_its_margin(tmp_path, disk, kubelets, margin):
    folder = opened(ModelCache(tmp_path, min_free_fraction=kubelets))
    disk.free = margin + 150
    assert [write(folder, "a", 200), write(folder, "b", 100)] == [False, True]
    disk.free = margin - 50
    assert folder.sweep() == 0


def test_a_count_that_is_lost_is_made_again(tmp_path):
    folder = left_behind(tmp_path, "uid")
    (folder.directory / "usage.json").write_text("{")
    assert folder.used_bytes == 100


def test_a_cache_that_cannot_be_written_fails_the_start(tmp_path):
    (tmp_path / "models").touch()
    with pytest.raises(FatalError, match="The prefix cache cannot be written"):
        opened(ModelCache(tmp_path))


def test_a_sweep_removes_what_has_expired_and_then_the_folder(tmp_path):
    mixed, old = left_behind(tmp_path, "a", old=101, new=90), left_behind(tmp_path, "b", old=101)
    in_use = opened(replica := ModelCache(tmp_path), "c")
    assert sweep(tmp_path)
    assert (names(mixed), old.directory.exists()) == (["new"], False)
    assert in_use.files.exists()
    replica.close()


def test_a_node_removes_what_the_operator_no_longer_lists(tmp_path):
    node, file = tmp_path / "node", tmp_path / "owners.json"
    kept, gone = left_behind(node / "team", "kept", a=50, b=0), left_behind(node / "team", "gone")
    deleted_namespace, unwatched = (left_behind(node / each, "uid") for each in ("old", "other"))
    write(draining := opened(replica := ModelCache(node / "team"), "draining"), "a")
    sweep_node(node, file)
    assert gone.files.exists()

    owners = PrefixCacheOwners(
        listed_at=time.time() + 1, namespaces=["team", "old"], ttl_s={"team": {"kept": 10}}
    )
    file.write_text(owners.model_dump_json())
    newer = left_behind(node / "team", "newer")
    os.utime(newer.directory / "ttl", (later := time.time() + 5, later))
    sweep_node(node, file)
    assert names(kept) == ["b"]
    assert [each.directory.exists() for each in (gone, deleted_namespace)] == [False, False]
    assert all(map(names, [unwatched, newer, draining]))

    assert not sweep(node / "team", owners, "team")
    replica.close()
    assert sweep(node / "team", owners, "team")
    assert not draining.directory.exists()


def test_a_link_leads_no_sweep_into_another_namespace(tmp_path):
    theirs, ours = left_behind(tmp_path / "a", "uid", x=50), left_behind(tmp_path / "b", "uid")
    shutil.rmtree(ours.files)
    ours.files.symlink_to(theirs.files)
    (ours.directory / "ttl").write_text("1")
    sweep_node(tmp_path, tmp_path / "absent")
    assert names(theirs) == ["x"]


@pytest.mark.parametrize("bound", ["cap", "disk"])
def test_one_in_use_gives_a_download_just_the_room_that_it_lacks(tmp_path, disk, bound):
    cache = ModelCache(tmp_path, max_bytes=1000 if bound == "cap" else None, min_free_fraction=0.1)
    folder, entry = opened(cache), cache.acquire("acme/a", "0" * 40, "model")
    for name, age_s in {"a": 1, "b": 3, "c": 2}.items():
        write(folder, name, 300, age_s)
    if bound == "disk":
        disk.free = disk.total // 10 + 100
    with pytest.raises(FatalError, match="CacheFull"):
        cache.reserve(entry, {"weights": 1001})
    assert names(folder) == ["a", "b", "c"]
    cache.reserve(entry, {"weights": 400})
    assert (names(folder), folder.used_bytes) == (["a", "c"], 600)


def test_it_leaves_a_download_the_room_that_it_has_yet_to_fill(tmp_path, disk):
    cache = ModelCache(tmp_path, min_free_fraction=0.1)
    folder, entry = opened(cache), cache.acquire("acme/a", "0" * 40, "model")
    disk.free = disk.total // 10 + 10_000
    cache.reserve(entry, {"weights": 9900})
    with cache.write_lock(entry):
        assert not write(folder, "a", 500)
    assert write(folder, "a", 500)


def test_the_node_shrinks_one_for_another_namespace_and_waits_for_no_writer(tmp_path, disk):
    folder = opened(cache := ModelCache(tmp_path / "one"))
    for name, age_s in {"a": 1, "b": 3, "c": 2}.items():
        write(folder, name, 300, age_s)
    for name in "models", WANTED:
        (tmp_path / "two" / name).mkdir(parents=True)
    for lacking, left in (901, ["a", "b", "c"]), (400, ["a"]):
        (tmp_path / "two" / WANTED / str(disk.free + lacking)).touch()
        with folder.reserve(0):
            evict_for_room(tmp_path, 0.1)
        assert names(folder) == left
    cache.close()
