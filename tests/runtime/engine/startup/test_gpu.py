"""A start with `gpus`. Without a GPU, the CPU takes its place."""

import asyncio
import json
import os
import shutil
import weakref
from contextlib import closing
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch

from tests.runtime.engine import checkpoints
from tests.runtime.engine.checkpoints import edit_config, schedule
from tests.runtime.engine.models.published import needs_pinned_transformers
from tests.runtime.engine.ops.triton.compiler import variants
from tests.runtime.engine.ops.triton.launches import H100, recorded
from tests.runtime.serving import ask, ids_of, serving
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.backends.builtin import async_engine, warmup
from wakeful_runtime.engine.loader.checkpoint import MappedFiles, map_tensors
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.triton import kernel_cache
from wakeful_runtime.engine.runners import cuda_graphs
from wakeful_runtime.engine.startup import gpu
from wakeful_runtime.engine.startup.loading import load
from wakeful_runtime.model_store.artifact_cache import ArtifactCache
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.store import ModelStore
from wakeful_runtime.tuning import Tuning

pytestmark = pytest.mark.slow

# For four sequences, and for short prompts.
EVERY_SIZE = [1, 2, 4, 8, 16]


@pytest.fixture
def card(device, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "_MAX_MISSES", 64)
    if device.type == "cpu":
        monkeypatch.setattr(gpu, "_DEVICE", device)
        monkeypatch.setattr(gpu, "prepare_gpu", lambda: None)
        monkeypatch.setattr(cuda, "require_gpus", lambda _: None)
        monkeypatch.setattr(cuda, "init_device", lambda *_: device)
    return device


@pytest.fixture
def start(card, tmp_path, monkeypatch):
    """Starts a new replica on one model cache, and lets it write its artifacts."""
    numbers = count()

    def start(folder, tuning=None, max_bytes=None, **settings):
        (workspace := tmp_path / f"replica-{next(numbers)}").mkdir()
        monkeypatch.setenv("WAKEFUL_GPU_WORKSPACE", str(workspace))
        monkeypatch.setenv("TRITON_CACHE_DIR", str(workspace / "triton"))
        with closing(ModelCache(tmp_path / "cache", max_bytes=max_bytes)) as cache:
            fields = {"capacity": 4, "prefill_tokens": 32, "kv_cache_tokens": 512} | (tuning or {})
            loaded = load(
                RuntimeSettings(model=str(folder), gpus=1, **settings),
                ModelStore(cache, {}),
                Tuning(threads=1, artifact_cache=(artifacts := ArtifactCache(cache)), **fields),
            )
            artifacts.flush()
        return loaded

    return start


def graph_sizes(loaded):
    return sorted(size.num_rows for size in loaded.engine._runner._graphs._graphs)


def archives(tmp_path):
    return list(tmp_path.glob("cache/models/*/kernels-*.zip"))


async def test_a_first_start_does_everything_and_a_wake_leaves_graphs_for_idle_time(
    start, tiny, tmp_path, monkeypatch
):
    first = start(tiny("llama"), {"keeps_weights": False})
    assert graph_sizes(first) == EVERY_SIZE
    (archive,) = archives(tmp_path)
    reserved = json.loads(archive.with_suffix(".json").read_text())
    assert reserved == {archive.name: archive.stat().st_size}
    written = archive.stat().st_ino
    woken = start(tiny("llama"))
    assert (graph_sizes(woken), archive.stat().st_ino) == ([4], written)

    monkeypatch.setattr(async_engine, "_IDLE_AFTER_S", 0)
    request = {"prompt": [5, 6, 7], "max_tokens": 8, "sampling": {"temperature": 0}}
    async with serving(first.engine, first.preprocessor) as service:
        expected = ids_of(await ask(service, **request))
    async with serving(woken.engine, woken.preprocessor) as service, asyncio.timeout(60):
        while len(woken.engine._runner._graphs._graphs) < 3:
            await asyncio.sleep(0.01)
        assert ids_of(await ask(service, **request)) == expected


def test_other_settings_add_their_kernels_to_the_archive(start, tiny, tmp_path):
    start(tiny("llama"))
    assert graph_sizes(start(tiny("llama"), {"capacity": 2})) == EVERY_SIZE
    assert graph_sizes(start(tiny("llama"))) == [4]
    assert len(archives(tmp_path)) == 1


def test_two_caches_of_one_size_have_kernels_of_their_own(start, tiny):
    start(tiny("llama"), kv_cache_dtype="fp8_e4m3")
    assert graph_sizes(start(tiny("llama"), kv_cache_dtype="fp8_e5m2")) == EVERY_SIZE


def test_a_damaged_archive_is_made_again(start, tiny, tmp_path, caplog):
    start(tiny("llama"))
    archives(tmp_path)[0].write_text("damaged")
    assert graph_sizes(start(tiny("llama"))) == EVERY_SIZE
    assert "Compiling again, since" in caplog.text
    assert kernel_cache.unpack(archives(tmp_path)[0])


def test_a_full_cache_keeps_no_kernels(start, tiny, tmp_path, caplog):
    start(tiny("llama"), max_bytes=10)
    assert not archives(tmp_path)
    assert "Each start makes its kernels anew: the cache has no" in caplog.text


def test_a_fallback_reaches_the_status_of_its_own_start_only(start, tiny, monkeypatch):
    def refuse(_):
        raise RuntimeError("it is not permitted")

    fall_back = cuda.fall_back
    monkeypatch.setattr(cuda, "fall_back", lambda _, *x: fall_back(torch.device("cuda"), *x))
    with monkeypatch.context() as patch:
        patch.setattr(cuda, "graph_capturer", lambda _: refuse)
        status = start(tiny("llama")).info.model.model_dump()
    assert status["fallbacks"][-1].endswith(
        "cannot be used here (it is not permitted), so all steps are launched from Python, which"
        " is slower."
    )
    assert not any("graph" in each for each in start(tiny("llama")).info.model.fallbacks)


MODELS = {
    "int4": ("qwen3", {}, "int4"),
    "experts": ("mixtral", {"hidden_act": "silu"}, None),
    "transformers' layers": ("gpt2", {}, "int8"),
}


@pytest.mark.parametrize("device", ["simulated"], indirect=True)
@pytest.mark.parametrize(("family", "fields", "quantize"), MODELS.values(), ids=list(MODELS))
def test_no_step_launches_a_kernel_that_the_first_start_did_not(
    start, tiny, monkeypatch, family, fields, quantize
):
    # Launches are only recorded, so there are no results to compare.
    monkeypatch.setattr(cuda, "check_close", lambda *_: None)
    monkeypatch.setattr("wakeful_runtime.engine.runners.torch.can_sample_on", lambda *_: False)
    folder, random = tiny(family, **fields), np.random.default_rng(0)
    tuning = {"capacity": 20, "prefill_tokens": 300}
    with recorded() as launches:
        runner = start(folder, tuning, dtype="float16", quantize=quantize).engine._runner
        compiled = variants(launches, H100)
        launches.clear()
        for _ in range(25):
            counts = [1] * random.integers(0, 15) + [4] * random.integers(0, 3)
            counts += random.integers(1, 90, random.integers(not counts, 4)).tolist()
            steps = (
                schedule(runner, n, [7] * count, int(random.integers(30)), range(8), logits)
                for n, count in enumerate(counts)
                for logits in [min(count, int(random.choice([1, 1, 0, 30])))]
            )
            runner.forward([*steps])
    assert {each.name for each in launches} >= {"_attend", "_matmul"}
    assert [x.name for key, x in variants(launches, H100).items() if key not in compiled] == []


@pytest.mark.parametrize(
    "task",
    [pytest.param("generate", marks=needs_pinned_transformers("runs nothing unbatched")), "embed"],
)
def test_models_without_a_paged_cache_keep_their_kernels_too(start, tiny, tmp_path, task):
    folder = shutil.copytree(tiny("llama"), tmp_path / "model")
    if task == "embed":
        edit_config(folder, architectures=["LlamaModel"])
    # Such a RoPE cannot be batched.
    scaling = {"rope_scaling": {"type": "dynamic", "factor": 2}} if task == "generate" else {}
    model = start(folder, quantize="int8", **scaling).info.model
    assert task == "embed" or model.execution_path == "unbatched"
    assert (model.task, model.quantization, len(archives(tmp_path))) == (task, "int8", 1)


READ_AHEAD = {
    "the page cache holds it all": (1 << 30, None, True),
    "it would push itself out": (1 << 10, None, False),
    "the weight cache may replace it": (1 << 30, "int8", False),
}


@pytest.mark.parametrize("device", ["simulated"], indirect=True)
@pytest.mark.parametrize(
    ("limit", "quantize", "is_read"), READ_AHEAD.values(), ids=list(READ_AHEAD)
)
def test_the_disk_runs_ahead_of_the_copies(card, tiny, monkeypatch, limit, quantize, is_read):
    memory, reads = SimpleNamespace(available=1 << 40, limit=limit), []
    monkeypatch.setattr("wakeful_runtime.engine.runners.load.read_memory", lambda: memory)
    monkeypatch.setattr(MappedFiles, "read_ahead", lambda _, arrays: reads.extend(arrays))
    checkpoints.load(tiny("llama"), gpus=1, quantize=quantize)
    assert len(reads) == (len(map_tensors(tiny("llama"))) if is_read else 0)


async def test_a_standby_runs_its_dummy_model_on_the_gpu_and_frees_it(
    card, tmp_path, monkeypatch, caplog
):
    runners, warm_up = [], gpu.GpuStartup.warm_up
    monkeypatch.setattr(
        gpu.GpuStartup,
        "warm_up",
        lambda self, own, *rest: runners.append(weakref.ref(own[0])) or warm_up(self, own, *rest),
    )
    standby = warmup.Warmup(ModelCache(tmp_path), 1, 2, wants_transformers=False, tokenizer_bytes=0)
    with patch.dict(os.environ):
        await standby(is_assigned := asyncio.Event(), is_assigned.set)
    assert "A warm-up step failed" not in caplog.text
    assert [runner() for runner in runners] == [None]
