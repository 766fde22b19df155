"""The DeltaNet step, against the plain torch code and on each card."""

import numpy as np
import pytest
import torch

from tests.runtime.engine.devices import ON_A_GPU
from tests.runtime.engine.ops.triton.compiler import assert_compiles, variants
from tests.runtime.engine.ops.triton.launches import H100, recorded
from wakeful_runtime.engine.ops.recurrent import (
    ConvWeights,
    GatedDeltaNetSpec,
    GatedDeltaNetWeights,
)
from wakeful_runtime.engine.ops.torch import recurrent
from wakeful_runtime.engine.ops.torch.state_pool import StateBatch, StatePlan, TorchStatePool
from wakeful_runtime.engine.ops.torch.transfer import StagingBuffer
from wakeful_runtime.engine.ops.triton import delta_net

pytestmark = pytest.mark.slow

ODD = {
    "heads of the real size": (GatedDeltaNetSpec(1, 2, 128, 128, 1e-6), 4, torch.bfloat16),
    "odd, interleaved heads": (GatedDeltaNetSpec(2, 6, 7, 10, 1e-3, True), 3, torch.float32),
    "odd heads in turn": (GatedDeltaNetSpec(3, 3, 20, 9, 1e-3), 2, torch.float32),
}
REAL = {
    "Qwen3-Next": GatedDeltaNetSpec(16, 32, 128, 128, 1e-6, is_interleaved=True),
    "Qwen3.5 27B": GatedDeltaNetSpec(16, 48, 128, 128, 1e-6),
}


@pytest.mark.parametrize("case", ODD.values(), ids=list(ODD))
def test_it_matches_the_reference(kernel_device, case):
    delta_net.check(kernel_device, *case)


def padded_step(net, spec, device, dtype=torch.float32, size=(2, 3, 4)):
    """Two sequences with three rows, as a graph would have them. Returns outputs and states."""
    torch.manual_seed(0)
    heads, channels = spec.num_value_heads, sum(spec.qkv_sizes)
    pool = TorchStatePool({0: ((3, channels), (heads, spec.key_dim, spec.value_dim))}, 4, device)
    for slots in pool.states[0]:
        slots[:4].normal_()
    arrays = [1, 0], [[1, 0], [2, -1]], [[2, 0], [3, 5]], [1, 0, 2]
    plan = pool.padded(StatePlan(*map(np.array, arrays), [2, 1], []), *size)
    batch = StateBatch(pool.states, plan, StagingBuffer(plan.arrays, device).tensors)

    def random(*shape):
        return torch.randn(shape, device=device)

    conv = ConvWeights(random(4, channels), random(channels))
    weights = GatedDeltaNetWeights(conv, random(heads).exp(), random(heads), random(spec.value_dim))
    qkvz, ba = (random(size[2], x).to(dtype) for x in (channels + spec.value_size, 2 * heads))
    out = net.gated_delta_net(batch, 0, qkvz, 8 * ba, spec, weights)
    return out[:3], [slots[:5] for slots in pool.states[0]]


def test_a_graph_s_padding_changes_no_row_and_no_slot(kernel_device):
    spec = GatedDeltaNetSpec(1, 2, 8, 8, 1e-6)
    both = (padded_step(x, spec, kernel_device) for x in (delta_net, recurrent))
    torch.testing.assert_close(*both, atol=1e-4, rtol=1e-4)


def test_two_binaries_serve_every_step():
    with recorded() as launches:
        for size in (2, 2, 3), (2, 16, 32), (2, 3, 256):
            padded_step(delta_net, REAL["Qwen3-Next"], torch.device("meta"), size=size)
    assert (len(launches), len(variants(launches, H100))) == (6, 2)


@pytest.mark.parametrize("spec", REAL.values(), ids=list(REAL))
def test_it_compiles_within_each_card(card, spec):
    assert_compiles(
        lambda: padded_step(delta_net, spec, torch.device("meta"), torch.bfloat16), card
    )


@pytest.mark.parametrize("kernel_device", [pytest.param("cuda", marks=ON_A_GPU)], indirect=True)
@pytest.mark.parametrize("spec", REAL.values(), ids=list(REAL))
def test_real_layers(kernel_device, spec):
    delta_net.check(kernel_device, spec, 4, torch.bfloat16)
