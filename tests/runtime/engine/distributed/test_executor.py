"""A rank that dies or hangs ends the replica with the cause, and none outlives its leader."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import Future
from contextlib import suppress

import psutil
import pytest

from tests.runtime.engine.distributed import workers
from tests.runtime.processes import eventually
from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.limits import Limits
from wakeful_runtime.engine.distributed.executor import MultiprocExecutor

pytestmark = pytest.mark.slow


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def start():
    crews = []

    def start(size=2, *, is_serving=True, **limits):
        """The limits count only once the ranks are up, which on a busy machine takes long."""
        lost = Future()
        crews.append(executor := MultiprocExecutor(size, Limits(), lost.set_result, workers.NAME))
        assert executor.collective_rpc("name", "rank") == [f"rank {rank}" for rank in range(size)]
        executor.is_serving = is_serving
        executor._limits = Limits(**limits)
        return executor, lost

    yield start
    for executor in crews:
        executor.close()
        eventually(lambda executor=executor: all(map(has_ended, executor.pids)))


FAULTS = {
    "an exit": (3, 2, "exit", "RuntimeCrashed: Rank 2 of 3 exited with code 3"),
    "no memory": (2, 1, "overflow", "OutOfMemory: Rank 1 of 2: The runtime ran out of memory"),
    "a failure of the leader": (2, 0, "refuse", "UnsupportedModel: The weights are damaged"),
}


@pytest.mark.parametrize(("size", "rank", "fault", "message"), FAULTS.values(), ids=list(FAULTS))
def test_a_fault_in_a_step_is_named_and_ends_every_rank(start, size, rank, fault, message):
    executor, lost = start(size)
    with pytest.raises(FatalError, match=message) as raised:
        executor.execute("step", rank, fault)
    assert lost.result(60).failure == raised.value.failure
    eventually(lambda: all(map(has_ended, executor.pids)))
    with pytest.raises(FatalError, match=message):
        executor.collective_rpc("name", "rank")


def test_an_idle_rank_ignores_the_signals_of_a_drain_and_is_missed_if_killed(start):
    executor, lost = start()
    for each in (signal.SIGTERM, signal.SIGINT):
        os.kill(executor.pids[0], each)
    assert executor.collective_rpc("name", "still") == ["still 0", "still 1"]
    os.kill(executor.pids[0], signal.SIGKILL)
    assert re.match("RuntimeCrashed: Rank 1 of 2 was killed by SIGKILL", str(lost.result(60)))


def test_an_idle_rank_that_hangs_is_missed_though_idling_is_no_hang(start):
    executor, lost = start(max_rank_silence_seconds=2, max_step_seconds=0.1)
    os.kill(executor.pids[0], signal.SIGSTOP)
    assert "Rank 1 of 2 hangs: it has been silent for 2 s" in str(lost.result(60))


def test_ranks_that_live_but_wait_for_each_other_hang(start):
    executor, _ = start(max_step_seconds=0.5)
    with pytest.raises(FatalError, match=r"The 2 ranks hang in a step: .* no progress for 0\.5 s"):
        executor.execute("step", 1, "wait")


def test_a_load_that_gets_nowhere_hangs(start):
    executor, _ = start(is_serving=False, max_step_seconds=2.5)
    os.kill(executor.pids[0], signal.SIGSTOP)
    with pytest.raises(FatalError, match=r"hang.* for 2\.5 s"):
        executor.collective_rpc("name", "rank")


def test_a_rank_that_cannot_start_is_missed_before_any_call():
    lost = Future()
    MultiprocExecutor(2, Limits(), lost.set_result, "no_such_module:Worker")
    assert re.match("RuntimeCrashed: Rank 1 of 2: .*no_such_module", str(lost.result(60)))


def test_a_slow_load_is_no_hang_while_a_rank_makes_progress(start):
    executor, lost = start(is_serving=False, max_step_seconds=2.5)
    assert executor.collective_rpc("dawdle", 3) == [None, None]
    executor.close()
    assert not lost.done()


def test_a_leader_that_is_killed_leaves_no_rank_behind():
    command = [sys.executable, "-m", workers.__name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as leader:
        pid = int(leader.stdout.readline())
        if sys.platform == "linux":
            os.kill(pid, signal.SIGSTOP)  # so that it cannot notice for itself
        leader.kill()
    eventually(lambda: has_ended(pid))
