from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.runtime.engine.ops.cpu.helpers import normal
from tests.runtime.engine.ops.experts import NUM_EXPERTS, ROUTINGS, choose, expected_output
from wakeful_runtime.engine.ops.moe import Experts
from wakeful_runtime.engine.ops.torch import cuda, moe
from wakeful_runtime.engine.ops.torch.linear import (
    Int4LinearMethod,
    Int8LinearMethod,
    UnquantizedLinearMethod,
)

ROUTING, SIZE = ROUTINGS["softmax"], 128
X, LOGITS = normal(40, SIZE), normal(40, NUM_EXPERTS, seed=1) * 2
# Each has the way to store a matrix, and the most rows that a graph can take.
FORMATS = {
    "bfloat16": (UnquantizedLinearMethod, 1 << 28),
    "float16": (lambda weight: UnquantizedLinearMethod(weight.half()), 16),
    "int8": (Int8LinearMethod.quantize, 16),
    "int4": (Int4LinearMethod.quantize, 16),
}


class Layer:
    def __init__(self, device, store, own=range(NUM_EXPERTS)):
        def stack(outputs):
            floats = torch.from_numpy(normal(len(own), outputs, SIZE) / SIZE**0.5)
            matrices = [store(each.to(device, torch.bfloat16)) for each in floats]
            self.dtype, rows = matrices[0].dtype, torch.arange(outputs, device=device)
            self._dense.append([x.read_rows(rows).float().cpu().numpy() for x in matrices])
            return moe.TorchExpertStack(
                matrices, None, lambda: moe.has_grouped_product(self.dtype, device)
            )

        self._dense, self.device = [], device
        self.experts = Experts(stack(2 * SIZE), stack(SIZE), "silu", own)

    def inputs(self, rows):
        x, logits = (torch.tensor(each[rows], device=self.device) for each in (X, LOGITS))
        return x.to(self.dtype), logits

    def __call__(self, x, logits):
        def activate(gate_up):
            return torch.nn.functional.silu(gate_up[:, :SIZE]) * gate_up[:, SIZE:]

        return moe.run_experts(x, logits, ROUTING, self.experts, activate, None)

    def check(self, out, rows):
        own = self.experts.own
        expected = expected_output(X[rows], LOGITS[rows], ROUTING, *self._dense, own=own)
        np.testing.assert_allclose(out.float().cpu(), expected, atol=0.04)


@pytest.mark.parametrize("routing", ROUTINGS.values(), ids=list(ROUTINGS))
def test_routers(routing):
    vectors = {name: getattr(routing, name) for name in ("correction_bias", "expert_scales")}
    tensors = {name: torch.from_numpy(x) for name, x in vectors.items() if x is not None}
    chosen, weights = moe.choose_experts(torch.from_numpy(LOGITS), replace(routing, **tensors))
    for logits, *row in zip(LOGITS, chosen.tolist(), weights.tolist(), strict=True):
        assert dict(zip(*row, strict=True)) == pytest.approx(choose(logits, routing), rel=1e-4)


@pytest.mark.parametrize(("store", "graph_rows"), FORMATS.values(), ids=list(FORMATS))
@torch.inference_mode()
def test_a_graph_follows_the_choice_of_experts(device, needs, store, graph_rows):
    needs(9, 0)
    layer = Layer(device, store)
    assert moe.max_rows_without_sync(ROUTING, layer.experts) == graph_rows
    inputs = layer.inputs(slice(0, 2))
    out = torch.empty_like(inputs[0])
    replay = cuda.graph_capturer(device)(lambda: out.copy_(layer(*inputs)))
    for old, new in zip(inputs, layer.inputs(slice(2, 4)), strict=True):
        old.copy_(new)
    replay()
    layer.check(out, slice(2, 4))


@pytest.mark.parametrize("rows", [slice(0, 3), slice(0, 40)], ids=["few rows", "many rows"])
@pytest.mark.parametrize("format_", ["bfloat16", "int8"])
@torch.inference_mode()
def test_other_ranks_experts_add_nothing(device, format_, rows):
    layer = Layer(device, FORMATS[format_][0], own=range(7, 14))
    layer.check(layer(*layer.inputs(rows)), rows)
