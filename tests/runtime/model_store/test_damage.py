import asyncio
import os
import shutil
import time
from contextlib import closing
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from tests.runtime.model_store.models import SIZE, WEIGHTS
from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.status import LoadedModel, Task
from wakeful_runtime.backends import base
from wakeful_runtime.model_store import cached_file
from wakeful_runtime.model_store.artifact_cache import ArtifactCache
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.verifier import Verifier
from wakeful_runtime.utils.errors import unsupported_model

NAME = "model.safetensors"


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def zero(path):
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))


def flip(path):
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), b"?", path.stat().st_size // 2)


def flip_unseen(path):
    before = path.stat()
    flip(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def verify(replica, **options):
    with closing(Verifier(replica.cache)) as verifier:
        verifier.verify(**options)


def forget_records(tmp_path):
    """Leaves the cache as the first release wrote it."""
    for records in list(tmp_path.glob("cache/models/*/records")):
        shutil.rmtree(records)


@pytest.fixture
def hashed(monkeypatch):
    """The size of each cached file that has been hashed."""
    sizes, digest_of = [], cached_file.digest_of

    def counted(descriptor, like):
        sizes.append(os.fstat(descriptor).st_size)
        return digest_of(descriptor, like)

    monkeypatch.setattr(cached_file, "digest_of", counted)
    return sizes


@pytest.mark.parametrize("name", [NAME, "tokenizer.json", "config.json"])
@pytest.mark.parametrize("damage", [truncate, zero, flip])
def test_a_wake_fetches_a_damaged_file_again_and_no_other(hub, fetch, name, damage):
    first = fetch("acme/a")
    content = (first.folder / name).read_bytes()
    damage(first.folder / name)
    hub.requests.clear()
    assert (fetch("acme/a", pins=first.pins).folder / name).read_bytes() == content
    assert hub.downloads == [name]


@pytest.mark.slow
def test_a_file_from_a_bucket_is_fetched_again_too(tmp_path, fetch, s3_server, monkeypatch):
    for variable, value in s3_server.environment.items():
        monkeypatch.setenv(variable, value)
    first = fetch(url := s3_server.upload(tmp_path / "source", tmp_path.name))
    flip(first.folder / NAME)
    assert (fetch(url, pins=first.pins).folder / NAME).read_text() == WEIGHTS


def test_a_warm_wake_hashes_nothing_and_a_touched_file_once(hub, fetch, hashed):
    first = fetch("acme/a")
    verify(fetch("acme/a", pins=first.pins))
    assert hashed == []
    (first.folder / NAME).touch()
    hub.close()
    for _ in range(2):
        verify(fetch("acme/a", pins=first.pins))
    assert hashed == [SIZE]


def test_an_older_cache_is_used_at_once_and_hashed_later(tmp_path, hub, fetch, hashed):
    first = fetch("acme/a")
    forget_records(tmp_path)
    hub.close()
    second = fetch("acme/a", pins=first.pins)
    assert hashed == []
    verify(second)
    verify(fetch("acme/a", pins=first.pins))
    assert hashed.count(SIZE) == 1


@pytest.mark.parametrize("damage", [truncate, zero])
def test_a_wake_finds_plain_damage_in_an_older_cache(tmp_path, fetch, damage):
    first = fetch("acme/a")
    forget_records(tmp_path)
    damage(first.folder / NAME)
    assert (fetch("acme/a", pins=first.pins).folder / NAME).read_text() == WEIGHTS


@pytest.mark.parametrize("is_older", [False, True])
def test_damage_that_a_wake_cannot_see_is_found_after_it(tmp_path, fetch, is_older):
    first = fetch("acme/a")
    time.sleep(0.02)  # Timestamps are coarse.
    flip_unseen(first.folder / NAME)
    if is_older:
        forget_records(tmp_path)
    with pytest.raises(FatalError, match=f"CacheDamaged: The cached {NAME} of acme/a .* digest"):
        verify(fetch("acme/a", pins=first.pins))
    assert (fetch("acme/a", pins=first.pins).folder / NAME).read_text() == WEIGHTS


def test_a_file_that_looks_untouched_is_hashed_after_a_day(fetch, hashed, monkeypatch):
    replica, tomorrow = fetch("acme/a"), time.time() + 25 * 3600
    with closing(Verifier(replica.cache)) as verifier:
        verifier.verify()
        monkeypatch.setattr(time, "time", lambda: tomorrow)
        verifier.verify()
        verifier.verify()
    assert hashed.count(SIZE) == 1


@pytest.mark.parametrize("had_opened", [True, False])
def test_a_replica_stops_though_another_has_mended_its_file(fetch, had_opened):
    running = fetch("acme/a")
    with closing(Verifier(running.cache)) as verifier, (running.folder / NAME).open("rb"):
        if had_opened:
            verifier.verify()
        flip(running.folder / NAME)
        fetch("acme/a")
        with pytest.raises(FatalError, match="CacheDamaged"):
            verifier.verify()
    assert (running.folder / NAME).read_text() == WEIGHTS


def test_a_replica_goes_on_if_its_cache_is_only_deleted(tmp_path, fetch, hashed):
    with closing(Verifier(fetch("acme/a").cache)) as verifier:
        verifier.verify()
        shutil.rmtree(tmp_path / "cache")
        verifier.verify()
        verifier.verify()
    assert hashed.count(SIZE) <= 1


def test_a_mapped_artifact_that_is_written_to_stops_the_replica(fetch):
    replica = fetch("acme/a")
    path = (artifacts := ArtifactCache(replica.cache)).path(replica.folder, "weights-1.bin")
    path.write_text(WEIGHTS)
    os.utime(path, (1, 1))
    artifacts.note_mapped(path, path.stat())
    verify(replica)
    zero(path)
    with pytest.raises(FatalError, match=r"CacheDamaged: The cached weights-1\.bin"):
        verify(replica)


def test_an_edit_in_the_users_cache_is_replaced_but_not_lost(tmp_path, hub, fetch):
    theirs = snapshot_download("acme/a", cache_dir=tmp_path / "own", endpoint=hub.url)
    Path(theirs, "config.json").write_text("{}")
    hub.requests.clear()
    fetch("acme/a", user_hub_cache=tmp_path / "own")
    assert hub.downloads == ["config.json"]
    assert [each.read_text() for each in tmp_path.glob("cache/**/replaced/*")] == ["{}"]


def test_nor_is_a_large_file_there(tmp_path, fetch, monkeypatch):
    monkeypatch.setattr(cached_file, "_SMALL_BYTES", 10)
    flip(path := fetch("acme/a", user_hub_cache=tmp_path / "own").folder / NAME)
    edited = path.read_text()
    fetch("acme/a", user_hub_cache=tmp_path / "own")
    assert path.read_text() == WEIGHTS
    assert [each.read_text() for each in tmp_path.glob("cache/**/replaced/*")] == [edited]


def test_another_commit_with_the_same_files_is_no_damage(tmp_path, hub, fetch):
    running = fetch("acme/a", user_hub_cache=tmp_path / "own")
    hub.publish("acme/a", tmp_path / "source")
    assert fetch("acme/a", user_hub_cache=tmp_path / "own").commit != running.commit
    verify(running)


def test_damage_stops_a_replica_even_if_the_file_cannot_be_removed(fetch, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    flip((replica := fetch("acme/a")).folder / NAME)
    monkeypatch.setattr(Path, "unlink", refuse)
    with pytest.raises(FatalError, match="CacheDamaged"):
        verify(replica)


class Reader(base.ModelBackend):
    async def _serve(self):
        self.folder = (await asyncio.to_thread(self._store.fetch, "acme/a", None)).folder
        if (self.folder / "tokenizer.json").read_text() != "{}":
            raise unsupported_model("Add a tokenizer.json to it.")
        model = LoadedModel(name="a", task=Task.EMBED, context_length=1)
        self._mark_ready(Info(engine="reader", model=model, capacity=1, is_batched=False))
        await asyncio.Event().wait()


def start(tmp_path):
    backend = Reader(RuntimeSettings(model="acme/a"), ModelCache(tmp_path / "cache"), pins={})
    return backend, asyncio.create_task(backend.run(asyncio.Event(), drain_seconds=0))


async def test_a_ready_replica_does_not_stay_so_with_wrong_weights(tmp_path, fetch, monkeypatch):
    monkeypatch.setattr(base, "_VERIFY_INTERVAL_S", 0.01)
    backend, running = start(tmp_path)
    await backend.is_past_loading.wait()
    zero(backend.folder / NAME)
    with pytest.raises(FatalError, match="CacheDamaged"):
        await running
    assert (backend.state.stage, (backend.folder / NAME).exists()) == ("draining", False)
    backend._cache.close()


async def test_a_failure_to_load_is_blamed_on_damage_if_there_is_any(tmp_path, fetch):
    flip_unseen(fetch("acme/a").folder / "tokenizer.json")
    backend, running = start(tmp_path)
    with pytest.raises(FatalError, match=r"CacheDamaged: The cached tokenizer\.json"):
        await running
    backend._cache.close()
