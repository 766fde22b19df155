import itertools
import threading

from wakeful_runtime.utils.watchdog import StepWatchdog


def ticking(seconds):
    return itertools.count(step=seconds).__next__


def test_an_idle_engine_does_not_hang():
    watchdog = StepWatchdog(5, ticking(1))
    watchdog.begin_step()
    watchdog.end_step()
    assert not any(watchdog.is_hung() for _ in range(50))


def test_a_step_that_computes_hangs_only_past_the_limit():
    watchdog = StepWatchdog(40, ticking(1))
    watchdog.begin_step()
    assert [watchdog.is_hung() for _ in range(41)] == [False] * 40 + [True]


def test_a_step_that_is_blocked_hangs_soon_but_not_after_one_long_pause():
    watchdog, has_begun, is_freed = (
        StepWatchdog(10**9, ticking(60)),
        threading.Event(),
        threading.Event(),
    )

    def step():
        watchdog.begin_step()
        has_begun.set()
        is_freed.wait(60)
        watchdog.end_step()

    (thread := threading.Thread(target=step)).start()
    has_begun.wait()
    assert [watchdog.is_hung(), watchdog.is_hung()] == [False, False]
    # The thread may still be on its way to the wait.
    assert any(is_freed.wait(0.001) or watchdog.is_hung() for _ in range(5000))
    is_freed.set()
    thread.join()
    assert not watchdog.is_hung()
