"""The collectives between ranks: NCCL on GPUs and gloo on the CPU, on loopback only."""

import os
import sys
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

import torch
import torch.distributed as dist

# The crew's watch decides when a rank is late. NCCL's own would abort with no reason given.
_NEVER = timedelta(days=7)
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_ON_THIS_MACHINE = {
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
    def join(cls, meeting_file: str, rank: int, size: int, *, on_gpus: bool) -> Self:
        """Ranks find each other through a file: torch's TCP store would listen on every address."""
        os.environ.update(_ON_THIS_MACHINE)
        device = torch.device("cuda", rank) if on_gpus else None
        if device:
            torch.cuda.set_device(device)
        dist.init_process_group(
            "nccl" if on_gpus else "gloo",
            store=dist.FileStore(meeting_file, size),  # type: ignore[attr-defined]
            rank=rank,
            world_size=size,
            timeout=_NEVER,
            device_id=device,
        )
        group = cls(rank, size, dist.group.WORLD)
        # NCCL takes its memory on first use, which must come before the KV cache is sized.
        group.gather(group.sum(torch.ones(1, device=device)), size).cpu()
        return group

    def leave(self) -> None:
        """From any thread. It ends a collective that waits for a rank which is gone."""
        dist.distributed_c10d._abort_process_group()

    def share(self, length: int, parts: int | None = None) -> slice:
        """This rank's. With fewer `parts` than ranks, neighbours have the same."""
        parts = parts or self.size
        return _part(length, self.rank * parts // self.size, parts)

    def sum(self, part: torch.Tensor) -> torch.Tensor:
        """May overwrite `part`."""
        total = part.contiguous()
        if total.numel():
            dist.all_reduce(total, group=self.handle)
        return total

    def gather(self, share: torch.Tensor, length: int) -> torch.Tensor:
        """Joins the ranks' shares of the last axis, whose whole `length` need not divide."""
        if not share.numel():
            return share.new_empty((*share.shape[:-1], length))
        if missing := -(-length // self.size) - share.shape[-1]:
            share = torch.nn.functional.pad(share, (0, missing))
        padded = list(share.new_empty((self.size, *share.shape)))
        dist.all_gather(padded, share.contiguous(), group=self.handle)
        parts = (_part(length, rank, self.size) for rank in range(self.size))
        shares = [x[..., : part.stop - part.start] for x, part in zip(padded, parts, strict=True)]
        return torch.cat(shares, dim=-1)


def _part(length: int, index: int, parts: int) -> slice:
    return slice(length * index // parts, length * (index + 1) // parts)
