from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from tests.runtime.engine.ops.cpu.helpers import normal
from tests.runtime.engine.ops.experts import NUM_EXPERTS, ROUTINGS, choose, expected_output
from tests.runtime.engine.ops.triton.interpreter import interpreted
from wakeful_runtime.engine.ops.moe import Experts
from wakeful_runtime.engine.ops.torch import activation, cuda, moe
from wakeful_runtime.engine.ops.torch.linear import UnquantizedLinearMethod
from wakeful_runtime.engine.ops.torch.packed_linear import PackedLinearMethod
from wakeful_runtime.engine.ops.torch.quantize import SCHEMES, quantize

ROUTING, SIZE = ROUTINGS["softmax"], 64
X, LOGITS = normal(12, SIZE), normal(12, NUM_EXPERTS, seed=1) * 2


def quantized(name, weight):
    return PackedLinearMethod(SCHEMES[name], quantize(weight, SCHEMES[name]), SIZE, weight.dtype)


FORMATS = {"floats": UnquantizedLinearMethod} | {x: partial(quantized, x) for x in SCHEMES}


@pytest.fixture
def with_kernels(device, needs):
    needs(8, 0)
    with interpreted() if device.type == "cpu" else nullcontext():
        yield device


class Layer:
    def __init__(self, device, store, own=range(NUM_EXPERTS)):
        def stack(outputs):
            floats = torch.from_numpy(normal(len(own), outputs, SIZE) / SIZE**0.5)
            matrices = [store(each.to(device, torch.bfloat16)) for each in floats]
            rows, bias = torch.arange(outputs, device=device), normal(len(own), outputs) / 4
            self._dense.append([x.read_rows(rows).float().cpu().numpy() for x in matrices])
            self._biases.append(bias)
            return moe.TorchExpertStack(matrices, torch.tensor(bias).to(device, torch.bfloat16))

        self._dense, self._biases, self.device = [], [], device
        self.experts = Experts(stack(2 * SIZE), stack(SIZE), "silu", own)

    def inputs(self, rows):
        x, logits = (torch.tensor(each[rows], device=self.device) for each in (X, LOGITS))
        return x.bfloat16(), logits

    def __call__(self, x, logits):
        activate = partial(activation.gate, activation="silu")
        return moe.run_experts(x, logits, ROUTING, self.experts, activate, None, x.clone())

    def check(self, out, rows):
        options = {"own": self.experts.own, "biases": self._biases}
        expected = expected_output(X[rows], LOGITS[rows], ROUTING, *self._dense, **options)
        np.testing.assert_allclose(out.float().cpu(), X[rows] + expected, atol=0.05)


@pytest.mark.parametrize("routing", ROUTINGS.values(), ids=list(ROUTINGS))
def test_routers(routing):
    vectors = {name: getattr(routing, name) for name in ("correction_bias", "expert_scales")}
    tensors = {name: torch.from_numpy(x) for name, x in vectors.items() if x is not None}
    chosen, weights = moe.choose_experts(torch.from_numpy(LOGITS), replace(routing, **tensors))
    for logits, *row in zip(LOGITS, chosen.tolist(), weights.tolist(), strict=True):
        assert dict(zip(*row, strict=True)) == pytest.approx(choose(logits, routing), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("format_", ["floats", "int4"])
@torch.inference_mode()
def test_a_graph_follows_the_choice_of_experts(with_kernels, format_):
    layer = Layer(with_kernels, FORMATS[format_])
    assert moe.is_grouped(layer.experts)
    inputs = layer.inputs(slice(0, 2))
    out = torch.empty_like(inputs[0])
    replay = cuda.graph_capturer(with_kernels)(lambda: out.copy_(layer(*inputs)))
    for old, new in zip(inputs, layer.inputs(slice(2, 4)), strict=True):
        old.copy_(new)
    replay()
    layer.check(out, slice(2, 4))


@pytest.mark.slow
@pytest.mark.parametrize("formats", [["fp8"], ["floats", "int8"]], ids=["grouped", "mixed"])
@torch.inference_mode()
def test_other_ranks_experts_add_nothing(with_kernels, formats):
    stores = iter([FORMATS[name] for name in formats] * NUM_EXPERTS)
    layer = Layer(with_kernels, lambda weight: next(stores)(weight), own=range(7, 14))
    assert moe.is_grouped(layer.experts) == (len(formats) == 1)
    layer.check(layer(*layer.inputs(slice(None))), slice(None))


@pytest.mark.parametrize("store", FORMATS.values(), ids=list(FORMATS))
def test_stacking_frees_each_experts_own_memory(with_kernels, store):
    matrices = [store(torch.ones(8, SIZE, device=with_kernels).half()) for _ in range(2)]
    own = [StorageWeakRef(x.untyped_storage()) for x in matrices[0].tensors if x.ndim > 1]
    assert moe.TorchExpertStack(matrices, None).is_grouped
    assert {each.expired() for each in own} == {True}
