"""Runs work on a daemon thread. An executor's thread would keep the process from exiting."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

T = TypeVar("T")


def in_background(name: str, work: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    # The thread outlives the result for a moment, and must not keep what the work refers to.
    pending = [work]

    def run() -> None:
        try:
            future.set_result(pending.pop()())
        except BaseException as error:  # A panic in a Rust extension is not an `Exception`.
            future.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return future


def to_daemon_thread(name: str, work: Callable[..., T], *args: object) -> asyncio.Future[T]:
    return asyncio.wrap_future(in_background(name, partial(work, *args)))
