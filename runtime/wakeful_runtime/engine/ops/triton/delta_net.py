"""Gated DeltaNet for decoding sequences, which reads each state once and writes it in place.

A program takes one sequence through its rows, which are several with draft tokens, and stores the
state after each. Prompts take the chunked form in `ops.torch.recurrent`.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from wakeful_runtime.engine.ops.batch import NO_STATE, InputBatch
from wakeful_runtime.engine.ops.recurrent import (
    L2_NORM_EPS,
    ConvWeights,
    GatedDeltaNetSpec,
    GatedDeltaNetWeights,
)
from wakeful_runtime.engine.ops.torch import cuda, recurrent
from wakeful_runtime.engine.ops.torch.state_pool import StateBatch, TorchStatePool

_CHANNELS_PER_PROGRAM = 256
_STATE_PER_WARP = 2048
_PLAN = ["reads", "rows", "writes", "depth"]


@triton.jit(do_not_specialize=_PLAN)
def _convolve(
    out,
    qkvz,
    row_stride,
    windows,
    weight,
    bias,
    reads,
    rows,
    writes,
    depth,
    key_size: tl.constexpr,
    value_size: tl.constexpr,
    num_groups: tl.constexpr,
    num_taps: tl.constexpr,
    tile_taps: tl.constexpr,
    tile_channels: tl.constexpr,
):
    """The causal convolution and its SiLU. `out` is shaped (depth, num_seqs, channels)."""
    seq, num_seqs = tl.program_id(0), tl.num_programs(0)
    num_channels: tl.constexpr = 2 * key_size + value_size
    channel = tl.program_id(1) * tile_channels + tl.arange(0, tile_channels)
    exists, tap = channel < num_channels, tl.arange(0, tile_taps)[:, None]
    # A row has `num_groups` groups, each with its own q, k, v and z.
    keys: tl.constexpr = key_size // num_groups
    values: tl.constexpr = value_size // num_groups
    stride: tl.constexpr = 2 * (keys + values)
    in_keys, in_values = channel % key_size, channel - 2 * key_size
    column = tl.where(
        in_values < 0,
        in_keys // keys * stride + channel // key_size * keys + in_keys % keys,
        in_values // values * stride + 2 * keys + in_values % values,
    )

    cell, is_kept = tap * num_channels + channel[None, :], exists[None, :] & (tap < num_taps - 1)
    weights = tl.load(weight + cell, exists[None, :] & (tap < num_taps), 0.0)
    slot_size: tl.constexpr = (num_taps - 1) * num_channels
    window = tl.load(windows + tl.load(reads + seq) * slot_size + cell, is_kept, 0.0)
    following = tl.broadcast_to(tl.minimum(tap + 1, tile_taps - 1), window.shape)
    # The slot that was read may be the one to write.
    tl.debug_barrier()
    for step in range(seq, depth * num_seqs, num_seqs):
        row, write = tl.load(rows + step), tl.load(writes + step)
        if row >= 0:
            x = tl.load(qkvz + row * row_stride + column, exists, 0.0).to(tl.float32)
            window = tl.where(tap == num_taps - 1, x[None, :], window)
            y = tl.sum(window * weights, 0)
            if bias is not None:
                y += tl.load(bias + channel, exists, 0.0)
            tl.store(out + step * num_channels + channel, y * tl.sigmoid(y), exists)
            window = tl.gather(window, following, 0)
            tl.store(windows + write * slot_size + cell, window, is_kept)


@triton.jit(do_not_specialize=_PLAN)
def _delta_rule(
    out,
    convolved,
    qkvz,
    row_stride,
    ba,
    ba_stride,
    matrices,
    decay_rates,
    dt_bias,
    norm,
    reads,
    rows,
    writes,
    depth,
    eps,
    l2_eps: tl.constexpr,
    num_key_heads: tl.constexpr,
    num_heads: tl.constexpr,
    key_dim: tl.constexpr,
    value_dim: tl.constexpr,
    num_groups: tl.constexpr,
    tile_keys: tl.constexpr,
    tile_values: tl.constexpr,
):
    """A program holds one value head's matrix in registers, and so can norm its output too."""
    seq, num_seqs, head = tl.program_id(0), tl.num_programs(0), tl.program_id(1)
    if tl.load(rows + seq) < 0:
        return
    key, value = tl.arange(0, tile_keys), tl.arange(0, tile_values)
    is_key, is_value = key < key_dim, value < value_dim
    key_size: tl.constexpr = num_key_heads * key_dim
    value_size: tl.constexpr = num_heads * value_dim
    per_group: tl.constexpr = num_heads // num_groups
    group, within = head // per_group, head % per_group
    group_end = (group + 1) * (2 * (key_size + value_size) // num_groups)
    z_column = group_end - (per_group - within) * value_dim + value
    q_channel = head // (num_heads // num_key_heads) * key_dim + key

    cell = (head * key_dim + key[:, None]) * value_dim + value[None, :]
    is_cell = is_key[:, None] & is_value[None, :]
    state = tl.load(matrices + tl.load(reads + seq) * (key_dim * value_size) + cell, is_cell, 0.0)
    tl.debug_barrier()
    for step in range(seq, depth * num_seqs, num_seqs):
        row, write = tl.load(rows + step), tl.load(writes + step)
        if row >= 0:
            own = convolved + step * (2 * key_size + value_size)
            q = tl.load(own + q_channel, is_key, 0.0)
            k = tl.load(own + key_size + q_channel, is_key, 0.0)
            v = tl.load(own + 2 * key_size + head * value_dim + value, is_value, 0.0)
            q *= tl.rsqrt((tl.sum(q * q) + l2_eps) * key_dim)
            k *= tl.rsqrt(tl.sum(k * k) + l2_eps)
            gates = ba + row * ba_stride + 2 * group * per_group + within
            beta = tl.sigmoid(tl.load(gates).to(tl.float32))
            a = tl.load(gates + per_group).to(tl.float32) + tl.load(dt_bias + head)
            # Where `1 + small` would lose the digits of `small`, the logarithm's series has them.
            small = tl.exp(-tl.abs(a))
            log1p = tl.where(small < 1e-2, small - small * small / 2, tl.log(1 + small))
            state *= tl.exp(-tl.load(decay_rates + head) * (tl.maximum(a, 0.0) + log1p))

            delta = (v - tl.sum(k[:, None] * state, 0)) * beta
            state += k[:, None] * delta[None, :]
            slot = matrices + write * (key_dim * value_size)
            tl.store(slot + cell, state, is_cell)
            y = tl.sum(q[:, None] * state, 0)
            y *= tl.rsqrt(tl.sum(y * y) / value_dim + eps) * tl.load(norm + value, is_value, 0.0)
            z = tl.load(qkvz + row * row_stride + z_column, is_value, 0.0).to(tl.float32)
            y *= z * tl.sigmoid(z)
            tl.store(out + row * value_size + head * value_dim + value, y, is_value)


def gated_delta_net(
    batch: StateBatch,
    layer: int,
    qkvz: Tensor,
    ba: Tensor,
    spec: GatedDeltaNetSpec,
    weights: GatedDeltaNetWeights,
) -> Tensor:
    if batch.plan.prompts:
        out = recurrent.gated_delta_net(batch.prompts_only(), layer, qkvz, ba, spec, weights)
    else:
        out = qkvz.new_zeros(len(qkvz), spec.value_size)
    (windows, matrices), (reads, rows, writes, _) = batch.states[layer], batch.tensors
    depth, num_seqs = rows.shape
    if not num_seqs:
        return out
    plan = reads, rows, writes, depth
    num_taps, num_channels = weights.conv.weight.shape
    num_groups = spec.num_key_heads if spec.is_interleaved else 1
    convolved = windows.new_empty(depth, num_seqs, num_channels)
    _convolve[num_seqs, triton.cdiv(num_channels, _CHANNELS_PER_PROGRAM)](
        convolved,
        qkvz,
        qkvz.stride(0),
        windows,
        weights.conv.weight.contiguous(),
        weights.conv.bias,
        *plan,
        key_size=spec.key_size,
        value_size=spec.value_size,
        num_groups=num_groups,
        num_taps=num_taps,
        tile_taps=triton.next_power_of_2(num_taps),
        tile_channels=_CHANNELS_PER_PROGRAM,
    )
    tile_keys, tile_values = map(triton.next_power_of_2, (spec.key_dim, spec.value_dim))
    _delta_rule[num_seqs, spec.num_value_heads](
        out,
        convolved,
        qkvz,
        qkvz.stride(0),
        ba,
        ba.stride(0),
        matrices,
        weights.decay_rates,
        weights.dt_bias,
        weights.norm,
        *plan,
        eps=float(spec.eps),
        l2_eps=L2_NORM_EPS,
        num_key_heads=spec.num_key_heads,
        num_heads=spec.num_value_heads,
        key_dim=spec.key_dim,
        value_dim=spec.value_dim,
        num_groups=num_groups,
        tile_keys=tile_keys,
        tile_values=tile_values,
        num_warps=min(max(tile_keys * tile_values // _STATE_PER_WARP, 1), 16),
    )
    return out


@torch.inference_mode()
def check(device: torch.device, spec: GatedDeltaNetSpec, num_taps: int, dtype: torch.dtype) -> None:
    """Runs draft tokens, a prompt, and one token in place and one from zeros, in one step."""
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(device)

    heads, channels = spec.num_value_heads, sum(spec.qkv_sizes)
    conv = ConvWeights(random(num_taps, channels), None)
    weights = GatedDeltaNetWeights(conv, random(heads).exp(), random(heads), random(spec.value_dim))
    counts, writes = [1, 3, 2, 1], np.array([0, 2, 3, 4, NO_STATE, 5, 6])
    rows = np.arange(len(writes))
    batch = InputBatch(
        token_ids=rows,
        positions=rows,
        seq_indices=np.repeat(np.arange(len(counts)), counts),
        query_start_loc=np.cumsum([0, *counts]),
        block_tables=np.zeros((0, len(counts), 0), np.int64),
        logits_rows=rows,
        hidden_state_rows=rows,
        lora_scales=np.zeros((len(rows), 0), np.float32),
        state_reads=np.array([0, 1, 5, NO_STATE]),
        state_writes=writes,
    )
    shapes = {0: ((num_taps - 1, channels), (heads, spec.key_dim, spec.value_dim))}
    ours, plain = (TorchStatePool(shapes, 7, device) for _ in range(2))
    states = [(a[:7], b[:7]) for a, b in zip(ours.states[0], plain.states[0], strict=True)]
    for own, expected in states:
        own.copy_(expected.copy_(random(*own.shape)))
    qkvz, ba = (random(len(rows), x).to(dtype) for x in (channels + spec.value_size, 2 * heads))
    cuda.check_close(
        gated_delta_net(ours.begin(batch), 0, qkvz, ba, spec, weights),
        recurrent.gated_delta_net(plain.begin(batch), 0, qkvz, ba, spec, weights),
        1e-4 if dtype == torch.float32 else 0.01,
    )
    for own, expected in states:
        cuda.check_close(own, expected, 1e-4)
