import os
import threading
import time

import numpy as np
import psutil
import pytest

from wakeful_runtime.engine.ops.cpu.kernels.dsl import loop
from wakeful_runtime.engine.ops.cpu.kernels.kernel import Int, IntPtr, Kernel, KernelTask
from wakeful_runtime.engine.ops.cpu.kernels.target import host_target
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program, ThreadPool

PARTS, ROWS = 7, 50


@Kernel
def add_mirrored(task: KernelTask, *, source: IntPtr, out: IntPtr, size: Int):
    for row in loop(task.first, task.end):
        cell = task.part * ROWS + row
        out[cell] += (source[size - 1 - cell] + 1) % 1000


def mirror_program(a, b, rounds):
    """Each call reads what other threads wrote in the last, and a task done twice adds twice."""
    calls = [
        add_mirrored(host_target(), parts=PARTS, rows_per_task=3, source=x, out=y, size=x.size)
        for x, y in ((a, b), (b, a))
    ]
    return Program(calls * rounds)


@pytest.mark.parametrize("threads", [1, 2, 9])
def test_each_task_runs_once_and_after_the_call_before(threads):
    a, b = np.arange(2 * PARTS * ROWS).reshape(2, -1)
    expected_a, expected_b = a.copy(), b.copy()
    pool, program = ThreadPool(host_target(), threads), mirror_program(a, b, rounds=100)
    for _ in range(20):
        pool.run(program, ROWS)
    for _ in range(2000):
        expected_b += (expected_a[::-1] + 1) % 1000
        expected_a += (expected_b[::-1] + 1) % 1000
    np.testing.assert_array_equal([a, b], [expected_a, expected_b])


@pytest.mark.skipif(not psutil.LINUX, reason="reads the states of threads from /proc")
def test_idle_threads_sleep_and_end_with_their_pool():
    before, files = set(threading.enumerate()), psutil.Process().num_fds()
    pool = ThreadPool(host_target(), 3)
    workers = set(threading.enumerate()) - before
    pool.run(mirror_program(*np.zeros((2, PARTS * ROWS), np.int64), rounds=10), ROWS)

    deadline = time.monotonic() + 30
    while any(psutil.Process(t.native_id).status() != psutil.STATUS_SLEEPING for t in workers):
        assert time.monotonic() < deadline, "a thread keeps spinning"
        os.sched_yield()
    del pool
    assert [thread.is_alive() for thread in workers] == [False, False]
    assert psutil.Process().num_fds() <= files


@pytest.mark.parametrize("rows", [0, 257])
def test_more_rows_than_the_buffers_hold_are_refused(rows):
    with pytest.raises(ValueError, match="from 1 to 256 rows"):
        ThreadPool(host_target(), 1).run(
            mirror_program(*np.zeros((2, 1), np.int64), rounds=1), rows
        )
