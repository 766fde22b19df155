"""What every engine owes its callers, through the real gateway."""

import asyncio
import json
import signal

import jsonschema
import psutil
import pytest

from tests.gateway.real_pods import Forwarder, manifest_of
from tests.runtime.pods import UID
from tests.runtime.processes import eventually, read_metrics, wait_until_idle
from tests.tiny_gguf import VERSE, ids_of, recital

pytestmark = pytest.mark.slow

COUNT = 34
GREEDY = {"prompt": "\n", "temperature": 0, "ignore_eos": True}
LONG, ENDLESS = 1000, 8000
HELLO = [{"role": "user", "content": "Hi"}]
FLAG = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}


async def post(gateway, path, **body):
    reply = await gateway.call("POST", path, json=body)
    assert reply.status == 200, reply.data
    return reply.data


async def complete(gateway, count=COUNT, **fields):
    reply = await post(gateway, "/v1/completions", **GREEDY | {"max_tokens": count} | fields)
    return reply["choices"][0]["text"]


def stream(gateway, count):
    body = GREEDY | {"max_tokens": count, "stream": True}
    return gateway.http.post(f"{gateway.url}/v1/completions", json=body)


async def pieces(reply):
    async for line in reply.content:
        if line.startswith(b"data: {"):
            yield json.loads(line.removeprefix(b"data: "))["choices"][0]["text"]


async def test_every_dialect_gives_the_same_text(served, engine):
    text = await complete(served)
    async with stream(served, COUNT) as reply:
        assert "".join([piece async for piece in pieces(reply)]) == text
    own = await post(served, "/completion", **GREEDY, n_predict=COUNT, repeat_penalty=1)
    tgi = await post(served, "/generate", inputs="\n", parameters={"max_new_tokens": 2})
    tokens = await post(served, "/tokenize", content="Olé")

    assert (own["content"], own["tokens_predicted"]) == (text, COUNT)
    assert tgi["generated_text"] == await complete(served, 2)
    assert await post(served, "/detokenize", **tokens) == {"content": "Olé"}
    if engine.runs_the_weights:
        assert text == recital(COUNT)
        assert await complete(served, stop="😀r") == "Olé ✓w"


async def test_a_chat_keeps_to_its_schema_and_calls_its_tool(served):
    chat = (await served.sdk()).chat.completions
    options = {"model": "chat", "messages": HELLO, "max_tokens": 200, "temperature": 0}
    shape = {"type": "json_schema", "json_schema": {"name": "flag", "schema": FLAG}}
    tool = {"type": "function", "function": {"name": "switch", "parameters": FLAG}}

    shaped = await chat.create(**options, response_format=shape, logprobs=True, top_logprobs=2)
    called = await chat.create(
        **options, tools=[tool], tool_choice="required", parallel_tool_calls=False
    )

    jsonschema.validate(json.loads(shaped.choices[0].message.content), FLAG)
    first = shaped.choices[0].logprobs.content[0]
    assert (first.logprob <= first.top_logprobs[0].logprob <= 0, len(first.top_logprobs)) == (
        True,
        2,
    )
    [call] = called.choices[0].message.tool_calls
    assert (call.function.name, called.choices[0].finish_reason) == ("switch", "tool_calls")
    jsonschema.validate(json.loads(call.function.arguments), FLAG)


async def test_a_prompt_that_is_too_long_is_refused_with_both_numbers(served, pod):
    context = pod.state().info.model.context_length
    reply = await served.ask("x" * context)

    assert (reply.status, reply.data["error"]["code"]) == (400, "context_length_exceeded")
    assert f"{context} tokens, but the context holds {context}" in reply.data["error"]["message"]


async def test_a_client_that_leaves_cancels_the_work_and_all_is_counted(served, pod):
    before = read_metrics(pod.http)
    await complete(served)
    done = read_metrics(pod.http)
    async with stream(served, ENDLESS) as reply:
        await anext(pieces(reply))
        assert read_metrics(pod.http)["running_requests"] == 1
    await asyncio.to_thread(wait_until_idle, pod.http)

    def is_at_rest():
        return pod.model_process().cpu_percent(0.1) < 15

    await asyncio.to_thread(eventually, is_at_rest)
    after = read_metrics(pod.http)
    grown = {name: done[name] - before.get(name, 0) for name in done}
    assert (grown["prompt_tokens_total"], grown["generated_tokens_total"]) == (1, COUNT)
    assert grown["requests_total:length"] == grown["time_to_first_token_seconds_count"] == 1
    assert grown["time_between_tokens_seconds_count"] == COUNT - 1
    assert after["requests_total:cancelled"] == done["requests_total:cancelled"] + 1
    assert after["generated_tokens_total"] - done["generated_tokens_total"] < ENDLESS


async def test_an_answer_that_changes_replica_at_every_token_is_the_same(gateway, pod):
    """So also within a character, and within what may become a stop string."""
    forwarder = Forwarder(gateway.http, pod)
    for replica in await gateway.replicas(8):
        replica.script = forwarder
    undisturbed = await complete(gateway, 18, stop="é ✓x")
    forwarder.is_disturbed = True

    assert await complete(gateway, 18, stop="é ✓x") == undisturbed
    assert await gateway.metric("resumes_total") == 18


async def test_a_request_is_held_for_a_wake_that_needs_no_hub_and_outlives_a_kill(
    gateway, start, pod, hub, engine
):
    requests, text = len(hub.requests), ""
    with start(pod_uid="doomed", pins=json.dumps(pod.state().info.pins)) as doomed:
        opening = asyncio.ensure_future(stream(gateway, ENDLESS))
        await gateway.reaches("held_requests", 1)
        gateway.cache.put(manifest_of(doomed, "doomed"))
        async with await opening as reply:
            async for piece in pieces(reply):
                if not text:
                    doomed.model_process().kill()
                    gateway.cache.put(manifest_of(pod, UID))
                    before = read_metrics(pod.http)["generated_tokens_total"]
                    heard_since = None
                text += piece
                if heard_since is None and await gateway.metric("resumes_total"):
                    heard_since = int(await gateway.metric("tokens_total", kind="completion"))
                if heard_since and len(text) > heard_since + 20:
                    break
        if engine.find_server:
            failure = await asyncio.to_thread(doomed.failure)
            assert (failure.reason, "was killed" in failure.message) == ("OutOfMemory", True)
        gateway.cache.drop(manifest_of(doomed, "doomed"))

    assert read_metrics(pod.http)["generated_tokens_total"] > before
    assert (await complete(gateway, 3 * len(text))).startswith(text)
    assert hub.requests[requests:] == []


async def test_a_seed_repeats_an_answer_and_without_one_answers_differ(served):
    # With its verse banned, the reciter finds all other tokens equally likely.
    banned = dict.fromkeys(map(str, ids_of(VERSE)), -100)
    first, again, other, *unseeded = [
        await complete(served, temperature=1, logit_bias=banned, seed=seed)
        for seed in (7, 7, 8, None, None)
    ]
    assert first == again
    assert len({first, other, *unseeded}) == 4


async def test_a_replica_that_is_told_to_stop_finishes_its_stream_first(gateway, start, engine):
    with start() as pod:
        gateway.cache.put(manifest_of(pod, UID))
        async with stream(gateway, LONG) as reply:
            computer = pod.model_process()
            computer.suspend()  # so that the stream is open when the signal comes
            pod.process.send_signal(signal.SIGTERM)
            if computer.pid != pod.process.pid:
                await asyncio.to_thread(eventually, lambda: "Stopping" in pod.log)
            computer.resume()
            text = "".join([piece async for piece in pieces(reply)])
        assert await asyncio.to_thread(pod.process.wait, 60) == 0
        assert not psutil.wait_procs([computer], 60)[1]
    assert await gateway.metric("resumes_total") == 0
    assert await gateway.metric("tokens_total", kind="completion") == LONG
    assert text == recital(LONG) or not engine.runs_the_weights


def test_a_model_that_does_not_exist_is_the_reason_for_a_failure(start, engine):
    with start({"model": engine.model.replace("tiny", "absent")}) as pod:
        failure = pod.failure()
    assert (failure.reason, "acme/absent" in failure.message) == ("ModelNotFound", True)
