"""The self-attention block. A tensor-parallel rank computes and caches only its own heads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wakeful_runtime.engine.layers.linear import (
    FusedColumnParallelLinear,
    Linear,
    RowParallelLinear,
)
from wakeful_runtime.engine.layers.module import Module
from wakeful_runtime.engine.layers.norm import RMSNorm
from wakeful_runtime.engine.loader.weights import WeightLoader, WeightShard
from wakeful_runtime.engine.ops.interface import AttentionSpec, Ops, QKNorm, Tensor


class SelfAttention(Module):
    def __init__(
        self,
        weights: WeightLoader,
        layer: int,
        hidden_size: int,
        spec: AttentionSpec,
        *,
        qk_norms: Sequence[RMSNorm] | None = None,
        normalizes_values: bool = False,
        values_from_keys: bool = False,
        has_output_gate: bool = False,
        fused_name: str | None = None,
        output_name: str = "o_proj",
    ) -> None:
        """`layer` is the decoder layer's index, which identifies it in the KV cache.

        - `qk_norms` are applied to each query head and each key head, before the rotation. A layer
          that shares another's keys has only the first.
        - `normalizes_values` adds a norm with no weight over each value head.
        - With `values_from_keys` there is no `v_proj`, and the output of `k_proj` serves for both.
        - With `has_output_gate`, `q_proj` gives each head's query and then a gate, whose sigmoid
          multiplies that head's output.
        - `fused_name` is that of one matrix that holds `q_proj`, `k_proj` and `v_proj`.
        """
        self.layer = layer
        self.spec = own = replace(
            spec,
            num_heads=spec.num_heads // weights.tp.size,
            num_kv_heads=max(spec.num_kv_heads // weights.tp.size, 1),
        )
        """This rank's part. The runner builds the KV cache from it."""
        heads = {"q_proj": (spec.num_heads, spec.head_dim * (2 if has_output_gate else 1))}
        if spec.kv_source is None:
            names = ["k_proj"] if values_from_keys else ["k_proj", "v_proj"]
            heads |= dict.fromkeys(names, (spec.num_kv_heads, spec.head_dim))
        self.qkv_proj = _split_by_heads(weights, hidden_size, heads, fused_name)
        self.o_proj = RowParallelLinear(weights, output_name, spec.output_size, hidden_size)
        self._qkv_columns, self._gate_columns = _columns(own, has_output_gate, values_from_keys)
        self.qk_norm = self.sinks = None
        if qk_norms:
            counts = [own.num_heads, own.num_kv_heads][: len(qk_norms)]
            per_head = np.repeat([norm.values for norm in qk_norms], counts, axis=0)
            weight = weights.factory.vector(per_head)
            self.qk_norm = QKNorm(weight, qk_norms[0].eps, normalizes_values)
        if spec.has_sinks:
            sinks = weights.read_vector("sinks", spec.num_heads)
            self.sinks = weights.factory.vector(sinks[weights.tp.partition(spec.num_heads)])

    def __call__(self, ops: Ops, x: Tensor, residual: Tensor | None = None) -> Tensor:
        qkv = self.qkv_proj(ops, x)
        gate = ops.columns(qkv, *self._gate_columns) if self._gate_columns else None
        if self._qkv_columns:
            qkv = ops.columns(qkv, *self._qkv_columns)
        attended = ops.attention(qkv, self.layer, self.qk_norm, self.sinks)
        del qkv  # The CPU ops may then use its buffer again.
        if gate is not None:
            attended = ops.multiply(attended, gate, "sigmoid")
        return self.o_proj(ops, attended, residual)


def _split_by_heads(
    weights: WeightLoader,
    hidden_size: int,
    heads: dict[str, tuple[int, int]],
    fused_name: str | None,
) -> Linear:
    """Gives each rank whole heads. `heads` has each matrix's number of heads and their size.

    With more ranks than key-value heads, neighbours hold the same head.
    """
    tp = weights.tp
    parts = {
        name: (count * size, tp.partition(count * size, parts=min(count, tp.size)))
        for name, (count, size) in heads.items()
    }
    if fused_name:
        return FusedColumnParallelLinear(weights, fused_name, hidden_size, list(parts.values()))
    shards = [
        WeightShard(weights.path(name), size, hidden_size, outputs=own)
        for name, (size, own) in parts.items()
    ]
    return Linear(weights, shards)


def _columns(
    spec: AttentionSpec, has_output_gate: bool, values_from_keys: bool
) -> tuple[list[slice], list[slice]]:
    """Returns where the projections put the queries, keys and values, and where the gates.

    The first list is empty if they are already as `Ops.attention` takes them.
    """
    size, end = spec.head_dim, spec.output_size * (2 if has_output_gate else 1)
    queries, gates = [slice(0, end)], []
    if has_output_gate:
        heads = [slice(at, at + size) for at in range(0, end, size)]
        queries, gates = heads[::2], heads[1::2]
    keys_values = [slice(end, None)] * (2 if values_from_keys else 1)
    is_in_order = not has_output_gate and not (values_from_keys and spec.kv_source is None)
    return [] if is_in_order else queries + keys_values, gates
