"""The processors and memory that this process may use, which in a container are not the node's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# A pod with a small request may borrow idle cores, but not spin on all of a node that it shares.
_THREADS_UNRESERVED = 4


@dataclass(frozen=True, slots=True)
class Memory:
    limit: int | None
    """The container's, if it is below the machine's own size."""
    available: int
    """What the machine has left, whatever the limit."""
    resident: int
    """What this process holds."""


def thread_count(root: Path = Path("/"), *, requested: int | None = None) -> int:
    """Follows the CPU quota, or failing that, the processors that the pod has `requested`.

    A quota is rounded down: a throttled thread keeps all the others waiting for its task.
    """
    quotas = []
    for folder in _cgroup_folders(root, "cpu"):
        words = _words(folder / "cpu.max") or (
            _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        )
        if len(words) == 2 and words[0].isdigit():
            quotas.append(int(words[0]) // int(words[1]))
    if not quotas and requested is not None:
        quotas.append(max(requested, _THREADS_UNRESERVED))
    return max(1, min([_core_count(root), *quotas]))


def read_memory(root: Path = Path("/")) -> Memory:
    machine = _sizes(root / "proc/meminfo")
    total = machine.get("MemTotal") or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [
        int(word)
        for folder in _cgroup_folders(root, "memory")
        for word in _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes")
        if word.isdigit() and int(word) < total
    ]
    return Memory(
        limit=min(limits, default=None),
        available=machine.get("MemAvailable", total // 2),
        resident=_sizes(root / "proc/self/status").get("VmRSS", 0),
    )


def _core_count(root: Path) -> int:
    """Counts the hardware threads of one core once, since they share its vector units."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    processors = os.sched_getaffinity(0)
    topology = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = {"".join(_words(root / topology.format(each))) or each for each in processors}
    # On a small machine the second thread of a core still adds memory bandwidth.
    return max(len(cores), min(len(processors), 4))


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """The process's cgroup and its ancestors, in version 1 or 2: any of them may set a limit."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            own = Path(path.lstrip("/"))
            yield from (mount / each for each in (own, *own.parents))


def _sizes(path: Path) -> dict[str, int]:
    rows = (line.split() for line in _read(path).splitlines())
    return {row[0].rstrip(":"): int(row[1]) * 1024 for row in rows if row[2:] == ["kB"]}


def _words(path: Path) -> list[str]:
    return _read(path).split()


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""
