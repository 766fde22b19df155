"""Starts of a replica over one weight cache."""

import numpy as np

from tests.runtime.engine.checkpoints import allocate, schedule
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.loader import cpu_weights, torch_weights, weight_cache
from wakeful_runtime.engine.ops.cpu.kernels import repack
from wakeful_runtime.engine.runners.load import load_runner
from wakeful_runtime.model_store.artifact_cache import ArtifactCache
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.tuning import Tuning


class Starts:
    """Each call is a start of a replica, over one cache."""

    def __init__(self, root, monkeypatch):
        self.root, self.made = root, 0
        monkeypatch.setattr(weight_cache, "_MIN_CHECKPOINT_BYTES", 0)
        converters = (
            (cpu_weights.CpuWeightFactory, "_from_floats"),
            (repack, "repack"),
            (torch_weights, "quantize"),
        )
        for owner, name in converters:
            monkeypatch.setattr(owner, name, self._counted(getattr(owner, name)))

    @property
    def files(self):
        return sorted(self.root.glob("models/*/weights-*.bin"))

    def __call__(self, folder, *, maps_weights=True, **settings):
        """Its logits and facts, and whether it had to make any matrix."""
        self.made, artifact_cache = 0, ArtifactCache(cache := ModelCache(self.root))
        before, tuning = (
            self.files,
            Tuning(artifact_cache=artifact_cache, maps_weights=maps_weights),
        )
        settings = RuntimeSettings(model=str(folder), **settings)
        runner = load_runner(folder, settings, threads=1, tuning=tuning)
        allocate(runner, 1)
        logits = runner.forward([schedule(runner, 0, [5, 6, 7], 0, [0], 1)])
        assert set(self.files) <= set(before)
        artifact_cache.flush()
        cache.close()
        return np.array(logits).tolist(), runner.info, self.made > 0

    def _counted(self, function):
        def counted(*arguments):
            # A device also quantizes a matrix of its own, to try a kernel.
            self.made += getattr(arguments[1], "shape", None) != (44, 1152)
            return function(*arguments)

        return counted
