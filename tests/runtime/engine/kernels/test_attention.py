from types import SimpleNamespace

import numpy as np
import pytest
import torch

from wakeful_runtime.engine.ops.batch import Batch
from wakeful_runtime.engine.ops.cpu.kernels.attention import attention, score_memory
from wakeful_runtime.engine.ops.cpu.kernels.cache import (
    AttentionShape,
    HeadNorm,
    Heads,
    LayerCache,
    Places,
)
from wakeful_runtime.engine.ops.cpu.kernels.kernel import buffer
from wakeful_runtime.engine.ops.cpu.kernels.matrix import convert
from wakeful_runtime.engine.ops.cpu.kernels.pool import Program
from wakeful_runtime.engine.ops.torch.attention import PagedCache
from wakeful_runtime.engine.ops.torch.batch import Step
from wakeful_runtime.engine.ops.torch.gather_attention import Gather
from wakeful_runtime.engine.runner import ScheduledTokens

BLOCKS = 24
FACTS = SimpleNamespace(vocab_size=1, context_length=128, block_size=16)
TABLES = np.random.default_rng(0).permutation(BLOCKS).reshape(3, 8).tolist()
# Each step is (sequence, start, length): prompts, a chunk beside decoding, guesses, a rewind.
STEPS = [
    [(0, 0, 37), (1, 0, 1), (2, 0, 16)],
    [(0, 37, 1), (1, 1, 70), (2, 16, 1)],
    [(2, 17, 5), (0, 38, 1), (1, 71, 1)],
    [(2, 18, 1), (0, 30, 3)],
]
CASES = {
    "grouped heads": (Heads(6, 2, 32), "float32", 0, 0.0),
    "a key for each query": (Heads(3, 3, 32), "float32", 0, 0.0),
    "more queries to a key than a tile holds": (Heads(11, 1, 32), "float32", 0, 0.0),
    "a window": (Heads(6, 2, 32), "float32", 19, 0.0),
    "a window of one": (Heads(6, 2, 32), "float32", 1, 0.0),
    "a soft cap, an odd head size": (Heads(4, 2, 21), "float32", 40, 1.5),
    "a 16-bit cache": (Heads(6, 2, 32), "bfloat16", 0, 0.0),
}


def batch_of(step):
    spans = [ScheduledTokens(n, [0] * length, start, [TABLES[n]], 0) for n, start, length in step]
    return Batch.of(spans, FACTS, BLOCKS)


class Layer:
    def __init__(self, pool, heads, format_, *, turns=None, norm=None, **limits):
        cache = LayerCache(pool.target, heads, format_, BLOCKS)
        cache.pages[:] = convert(np.float32([np.nan]), format_)
        self.pool, self.places = pool, Places()
        self.rows, self.out = buffer(heads.width), buffer(heads.queries * heads.dim)
        scores = score_memory(pool, FACTS.context_length)
        attend = attention(cache, self.places, self.rows, self.out, scores, **limits)
        self.program = Program([cache.store(self.places, self.rows, turns, norm), attend])

    def __call__(self, batch, rows):
        self.rows[: len(rows)] = rows.flatten(1).numpy()
        self.places.point_at(batch, 0, len(rows))
        self.pool.run(self.program, len(rows))
        return torch.tensor(self.out[: len(rows)])


def random_rows(count, heads):
    generator = torch.Generator().manual_seed(count)
    return torch.randn(count, heads.width // heads.dim, heads.dim, generator=generator)


@pytest.mark.parametrize(("heads", "dtype", "window", "soft_cap"), CASES.values(), ids=list(CASES))
def test_attention_equals_gathering_the_blocks(pool, heads, dtype, window, soft_cap):
    format_, limits = pool.target.cache_format(dtype), {"window": window, "soft_cap": soft_cap}
    ours = Layer(pool, heads, format_, scale=0.3, **limits)
    plain = PagedCache(
        Gather(16), [AttentionShape(heads, 0.3, **limits)], BLOCKS, getattr(torch, format_), "cpu"
    )
    for batch in map(batch_of, STEPS):
        rows = random_rows(len(batch.tokens), heads)
        attend = plain.begin(Step.of(batch, np.zeros(0, np.float32), 16, "cpu"))
        expected = attend(0, *rows.split([heads.queries, 2 * heads.keys], dim=1))
        torch.testing.assert_close(ours(batch, rows), expected.flatten(1), atol=2e-5, rtol=0)


def test_heads_are_normed_and_then_rotated(pool):
    heads, batch = Heads(6, 2, 32), batch_of(STEPS[0])
    rows = random_rows(len(batch.tokens), heads)
    gains, angles = rows[0, :2].clone(), rows[:, :1, :16] * 3
    turns = torch.cat([angles.cos(), angles.sin()], dim=-1).numpy()
    fused = Layer(pool, heads, "float32", turns=turns, norm=HeadNorm(gains.numpy(), 0.1), scale=0.2)

    normed = torch.rms_norm(rows[:, :8], [32], eps=0.1) * gains[[0] * 6 + [1] * 2]
    turned = torch.complex(*normed.chunk(2, dim=-1)) * torch.exp(1j * angles)
    adjusted = torch.cat([torch.cat([turned.real, turned.imag], dim=-1), rows[:, 8:]], dim=1)
    expected = Layer(pool, heads, "float32", scale=0.2)(batch, adjusted)
    torch.testing.assert_close(fused(batch, rows), expected, atol=2e-5, rtol=0)


def test_chunks_change_no_bit(pool):
    heads = Heads(6, 2, 32)
    layer, rows = Layer(pool, heads, "float32", scale=0.3, window=19), random_rows(50, heads)
    whole = layer(batch_of([(0, 0, 50)]), rows)
    singly = [layer(batch_of([(1, n, 1)]), rows[n : n + 1]) for n in range(50)]
    assert torch.equal(torch.cat(singly), whole)


def test_numbers_beyond_float16_stay_finite(pool):
    heads = Heads(6, 2, 32)
    layer = Layer(pool, heads, pool.target.cache_format("bfloat16"), scale=0.3)
    assert layer(batch_of([(0, 0, 9)]), random_rows(9, heads) * 1e6).isfinite().all()


BAD_SPANS = {
    "no tokens": (ScheduledTokens(0, [], 0, [[0]], 0), "malformed"),
    "more logits than tokens": (ScheduledTokens(0, [0], 0, [[0]], 2), "malformed"),
    "too few blocks": (ScheduledTokens(0, [0], 16, [[0]], 1), "too few blocks"),
    "a block outside the cache": (ScheduledTokens(0, [0], 0, [[BLOCKS]], 1), "outside the cache"),
    "a negative token": (ScheduledTokens(0, [-1], 0, [[0]], 1), "outside the vocabulary"),
    "a position past the context": (
        ScheduledTokens(0, [0], 128, [range(9)], 1),
        "outside the context",
    ),
}


@pytest.mark.parametrize(("span", "message"), BAD_SPANS.values(), ids=list(BAD_SPANS))
def test_no_bad_index_reaches_a_kernel(span, message):
    with pytest.raises(ValueError, match=message):
        Batch.of([span], FACTS, BLOCKS)
