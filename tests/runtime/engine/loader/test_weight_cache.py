"""Weights that a load had to make, at the next load."""

import os
import shutil

import numpy as np
import pytest

from tests.tiny_quantized import write_quantized
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.loader import cpu_weights as weights
from wakeful_runtime.engine.loader import weight_cache as kept
from wakeful_runtime.engine.ops.torch import linear
from wakeful_runtime.engine.runner import ScheduledTokens
from wakeful_runtime.engine.runners.load import load_runner
from wakeful_runtime.model_store.artifact_cache import ArtifactCache
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.tuning import Tuning

pytestmark = pytest.mark.slow


class Starts:
    """Each call is a start of a replica, over one cache."""

    def __init__(self, root, monkeypatch):
        self.root, self.made = root, 0
        monkeypatch.setattr(kept, "_LEAST_BYTES", 0)
        makers = (weights.WeightMaker, "_from_floats"), (weights, "repack"), (linear, "_by_slices")
        for owner, name in makers:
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
        runner.allocate(1)
        logits = runner.forward(
            [ScheduledTokens(0, [5, 6, 7], start=0, block_tables=[[0]], num_logits=1)]
        )
        assert self.files == before
        artifact_cache.flush()
        cache.close()
        return np.array(logits).tolist(), runner.info, self.made > 0

    def _counted(self, function):
        def counted(*arguments):
            # A device also quantizes a matrix of its own, to try a kernel.
            self.made += getattr(arguments[1], "shape", None) != (44, 1152)
            return function(*arguments)

        return counted


@pytest.fixture
def start(tmp_path, monkeypatch):
    return Starts(tmp_path / "cache", monkeypatch)


def test_each_kind_of_weights_is_made_once_and_is_the_same_after(start, tiny, tmp_path):
    gptq, _ = write_quantized(tiny("llama"), tmp_path / "gptq", "gptq", desc_act=True)
    cases = [
        (tiny("llama"), {"quantize": "int8"}),
        (tiny("llama"), {"quantize": "int4"}),
        (tiny("llama"), {"dtype": "bfloat16"}),
        (gptq, {}),
        (tiny("mixtral"), {"quantize": "int8"}),
    ]
    firsts = [start(folder, **settings) for folder, settings in cases]
    assert all(has_made for *_, has_made in firsts)
    for (folder, settings), (logits, info, _) in zip(cases, firsts, strict=True):
        assert start(folder, **settings) == (logits, info, False)
    assert start(gptq, maps_weights=False) == (*firsts[3][:2], False)
    assert not start(tiny("llama"))[2]
    assert len(start.files) == len(cases)


DAMAGES = {
    "emptied": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "a lost block": lambda content: content[:4096] + bytes(4096) + content[8192:],
    "a flipped bit": lambda content: content[:999] + bytes([content[999] ^ 4]) + content[1000:],
    "in its index": lambda content: content.replace(b'"offset": 0,', b'"offset": 8,'),
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_file_is_made_anew(start, tiny, damage, caplog):
    first = start(tiny("llama"), quantize="int8")
    [file] = start.files
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    assert start(tiny("llama"), quantize="int8") == first
    assert "cannot be used" in caplog.text
    assert file.read_bytes() == whole


def test_other_weights_or_other_code_replace_the_file(start, tiny, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny("llama"), tmp_path / "model")
    logits, *_ = start(folder, quantize="int8")
    before = (file := folder / "model.safetensors").stat()
    file.write_bytes((tiny("llama", seed=1) / file.name).read_bytes())
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert start(folder, quantize="int8")[0] != logits
    monkeypatch.setattr(kept, "code_digest", lambda: "a new release")
    assert [start(folder, quantize="int8")[2] for _ in range(2)] == [True, False]
    assert len(start.files) == 1


def test_a_cache_that_cannot_be_written_costs_only_time(start, tiny):
    start.root.write_text("not a folder")
    first = start(tiny("llama"), quantize="int8")
    assert start(tiny("llama"), quantize="int8") == first
