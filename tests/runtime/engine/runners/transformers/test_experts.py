"""Stacks of experts are quantized as asked, and are not copied or expanded while they load."""

from dataclasses import replace

import pytest
from transformers.core_model_loading import MergeModulelist

from tests.runtime.engine.checkpoints import edit_config
from tests.runtime.engine.models.engines import Served, allocated
from tests.runtime.engine.models.harness import PROMPTS, median_error
from tests.runtime.engine.models.published import TINY, Checkpoint, WrittenCheckpoint
from tests.runtime.engine.runners.transformers.families import (
    DEEPSEEK_V3,
    GRANITE_HYBRID,
    LLAMA4,
    NEMOTRON_H,
)
from tests.runtime.engine.runners.transformers.serving import check, load_batched
from tests.tiny_scaled import MXFP4_CONFIG, Fp8, mxfp4_experts, write_scaled
from wakeful_runtime.engine.loader.weights import NotNative
from wakeful_runtime.engine.runners import load

pytestmark = pytest.mark.slow

STACKS = {"joined": DEEPSEEK_V3, "no gate": NEMOTRON_H, "stored": GRANITE_HYBRID, "Llama4": LLAMA4}
_FLOATS = ("embed", "lm_head", "gate.weight", "router", "vision", "multi_modal", "bias")


def load_without_stacking(folder):
    """transformers would copy a layer's experts into one tensor with `MergeModulelist`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MergeModulelist, "convert", None)
        return allocated(load_batched(folder))


@pytest.mark.parametrize("checkpoint", STACKS.values(), ids=list(STACKS))
def test_quantize(write, checkpoint, kernels):
    written = write(checkpoint)
    runner = allocated(load_batched(written.folder, quantize="int8"))
    # torch's layout pads these few inputs to a tile of 128.
    share = 0.7 if kernels == "torch" else 0.55
    assert runner.info.weight_bytes < share * runner.info.original_weight_bytes
    assert 1e-4 < median_error(written.model, Served(runner).complete(PROMPTS[1:3], 4)) < 0.1


def check_packed(runner, floats, format_, size):
    info = runner.info
    assert (info.quantization, info.is_expanded) == (format_, False)
    assert info.weight_bytes < size * info.original_weight_bytes
    check(floats, Served(runner).complete(PROMPTS[1:3], 3), tolerance=2e-3)


def test_deepseek_in_block_fp8(write, tmp_path, kernels):
    writer = Fp8((32, 32))
    packed, floats = write_scaled(
        write(DEEPSEEK_V3).folder,
        tmp_path,
        writer.config,
        lambda name: None if any(each in name for each in _FLOATS) else writer,
    )
    share = 0.9 if kernels == "torch" else 0.75
    check_packed(load_without_stacking(packed), WrittenCheckpoint(floats).model, "fp8", share)


def test_a_wrapper_whose_text_config_describes_the_quantization(write, tmp_path):
    writer = Fp8((32, 32))
    packed, floats = write_scaled(
        write(LLAMA4).folder,
        tmp_path,
        None,
        lambda name: writer if "q_proj" in name and "vision" not in name else None,
    )
    # Kimi K2.5 is laid out so.
    text = LLAMA4.fields["text_config"] | {"quantization_config": writer.config}
    edit_config(packed, without=["quantization_config"], text_config=text)
    runner = allocated(load_batched(packed))
    assert (runner.info.quantization, runner.info.is_expanded) == ("fp8", False)
    check(WrittenCheckpoint(floats).model, Served(runner).complete(PROMPTS[1:2], 2), tolerance=2e-3)


def separate_experts(tensors):
    """As Llama 4's quantized repositories have them."""
    for name in [name for name in tensors if name.endswith("experts.gate_up_proj")]:
        prefix = name.removesuffix("gate_up_proj")
        gate, up = tensors.pop(name).chunk(2, dim=2)
        stacks = {"gate": gate, "up": up, "down": tensors.pop(f"{prefix}down_proj")}
        for part, stack in stacks.items():
            tensors |= {f"{prefix}{n}.{part}_proj.weight": x.T for n, x in enumerate(stack)}


def test_llama4_with_a_tensor_for_each_expert(write):
    separate = write(replace(LLAMA4, edit=separate_experts, tensor_names=()))
    check(
        write(LLAMA4).model,
        Served(load_without_stacking(separate.folder)).complete(PROMPTS[1:3], 3),
    )


def test_packed_stacks(write, tmp_path, monkeypatch, kernels):
    def not_native(*_):
        raise NotNative("the test says so")

    monkeypatch.setattr(load, "resolve_native", not_native)
    fields = TINY | {"head_dim": 16, "num_local_experts": 8, "sliding_window": 20}
    packed, floats = write_scaled(
        write(Checkpoint("gpt_oss", fields)).folder,
        tmp_path,
        MXFP4_CONFIG,
        lambda name: mxfp4_experts if name.endswith(("gate_up_proj", "down_proj")) else None,
    )
    check_packed(allocated(load_batched(packed)), WrittenCheckpoint(floats).model, "mxfp4", 0.4)
