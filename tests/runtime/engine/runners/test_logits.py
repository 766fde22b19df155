"""Every path gives transformers' logits, however the work is cut up."""

import shutil

import numpy as np
import pytest
import torch
import transformers

from tests.runtime.engine.checkpoints import edit_config, load, schedule
from tests.runtime.engine.reference import (
    BATCHED,
    LLAMA3,
    TEXTS,
    UNBATCHED,
    check_batched,
    reference,
)
from tests.tiny_models import FAMILIES
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.runner import ScheduledTokens
from wakeful_runtime.engine.runners.cpu import CpuModelRunner
from wakeful_runtime.engine.runners.transformers.batched import TransformersRunner
from wakeful_runtime.engine.runners.transformers.kernel_weight import KernelWeight
from wakeful_runtime.engine.runners.transformers.unbatched import UnbatchedRunner

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("path", "family", "overrides"), BATCHED.values(), ids=list(BATCHED))
def test_batched_families(tiny, monkeypatch, path, family, overrides):
    monkeypatch.delattr(KernelWeight, "dense")  # A layer that misses the kernels then fails.
    folder = tiny(family, **overrides)
    runner = load(folder)
    assert (type(runner), runner.info.is_batched) == (path, True)
    check_batched(runner, reference(folder))


@pytest.mark.parametrize(("family", "overrides"), UNBATCHED.values(), ids=list(UNBATCHED))
def test_unbatched_families(tiny, family, overrides):
    folder = tiny(family, **overrides)
    runner, logits = load(folder), reference(folder)
    assert (type(runner), runner.info.is_batched) == (UnbatchedRunner, False)
    assert runner.info.is_encoder_decoder == (family == "t5")
    prompts, answer = [TEXTS[0][:30], TEXTS[1][:5]], TEXTS[2][:5]
    for done in range(len(answer)):
        scheduled = [
            ScheduledTokens(n, answer[done - 1 : done], len(prompt) + done - 1, [], 1)
            if done
            else ScheduledTokens(n, prompt, 0, [], 1)
            for n, prompt in enumerate(prompts)
        ]
        expected = [logits(prompt, answer[:done])[-1] for prompt in prompts]
        np.testing.assert_allclose(runner.forward(scheduled), expected, atol=2e-4)
    np.testing.assert_allclose(
        runner.forward(scheduled), expected, atol=2e-4, err_msg="a step redone"
    )
    runner.release(0)
    with pytest.raises(ValueError, match="sequence 0"):
        runner.forward([ScheduledTokens(0, [5], 34, [], 1)])


@pytest.mark.parametrize("quantize", [None, pytest.param("int4", marks=pytest.mark.slow)])
def test_batch_mates_and_chunks_change_no_bit_in_a_native_model(tiny, quantize):
    runner, (text, other, _) = load(tiny("mistral"), quantize=quantize), TEXTS
    whole = runner.forward([ScheduledTokens(0, text[:40], 0, [range(3)], 40)]).copy()
    for n in range(40):
        mate = ScheduledTokens(1, other[: n + 1], 0, [range(3, 6)], 1)
        logits = runner.forward([mate, ScheduledTokens(2, text[n : n + 1], n, [range(6, 9)], 1)])
        np.testing.assert_array_equal(logits[1], whole[n])


@pytest.mark.slow
def test_baseline_kernels(tiny, monkeypatch):
    monkeypatch.setenv("WAKEFUL_KERNELS", "baseline")
    check_batched(load(tiny("qwen3")), reference(tiny("qwen3")))


@pytest.mark.slow
def test_many_rows_go_to_torch_where_it_wins(tiny, monkeypatch):
    asked = []
    monkeypatch.setattr(Target, "prefers_torch", lambda _, *case: asked.append(case) or case[1] > 8)
    folder = tiny("gpt_neox", dtype="bfloat16")
    check_batched(load(folder), reference(folder), tolerance=0.15)
    assert ("bfloat16", 21) in asked


def test_a_config_as_older_releases_wrote_it(tiny, tmp_path):
    folder = shutil.copytree(tiny("llama"), tmp_path / "model")
    scaling = LLAMA3 | {"rope_type": "llama3"}
    edit_config(folder, without=["rope_parameters", "head_dim"], rope_scaling=scaling)
    runner = load(folder)
    assert type(runner) is CpuModelRunner
    check_batched(runner, reference(folder))


FILES = {"shards": CpuModelRunner, "a .bin file": TransformersRunner}


@pytest.mark.parametrize(("kind", "path"), FILES.items(), ids=list(FILES))
def test_weights_in_other_files(tiny, tmp_path, kind, path):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny("llama"))
    if kind == "shards":
        model.save_pretrained(tmp_path, max_shard_size="100KB")
    else:
        model.config.save_pretrained(tmp_path)
        torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert not (tmp_path / "model.safetensors").exists()
    runner = load(tmp_path)
    assert type(runner) is path
    check_batched(runner, reference(tiny("llama")))


# The checkpoint's type, the settings, the type and quantization that run, the error and the size.
# Where a processor rounds inputs to bfloat16, that alone can send a token to another expert.
PRECISIONS = {
    "bfloat16 as stored": ("bfloat16", {}, "bfloat16", None, 0.1, 1),
    "float16 as stored": ("float16", {}, "float16", None, 0.03, 1),
    "widened": ("bfloat16", {"dtype": "float32"}, "float32", None, 1e-4, 1),
    "narrowed": ("float32", {"dtype": "bfloat16"}, "bfloat16", None, 0.1, 1),
    "int8": ("bfloat16", {"quantize": "eetq"}, "bfloat16", "int8", 0.08, 0.66),
    "int4": ("bfloat16", {"quantize": "bitsandbytes-nf4"}, "bfloat16", "int4", 0.6, 0.45),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", PRECISIONS.values(), ids=list(PRECISIONS))
@pytest.mark.parametrize("family", ["qwen2", "gemma3_text", "mixtral", "gpt_neox", "bloom"])
def test_precisions(tiny, family, case):
    stored, settings, dtype, quantization, error, size = case
    # Quantized matrices are padded to multiples of 64, as real ones are already.
    folder, prompt = tiny(family, dtype=stored, intermediate_size=128), TEXTS[0][:40]
    runner, expected = load(folder, **settings), reference(folder)(prompt)[-1]
    (actual,) = runner.forward([schedule(runner, 0, prompt, 0, range(3), 1)])
    assert np.std(actual - expected) < error * np.std(expected)

    info, parameters = runner.info, transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert (info.dtype, info.quantization) == (dtype, quantization)
    original = parameters.num_parameters() * getattr(torch, dtype).itemsize
    assert info.original_weight_bytes == original
    assert 0.3 * original < info.weight_bytes <= size * original


@pytest.mark.parametrize("kernels", ["native", "torch"])
def test_a_model_with_no_weights_but_matrices(tiny, monkeypatch, kernels):
    monkeypatch.setenv("WAKEFUL_KERNELS", kernels)
    monkeypatch.setitem(FAMILIES, "olmo", FAMILIES["qwen2"])
    runner, text = load(tiny("olmo"), quantize="int8"), TEXTS[0][:16]
    logits, expected = (
        runner.forward([ScheduledTokens(0, text, 0, [[0]], 16)]),
        reference(tiny("olmo"))(text),
    )
    assert np.std(np.asarray(logits) - expected) < 0.05 * np.std(expected)
