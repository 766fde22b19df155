"""The collectives between ranks: NCCL on GPUs and gloo on the CPU, on loopback only."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

import torch
import torch.distributed as dist

from wakeful_runtime.engine.loader.weights import TensorParallel
from wakeful_runtime.utils.background import in_background

# The executor decides when a rank hangs. NCCL's own timeout would abort with no reason given.
_NEVER = timedelta(days=7)
_MAX_NCCL_ABORT_S = 1.0
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_LOOPBACK_ONLY = {
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_IB_DISABLE": "1",
    # It would listen on a fixed port, which two replicas on one machine cannot share.
    "NCCL_RAS_ENABLE": "0",
}


@dataclass(frozen=True, slots=True)
class ProcessGroup:
    """Every rank must make the same calls in the same order. None waits for the host on a GPU."""

    rank: int
    size: int
    handle: Any

    @classmethod
    def join(cls, store_path: str, rank: int, size: int, *, on_gpus: bool) -> Self:
        """Ranks find each other through a file: torch's TCP store would listen on every address."""
        os.environ.update(_LOOPBACK_ONLY)
        device = torch.device("cuda", rank) if on_gpus else None
        if device:
            torch.cuda.set_device(device)
        dist.init_process_group(
            "nccl" if on_gpus else "gloo",
            store=dist.FileStore(store_path, size),  # type: ignore[attr-defined]
            rank=rank,
            world_size=size,
            timeout=_NEVER,
            device_id=device,
        )
        group = cls(rank, size, dist.group.WORLD)
        # NCCL takes its memory on first use, which must come before the KV cache is sized.
        group.all_gather(group.all_reduce(torch.ones(1, device=device)), size).cpu()
        return group

    def leave(self) -> None:
        """Aborts a collective that waits for a rank which is gone. Any thread may call it."""
        abort = dist.distributed_c10d._abort_process_group
        if dist.get_backend(self.handle) != "nccl":
            abort()
            return
        # NCCL stops its kernels at once, but then waits until every graph with one is destroyed.
        with suppress(TimeoutError):
            in_background("abort", abort).result(_MAX_NCCL_ABORT_S)

    @property
    def tp(self) -> TensorParallel:
        return TensorParallel(self.rank, self.size, communicator=self)

    def all_reduce(self, x: torch.Tensor) -> torch.Tensor:
        """Returns the sum over all ranks. It may overwrite `x`."""
        total = x.contiguous()
        if total.numel():
            dist.all_reduce(total, group=self.handle)
        return total

    def all_gather(self, x: torch.Tensor, width: int) -> torch.Tensor:
        """Joins the ranks' parts of the last axis. The ranks need not divide its whole `width`."""
        if not x.numel():
            return x.new_empty((*x.shape[:-1], width))
        if missing := -(-width // self.size) - x.shape[-1]:
            x = torch.nn.functional.pad(x, (0, missing))
        padded = list(x.new_empty((self.size, *x.shape)))
        dist.all_gather(padded, x.contiguous(), group=self.handle)
        ranges = (TensorParallel(rank, self.size).partition(width) for rank in range(self.size))
        parts = [x[..., : own.stop - own.start] for x, own in zip(padded, ranges, strict=True)]
        return torch.cat(parts, dim=-1)
