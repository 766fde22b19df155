"""Engines that share a folder, as the replicas of one endpoint do."""

import time

import numpy as np

from tests.runtime.engine.fakes import BLOCK_SIZE, make_engine
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.kv_cache.memory import HostMemory, KVMemory
from wakeful_runtime.engine.kv_cache.persistent.worker import TransferWorker
from wakeful_runtime.engine.startup.prefix_cache import start_transfers
from wakeful_runtime.model_store.download import StoredModel
from wakeful_runtime.model_store.prefix_cache import PrefixCacheFolder


def new_folder(path, **bounds):
    folder = PrefixCacheFolder(path, **{"ttl_s": 3600} | bounds)
    folder.create()
    return folder


def persisting(runner, folder, model_folder, **settings):
    """The `transfers` of a real runner that has allocated its blocks."""
    stored = StoredModel(model_folder, None, "identity")
    settings = RuntimeSettings(model=str(model_folder), **settings)
    return start_transfers(runner, None, folder, settings, stored=stored, threads=1)


def settle(engine):
    """Waits for every save, as an idle replica does."""
    persistent, deadline = engine.scheduler.persistent, time.monotonic() + 30
    while persistent.is_busy:
        assert time.monotonic() < deadline
        persistent.poll(1)


class _InArray:
    """A fake runner's slots, in memory that can be copied."""

    def __init__(self, *shape):
        self.array = np.full(shape, -1, np.int64)

    def __setitem__(self, index, value):
        self.array[index] = value

    def __getitem__(self, index):
        value = self.array[index].tolist()
        return tuple(value) if isinstance(value, list) else value

    get = __getitem__


class Replicas:
    """Each has a fake runner with empty memory. A number stands for the same prefix in all."""

    def __init__(self, folder, new_runner):
        self.folder, self._new_runner = folder, new_runner
        self._prefixes = {}, []
        self.runners = []

    def start(self, *, blocks=400, states=24, key="model", **options):
        self.runners.append(runner := self._new_runner())
        states = states if runner.info.state_bytes else 0
        runner._prefix_ids, runner._prefixes = self._prefixes
        runner._slots, runner.state_slots = _InArray(blocks, BLOCK_SIZE, 2), _InArray(states)
        pools = HostMemory([runner._slots.array]), HostMemory([runner.state_slots.array[:, None]])
        worker = TransferWorker(KVMemory("fake", *pools), self.folder, lambda: key, load_threads=2)
        return make_engine(runner, blocks=blocks, state_count=states, transfers=worker, **options)

    @property
    def files(self):
        return sorted(self.folder.files.iterdir(), key=lambda each: -each.stat().st_mtime_ns)
