"""Emulations on the CPU of what only CUDA has. They refuse what torch's CUDA kernels refuse.

They follow a reading of torch's source. The same tests on a GPU show whether that was right.
"""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
# A real card decides by its number of multiprocessors too.
_MAX_UNSPLIT_KEYS = 1024


def flash_attention(
    *arguments, scale, window_size_left, window_size_right, seqused_k, block_table, **options
):
    q, k, v, row_bounds, key_bounds, max_q, max_k, _, is_causal, _ = arguments
    if q.dtype not in (torch.float16, torch.bfloat16):
        raise RuntimeError("FlashAttention only support fp16 and bf16 data type")
    assert q.dtype == k.dtype == v.dtype
    assert all(x.stride(-1) == 1 and x.stride(0) % 8 == 0 for x in (q, k, v))
    assert all(x.data_ptr() % 16 == 0 for x in (q, k, v))
    assert (k.shape[1] % 256, q.shape[2] % 8, q.shape[1] % k.shape[2]) == (0, 0, 0)
    for integers in (row_bounds, key_bounds, seqused_k, block_table):
        assert (integers.dtype, integers.is_contiguous()) == (torch.int32, True)
    assert len(row_bounds) - 1 == len(key_bounds) - 1 == len(seqused_k) == len(block_table)
    assert row_bounds.diff().max() <= max_q
    assert seqused_k.max() <= max_k <= block_table.shape[1] * k.shape[1]
    out = torch.full(q.shape, torch.nan, dtype=q.dtype)
    log_sums = torch.full((q.shape[1], len(q)), torch.nan)
    for n, length in enumerate(seqused_k.tolist()):
        rows = slice(*row_bounds[n : n + 2].tolist())
        keys, values = (x[block_table[n]].flatten(0, 1)[:length] for x in (k, v))
        # The kernel skips the blocks that lie wholly behind the window, whatever they hold.
        if window_size_left >= 0:
            skipped = max(length - len(q[rows]) - window_size_left, 0) // k.shape[1] * k.shape[1]
            keys[:skipped], values[:skipped] = 0, 0
        # Masks are aligned with the last key.
        ahead = torch.arange(length) - torch.arange(length - len(q[rows]), length)[:, None]
        right = 0 if is_causal else window_size_right
        mask = (ahead <= right) | (right < 0)
        mask &= (-ahead <= window_size_left) | (window_size_left < 0)
        out[rows] = torch.nn.functional.scaled_dot_product_attention(
            *(x.transpose(0, 1).float() for x in (q[rows], keys, values)),
            attn_mask=mask,
            scale=scale,
            enable_gqa=True,
        ).transpose(0, 1)
        repeated = keys.float().repeat_interleave(q.shape[1] // k.shape[2], dim=1)
        scores = torch.einsum("qhd,khd->hqk", q[rows].float(), repeated) * scale
        log_sums[:, rows] = scores.masked_fill(~mask, -torch.inf).logsumexp(-1)
    is_split = options.get("num_splits") != 1 and max_k > _MAX_UNSPLIT_KEYS
    is_grouped_decoding = max_q == 1 and q.shape[1] > k.shape[2] and window_size_left < 0
    if is_split and not is_grouped_decoding:
        # torch 2.13 combines the splits with a stride of 0 between sequences.
        results, out = out.split(row_bounds.diff().tolist()), torch.zeros_like(out)
        for result in results:
            out[: len(result)] = result
    return out, log_sums, *(torch.empty(0) for _ in range(3))


def _places(columns, depth):
    """For each nibble of the packed tensor: the column and the input that it holds."""
    sizes = (columns // 8, depth // 128, 32, 4, 8)
    tile, run, lane, word, nibble = torch.meshgrid(*map(torch.arange, sizes), indexing="ij")
    within = torch.tensor([0, 8, 16, 24, 1, 9, 17, 25])[nibble]
    return tile * 8 + lane // 4, run * 128 + word * 32 + lane % 4 * 2 + within


def multiply_int4(x, tiles, group, terms):
    columns, depth = len(tiles) * 8, tiles.shape[1] * 128
    assert x.dtype == terms.dtype == torch.bfloat16
    assert all(each.is_contiguous() for each in (x, tiles, terms))
    assert (tiles.dtype, tiles.shape[2:]) == (torch.int32, (32, 4))
    assert group in (32, 64, 128, 256)
    assert (x.shape[1], terms.shape) == (depth, (depth / group, columns, 2))
    levels = torch.empty(columns, depth)
    levels[_places(columns, depth)] = (tiles[..., None] >> 4 * torch.arange(8) & 15).float()
    scales, middles = terms.repeat_interleave(group, dim=0).permute(2, 1, 0)
    return (x.float() @ ((levels - 8) * scales + middles).bfloat16().float().T).bfloat16()


def multiply_int8(x, weights, real=torch._int_mm):
    assert len(x) > 16
    assert (x.shape[1] % 8, weights.shape[1] % 8) == (0, 0)
    assert x.is_contiguous()
    assert weights.T.is_contiguous()
    return real(x, weights)


def multiply_fp8(x, weights, scale_a, scale_b, out_dtype):
    """For a torch whose CPU version takes only one scale for each matrix."""
    return (x.float() @ weights.float() * scale_a * scale_b).to(out_dtype)


KERNELS = {
    "_flash_attention_forward": flash_attention,
    "_weight_int4pack_mm": multiply_int4,
}


@contextmanager
def cuda_kernels():
    with torch.library._scoped_library("aten", "IMPL") as library:
        for name in KERNELS:
            # Looked up at each call, so that a test can spoil one.
            library.impl(name, lambda *a, name=name, **k: KERNELS[name](*a, **k), "CPU")
        yield


class Recording(TorchDispatchMode):
    """As a CUDA graph: it replays the same operators on the same memory, and no Python."""

    _WAITING = (aten.item, aten._local_scalar_dense, aten.is_nonzero, aten.nonzero, aten.equal)

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        is_search = operator is aten.where.default
        if is_search or operator.overloadpacket in self._WAITING:
            raise RuntimeError("called a synchronizing CUDA operation")
        result = operator(*arguments, **(options or {}))
        self.calls.append((operator, arguments, options or {}, result))
        return result

    def replay(self):
        for operator, arguments, options, recorded in self.calls:
            results = tree_leaves(operator(*arguments, **options))
            for old, new in zip(tree_leaves(recorded), results, strict=True):
                if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)
            if getattr(operator, "namespace", None) == "c10d":
                # On a GPU, the ops that follow a collective wait for it in their stream.
                torch.distributed.Work.unbox(results[-1]).wait()


def capture(work):
    work()
    with Recording() as recording:
        work()
    return recording.replay
