"""What the engine's thread asks of each rank's worker, and what it gets back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self

STATES = -1
"""Stands for a cache group where a checkpoint of recurrent state is meant."""
RUN_BLOCKS = 16
"""A file holds consecutive blocks of one group, and never crosses a multiple of this many."""

Blocks = dict[int, dict[int, int]]
"""For each group, the numbers of some blocks in the pool, by their index in a sequence."""


class Lookup(NamedTuple):
    """Finds the longest prefix of `hashes` that the disk can restore. It reads only headers."""

    hashes: Sequence[bytes]
    start: int
    """How many blocks the sequence has already."""
    windows: dict[int, int | None]
    """How many blocks before its end a prefix needs of each group. None means all of them."""


class Load(NamedTuple):
    hashes: Sequence[bytes]
    blocks: Blocks


class Save(NamedTuple):
    """Writes those of the blocks that the disk lacks, and marks the others as used."""

    hashes: Sequence[bytes]
    blocks: Blocks


Job = Lookup | Load | Save


@dataclass(slots=True)
class Result:
    end: int = 0
    """Of a lookup: the length in blocks that can be restored."""
    shared_end: int = 0
    """Of a lookup: how far an earlier prompt had the same tokens, which may be further."""
    missed: set[tuple[int, int]] = field(default_factory=set)
    """The group and the index of each block that was not loaded, or not saved."""
    read_bytes: int = 0
    written_bytes: int = 0
    damaged_files: int = 0

    @classmethod
    def of_all(cls, parts: Iterable[Self]) -> Self:
        """Joins the results of the ranks, or of the pieces of one job."""
        parts = list(parts)
        return cls(
            min(each.end for each in parts),
            min(each.shared_end for each in parts),
            set().union(*(each.missed for each in parts)),
            sum(each.read_bytes for each in parts),
            sum(each.written_bytes for each in parts),
            sum(each.damaged_files for each in parts),
        )


class Transfers(Protocol):
    """The workers of all ranks. Only the engine's thread calls it."""

    def submit(self, job_id: int, job: Job) -> None: ...

    def cancel(self, job_id: int) -> None:
        """From now on the job's blocks may be overwritten, and it gives no result."""

    def poll(self, timeout_s: float) -> dict[int, Result]:
        """Returns the jobs that have ended since the last call. It waits so long for a first."""
