import asyncio
import itertools

import pytest
from aiohttp import web

from tests.gateway.harness import (
    STARTED,
    aborted,
    begin,
    endpoint,
    error_of,
    hang,
    hang_up,
    refuses,
    sends,
    text_of,
    until,
)
from wakeful_api.contract.errors import ErrorCode
from wakeful_api.contract.generation import Finished, Token
from wakeful_api.contract.replica import Stage
from wakeful_api.contract.signing import Signer, Verifier
from wakeful_api.http.responses import StreamResponse
from wakeful_gateway.proxy.request import MAX_CONSECUTIVE_FAILURES

WORD = Token(index=0, id=1, text="é").to_line()
FINISHED = Finished(reason="eos", completion_tokens=1).to_line()


async def not_a_replica(request):
    return web.Response(status=404, text="<h1>Not Found</h1>")


def writes(data):
    async def script(request):
        request.transport.write(data)
        await hang(request)

    return script


async def endless_headers(request):
    request.transport.write(b"HTTP/1.1 200 OK\r\nName: ")
    while not request.transport.is_closing():
        request.transport.write(b"x" * 2**14)
        await asyncio.sleep(0.001)


FAILURES_BEFORE_STARTED = {
    "does not speak HTTP": writes(b"SSH-2.0-OpenSSH\r\n"),
    "redirects": writes(b"HTTP/1.1 307 Go\r\nLocation: /\r\nContent-Length: 0\r\n\r\n"),
    "sends headers without end": endless_headers,
    "is full": refuses(ErrorCode.REPLICA_BUSY),
    "is full, after its 200": sends(aborted(ErrorCode.REPLICA_BUSY)),
    "rejects the token": refuses(ErrorCode.UNAUTHENTICATED),
    "fails": refuses(ErrorCode.INTERNAL),
    "is something else": not_a_replica,
    "hangs up": hang_up,
    "never answers": hang,
    "sends only headers": sends(then=hang),
    "sends nothing": sends(),
    "sends nonsense": sends(b"what?\n"),
    "skips Started": sends(WORD),
}


@pytest.mark.parametrize("script", FAILURES_BEFORE_STARTED.values(), ids=FAILURES_BEFORE_STARTED)
async def test_a_request_that_was_not_accepted_goes_elsewhere(rig, script):
    rig.cache.put(endpoint())
    await rig.start(replica_timeout_seconds=0.3)
    [good] = await rig.replicas(1)
    good.gate.clear()
    first = rig.ask("first")
    await until(lambda: good.open)
    [bad] = await rig.replicas(1)
    bad.script = script

    second = rig.ask("second")
    await until(lambda: good.open == 2)
    good.gate.set()

    assert text_of(await first) == text_of(await second) == "one two"
    assert bad.prompts == ["second"]
    assert await rig.metric("retries_total") == 1


async def test_dead_pods_do_not_use_up_the_attempts(gateway):
    for replica in await gateway.replicas(MAX_CONSECUTIVE_FAILURES + 1):
        await replica.stop()
    [asking] = await gateway.hold(["Hi"])
    await gateway.replica()
    assert text_of(await asking) == "one two"


async def test_a_request_that_breaks_replicas_is_given_up(gateway):
    replicas = await gateway.replicas(MAX_CONSECUTIVE_FAILURES + 1)
    for replica in replicas:
        replica.script = hang_up
    assert error_of(await gateway.ask()) == (503, "replica_lost")
    assert sum(len(replica.prompts) for replica in replicas) == MAX_CONSECUTIVE_FAILURES


async def test_a_busy_replica_costs_a_request_neither_a_retry_nor_its_queue_position(gateway):
    gateway.cache.put(endpoint(autoscaling={"maxQueue": 3}))
    tasks = await gateway.hold("abc")
    replica = await gateway.replica(capacity=1)
    replica.script = refuses(ErrorCode.REPLICA_BUSY)
    await until(lambda: len(replica.prompts) > MAX_CONSECUTIVE_FAILURES)
    replica.script = None

    assert {text_of(reply) for reply in await asyncio.gather(*tasks)} == {"one two"}
    assert "".join(replica.prompts).lstrip("a") == "bc"


async def test_a_draining_replica_is_asked_once(gateway):
    [draining] = await gateway.replicas(1)
    draining.stage = Stage.DRAINING
    tasks = await gateway.hold("ab")
    await until(lambda: draining.probes > 2)
    await gateway.replica()
    assert {text_of(reply) for reply in await asyncio.gather(*tasks)} == {"one two"}
    assert draining.prompts == ["a"]


async def test_a_reused_address_never_gets_the_prompt(gateway):
    [replica] = await gateway.replicas(1)
    gateway.cache.put(endpoint(autoscaling={"holdTimeout": "200ms"}))
    replica.verifier = Verifier(Signer.generate().public_key, "another pod")

    reply = await gateway.ask()

    assert error_of(reply) == (503, "hold_timeout")
    assert "rejected the gateway's token" in reply.data["error"]["message"]
    assert replica.prompts == []


async def test_reused_addresses_do_not_use_up_the_attempts(gateway):
    for replica in await gateway.replicas(MAX_CONSECUTIVE_FAILURES):
        replica.verifier = Verifier(gateway.signer.public_key, "another pod")
    asking = gateway.ask()
    await gateway.reaches("usable_replicas", 0)

    await gateway.replica()

    assert text_of(await asking) == "one two"


async def test_a_client_that_stops_reading_does_not_keep_its_replica_awake(rig, monkeypatch):
    async def endless_stream(request):
        reply = await begin(request, STARTED)
        for index in itertools.count():
            await reply.write(Token(index=index, id=1, text="x" * 2**16).to_line())

    monkeypatch.setattr(StreamResponse, "pause_s", 0.05)
    rig.cache.put(endpoint())
    await rig.start(client_timeout_seconds=0.2)
    [replica] = await rig.replicas(1)
    replica.script = endless_stream

    await rig.post_unread(stream=True)

    await rig.reaches("requests_total", 1, outcome="cancelled")
    await until(lambda: not replica.open)
    assert await rig.metric("in_flight_requests") == 0


async def test_a_bad_request_is_not_the_replicas_fault(gateway):
    [replica] = await gateway.replicas(1)
    replica.script = refuses(ErrorCode.CONTEXT_LENGTH_EXCEEDED, "9000 is over 8192")

    reply = await gateway.ask(stream=True)

    assert error_of(reply) == (400, "context_length_exceeded")
    assert reply.data["error"]["message"].startswith("9000 is over 8192 This model's maximum")
    assert (len(replica.prompts), await gateway.metric("usable_replicas")) == (1, 1)


async def test_events_may_be_split_anywhere_and_come_from_a_newer_pod(gateway):
    async def script(request):
        reply = await begin(request)
        news = b'\n{"type":"news"}\n' + WORD.replace(b"{", b'{"logprob":-1,')
        for byte in STARTED + news + FINISHED:
            await reply.write(bytes([byte]))
            await asyncio.sleep(0)
        return reply

    [replica] = await gateway.replicas(1)
    replica.script = script
    assert text_of(await gateway.ask()) == "é"


async def test_a_pod_that_dies_after_finishing_has_still_answered(gateway):
    [replica] = await gateway.replicas(1)
    replica.script = sends(STARTED, WORD, FINISHED, then=hang_up)
    assert text_of(await gateway.ask()) == "é"


async def test_the_connection_to_a_replica_is_used_again(gateway):
    [replica] = await gateway.replicas(1)
    replica.script = sends(STARTED, WORD, FINISHED, then=lambda _: asyncio.sleep(0.01))
    for _ in range(3):
        await gateway.ask()
    assert len(replica.connections) == 1


DISCONNECTS = {"unstreamed": {}, "streamed": {"stream": True}, "three choices": {"n": 3}}


@pytest.mark.parametrize("fields", DISCONNECTS.values(), ids=DISCONNECTS)
async def test_a_client_that_leaves_cancels_the_work(gateway, fields):
    count, body = fields.get("n", 1), {"prompt": "Hi", **fields}

    async def read_all():
        async with gateway.http.post(f"{gateway.url}/v1/completions", json=body) as reply:
            await reply.read()

    held = asyncio.create_task(read_all())
    await gateway.reaches("held_requests", count)
    held.cancel()
    await gateway.reaches("held_requests", 0)

    [replica] = await gateway.replicas(1)
    replica.gate.clear()
    running = asyncio.create_task(read_all())
    await gateway.reaches("tokens_total", count, kind="completion")
    running.cancel()

    await until(lambda: replica.open == 0)
    await gateway.reaches("in_flight_requests", 0)
    assert len(replica.prompts) == count
    assert await gateway.metric("requests_total", outcome="cancelled") == 2 * count


async def test_more_choices_than_slots_do_not_deadlock(gateway):
    await gateway.replicas(1, capacity=1)
    reply = await gateway.ask(n=5)
    assert [choice["text"] for choice in reply.data["choices"]] == ["one two"] * 5
