"""`kvCacheDtype` halves the KV cache, at a small cost in precision, or says why it cannot."""

import shutil
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.runtime.engine.checkpoints import load, schedule
from tests.runtime.engine.ops.triton.interpreter import interpreted
from tests.runtime.engine.ops.triton.launches import A100
from tests.runtime.engine.reference import TEXTS
from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.status import Task
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.pooling.loading import check_encoder, load_encoder
from wakeful_runtime.tuning import Tuning

pytestmark = pytest.mark.slow

# The type of the cache, and the bounds of the logits' error.
TYPES = {"fp8": (torch.float8_e4m3fn, 0.002, 0.1), "fp8_e5m2": (torch.float8_e5m2, 0.004, 0.2)}


def logits_of(runner):
    """Of a prompt's last tokens, and of a step of decoding."""
    steps = (TEXTS[0][:20], 0, [2, 1], 4), (TEXTS[0][20:21], 20, [2, 1], 1)
    return np.concatenate([np.array(runner.forward([schedule(runner, 0, *x)])) for x in steps])


def error(actual, expected):
    return np.std(actual - expected) / np.std(expected)


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("family", ["llama", "gpt2"], ids=["native", "transformers' layers"])
def test_a_block_takes_half_the_memory(tiny, gpus, fallbacks, family, name):
    dtype, least, most = TYPES[name]
    plain, small = (
        load(tiny(family), gpus=gpus, dtype="float16", kv_cache_dtype=x) for x in ("auto", name)
    )
    assert {page.dtype for page in small.kv_cache.pages} == {dtype}
    assert 2 * small.info.block_bytes == plain.info.block_bytes
    assert small.info.block_bytes == sum(page[0].nbytes for page in small.kv_cache.pages)
    assert least < error(logits_of(small), logits_of(plain)) < most
    assert not fallbacks()


def test_the_kernels_of_a_card_without_e4m3_agree_with_the_reference(tiny, simulated):
    results = []
    for kernels in (interpreted("attention", card=A100), nullcontext()):
        with kernels:
            results.append(logits_of(load(tiny("llama"), kv_cache_dtype="fp8")))
    assert 0 < error(*results) < 0.002


def test_the_cpu_kernels_refuse_it_before_any_download():
    with pytest.raises(FatalError, match="InvalidSpec: kvCacheDtype: fp8 needs a GPU"):
        LoadOptions.of({}, RuntimeSettings(model="a/b", kv_cache_dtype="fp8"))


def test_models_without_a_paged_cache_start_and_say_so(tiny, simulated, caplog):
    folder, scaling = tiny("llama"), {"type": "dynamic", "factor": 2}
    assert not load(folder, kv_cache_dtype="fp8", rope_scaling=scaling).info.is_batched
    assert "(the model runs unbatched), so kvCacheDtype has no effect" in caplog.text
    settings = RuntimeSettings(model=str(folder), kv_cache_dtype="fp8")
    check_encoder(folder, {}, Task.EMBED, settings)
    load_encoder(folder, Task.EMBED, settings, threads=1, tuning=Tuning())
    assert "(the model generates no text), so kvCacheDtype has no effect" in caplog.text


def test_a_checkpoint_s_scales_are_reported_as_unused(tiny, simulated, tmp_path, fallbacks):
    path = shutil.copytree(tiny("llama"), tmp_path / "model") / "model.safetensors"
    scales = {f"model.layers.0.self_attn.{x}_scale": torch.tensor(0.1) for x in "kv"}
    save_file({name: x.clone() for name, x in load_file(path).items()} | scales, path)
    load(path.parent)
    assert not fallbacks()
    load(path.parent, kv_cache_dtype="fp8")
    assert fallbacks() == ["The checkpoint's k_scale and v_scale"]
