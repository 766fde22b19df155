from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.runtime.engine.ops.cpu.helpers import normal
from tests.runtime.engine.ops.experts import NUM_EXPERTS, ROUTINGS, choose
from tests.runtime.engine.ops.triton.compiler import assert_compiles
from wakeful_runtime.engine.ops.moe import ClampedSwiGLU, Routing, RoutingSpec
from wakeful_runtime.engine.ops.torch.tiled import Scheme
from wakeful_runtime.engine.ops.triton import activation, experts

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("routing", ROUTINGS.values(), ids=list(ROUTINGS))
def test_routers(kernel_device, routing):
    logits = normal(6, NUM_EXPERTS, seed=1) * 2
    logits[5] = np.nan
    vectors = {name: getattr(routing, name) for name in ("correction_bias", "expert_scales")}
    tensors = {
        k: torch.tensor(x, device=kernel_device) for k, x in vectors.items() if x is not None
    }
    chosen, weights = experts.choose_experts(
        torch.tensor(logits, device=kernel_device), replace(routing, **tensors)
    )
    for own, *row in zip(logits[:5], chosen.tolist(), weights.tolist(), strict=False):
        assert dict(zip(*row, strict=True)) == pytest.approx(choose(own, routing), rel=1e-4)
    assert set(chosen[5].tolist()) <= set(range(NUM_EXPERTS))


def test_pairs_are_sorted_stably_without_those_of_other_ranks(kernel_device):
    chosen = np.random.default_rng(0).choice([0, 1, 2, 3, 5, 6, 7, 8], (701, 3))
    pairs, bounds = experts.sort_pairs(torch.tensor(chosen, device=kernel_device), range(2, 7))
    expected = [np.flatnonzero(chosen == expert).tolist() for expert in range(2, 7)]
    assert [each.tolist() for each in pairs.tensor_split(bounds.tolist())[1:-1]] == expected


@pytest.mark.parametrize(
    "scheme", [Scheme("float"), Scheme("uint4", 128, is_reordered=True)], ids=["floats", "GPTQ"]
)
def test_the_check_passes(kernel_device, scheme):
    experts.check(kernel_device, torch.bfloat16, scheme)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_the_activations_check_passes(kernel_device, dtype):
    activation.check(kernel_device, dtype)


def test_they_compile(card):
    def work():
        spec = RoutingSpec(256, 8, "sigmoid", num_groups=8, top_k_groups=4)
        logits = torch.empty(64, 256, device="meta")
        chosen, weights = experts.choose_experts(logits, Routing(spec, logits[0]))
        experts.sort_pairs(chosen, range(256))
        outputs = torch.empty(64 * 8, 7168, dtype=torch.bfloat16, device="meta")
        experts.weighted_sum(outputs, chosen, weights, range(256))
        for each in ("gelu_pytorch_tanh", ClampedSwiGLU(1.702, 7)):
            activation.gate(outputs, each)

    assert len(assert_compiles(work, card)) == 5
