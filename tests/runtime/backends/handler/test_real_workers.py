"""A worker takes seconds to start, so each test tells a longer story. With a concurrency of 1 the
SDK runs one job a second, so most have more."""

import asyncio
import json
import os
import signal

import pytest

from tests.runtime.backends.handler.harness import until
from wakeful_api.contract.errors import RequestError
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.running import Chunk, Progress, Returned, Taken

pytestmark = pytest.mark.slow


async def refusal(awaitable):
    with pytest.raises(RequestError) as caught:
        await awaitable
    return caught.value.problem


async def test_a_plain_handler_returns_reports_and_fails(start, tmp_path):
    pod = start(max_output_bytes=10_000)
    async with pod.worker("plain", concurrency=8):
        for value in ({"text": "朝の港 \u2028 $ID &a=b+c%20"}, [1, None], "", 0, False, None):
            events = await pod.events({"return": value})
            assert events == [Taken(capacity=8), Returned(output=value)]
        seen = await pod.result({"python": "job"}, id="a-1", extras={"s3Config": {"a": 1}})
        assert seen.output == {"id": "a-1", "input": {"python": "job"}, "s3Config": {"a": 1}}
        assert (await pod.result({"python": "nan"})).to_line().endswith(b'"output":null}\n')

        async with pod.job({"progress": {"step": 1}, "until": "go", "return": 7}) as events:
            await anext(events)
            assert await anext(events) == Progress(output={"step": 1})
            (tmp_path / "go").touch()
            assert await anext(events) == Returned(output=7)

        raised = json.loads((await pod.result({"raise": "no luck"})).error)
        assert (raised["error_message"], raised["worker_id"]) == ("no luck", "h-1")
        both = await pod.result({"return": {"error": {"code": 7}, "partial": 1}})
        assert both == Returned(output={"partial": 1}, error='{"code": 7}')
        assert "JSON cannot hold" in (await pod.result({"python": "set"})).error
        assert "MAX_OUTPUT_BYTES" in (await pod.result({"return": "x" * 10_000})).error
        assert await pod.result({"return": "after"}) == Returned(output="after")
        problem = await refusal(anext(pod.backend.generate(GenerateRequest(prompt="Hi"))))
        assert (problem.code, "/run" in problem.message) == ("not_supported", True)
    assert "朝の港" not in pod.log


@pytest.mark.parametrize("kind", ["generator", "async_generator"])
async def test_a_generator_streams_no_faster_than_it_is_read(start, kind):
    pod, chunks = start(max_chunk_bytes=1000), ["あ", {"a": [1]}, None, ""]
    async with pod.worker(kind, concurrency=4):
        whole = chunks if kind == "async_generator" else []
        streamed = [Chunk(output=chunk) for chunk in chunks]
        assert (await pod.events({"yield": chunks}))[1:] == [*streamed, Returned(output=whole)]
        *_, chunk, failed = await pod.events({"yield": ["a"], "raise": "no luck"})
        assert (chunk, "no luck" in failed.error) == (Chunk(output="a"), True)
        *_, chunk, failed = await pod.events({"yield": ["a", "x" * 1000], "times": 10**5})
        assert (chunk, "MAX_CHUNK_BYTES" in failed.error) == (Chunk(output="a"), True)

        async with pod.job({"yield": ["a"], "times": 10**6}, id="slow") as events:
            await anext(events), await anext(events)
            await until(lambda: "yielding slow 1" in pod.log)
            assert len(await pod.events({"yield": ["b"] * 20})) == 22
            assert "yielding slow 2" not in pod.log
        # The id is free again only once the worker has given the job up.
        assert len(await pod.events({"yield": ["c"]}, id="slow")) == 3


async def test_an_async_handler_has_the_concurrency_that_it_asks_for(start, tmp_path):
    pod = start()
    async with pod.worker("awaiting", concurrency=3):
        calls = [pod.job({"await": "go", "return": n}, id=f"j{n}").thing for n in range(3)]
        for events in calls:
            assert [await anext(events), await anext(events)] == [
                Taken(capacity=3),
                Progress(output="begun"),
            ]
        assert (await refusal(pod.result({}))).code == "replica_busy"

        await calls.pop(0).aclose()
        await until(lambda: "cancelled j0" in pod.log)
        assert await pod.result({"return": "beside"}) == Returned(output="beside")
        assert "JSON cannot hold" in (await pod.result({"python": "set"})).error
        (tmp_path / "go").touch()
        assert [(await anext(events)).output for events in calls] == [1, 2]

        await pod.result({"concurrency": 40})
        await until(lambda: pod.backend.state.info.capacity == 40)
        results = await asyncio.gather(*(pod.result({"return": n}) for n in range(40)))
        assert [each.output for each in results] == list(range(40))

        fresh = await pod.result({"return": {"refresh_worker": True, "a": 1}})
        assert fresh == Returned(output={"a": 1})
        assert (await refusal(pod.result({}))).code == "replica_busy"
        assert (await pod.reaches("spent")).trouble is None


async def test_a_worker_that_dies_loses_its_job_and_the_next_takes_over(start):
    pod = start(handler_cancel_seconds=0.5)
    async with pod.worker("plain"):
        assert (await refusal(pod.result({"exit": 3}))).code == "replica_lost"
        assert (await refusal(pod.result({}))).code == "replica_busy"
    async with pod.worker("plain"):
        # It never awaits, so nothing but a new pod ends this job.
        async with pod.job({"progress": 0, "until": "never"}) as events:
            assert [await anext(events), await anext(events)][0] == Taken(capacity=1)
        assert (await refusal(pod.result({}))).code == "replica_busy"
        assert "cancelled job after 0.5 s" in (await pod.reaches("spent")).trouble


async def test_a_frozen_worker_loses_its_job(start):
    pod = start(handler_silence_seconds=4)
    async with (
        pod.worker("plain") as process,
        pod.job({"progress": 0, "until": "never"}) as events,
    ):
        await anext(events), await anext(events)
        await until(lambda: pod.backend._worker._sends_pings)
        os.killpg(process.pid, signal.SIGSTOP)
        try:
            assert (await refusal(anext(events))).code == "replica_lost"
        finally:
            os.killpg(process.pid, signal.SIGCONT)
        assert "no sign of life" in (await pod.reaches("spent")).trouble


async def test_a_drain_finishes_the_job_and_lets_the_worker_go(start, tmp_path):
    pod = start()
    async with pod.worker("awaiting", concurrency=4) as process:
        async with pod.job({"await": "go", "return": "done"}) as events:
            await anext(events), await anext(events)
            pod.stop.set()
            await pod.reaches("draining")
            assert (await refusal(pod.result({}))).code == "replica_busy"
            assert not pod.backend.has_drained.is_set()
            (tmp_path / "go").touch()
            assert await anext(events) == Returned(output="done")
        await pod.backend.has_drained.wait()
        process.terminate()
        assert await process.wait() == 0
        await pod.task
