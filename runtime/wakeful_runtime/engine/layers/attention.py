"""The self-attention block. A tensor-parallel rank computes and caches only its own heads."""

from dataclasses import replace

import numpy as np

from wakeful_runtime.engine.layers.linear import QKVParallelLinear, RowParallelLinear
from wakeful_runtime.engine.layers.module import Module
from wakeful_runtime.engine.layers.norm import RMSNorm
from wakeful_runtime.engine.loader.weights import WeightLoader
from wakeful_runtime.engine.ops.interface import AttentionSpec, Ops, QKNorm, Tensor


class SelfAttention(Module):
    def __init__(
        self,
        weights: WeightLoader,
        layer: int,
        hidden_size: int,
        spec: AttentionSpec,
        *,
        qk_norms: tuple[RMSNorm, RMSNorm] | None = None,
    ) -> None:
        """`qk_norms` are applied to each query head and each key head, before the rotation."""
        self.layer = layer
        self.qkv_proj = QKVParallelLinear(weights, hidden_size, spec)
        self.o_proj = RowParallelLinear(weights, "o_proj", spec.output_size, hidden_size)
        self.spec = replace(
            spec,
            num_heads=spec.num_heads // weights.tp.size,
            num_kv_heads=max(spec.num_kv_heads // weights.tp.size, 1),
            scale=spec.scale * (spec.rope.attention_factor**2 if spec.rope else 1),
        )
        """This rank's part. The runner builds the KV cache from it."""
        self.qk_norm = None
        if qk_norms:
            counts = [self.spec.num_heads, self.spec.num_kv_heads]
            per_head = np.repeat([norm.values for norm in qk_norms], counts, axis=0)
            self.qk_norm = QKNorm(weights.factory.vector(per_head), qk_norms[0].eps)

    def __call__(self, ops: Ops, x: Tensor, residual: Tensor | None = None) -> Tensor:
        attended = ops.attention(self.qkv_proj(ops, x), self.layer, self.qk_norm)
        return self.o_proj(ops, attended, residual)
