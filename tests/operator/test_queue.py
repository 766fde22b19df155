import asyncio

from wakeful_operator.controller.workqueue import WorkQueue


async def drain(queue):
    taken = []
    queue.mark("end")
    while True:
        async with queue.take() as key:
            if key == "end":
                return taken
            taken.append(key)


async def test_an_endpoint_is_queued_once():
    queue = WorkQueue()
    for key in "abab":
        queue.mark(key)
    assert await drain(queue) == ["a", "b"]


async def test_a_mark_during_a_pass_waits_for_its_end():
    queue = WorkQueue()
    queue.mark("a")
    async with queue.take():
        queue.mark("a")
        assert await drain(queue) == []
    assert await drain(queue) == ["a"]


async def test_a_timer_fires_unless_the_endpoint_is_taken_sooner():
    queue = WorkQueue()
    queue.mark_after("lapses", 0.001)
    queue.mark_after("fires", 0.002)
    queue.mark("lapses")
    assert await drain(queue) == ["lapses"]
    async with asyncio.timeout(5), queue.take() as key:
        assert key == "fires"


async def test_a_wake_goes_before_the_rest_and_is_still_taken_once():
    queue = WorkQueue()
    for key in "abc":
        queue.mark(key)
    queue.mark("c", is_urgent=True)
    assert await drain(queue) == ["c", "a", "b"]
