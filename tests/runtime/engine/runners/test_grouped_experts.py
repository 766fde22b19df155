"""Whole mixtures of experts through Triton's kernels, in graphs, against transformers."""

from contextlib import nullcontext

import numpy as np
import pytest

from tests.runtime.engine.checkpoints import load, schedule
from tests.runtime.engine.ops.triton.interpreter import interpreted
from tests.runtime.engine.reference import TEXTS, reference
from tests.tiny_quantized import write_quantized
from wakeful_runtime.engine.runners.torch import NativeTorchModel
from wakeful_runtime.engine.runners.transformers.batched import TransformersModel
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
