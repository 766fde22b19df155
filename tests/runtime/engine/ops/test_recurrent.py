"""Both backends' recurrent ops, against their formulas in float64, through the slot contract."""

from dataclasses import dataclass, fields, is_dataclass

import numpy as np
import pytest
import torch

from wakeful_runtime.engine.ops.cpu.kernels.kernel import MAX_ROWS, buffer
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program
from wakeful_runtime.engine.ops.cpu.state_pool import CpuStatePool
from wakeful_runtime.engine.ops.recurrent import (
    ConvWeights,
    GatedDeltaNetSpec,
    GatedDeltaNetWeights,
)
from wakeful_runtime.engine.ops.torch import recurrent
from wakeful_runtime.engine.ops.torch.state_pool import TorchStatePool
from wakeful_runtime.engine.runner import ModelInfo, ScheduledTokens
from wakeful_runtime.engine.runners.inputs import prepare_inputs

LENGTH, NUM_SLOTS = 400, 12
INFO = ModelInfo(
    vocab_size=2 * LENGTH,
    context_length=LENGTH,
    block_size=16,
    cache_groups=(),
    state_bytes=1,
    dtype="float32",
    quantization=None,
    original_weight_bytes=0,
    weight_bytes=0,
)
# Each entry is (text, start, the slot to read, the writes).
STEPS = {
    "a prompt with a checkpoint": [(0, 0, None, [(16, 1), (21, 0)])],
    "one token from zeros, and a chunk in place": [(1, 0, None, [(1, 2)]), (0, 21, 0, [(100, 0)])],
    "draft tokens between two readers of the checkpoint": [
        (0, 16, 1, [(17, 3)]),
        (1, 1, 2, [(2, 4), (3, 5), (4, 6)]),
        (0, 16, 1, [(18, 7)]),
    ],
    "a draft token rejected, and a last write that was read": [
        (0, 17, 3, [(18, 3)]),
        (1, 3, 5, [(4, 2), (5, 5)]),
    ],
    "more rows than one run": [
        (1, 5, 5, [(6, 5)]),
        (0, 100, 0, [(128, 8), (355, 9), (390, 0)]),
        (1, 0, None, [(250, 4)]),
    ],
    "all that it stored": [
        (0, 128, 8, [(129, 8)]),
        (0, 355, 9, [(356, 9)]),
        (0, 390, 0, [(391, 0)]),
        (1, 250, 4, [(251, 4)]),
        (0, 16, 1, [(17, 10)]),
    ],
}


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def silu(x):
    return x / (1 + np.exp(-x))


def convolve(x, conv):
    padded = np.pad(x, [(len(conv.weight) - 1, 0), (0, 0)])
    total = sum(padded[tap : tap + len(x)] * weight for tap, weight in enumerate(conv.weight))
    return total if conv.bias is None else total + conv.bias


def on_torch(weights):
    if is_dataclass(weights):
        return type(weights)(*(on_torch(getattr(weights, x.name)) for x in fields(weights)))
    return None if weights is None else torch.from_numpy(weights)


@dataclass
class ShortConv:
    channels: int
    kernel_size: int

    def __post_init__(self):
        self.weights = ConvWeights(random(self.kernel_size, self.channels), random(self.channels))
        self.inputs = [random(2 * LENGTH, 3 * self.channels)]
        self.shapes = {0: ((self.kernel_size - 1, self.channels),)}

    def expected(self, bcx):
        b, c, x = np.split(bcx, 3, axis=1)
        return c * convolve(b * x, self.weights)

    def calls(self, layer, bcx):
        out = buffer(self.channels)
        return layer.short_conv(self.weights, bcx, out), out

    def in_torch(self, state, bcx):
        return recurrent.short_conv(state, 0, bcx, on_torch(self.weights))


@dataclass
class DeltaNet:
    spec: GatedDeltaNetSpec

    def __post_init__(self):
        spec, heads, channels = self.spec, self.spec.num_value_heads, sum(self.spec.qkv_sizes)
        # Real heads range from those that forget nothing to those that forget all at once.
        rates = np.geomspace(1e-3, 100, heads, dtype=np.float32)
        conv = ConvWeights(random(4, channels), None)
        self.weights = GatedDeltaNetWeights(conv, rates, random(heads), random(spec.value_dim))
        self.inputs = [
            random(2 * LENGTH, channels + spec.value_size),
            4 * random(2 * LENGTH, 2 * heads),
        ]
        self.shapes = {0: ((3, channels), (heads, spec.key_dim, spec.value_dim))}

    def expected(self, qkvz, ba):
        spec, weights = self.spec, self.weights
        (*qkv, z), (b, a) = spec.split_qkvz(qkvz), spec.split_ba(ba)
        convolved = silu(convolve(np.hstack(qkv), weights.conv))
        q, k, v = np.split(convolved, [spec.key_size, 2 * spec.key_size], axis=1)
        group = spec.num_value_heads // spec.num_key_heads
        q, k = (x.reshape(len(x), -1, spec.key_dim).repeat(group, axis=1) for x in (q, k))
        q, k = (x / np.sqrt((x * x).sum(axis=2, keepdims=True) + 1e-6) for x in (q, k))
        v, z = (x.reshape(len(x), -1, spec.value_dim) for x in (v, z))
        decay = np.exp(-weights.decay_rates * np.logaddexp(0, a + weights.dt_bias))
        state, read = np.zeros(self.shapes[0][1]), np.empty_like(v)
        for t in range(len(q)):
            state *= decay[t, :, None, None]
            delta = (v[t] - np.einsum("hk,hkv->hv", k[t], state)) / (1 + np.exp(-b[t, :, None]))
            state += np.einsum("hk,hv->hkv", k[t], delta)
            read[t] = np.einsum("hk,hkv->hv", q[t], state) / spec.key_dim**0.5
        normed = read / np.sqrt((read * read).mean(axis=2, keepdims=True) + spec.eps)
        return (normed * weights.norm * silu(z)).reshape(len(q), -1)

    def calls(self, layer, qkvz, ba):
        qkv, out = buffer(sum(self.spec.qkv_sizes)), buffer(self.spec.value_size)
        return layer.gated_delta_net(self.spec, self.weights, qkvz, ba, qkv, out), out

    def in_torch(self, state, qkvz, ba):
        return recurrent.gated_delta_net(state, 0, qkvz, ba, self.spec, on_torch(self.weights))


LAYERS = {
    "a convolution over several tasks": ShortConv(384, 3),
    "a convolution of odd width": ShortConv(21, 2),
    "heads of the real size": DeltaNet(GatedDeltaNetSpec(2, 4, 128, 128, 1e-6)),
    "odd, interleaved heads": DeltaNet(GatedDeltaNetSpec(2, 6, 7, 10, 1e-3, is_interleaved=True)),
}


@pytest.fixture(scope="module", params=LAYERS.values(), ids=list(LAYERS))
def layer(request):
    return request.param


@pytest.fixture(scope="module")
def expected(layer):
    texts = zip(*(np.split(x.astype(np.float64), 2) for x in layer.inputs), strict=True)
    return np.concatenate([layer.expected(*inputs) for inputs in texts])


def batch_of(step):
    """A token's id is its row of the layer's inputs."""
    scheduled = []
    for text, start, read, writes in step:
        token_ids = range(text * LENGTH + start, text * LENGTH + writes[-1][0])
        slots = {"state_read": read, "state_writes": writes}
        scheduled.append(ScheduledTokens(len(scheduled), token_ids, start, [], 0, **slots))
    return prepare_inputs(scheduled, INFO, 0, NUM_SLOTS)


def test_the_kernels_give_the_same_bits_however_a_text_is_cut(pool, layer, expected):
    states = CpuStatePool(layer.shapes, pool.target, NUM_SLOTS)
    for slots in states.layers[0].states:
        slots[:NUM_SLOTS] = np.nan
    buffers = [buffer(x.shape[1]) for x in layer.inputs]
    calls, out = layer.calls(states.layers[0], *buffers)

    def compute(batch):
        for first in range(0, len(batch.token_ids), MAX_ROWS):
            rows = slice(first, first + MAX_ROWS)
            count = len(token_ids := batch.token_ids[rows])
            for each, x in zip(buffers, layer.inputs, strict=True):
                each[:count] = x[token_ids]
            states.select_rows(batch, rows)
            pool.run(Program(calls), count)
            yield from out[:count].copy()

    whole = np.array([*compute(batch_of([(n, 0, None, [(LENGTH, 10 + n)]) for n in (0, 1)]))])
    np.testing.assert_allclose(whole, expected, rtol=1e-4, atol=2e-4)
    for name, step in STEPS.items():
        batch = batch_of(step)
        np.testing.assert_array_equal([*compute(batch)], whole[batch.token_ids], err_msg=name)


def test_torch_in_steps_and_in_chunks(layer, expected):
    states = TorchStatePool(layer.shapes, NUM_SLOTS, torch.device("cpu"))
    for slots in states.states[0]:
        slots[:NUM_SLOTS] = torch.nan
    for name, step in STEPS.items():
        batch = batch_of(step)
        inputs = (torch.from_numpy(x[batch.token_ids]) for x in layer.inputs)
        actual = layer.in_torch(states.begin(batch), *inputs)
        wanted = expected[batch.token_ids]
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=2e-4, err_msg=name)


def test_torch_never_reads_a_value_on_the_host(layer, monkeypatch):
    """Tensors on the meta device have no values, and cannot be mixed with the host's."""
    device = torch.device("meta")
    monkeypatch.setattr(torch, "from_numpy", lambda x: torch.empty(x.shape, device=device))
    states = TorchStatePool(layer.shapes, NUM_SLOTS, device)
    batch = batch_of([(0, 16, 1, [(32, 2), (120, 1)]), (1, 1, 3, [(2, 4), (3, 5)])])
    inputs = (torch.from_numpy(x[batch.token_ids]).bfloat16() for x in layer.inputs)
    out = layer.in_torch(states.begin(batch), *inputs)
    assert (len(out), out.dtype, out.device) == (106, torch.bfloat16, device)
