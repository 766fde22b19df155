"""Real runners: a replica that restores a prefix has the logits of the one that computed it."""

from contextlib import nullcontext
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from tests.runtime.engine.kv_cache.persistent.replicas import new_folder, persisting, settle
from tests.runtime.engine.models.engines import Served, allocated
from tests.runtime.engine.models.harness import LONG_PROMPT
from tests.runtime.engine.models.hybrids import QWEN3_5
from tests.runtime.engine.models.published import TINY, Checkpoint
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.ops.torch import pool_memory
from wakeful_runtime.engine.runners.load import load_runner

pytestmark = pytest.mark.slow

WINDOWS = TINY | {"head_dim": 16, "sliding_window": 20, "num_hidden_layers": 3}
WINDOWS |= {"layer_types": ["sliding_attention", "sliding_attention", "full_attention"]}
MAMBA = {"mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 32, "attn_layer_indices": [1]}
CHECKPOINTS = {
    "full attention": Checkpoint("llama", TINY),
    "sliding windows": Checkpoint("gemma3_text", WINDOWS),
    "layers of two sizes": Checkpoint(
        "gemma4_text",
        WINDOWS | {"global_head_dim": 32, "hidden_size_per_layer_input": 0},
        is_resaved=True,
    ),
    "recurrent state": QWEN3_5,
    "transformers' layers": Checkpoint("bamba", TINY | MAMBA),
}
RESTORED = len(LONG_PROMPT) // 16 * 16


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    written = {}

    def model(name):
        if name not in written:
            written[name] = CHECKPOINTS[name].write(tmp_path_factory.mktemp("model")).folder
        return written[name]

    return model


def serve_once(folder, cache, **settings):
    runner = load_runner(folder, RuntimeSettings(model=str(folder), **settings), threads=1)
    transfers = persisting(allocated(runner), cache, folder, **settings)
    served = Served(runner, chunks=(512, 512), transfers=transfers)
    (completion,) = served.complete([LONG_PROMPT], 3)
    settle(served.engine)
    return completion


def check_restored(folder, cache, tolerance, **settings):
    computed, restored = (serve_once(folder, cache, **settings) for _ in range(2))
    assert (computed.cached_tokens, restored.cached_tokens) == (0, RESTORED)
    np.testing.assert_allclose(restored.logits, computed.logits, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kernels", ["native", "torch"])
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_every_kind_of_cache_comes_back(model, tmp_path, monkeypatch, name, kernels):
    monkeypatch.setenv("WAKEFUL_KERNELS", kernels)
    is_exact = kernels == "native" and name != "transformers' layers"
    check_restored(model(name), new_folder(tmp_path), 0 if is_exact else 5e-4)


def test_an_fp8_cache_and_states_on_the_device(model, tmp_path, gpus):
    settings = {"gpus": gpus, "dtype": "float16", "kv_cache_dtype": "fp8"}
    check_restored(model("recurrent state"), new_folder(tmp_path), 0.1, **settings)


def test_other_numerics_share_nothing(model, tmp_path, monkeypatch):
    folder, cache = model("full attention"), new_folder(tmp_path)
    rope = {"rope_scaling": {"type": "linear", "factor": 2}}
    monkeypatch.setenv("WAKEFUL_KERNELS", "torch")
    for settings in {}, {"quantize": "int8"}, {"dtype": "float16"}, {"dtype": "bfloat16"}, rope:
        assert serve_once(folder, cache, **settings).cached_tokens == 0
    monkeypatch.setenv("WAKEFUL_KERNELS", "native")
    assert [serve_once(folder, cache).cached_tokens for _ in range(2)] == [0, RESTORED]
    next(folder.glob("*.safetensors")).touch()  # as when a damaged file is fetched again
    assert serve_once(folder, cache).cached_tokens == 0


def test_the_copies_of_a_gpu_have_the_hosts_layout_and_wait_for_the_steps(monkeypatch):
    """The streams are stand-ins, so this shows the order of the calls and not their effect."""
    monkeypatch.setattr(pool_memory.torch, "cuda", cuda := MagicMock())
    pools = [torch.randint(256, (9, width), dtype=torch.uint8) for width in (8, 24)]
    host, device = pool_memory.pool_memory(pools), pool_memory.CudaMemory(pools)
    expected, actual = np.zeros((2, 3 * device.block_bytes), np.uint8)
    host.read([5, 1, 2], expected, None)
    device.read([5, 1, 2], actual, fence := device.fence())
    np.testing.assert_array_equal(actual, expected)
    assert [call[0] for call in cuda.Stream().mock_calls] == ["wait_event", "synchronize"]
    cuda.Stream().wait_event.assert_called_with(cuda.current_stream().record_event())

    before = [each.clone() for each in pools]
    device.write([7, 0], actual, slice(1, 3), fence, nullcontext(False))
    assert all(map(torch.equal, pools, before))
    device.write([7, 0], actual, slice(1, 3), fence, nullcontext(True))
    assert all(
        torch.equal(new[[7, 0]], old[[1, 2]]) for new, old in zip(pools, before, strict=True)
    )
