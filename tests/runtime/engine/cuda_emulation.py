"""Emulations on the CPU of what only CUDA has. They refuse what torch's CUDA kernels refuse.

They follow a reading of torch's source. The same tests on a GPU show whether that was right.
"""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten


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
