from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from wakeful_runtime.engine.ops.cpu.kernels.attention import attention
from wakeful_runtime.engine.ops.cpu.kernels.kernel import buffer
from wakeful_runtime.engine.ops.cpu.kernels.matrix import convert
from wakeful_runtime.engine.ops.cpu.kernels.paged_cache import (
    AttentionMetadata,
    LayerCache,
    cache_memory,
    layer_size,
)
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program
from wakeful_runtime.engine.ops.interface import AttentionSpec, QKNorm
from wakeful_runtime.engine.ops.kv_layout import KVCacheLayout
from wakeful_runtime.engine.ops.torch.attention import TorchKVCache
from wakeful_runtime.engine.ops.torch.batch import DeviceBatch
from wakeful_runtime.engine.ops.torch.gather_attention import GatherAttention
from wakeful_runtime.engine.runner import ScheduledTokens
from wakeful_runtime.engine.runners.inputs import prepare_inputs

BLOCKS = 120
spec_of = partial(AttentionSpec, scale=0.3)
INFO = SimpleNamespace(vocab_size=1, context_length=640, block_size=16, cache_groups=[None])
INFO.state_bytes = INFO.max_placeholders = 0
TABLES = np.random.default_rng(0).permutation(BLOCKS).reshape(3, 40).tolist()
# Each step is (sequence, start, length): prompts, a chunk beside decoding, drafts, a rewind.
STEPS = [
    [(0, 0, 37), (1, 0, 1), (2, 0, 16)],
    [(0, 37, 1), (1, 1, 70), (2, 16, 1)],
    [(2, 17, 5), (0, 38, 1), (1, 71, 1)],
    [(2, 18, 1), (0, 30, 3)],
    # These cross the spans of keys.
    [(0, 33, 220), (1, 72, 1)],
    [(0, 253, 256)],
    [(1, 73, 1), (0, 509, 7)],
    [(0, 516, 1)],
]
CASES = {
    "grouped heads": (spec_of(6, 2, 32), "float32", 0, 0.0),
    "a key for each query": (spec_of(3, 3, 32), "float32", 0, 0.0),
    "more queries to a key than a tile holds": (spec_of(11, 1, 32), "float32", 0, 0.0),
    "a group that is shared out": (spec_of(32, 2, 32), "float32", 0, 0.0),
    "a window": (spec_of(6, 2, 32), "float32", 19, 0.0),
    "a window of one": (spec_of(6, 2, 32), "float32", 1, 0.0),
    "a soft cap, an odd head size": (spec_of(4, 2, 21), "float32", 40, 1.5),
    "a 16-bit cache": (spec_of(6, 2, 32), "bfloat16", 0, 0.0),
}


def batch_of(step):
    batch = [ScheduledTokens(n, [0] * length, start, [TABLES[n]], 0) for n, start, length in step]
    return prepare_inputs(batch, INFO, BLOCKS)


class Layer:
    def __init__(self, pool, spec, format_, *, cos_sin=None, norm=None, sinks=None):
        cache = LayerCache(
            pool.target, spec, format_, cache_memory(format_, BLOCKS, layer_size(spec))
        )
        cache.pages[:] = convert(np.float32([np.nan]), format_)
        self.pool, self.metadata = pool, AttentionMetadata()
        self.rows, self.out = buffer(spec.qkv_size), buffer(spec.output_size)
        attend = attention(spec, cache, self.metadata, self.rows, self.out, sinks)
        self.program = Program([cache.store(spec, self.metadata, self.rows, cos_sin, norm), attend])

    def __call__(self, batch, rows):
        self.rows[: len(rows)] = rows.flatten(1).numpy()
        self.metadata.update(batch.positions, batch.seq_indices, batch.block_tables[0])
        self.pool.run(self.program, len(rows))
        return torch.tensor(self.out[: len(rows)])


def random_rows(count, spec):
    generator = torch.Generator().manual_seed(count)
    return torch.randn(count, spec.qkv_size // spec.head_dim, spec.head_dim, generator=generator)


@pytest.mark.parametrize(("spec", "dtype", "window", "soft_cap"), CASES.values(), ids=list(CASES))
def test_attention_equals_gathering_the_blocks(pool, spec, dtype, window, soft_cap):
    spec = replace(spec, sliding_window=window or None, soft_cap=soft_cap or None)
    format_ = pool.target.cache_format(dtype)
    ours, layout = Layer(pool, spec, format_), KVCacheLayout([spec])
    reference = TorchKVCache(GatherAttention(16), layout, BLOCKS, getattr(torch, format_), "cpu")
    for batch in map(batch_of, STEPS):
        rows = random_rows(len(batch.token_ids), spec)
        attend = reference.begin(DeviceBatch.of(batch, 16, "cpu"))
        expected = attend(0, rows)
        torch.testing.assert_close(ours(batch, rows), expected.flatten(1), atol=2e-5, rtol=0)


def test_sinks_take_part_in_the_softmax(pool):
    spec, batch = spec_of(4, 2, 32, sliding_window=9), batch_of([(0, 0, 30)])
    rows, sinks = random_rows(30, spec), torch.tensor([-50.0, 0.5, 3.0, 200.0])
    queries, keys, values = rows.transpose(0, 1).split([4, 2, 2])
    scores = queries @ keys.repeat_interleave(2, 0).mT * spec.scale
    scores.masked_fill_(torch.ones(30, 30).tril().triu(-8) == 0, -torch.inf)
    weights = torch.cat([scores, sinks.view(4, 1, 1).expand(4, 30, 1)], 2).softmax(2)
    expected = (weights[:, :, :30] @ values.repeat_interleave(2, 0)).transpose(0, 1)

    gathering = TorchKVCache(GatherAttention(16), KVCacheLayout([spec]), BLOCKS, rows.dtype, "cpu")
    gathered = gathering.begin(DeviceBatch.of(batch, 16, "cpu"))(0, rows, sinks)
    ours = Layer(pool, spec, "float32", sinks=sinks.numpy())(batch, rows)
    torch.testing.assert_close(gathered, expected, atol=2e-5, rtol=0)
    torch.testing.assert_close(ours, expected.flatten(1), atol=2e-5, rtol=0)


def test_heads_are_normed_and_then_rotated(pool):
    spec, batch = spec_of(6, 2, 32), batch_of(STEPS[0])
    rows = random_rows(len(batch.token_ids), spec)
    weight, angles = rows[0, :8].clone(), rows[:, :1, :16] * 3
    cos_sin = torch.cat([angles.cos(), angles.sin()], dim=-1).numpy()
    fused = Layer(pool, spec, "float32", cos_sin=cos_sin, norm=QKNorm(weight.numpy(), 0.1))

    normed = torch.rms_norm(rows[:, :8], [32], eps=0.1) * weight
    rotated = torch.complex(*normed.chunk(2, dim=-1)) * torch.exp(1j * angles)
    adjusted = torch.cat([torch.cat([rotated.real, rotated.imag], dim=-1), rows[:, 8:]], dim=1)
    expected = Layer(pool, spec, "float32")(batch, adjusted)
    torch.testing.assert_close(fused(batch, rows), expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("window", [None, 19])
def test_chunks_change_no_bit(pool, window):
    spec = spec_of(10, 2, 32, sliding_window=window)
    layer, rows = Layer(pool, spec, "float32"), random_rows(300, spec)
    chunks = [layer(batch_of([(0, n, 150)]), rows[n : n + 150]) for n in (0, 150)]
    singly = [layer(batch_of([(1, n, 1)]), rows[n : n + 1]) for n in range(300)]
    assert torch.equal(torch.cat(singly), torch.cat(chunks))


def test_numbers_beyond_float16_stay_finite(pool):
    spec = spec_of(6, 2, 32)
    layer = Layer(pool, spec, pool.target.cache_format("bfloat16"))
    assert layer(batch_of([(0, 0, 9)]), random_rows(9, spec) * 1e6).isfinite().all()


BAD_INPUTS = {
    "no tokens": (ScheduledTokens(0, [], 0, [[0]], 0), "malformed"),
    "more logits than tokens": (ScheduledTokens(0, [0], 0, [[0]], 2), "malformed"),
    "too few blocks": (ScheduledTokens(0, [0], 16, [[0]], 1), "too few blocks"),
    "a block outside the cache": (ScheduledTokens(0, [0], 0, [[BLOCKS]], 1), "outside the cache"),
    "a negative token": (ScheduledTokens(0, [-1], 0, [[0]], 1), "outside the vocabulary"),
    "a position past the context": (
        ScheduledTokens(0, [0], 640, [range(41)], 1),
        "outside the context",
    ),
}


@pytest.mark.parametrize(("scheduled", "message"), BAD_INPUTS.values(), ids=list(BAD_INPUTS))
def test_no_bad_index_reaches_a_kernel(scheduled, message):
    with pytest.raises(ValueError, match=message):
        prepare_inputs([scheduled], INFO, BLOCKS)
