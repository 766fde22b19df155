"""Runs a list of kernel calls on several threads, in one call from Python.

For each kernel call the calling thread gives every thread a queue of consecutive tasks, so that
each reads its own stretch of the weights in order. A thread that runs out steals from the others.
The caller waits for tasks and never for threads: a worker that is asleep, or has lost its core,
holds nothing up unless it is in the middle of a task. Waiting is a brief spin and then a sleep, so
an idle pool uses no CPU.
"""

import ctypes
import os
import threading
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels import jit
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    ADDRESS,
    I32,
    I64,
    VOID,
    Pointer,
    Value,
    Variable,
    builder,
    call,
    constant,
    loop,
    when,
    while_loop,
)
from wakeful_runtime.engine.ops.cpu.kernels.kernel import MAX_ROWS, SIGNATURE, KernelCall, address
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.cpu.kernels.vector import minimum

# Indices into the int64 array that the threads share. Fields that change at different times are
# 128 bytes apart, to avoid false sharing.
_SPACING = 16
_THREADS, _READ_END, _WRITE_END, _IS_CLOSED = range(4)
_EPOCH, _CALL, _ROWS = range(_SPACING, _SPACING + 3)
_DONE, _SLEEPERS, _QUEUES = 2 * _SPACING, 3 * _SPACING, 4 * _SPACING
# The fields of a call in a program.
_CODE, _ARGUMENTS, _PARTS, _ROWS_PER_TASK, _CALL_FIELDS = range(5)

# A spin takes about 25 ns.
_CALLER_SPINS = 4000
_WORKER_SPINS, _SPINS_BETWEEN_YIELDS = 8000, 200
_SLEEP_MICROSECONDS = 20


class Program:
    """Calls to run in order, each seeing all that the earlier ones wrote."""

    def __init__(self, calls: Sequence[KernelCall]) -> None:
        self._calls = tuple(calls)
        self._table = np.array(
            [(c.code, address(c.arguments), c.parts, c.rows_per_task) for c in calls], np.int64
        )
        self.address, self.length = address(self._table), len(calls)


class ThreadPool:
    """Only one thread at a time may call `run`, and it takes part in the work."""

    def __init__(self, target: Target, threads: int) -> None:
        self.target = target
        self.threads = threads
        self._state = np.zeros(_QUEUES + threads * _SPACING, np.int64)
        self._state[:_IS_CLOSED] = threads, *os.pipe()
        self._run = partial(_compile(_run_program, target, 4), address(self._state))
        worker_loop = _compile(_worker_loop, target, 2)
        workers = [
            threading.Thread(
                target=worker_loop, args=(address(self._state), n), name=f"kernels-{n}", daemon=True
            )
            for n in range(1, threads)
        ]
        for worker in workers:
            worker.start()
        # At exit a daemon thread may still be in `run`, so the pool is left as it is.
        weakref.finalize(self, _close, self._state, workers).atexit = False

    def run(self, program: Program, rows: int) -> None:
        if not 0 < rows <= MAX_ROWS:
            raise ValueError(f"a run takes from 1 to {MAX_ROWS} rows, not {rows}")
        self._run(program.address, program.length, rows)


def _close(state: NDArray[np.int64], workers: list[threading.Thread]) -> None:
    state[_IS_CLOSED] = 1
    os.close(state[_WRITE_END])
    for worker in workers:
        worker.join()
    os.close(state[_READ_END])


def _compile(body: Any, target: Target, arity: int) -> Any:
    """Compiles a function of `arity` int64 arguments, which ctypes calls without the GIL."""

    def write(state: Any, *rest: Any) -> None:
        body(target, Pointer.at(Value(state), I64), *map(Value, rest))

    code = jit.address_of(body.__name__, target, ir.FunctionType(VOID, [I64] * arity), write)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arity)(code)


def _run_program(
    target: Target, state: Pointer, program: Value, length: Value, rows: Value
) -> None:
    threads, caller = state[_THREADS], constant(0)
    for index in loop(0, length):
        call_address = program + index * (_CALL_FIELDS * 8)
        current = Pointer.at(call_address, I64)
        tasks = current[_PARTS] * _row_groups(current, rows)
        with when(tasks.equals(1)):
            _run_task(current, rows, constant(0), caller)
        with when(tasks > 1):
            state[_CALL], state[_ROWS], state[_DONE] = call_address, rows, constant(0)
            for thread in loop(0, threads):
                # One word holds both ends of a queue, so that one addition claims a task.
                first, end = tasks * thread // threads, tasks * (thread + 1) // threads
                _atomic_update("xchg", state + _QUEUES + thread * _SPACING, (end << 32) | first)
            _atomic_update("xchg", state + _EPOCH, state[_EPOCH] + 1)
            with when(_atomic_load(state + _SLEEPERS) > 0):
                sleepers = _atomic_update("xchg", state + _SLEEPERS, constant(0))
                call("write", I64, state[_WRITE_END].to(I32), state, sleepers)
            _drain_all(state, caller)
            _await_tasks(target, state, tasks)


def _await_tasks(target: Target, state: Pointer, tasks: Value) -> None:
    spins = Variable(constant(0))
    with while_loop(lambda: _atomic_load(state + _DONE) < tasks):
        _spin(target)
        spins.value += 1
        # A late worker may be waiting for a core, and gets this one only if it goes idle.
        with when(spins.value > _CALLER_SPINS):
            call("usleep", I32, constant(_SLEEP_MICROSECONDS, I32))


def _worker_loop(target: Target, state: Pointer, thread: Value) -> None:
    seen, spins = Variable(constant(0)), Variable(constant(0))
    with while_loop(lambda: _atomic_load(state + _IS_CLOSED).equals(0)):
        latest = _atomic_load(state + _EPOCH)
        with when(latest.not_equals(seen.value)):
            seen.value, spins.value = latest, constant(0)
            _drain_all(state, thread)
        _spin(target)
        spins.value += 1
        with when((spins.value % _SPINS_BETWEEN_YIELDS).equals(0)):
            call("sched_yield", I32)
        # A call that is published just now is missed, which costs nothing but this thread's help.
        with when(spins.value > _WORKER_SPINS):
            _atomic_update("add", state + _SLEEPERS, constant(1))
            call("read", I64, state[_READ_END].to(I32), Pointer.on_stack(I64, 1), constant(1))
            spins.value = constant(0)


def _drain_all(state: Pointer, thread: Value) -> None:
    threads = state[_THREADS]
    for offset in loop(0, threads):
        _drain(state, state + _QUEUES + (thread + offset) % threads * _SPACING, thread)


def _drain(state: Pointer, queue: Pointer, thread: Value) -> None:
    def has_task(ends: Value) -> Value:
        return (ends & 0xFFFFFFFF) < (ends >> 32)

    done = Variable(constant(0))
    with while_loop(lambda: has_task(_atomic_load(queue))):
        claim = _atomic_update("add", queue, constant(1))
        # The call is read after the claim: until the task is reported, the caller cannot move on.
        with when(has_task(claim)):
            _run_task(Pointer.at(state[_CALL], I64), state[_ROWS], claim & 0xFFFFFFFF, thread)
            done.value += 1
    with when(done.value > 0):
        _atomic_update("add", state + _DONE, done.value)


def _row_groups(current: Pointer, rows: Value) -> Value:
    return (rows - 1) // current[_ROWS_PER_TASK] + 1


def _run_task(current: Pointer, rows: Value, task: Value, thread: Value) -> None:
    groups = _row_groups(current, rows)
    first = task % groups * current[_ROWS_PER_TASK]
    end = minimum(first + current[_ROWS_PER_TASK], rows)
    code = builder().inttoptr(current[_CODE].ir, SIGNATURE.as_pointer())
    arguments = builder().inttoptr(current[_ARGUMENTS].ir, ADDRESS)
    builder().call(code, [arguments, *(x.ir for x in (task // groups, first, end, thread))])


def _atomic_load(word: Pointer) -> Value:
    return Value(builder().load_atomic(word.ir, "acquire", 8, typ=I64))


def _atomic_update(operation: str, word: Pointer, operand: Value) -> Value:
    """Returns the old value."""
    return Value(builder().atomic_rmw(operation, word.ir, operand.ir, "acq_rel"))


def _spin(target: Target) -> None:
    if target.is_x86:
        call("llvm.x86.sse2.pause", VOID)
    else:
        call("llvm.aarch64.isb", VOID, constant(15, I32))
