import os

import pytest

from wakeful_runtime.utils.machine import read_memory, thread_count
from wakeful_runtime.utils.units import GIB

V1 = "4:memory:/kubepods/pod\n2:cpu,cpuacct:/kubepods/pod\n"
V2 = "0::/kubepods/pod\n"


def machine(root, cgroup, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {
        "proc/self/cgroup": cgroup,
        "proc/meminfo": f"MemTotal: {64 * 2**20} kB\nMemAvailable: {2**20} kB\nHugePages: 0\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n".replace("\n\n", "\n"))
    return root


PERIOD = {"cpu/cpu.cfs_period_us": 100000}
THREADS = {
    "no cgroup files": ("0::/", {}, 16),
    "no quota": (V2, {"kubepods/pod/cpu.max": "max 100000"}, 16),
    "a quota rounds down": (V2, {"kubepods/pod/cpu.max": "250000 100000"}, 2),
    "less than a core": (V2, {"cpu.max": "50000 100000"}, 1),
    "a quota on a parent": (V2, {"kubepods/cpu.max": "300000 100000"}, 3),
    "a quota above the affinity": (V2, {"cpu.max": "9900000 100000"}, 16),
    "version 1": (V1, PERIOD | {"cpu/cpu.cfs_quota_us": 400000}, 4),
    "version 1 with no quota": (V1, PERIOD | {"cpu/cpu.cfs_quota_us": -1}, 16),
}


@pytest.fixture
def sixteen_processors(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)


@pytest.mark.parametrize(("cgroup", "files", "threads"), THREADS.values(), ids=list(THREADS))
def test_threads_follow_the_quota(tmp_path, sixteen_processors, cgroup, files, threads):
    assert thread_count(machine(tmp_path, cgroup, files)) == threads


REQUESTS = {
    "a small request borrows a few cores": (1, "max", 4),
    "so does a pod that requests nothing": (0, "max", 4),
    "a large request": (12, "max", 12),
    "more than there are": (64, "max", 16),
    "a quota goes before a request": (1, 800000, 8),
}


@pytest.mark.parametrize(("requested", "quota", "threads"), REQUESTS.values(), ids=list(REQUESTS))
def test_with_no_quota_they_follow_the_request(
    tmp_path, sixteen_processors, requested, quota, threads
):
    root = machine(tmp_path, V2, {"cpu.max": f"{quota} 100000"})
    assert thread_count(root, requested=requested) == threads


def test_the_threads_of_one_core_count_once(tmp_path, sixteen_processors):
    for each in range(16):
        topology = tmp_path / f"sys/devices/system/cpu/cpu{each}/topology"
        topology.mkdir(parents=True)
        (topology / "thread_siblings_list").write_text(f"{each % 8},{each % 8 + 8}\n")
    assert thread_count(tmp_path) == 8


LIMITS = {
    "none": (V2, {"kubepods/pod/memory.max": "max"}, None),
    "the least of all": (V2, {"kubepods/pod/memory.max": 4 * GIB, "memory.max": GIB}, GIB),
    "version 1": (V1, {"memory/kubepods/pod/memory.limit_in_bytes": 2 * GIB}, 2 * GIB),
    "version 1's way to say none": (V1, {"memory/memory.limit_in_bytes": 2**63 - 4096}, None),
}


@pytest.mark.parametrize(("cgroup", "files", "limit"), LIMITS.values(), ids=list(LIMITS))
def test_the_memory_limit(tmp_path, cgroup, files, limit):
    memory = read_memory(machine(tmp_path, cgroup, files))
    assert (memory.limit, memory.available) == (limit, GIB)
