"""The CPU ops defer and fuse, so they are compared with torch's on uses that no family has yet."""

import numpy as np
import pytest

from tests.runtime.engine.checkpoints import load, schedule
from tests.runtime.engine.reference import TEXTS
from wakeful_runtime.engine.models.llama import LlamaDecoderLayer

pytestmark = pytest.mark.slow


def parallel_blocks(self, ops, hidden):
    """The norm's input is overwritten before the norm's last use."""
    x = self.input_layernorm(ops, hidden)
    return self.mlp(ops, x, residual=self.self_attn(ops, x, residual=hidden))


def post_norms(self, ops, hidden):
    """A norm's output is the residual."""
    hidden = self.input_layernorm(ops, ops.add(hidden, self.self_attn(ops, hidden)))
    return self.post_attention_layernorm(ops, ops.add(hidden, self.mlp(ops, hidden)))


def scaled_blocks(self, ops, hidden):
    """Python code runs between kernels, and a tensor lives across the attention."""
    early = self.mlp(ops, self.post_attention_layernorm(ops, self.input_layernorm(ops, hidden)))
    hidden = ops.add(hidden, ops.scale(self.self_attn(ops, hidden), 0.25))
    return ops.add(hidden, early)


@pytest.mark.parametrize("forward", [parallel_blocks, post_norms, scaled_blocks])
def test_a_layer_of_another_shape(tiny, monkeypatch, forward):
    monkeypatch.setattr(LlamaDecoderLayer, "__call__", forward)
    results = []
    for kernels in ("native", "torch"):
        monkeypatch.setenv("WAKEFUL_KERNELS", kernels)
        runner = load(tiny("llama"))
        scheduled = [
            schedule(runner, 0, TEXTS[0][:270], 0, range(17), 20, num_hidden_states=30),
            schedule(runner, 1, TEXTS[1][:9], 0, [20], 1),
        ]
        results.append((np.asarray(runner.forward(scheduled)), runner.hidden_states()))
    for cpu, torch in zip(*results, strict=True):
        np.testing.assert_allclose(cpu, torch, atol=2e-4)
