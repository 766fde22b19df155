"""Whole mixtures of experts through Triton's kernels, in graphs, against transformers."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from transformers import GptOssConfig, Llama4TextConfig, NemotronHConfig
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts
from transformers.models.llama4.modeling_llama4 import Llama4TextMoe
from transformers.models.nemotron_h.modeling_nemotron_h import NemotronHExperts

from tests.runtime.engine.checkpoints import load, schedule
from tests.runtime.engine.ops.triton.interpreter import interpreted
from tests.runtime.engine.reference import TEXTS, reference
from tests.tiny_quantized import write_quantized
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.runners.torch import NativeTorchModel
from wakeful_runtime.engine.runners.transformers.batched import TransformersModel
from wakeful_runtime.engine.runners.transformers.experts import group_experts, route_sparsely
from wakeful_runtime.engine.runners.transformers.kernel_weight import KernelWeight

pytestmark = pytest.mark.slow

# No native model has Mixtral with this activation.
MODELS = {NativeTorchModel: "silu", TransformersModel: "relu"}


@pytest.mark.parametrize("is_quantized", [False, True], ids=["floats", "act-order"])
@pytest.mark.parametrize("model", MODELS)
def test_experts_replay_in_a_graph(
    tiny, tmp_path, gpus, needs, fallbacks, monkeypatch, model, is_quantized
):
    needs(8, 0)
    monkeypatch.delattr(KernelWeight, "dense")
    folder = floats = tiny("mixtral", hidden_act=MODELS[model], num_hidden_layers=1)
    if is_quantized:
        folder, floats = write_quantized(floats, tmp_path, "gptq", desc_act=True)
    expected = reference(floats)(TEXTS[0][:12])
    with nullcontext() if gpus else interpreted("matmul", "experts", "activation"):
        runner = load(folder, gpus=gpus, dtype="float16")
        assert type(runner.model) is model
        for start, end in ((0, 10), (10, 11), (11, 12)):
            step = schedule(runner, 0, TEXTS[0][start:end], start, [1], 1)
            (logits,) = np.asarray(runner.forward([step]))
            assert np.std(logits - expected[end - 1]) < 0.01 * np.std(expected)
    assert 1 in [size.num_rows for size in runner._graphs._graphs]
    assert not [each for each in fallbacks() if "graph" in each]


SIZES = {"hidden_size": 48, "intermediate_size": 40, "num_local_experts": 5}
SIZES |= {"num_experts_per_tok": 2}
MODULES = {
    "transposed, with biases": lambda: GptOssExperts(GptOssConfig(**SIZES)),
    "with no gate": lambda: NemotronHExperts(
        NemotronHConfig(hidden_size=48, moe_intermediate_size=40, n_routed_experts=5)
    ),
    "Llama 4's": lambda: Llama4TextMoe(Llama4TextConfig(**SIZES)),
}


@pytest.mark.parametrize("build", MODULES.values(), ids=list(MODULES))
@torch.inference_mode()
def test_other_layouts_of_transformers_experts(device, needs, build):
    needs(8, 0)
    module, generator = build(), torch.Generator().manual_seed(0)
    for parameter in module.parameters():
        parameter.normal_(std=0.2, generator=generator)
    module.to(device, torch.float16)
    x, logits = (torch.randn(7, n, generator=generator).to(device).half() for n in (48, 5))
    weights, chosen = logits.softmax(dim=1).topk(2)

    def run():
        return module(x)[0] if isinstance(module, Llama4TextMoe) else module(x, chosen, weights)

    expected, out = run(), torch.empty_like(x)
    with nullcontext() if device.type == "cuda" else interpreted():
        route_sparsely(module)
        group_experts(module)
        replay = cuda.graph_capturer(device)(lambda: out.copy_(run()))
        out.zero_()
        replay()
    cuda.check_close(out, expected, 0.005)
