"""Adapters give peft's logits on every path, whatever their batch mates have."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.runtime.engine.lora.adapters import (
    ALL,
    ENDS,
    LAST_LAYER,
    TEXTS,
    UNEVEN,
    base_model,
    check_mixed_batch,
    load_with,
    references,
    with_peft,
    write_adapter,
    write_adapters,
)
from tests.tiny_models import VOCAB_SIZE
from wakeful_runtime.engine.runner import ScheduledTokens
from wakeful_runtime.engine.runners.cpu import CpuModelRunner
from wakeful_runtime.engine.runners.transformers.batched import TransformersRunner
from wakeful_runtime.engine.runners.transformers.unbatched import UnbatchedRunner

pytestmark = pytest.mark.slow

ODD = {"hidden_size": 75, "intermediate_size": 601, "head_dim": 22}
ODD |= {"num_attention_heads": 3, "num_key_value_heads": 1}


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


CASES = {
    "Qwen2": (CpuModelRunner, "qwen2", {}, [ALL, UNEVEN, LAST_LAYER, ENDS]),
    "odd widths and a tied head": slow(
        CpuModelRunner,
        "llama",
        ODD,
        [ALL, ENDS, {"target_modules": ["embed_tokens"]}, ENDS | {"ensure_weight_tying": True}],
    ),
    "Gemma 3": (CpuModelRunner, "gemma3_text", {}, [ALL, ENDS]),
    "GPT-2's Conv1D": slow(
        TransformersRunner,
        "gpt2",
        {},
        [ALL, {"target_modules": ["c_attn", "wte", "wpe", "lm_head"]}],
    ),
    "Phi-3's joined projections": slow(
        TransformersRunner, "phi3", {}, [ALL, {"target_modules": ["qkv_proj"]}]
    ),
    "Gemma's scaled embedding": slow(TransformersRunner, "gemma2", {}, [UNEVEN, ENDS]),
    "Mixtral's attention": slow(TransformersRunner, "mixtral", {}, [LAST_LAYER]),
    "Falcon": slow(
        UnbatchedRunner, "falcon", {"alibi": True}, [ALL, {"target_modules": ["dense", "lm_head"]}]
    ),
    "T5": slow(UnbatchedRunner, "t5", {}, [ALL, {"target_modules": ["q", "v"]}]),
}


@pytest.mark.parametrize(("path", "family", "overrides", "kinds"), CASES.values(), ids=list(CASES))
def test_a_mixed_batch(tiny, tmp_path, path, family, overrides, kinds):
    folder = tiny(family, **overrides)
    adapters = write_adapters(tmp_path, folder, kinds)
    runner = load_with(folder, adapters)
    assert (type(runner), runner.info.adapters) == (path, tuple(adapters))
    check_mixed_batch(runner, adapters, references(folder, adapters))


@pytest.mark.slow
@pytest.mark.parametrize(("quantize", "error"), [(None, 0.05), ("int8", 0.06), ("int4", 0.5)])
@pytest.mark.parametrize("family", ["qwen2", "phi3"])
def test_a_base_of_fewer_bits(tiny, tmp_path, family, quantize, error):
    folder, prompt = tiny(family, dtype="bfloat16"), TEXTS[0][:30]
    layers = ["embed_tokens", "o_proj", "down_proj", "lm_head"]
    adapters = write_adapters(tmp_path, folder, [{"target_modules": layers, "lora_alpha": 40}])
    runner, logits = load_with(folder, adapters, quantize=quantize), references(folder, adapters)
    (actual,) = runner.forward([ScheduledTokens(0, prompt, 0, [[0, 1]], 1, adapter="a0")])
    expected = logits("a0", 1.0, prompt)
    assert np.std(actual - expected) < error * np.std(logits(None, 1.0, prompt) - expected)


def test_adapters_count_as_weights_and_change_no_bit_of_their_batch_mates(tiny, tmp_path):
    folder = tiny("qwen2")
    adapters = write_adapters(tmp_path, folder, [ALL, ENDS])
    bare, runner = load_with(folder, {}), load_with(folder, adapters)
    factors = [
        each
        for adapter in adapters.values()
        for name, each in with_peft(base_model(folder), adapter).named_parameters()
        if "lora_" in name
    ]
    assert runner.info.weight_bytes - bare.info.weight_bytes == sum(x.nbytes for x in factors)

    names = [None, "a0", "a1", "a0", None]
    scheduled = [
        ScheduledTokens(n, TEXTS[n][: 2 + n], 0, [[n]], 1, adapter=name)
        for n, name in enumerate(names)
    ]
    together = runner.forward(scheduled).copy()
    for seq, row in zip(scheduled, together, strict=True):
        np.testing.assert_array_equal((runner if seq.adapter else bare).forward([seq])[0], row)


@pytest.mark.parametrize(
    ("family", "settings"),
    [("qwen2", {}), slow("qwen2", {"quantize": "int4", "dtype": "bfloat16"}), slow("gpt2", {})],
)
def test_a_scale_that_overflows_spoils_nothing_for_others(tiny, tmp_path, family, settings):
    runner = load_with(tiny(family), write_adapters(tmp_path, tiny(family), [ALL]), **settings)
    wild = ScheduledTokens(0, TEXTS[0][:16], 0, [[0]], 1, adapter="a0", adapter_scale=1e38)
    mate = ScheduledTokens(1, TEXTS[1][:3], 0, [[1]], 1, adapter="a0")
    (expected,) = runner.forward([mate]).copy()
    spoilt, beside = runner.forward([wild, mate])
    assert not np.isfinite(spoilt).all() or settings  # Integers cannot be NaN.
    np.testing.assert_allclose(beside, expected, atol=1e-4)
    (in_its_block,) = runner.forward([replace(mate, block_tables=[[0]])])
    np.testing.assert_allclose(in_its_block, expected, atol=1e-4)


@pytest.mark.parametrize("family", ["qwen2", "gpt2"])
def test_a_sequence_with_an_unknown_adapter_is_not_run_on_the_base(tiny, family):
    with pytest.raises(ValueError, match="names an adapter"):
        load_with(tiny(family), {}).forward([ScheduledTokens(0, [5], 0, [[0]], 1, adapter="other")])


@pytest.mark.slow
def test_an_adapter_of_the_model_without_its_head(tiny, tmp_path):
    folder, prompt = tiny("qwen2"), TEXTS[0][:9]
    adapter = write_adapter(tmp_path, base_model(folder).model, **UNEVEN | {"rank_pattern": {}})
    runner = load_with(folder, {"a": adapter})
    runner.forward([ScheduledTokens(0, prompt, 0, [[0]], 0, num_hidden_states=9, adapter="a")])
    expected = with_peft(base_model(folder).model, adapter)(torch.tensor([prompt]))
    np.testing.assert_allclose(
        runner.hidden_states(), expected.last_hidden_state[0].detach(), atol=2e-4
    )


@pytest.mark.slow
def test_a_native_model_needs_no_torch_for_an_adapter(tiny, tmp_path):
    program = """
import sys
from pathlib import Path
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.runners.load import load_runner
from wakeful_runtime.engine.runner import ScheduledTokens
runner = load_runner(Path(sys.argv[1]), RuntimeSettings(model="m"), threads=1)
runner.add_adapter("a", Path(sys.argv[2]))
runner.allocate(1)
print(runner.forward([ScheduledTokens(0, [5], 0, [[0]], 1, adapter="a")]).shape)
print({"torch", "transformers", "peft"} & set(sys.modules))
"""
    adapter = write_adapter(tmp_path, base_model(tiny("qwen2")), **ALL)
    command = [sys.executable, "-c", program, tiny("qwen2"), adapter]
    assert subprocess.check_output(command, text=True) == f"(1, {VOCAB_SIZE})\nset()\n"
