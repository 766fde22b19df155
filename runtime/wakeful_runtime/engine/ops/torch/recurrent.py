"""The recurrent layers in plain torch. All that touches the state is computed in float32."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from wakeful_runtime.engine.ops import triton
from wakeful_runtime.engine.ops.recurrent import (
    L2_NORM_EPS,
    ConvWeights,
    GatedDeltaNetSpec,
    GatedDeltaNetWeights,
)
from wakeful_runtime.engine.ops.torch.state_pool import StateBatch

GatedDeltaNetOp = Callable[
    [StateBatch, int, Tensor, Tensor, GatedDeltaNetSpec, GatedDeltaNetWeights], Tensor
]

_CHUNK_SIZE = 64


def short_conv(batch: StateBatch, layer: int, bcx: Tensor, weights: ConvWeights) -> Tensor:
    (windows,), (b, c, x) = batch.states[layer], bcx.chunk(3, dim=1)
    convolved = batch.scan(windows, partial(causal_conv1d, weights), b.float() * x)
    return convolved.mul_(c).to(bcx.dtype)


def gated_delta_net(
    batch: StateBatch,
    layer: int,
    qkvz: Tensor,
    ba: Tensor,
    spec: GatedDeltaNetSpec,
    weights: GatedDeltaNetWeights,
) -> Tensor:
    windows, matrices = batch.states[layer]
    (*qkv, z), (b, a) = spec.split_qkvz(qkvz), spec.split_ba(ba.float())
    convolved = batch.scan(windows, partial(causal_conv1d, weights.conv), torch.cat(qkv, dim=1))
    functional.silu(convolved, inplace=True)
    qk = convolved[:, : 2 * spec.key_size].view(len(qkvz), 2, -1, spec.key_dim)
    qk = qk * qk.square().sum(dim=-1, keepdim=True).add_(L2_NORM_EPS).rsqrt_()
    qk[:, 0].mul_(spec.key_dim**-0.5)
    if (group := spec.num_value_heads // spec.num_key_heads) > 1:
        qk = qk.unsqueeze(3).expand(-1, -1, -1, group, -1).flatten(2, 3)
    v = convolved[:, 2 * spec.key_size :].view(len(qkvz), -1, spec.value_dim)
    log_decay = functional.softplus(a + weights.dt_bias).mul_(weights.decay_rates).neg_()
    read = batch.scan(matrices, _gated_delta_rule, *qk.unbind(1), v, log_decay, b.sigmoid())
    normed = torch.rms_norm(read, (spec.value_dim,), weights.norm, spec.eps).flatten(1)
    return normed.mul_(functional.silu(z.float())).to(qkvz.dtype)


def choose_gated_delta_net(
    spec: GatedDeltaNetSpec, weights: GatedDeltaNetWeights, dtype: torch.dtype, device: torch.device
) -> GatedDeltaNetOp:
    if not triton.is_usable("delta_net", device, spec, len(weights.conv.weight), dtype):
        return gated_delta_net
    from wakeful_runtime.engine.ops.triton import delta_net

    return delta_net.gated_delta_net


def causal_conv1d(weights: ConvWeights, window: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    inputs, length = torch.cat([window, x.float()], dim=1), x.shape[1]
    out = inputs[:, :length] * weights.weight[0]
    for tap in range(1, len(weights.weight)):
        out.addcmul_(inputs[:, tap : tap + length], weights.weight[tap])
    return out if weights.bias is None else out.add_(weights.bias), inputs[:, length:]


def _gated_delta_rule(state: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Computes each head of each sequence as one member of a batch of matrices."""
    compute = _one_token if inputs[0].shape[1] == 1 else _in_chunks
    by_head = (x.transpose(1, 2).flatten(0, 1) for x in inputs)
    out = compute(state.view(-1, *state.shape[2:]), *by_head)
    return out.view(*state.shape[:2], *out.shape[1:]).transpose(1, 2), state


def _one_token(
    state: Tensor, q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor
) -> Tensor:
    state.mul_(log_decay.exp().unsqueeze(2))
    state.baddbmm_(k.mT, torch.baddbmm(v, k, state, alpha=-1).mul_(beta.unsqueeze(2)))
    return q @ state


def _in_chunks(
    state: Tensor, q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor
) -> Tensor:
    """Updates the state once for each chunk of tokens, and does the rest for all chunks at once.

    A token's delta is what it adds to the state, along its key. It depends linearly on the state
    before the chunk and on the chunk's earlier deltas, so a triangular system gives all of them.
    """
    length = q.shape[1]
    size = min(length, _CHUNK_SIZE)

    def chunked(x: Tensor) -> Tensor:
        # Tokens of zeros neither decay the state nor add to it.
        padded = functional.pad(x.reshape(len(x), length, -1), (0, 0, 0, -length % size))
        return padded.reshape(len(x), -1, size, padded.shape[2])

    q, k, v, log_decay, beta = map(chunked, (q, k, v, log_decay, beta))
    # Differences of one running sum would lose the digits of a weak decay after a strong one.
    between = log_decay.expand(-1, -1, -1, size).tril(-1).cumsum(dim=2).exp_().tril_()
    since_start, until_end = log_decay.cumsum(dim=2).exp_(), between[:, :, -1, :, None]
    system = (k @ k.mT).mul_(between).mul_(beta)
    targets = torch.cat([v, k * since_start], dim=3).mul_(beta)
    solved = torch.linalg.solve_triangular(system, targets, upper=False, unitriangular=True)
    from_values, from_state = solved[..., : v.shape[3]], solved[..., v.shape[3] :]
    scores, q, k = (q @ k.mT).mul_(between), q * since_start, k * until_end
    outputs = []
    for chunk in range(q.shape[1]):
        deltas = torch.baddbmm(from_values[:, chunk], from_state[:, chunk], state, alpha=-1)
        outputs.append((q[:, chunk] @ state).baddbmm_(scores[:, chunk], deltas))
        state.mul_(since_start[:, chunk, -1:]).baddbmm_(k[:, chunk].mT, deltas)
    return torch.cat(outputs, dim=1)[:, :length]
