import asyncio

from wakeful_operator.controller.workqueue import WorkQueue


async def drain(queue):
    taken = []
    queue.add("end")
    while True:
        async with queue.get() as key:
            if key == "end":
                return taken
            taken.append(key)


async def test_an_endpoint_is_queued_once():
    queue = WorkQueue()
    for key in "abab":
        queue.add(key)
    assert await drain(queue) == ["a", "b"]


async def test_a_key_added_during_its_reconcile_waits_for_its_end():
    queue = WorkQueue()
    queue.add("a")
    async with queue.get():
        queue.add("a")
        assert await drain(queue) == []
    assert await drain(queue) == ["a"]


async def test_a_timer_fires_unless_the_endpoint_is_taken_sooner():
    queue = WorkQueue()
    queue.add_after("lapses", 0.001)
    queue.add_after("fires", 0.002)
    queue.add("lapses")
    assert await drain(queue) == ["lapses"]
    async with asyncio.timeout(5), queue.get() as key:
        assert key == "fires"


async def test_a_wake_goes_before_the_rest_and_is_still_taken_once():
    queue = WorkQueue()
    for key in "abc":
        queue.add(key)
    queue.add("c", is_urgent=True)
    assert await drain(queue) == ["c", "a", "b"]
