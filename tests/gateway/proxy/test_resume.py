import asyncio
import json
import time

import openai
import pytest

from tests.gateway.harness import (
    STARTED,
    aborted,
    begin,
    crash_on,
    endpoint,
    error_of,
    hang,
    hang_up,
    once,
    sends,
    text_of,
    until,
)
from wakeful_api.contract.errors import ErrorCode
from wakeful_api.contract.generation import Candidate, Finished, PromptScored, Token, TokenLogprobs
from wakeful_api.http.responses import StreamResponse
from wakeful_gateway.proxy.generation import TOKENS_TO_RESET_FAILURES
from wakeful_gateway.proxy.request import MAX_CONSECUTIVE_FAILURES

ONE = Token(index=0, id=1, text="one").to_line()
TERMINATING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
LOSSES = {
    "hangs up": sends(STARTED, ONE, then=hang_up),
    "ends early": sends(STARTED, ONE),
    "ends within a line": sends(STARTED, ONE, ONE[:9]),
    "fails": sends(STARTED, ONE, aborted(ErrorCode.INTERNAL)),
    "runs out of time to drain": sends(STARTED, ONE, aborted(ErrorCode.REPLICA_LOST)),
    "falls silent": sends(STARTED, ONE, then=hang),
    "sends nonsense": sends(STARTED, ONE, b"what?\n"),
    "repeats a token": sends(STARTED, ONE, ONE),
    "skips a token": sends(STARTED, ONE, Token(index=2, id=3, text="!").to_line()),
    "starts twice": sends(STARTED, ONE, STARTED),
}


def words(count):
    return [f" {number}" for number in range(count)]


async def stream_of(rig, **fields):
    messages = [{"role": "user", "content": "Hi"}]
    sdk = await rig.sdk()
    return await sdk.chat.completions.create(model="chat", messages=messages, stream=True, **fields)


async def interrupted(rig):
    """A request that has its first word, and whose only replica is gone."""
    [doomed] = await rig.replicas(1, capacity=1)
    doomed.gate.clear()
    asking = rig.ask("begun")
    await rig.reaches("tokens_total", 1, kind="completion")
    rig.cache.drop(doomed.pod())
    await doomed.stop()
    await rig.reaches("in_flight_requests", 0)
    return asking


@pytest.mark.parametrize("script", LOSSES.values(), ids=LOSSES)
async def test_a_stream_resumes_with_no_gap_and_no_repeat(rig, script):
    rig.cache.put(endpoint())
    await rig.start(replica_timeout_seconds=0.4)
    [replica] = await rig.replicas(1)
    once(replica, script)

    *chunks, last = [c async for c in await stream_of(rig, stream_options={"include_usage": True})]

    assert [chunk.choices[0].delta.content or "" for chunk in chunks] == ["", "one", " two", ""]
    assert (last.usage.prompt_tokens, last.usage.completion_tokens) == (3, 2)
    first, second = replica.requests
    assert (second.produced, second.sampling.seed) == ([1], 1)
    assert second.sampling.model_fields_set == first.sampling.model_fields_set | {"seed"}
    counts = [await rig.metric("tokens_total", kind=kind) for kind in ("prompt", "completion")]
    assert (counts, await rig.metric("resumes_total")) == ([3, 2], 1)


@pytest.mark.parametrize("index", range(3), ids=["before any token", "within", "after the last"])
async def test_each_choice_of_an_unstreamed_answer_resumes(gateway, index):
    [replica] = await gateway.replicas(1)
    replica.dies_at = lambda request: index if request.sampling.seed is None else None
    reply = await gateway.ask(n=2)
    assert [choice["text"] for choice in reply.data["choices"]] == ["one two"] * 2
    assert [len(request.produced) for request in replica.requests] == [0, 0, index, index]


async def test_a_prompt_is_scored_once(gateway):
    scored = PromptScored(tokens=[TokenLogprobs(chosen=Candidate(id=7, text="Hi"))]).to_line()
    [replica] = await gateway.replicas(1)
    once(replica, sends(STARTED, scored, then=hang_up))
    await gateway.ask(echo=True, logprobs=0)
    assert [request.prompt_logprobs for request in replica.requests] == [0, None]


CANNOT_RESUME = {"turned off": ({"resume": False}, "same"), "unknown weights": ({}, "")}


@pytest.mark.parametrize(("settings", "fingerprint"), CANNOT_RESUME.values(), ids=CANNOT_RESUME)
async def test_an_answer_that_is_cut_short_never_looks_finished(rig, settings, fingerprint):
    rig.cache.put(endpoint())
    await rig.start(**settings)
    replica = await rig.replica()
    replica.info, replica.dies_at = {"fingerprint": fingerprint}, lambda _: 1
    stream = await stream_of(rig)

    assert [(await anext(stream)).choices[0].delta.content for _ in range(2)] == ["", "one"]
    with pytest.raises(openai.APIError, match="incomplete"):
        await anext(stream)
    assert error_of(await rig.ask()) == (503, "replica_lost")
    assert len(replica.requests) == 2


async def test_a_resume_waits_through_a_failure_and_a_full_queue_and_goes_first(gateway):
    gateway.cache.put(endpoint(autoscaling={"maxQueue": 1}))
    [doomed] = await gateway.replicas(1, capacity=1)
    doomed.gate.clear()
    begun = gateway.ask("begun")
    await gateway.reaches("tokens_total", 1, kind="completion")
    [new] = await gateway.hold(["new"])
    await doomed.stop()
    await gateway.reaches("held_requests", 2)

    gateway.cache.put(endpoint(status={"phase": "Failed"}))
    assert error_of(await new) == (503, "endpoint_failed")
    gateway.cache.put(endpoint())
    [newer] = await gateway.hold(["newer"])
    successor = await gateway.replica(capacity=1)

    assert text_of(await begun) == text_of(await newer) == "one two"
    assert successor.prompts == ["begun", "newer"]


async def test_other_weights_serve_new_requests_but_never_the_rest_of_an_answer(gateway):
    gateway.cache.put(endpoint(status={"desiredReplicas": 2}))
    asking = await interrupted(gateway)
    other = await gateway.replica()
    other.info = {"fingerprint": "other"}
    assert text_of(await gateway.ask("new")) == "one two"

    await gateway.replica()

    assert (text_of(await asking), other.prompts) == ("one two", ["new"])


async def test_a_resume_fails_at_once_when_its_weights_are_gone_for_good(gateway):
    asking = await interrupted(gateway)
    other = await gateway.replica()
    other.info = {"fingerprint": "other"}
    reply = await asking
    assert error_of(reply) == (503, "replica_lost")
    assert "other weights" in reply.data["error"]["message"]


async def test_a_retiring_replica_may_finish_a_response(gateway):
    asking = await interrupted(gateway)
    gateway.cache.put(endpoint(status={"servingRevision": "r2", "retiringRevisions": ["r1"]}))
    await gateway.replica()
    assert text_of(await asking) == "one two"


async def test_each_loss_has_the_whole_hold_timeout(gateway):
    gateway.cache.put(endpoint(autoscaling={"holdTimeout": "300ms"}))
    [replica] = await gateway.replicas(1)
    replica.gate.clear()
    asking = gateway.ask()
    await until(lambda: replica.open)
    await asyncio.sleep(0.3)
    lost_at = time.monotonic()

    await replica.stop()

    reply = await asking
    assert time.monotonic() - lost_at > 0.29
    assert error_of(reply) == (503, "replica_lost")
    assert "holdTimeout" in reply.data["error"]["message"]


async def test_a_pause_is_filled_with_newlines_and_a_client_may_leave_in_it(gateway, monkeypatch):
    monkeypatch.setattr(StreamResponse, "pause_s", 0.02)
    [replica] = await gateway.replicas(1)
    replica.gate.clear()
    body = {"prompt": "Hi", "stream": True}
    async with gateway.http.post(f"{gateway.url}/v1/completions", json=body) as reply:
        while not (line := await reply.content.readline()).strip():
            pass
        assert json.loads(line.removeprefix(b"data: "))["choices"][0]["text"] == "one"
        await replica.stop()
        await gateway.reaches("held_requests", 1)
        assert await reply.content.readexactly(4) == b"\n" * 4
    await gateway.reaches("held_requests", 0)


CRASH_POINTS = {
    "at one token": lambda request: 20,
    "just after each start": lambda request: len(request.produced) + 1,
}


@pytest.mark.parametrize("poison", CRASH_POINTS.values(), ids=CRASH_POINTS)
async def test_a_request_that_kills_replicas_is_given_up(gateway, poison):
    replicas = await gateway.replicas(MAX_CONSECUTIVE_FAILURES + 2)
    for replica in replicas:
        replica.words, replica.dies_at = words(40), poison
    assert error_of(await gateway.ask()) == (503, "replica_lost")
    assert sum(len(replica.requests) for replica in replicas) == MAX_CONSECUTIVE_FAILURES


async def test_a_suspect_is_kept_from_the_last_replica(gateway):
    replicas = await gateway.replicas(MAX_CONSECUTIVE_FAILURES)
    for replica in replicas:
        crash_on(replica, "poison")
    poison = gateway.ask("poison")
    await gateway.reaches("held_requests", 1)

    assert text_of(await gateway.ask("harmless")) == "one two"
    assert [replica.is_frozen for replica in replicas].count(False) == 1
    poison.cancel()


async def test_requests_that_shared_a_replica_with_one_that_crashes_it_still_succeed(gateway):
    tasks = await gateway.hold(["before", "poison", "after"])
    while not all(task.done() for task in tasks):
        replica = await gateway.replica()
        crash_on(replica, "poison")
        await until(lambda: replica.is_frozen or all(task.done() for task in tasks))  # noqa: B023
        await gateway.reaches("in_flight_requests", 0)
        gateway.cache.drop(replica.pod())
    assert [task.result().status for task in tasks] == [200, 503, 200]


@pytest.mark.parametrize(("losses", "status"), [(5, 200), (6, 503)])
async def test_a_long_answer_outlives_many_replicas_up_to_the_limit(rig, losses, status):
    rig.cache.put(endpoint())
    await rig.start(max_resumes=5)
    for replica in await rig.replicas(3):
        replica.words = words(losses * TOKENS_TO_RESET_FAILURES + 1)
        replica.dies_at = lambda request: len(request.produced) + TOKENS_TO_RESET_FAILURES

    reply = await rig.ask()

    assert reply.status == status
    if status == 200:
        assert text_of(reply) == "".join(replica.words)


@pytest.mark.parametrize("is_evicted", [True, False], ids=["evicted", "handed back"])
async def test_replicas_that_the_cluster_stops_are_not_held_against_a_request(gateway, is_evicted):
    asking = gateway.ask()
    for number in range(MAX_CONSECUTIVE_FAILURES + 1):
        replica = await gateway.replica()

        async def leave(request, replica=replica):
            await asyncio.sleep(0)
            replica.is_frozen = True
            if is_evicted:
                gateway.cache.put(replica.pod(**TERMINATING))

        last_events = [] if is_evicted else [aborted(ErrorCode.REPLICA_LOST)]
        replica.script = sends(STARTED, *last_events, then=leave)
        await gateway.reaches("retries_total", number + 1)
    await gateway.replica()
    assert text_of(await asking) == "one two"


@pytest.mark.slow
async def test_a_replica_is_reported_unresponsive_only_when_its_heartbeats_stop(rig):
    rig.cache.put(endpoint())
    await rig.start(replica_timeout_seconds=0.3)
    [replica] = await rig.replicas(1)
    replica.gate.clear()
    asking = rig.ask()
    await until(lambda: replica.open)
    await asyncio.sleep(0.5)
    time.sleep(0.5)
    await asyncio.sleep(0.1)
    assert (len(replica.requests), await rig.metric("retries_total")) == (1, 0)

    replica.is_frozen = True

    await rig.reaches("held_requests", 1)
    assert (await rig.demand())[0].unresponsive == [replica.uid]
    await rig.replica()
    assert text_of(await asking) == "one two"


@pytest.mark.slow
async def test_a_client_that_reads_slowly_does_not_time_out_its_replica(rig):
    sent = 0

    async def flood(request):
        nonlocal sent
        reply = await begin(request, STARTED)
        for sent in range(300):
            await reply.write(Token(index=sent, id=1, text="x" * 2**17).to_line())
        await reply.write(Finished(reason="eos", completion_tokens=300).to_line())
        return reply

    rig.cache.put(endpoint())
    await rig.start(replica_timeout_seconds=0.3)
    [replica] = await rig.replicas(1)
    replica.script = flood
    body = {"prompt": "Hi", "stream": True}
    async with rig.http.post(f"{rig.url}/v1/completions", json=body) as reply:
        await asyncio.sleep(0.8)
        assert sent < 200, "the gateway must not read ahead of its client"
        assert (await reply.read()).endswith(b"[DONE]\n\n")
    assert len(replica.requests) == 1


async def test_a_vanished_node_is_one_loss_however_many_replicas_it_had(rig):
    rig.cache.put(endpoint())
    await rig.start(replica_timeout_seconds=0.2)
    for replica in await rig.replicas(MAX_CONSECUTIVE_FAILURES + 1):
        rig.cache.put(replica.pod(node="vanished"))
        replica.is_frozen, replica.script = True, hang
    asking = rig.ask()
    await rig.reaches("usable_replicas", 0)

    await rig.replica()

    assert (text_of(await asking), await rig.metric("retries_total")) == ("one two", 1)
