"""The scans of Mamba and Mamba-2 in plain torch, as `Advance` functions. All is in float32.

Both decay a state, add the outer product of `x` and `b` to it, and read it along `c`. The caller
has multiplied `x` by the time step.
"""

import torch
from torch import Tensor

_CHUNK_SIZE = 64


def selective_scan(
    rates: Tensor, state: Tensor, x: Tensor, dt: Tensor, b: Tensor, c: Tensor
) -> tuple[Tensor, Tensor]:
    """Each number of Mamba's state has its own rate of decay, so tokens go one at a time.

    `state` is (num_seqs, channels, state_size), and `rates` is shaped as one sequence's.
    """
    outputs = []
    for token in range(x.shape[1]):
        state.mul_((dt[:, token, :, None] * rates).exp_())
        state.addcmul_(x[:, token, :, None], b[:, token, None])
        outputs.append(c[:, token, None] @ state.mT)
    return torch.cat(outputs, dim=1), state


def state_space_duality(state: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
    """A head of Mamba-2 has one decay, so a chunk of tokens can be computed as attention is.

    `state` is (num_seqs, groups, heads, head_dim, state_size). After their sequence, token and
    group, the inputs are `x` (heads, head_dim), `log_decay` (heads), `b` and `c` (state_size).
    """
    compute = _one_token if inputs[0].shape[1] == 1 else _one_chunk
    by_group = (x.transpose(1, 2).flatten(0, 1) for x in inputs)
    chunks = zip(*(torch.split(x, _CHUNK_SIZE, dim=1) for x in by_group), strict=True)
    out = torch.cat([compute(state.flatten(0, 1), *chunk) for chunk in chunks], dim=1)
    return torch.unflatten(out, 0, state.shape[:2]).transpose(1, 2), state


def _one_token(state: Tensor, x: Tensor, log_decay: Tensor, b: Tensor, c: Tensor) -> Tensor:
    matrix = state.mul_(log_decay[:, 0, :, None, None].exp()).flatten(1, 2)
    return (c @ matrix.addcmul_(x.flatten(2).mT, b).mT).view(x.shape)


def _one_chunk(state: Tensor, x: Tensor, log_decay: Tensor, b: Tensor, c: Tensor) -> Tensor:
    matrix, since_start = state.flatten(1, 2), log_decay.cumsum(dim=1).exp_()
    # Differences of one running sum would lose the digits of a weak decay after a strong one.
    between = log_decay.mT[..., None].expand(-1, -1, -1, x.shape[1]).tril(-1).cumsum(dim=2)
    between = between.exp_().tril_()
    from_chunk = (between * (c @ b.mT)[:, None]) @ x.transpose(1, 2)
    out = (c @ matrix.mT).view(x.shape).mul_(since_start[..., None])
    state.mul_(since_start[:, -1, :, None, None])
    matrix.baddbmm_((x * between[:, :, -1].mT[..., None]).flatten(2).mT, b)
    return out.add_(from_chunk.transpose(1, 2))
