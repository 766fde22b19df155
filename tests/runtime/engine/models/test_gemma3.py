"""Gemma 3 as it is published: in the older config format, and inside its multimodal wrapper."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.runtime.engine.checkpoints import edit_config, load, schedule
from tests.runtime.engine.models.harness import TINY, Checkpoint, LogitsTests
from tests.runtime.engine.models.steps import check_image_span
from tests.runtime.engine.reference import TEXTS, check_batched, reference
from wakeful_runtime.engine.runner import ImageEmbeddings
from wakeful_runtime.engine.runners.cpu import CpuModelRunner

pytestmark = pytest.mark.slow

OLDER_FIELDS = {"rope_theta": 900, "rope_local_base_freq": 50, "sliding_window_pattern": 2}
OLDER_FIELDS |= {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2, "image_size": 8, "patch_size": 4}


@pytest.fixture(scope="module")
def older(tiny, tmp_path_factory):
    folder = shutil.copytree(tiny("gemma3_text"), tmp_path_factory.mktemp("older") / "model")
    newer = ["rope_parameters", "layer_types", "_sliding_window_pattern"]
    edit_config(folder, without=newer, **OLDER_FIELDS)
    return folder


@pytest.fixture(scope="module")
def multimodal(older, tmp_path_factory):
    """As the 4B model's, its `text_config` leaves out the fields that have their defaults."""
    folder = shutil.copytree(older, tmp_path_factory.mktemp("multimodal") / "model")
    text = json.loads((older / "config.json").read_text())
    for name in ("max_position_embeddings", "rms_norm_eps", "hidden_activation", "architectures"):
        del text[name]
    config = transformers.Gemma3Config(
        text_config=json.loads(json.dumps(text)), vision_config=VISION, mm_tokens_per_image=4
    )
    model = transformers.Gemma3ForConditionalGeneration(config)
    decoder = transformers.AutoModelForCausalLM.from_pretrained(older).model
    model.model.language_model.load_state_dict(decoder.state_dict())
    model.save_pretrained(folder)
    edit_config(folder, text_config=text)
    return folder


class TestWithASoftCap(LogitsTests):
    fields = OLDER_FIELDS | {"head_dim": 32, "sliding_window": 20, "final_logit_softcapping": 2.0}
    checkpoint = Checkpoint("gemma3_text", TINY | fields)

    def test_an_image_longer_than_a_run_and_the_window(self, written, kernels, monkeypatch):
        both = ["full_attention", "sliding_attention"]
        check_image_span(written, monkeypatch, bidirectional=both, tolerance=2e-4)


def test_the_older_config_format(older):
    runner = load(older)
    assert type(runner) is CpuModelRunner
    assert [group.sliding_window for group in runner.info.cache_groups].count(None) == 1
    check_batched(runner, reference(older))


@pytest.mark.parametrize("kernels", ["native", "torch"])
def test_the_text_of_the_multimodal_checkpoint(older, multimodal, monkeypatch, kernels):
    monkeypatch.setenv("WAKEFUL_KERNELS", kernels)
    names = load_file(multimodal / "model.safetensors")
    assert {"language_model", "vision_tower"} <= {name.split(".")[0] for name in names}
    runner = load(multimodal)
    check_batched(runner, reference(multimodal))
    assert runner.info.context_length == 131072
    assert runner.info.weight_bytes == load(older).info.weight_bytes


@pytest.mark.parametrize("kernels", ["native", "torch"])
def test_a_freed_block_is_never_read(tiny, monkeypatch, kernels):
    """Freed entries point at block 0, which a sequence with a NaN embedding fills here."""
    monkeypatch.setenv("WAKEFUL_KERNELS", kernels)
    runner, text = load(tiny("gemma3_text")), TEXTS[0][:91]
    runner.forward([schedule(runner, 0, text[:90], 0, range(1, 7), 0)])
    nan = ImageEmbeddings(b"", np.arange(16), np.full((16, 64), np.nan, np.float32))
    runner.forward([schedule(runner, 1, text[:16], 0, [0], 0, images=[nan])])
    last = schedule(runner, 0, text[90:], 90, range(1, 7), 1)
    assert any(table[:4] == [0] * 4 for table in last.block_tables)
    expected = reference(tiny("gemma3_text"))(text)[-1:]
    np.testing.assert_allclose(np.asarray(runner.forward([last])), expected, atol=2e-4)


def test_rope_scaling_applies_to_both_kinds_of_layer(tiny):
    scaled = {"rope_type": "linear", "factor": 2.0}
    parameters = {"full_attention": dict(scaled), "sliding_attention": dict(scaled)}
    runner = load(tiny("gemma3_text"), rope_scaling={"type": "linear", "factor": 2})
    assert (type(runner), runner.info.context_length) == (CpuModelRunner, 1024)
    check_batched(runner, reference(tiny("gemma3_text", rope_parameters=parameters)))


@pytest.mark.parametrize("family", ["llama", "gemma3_text"])
def test_a_stored_head_wins_over_a_config_that_ties_it(tiny, tmp_path, family):
    folder = shutil.copytree(tiny(family), tmp_path / "model")
    tensors = {name: x.clone() for name, x in load_file(folder / "model.safetensors").items()}
    tensors["lm_head.weight"] = torch.flipud(tensors["model.embed_tokens.weight"]).contiguous()
    save_file(tensors, folder / "model.safetensors")
    check_batched(load(folder), reference(folder))


def test_it_wakes_and_answers_without_torch(multimodal):
    program = """
import asyncio, sys
from tests.runtime.replicas import running
from wakeful_api.contract.generation import GenerateRequest, Token

async def main():
    async with running(sys.argv[1], quantize="int8") as backend:
        request = GenerateRequest(prompt="one two " * 8, max_tokens=30, ignore_eos=True)
        print(len([x async for x in backend.generate(request) if isinstance(x, Token)]))

asyncio.run(main())
print({"torch", "transformers"} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", program, multimodal], text=True)
    assert output == "30\nset()\n"
