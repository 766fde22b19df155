"""Jobs on a model."""

import json

import pytest

from tests.gateway.harness import MODEL, STARTED, endpoint, refuses, sends, until
from tests.gateway.jobs.harness import on_both_databases
from wakeful_api.contract.errors import ErrorCode, Problem
from wakeful_api.contract.generation import Aborted, Finished, Token, ToolCallDelta
from wakeful_api.contract.replica import Outcome
from wakeful_api.contract.vectors import Embeddings

pytestmark = pytest.mark.slow

CHAT = [{"role": "user", "content": "Hi"}]


def router():
    manifest = endpoint("router", routes=[{"endpoint": "chat", "weight": 100}])
    del manifest["spec"]["model"]
    return manifest


def tokens(chunks, choice=0):
    return [token for chunk in chunks for token in chunk["choices"][choice]["tokens"]]


async def test_tokens_arrive_on_the_stream_and_the_text_in_the_output(rig, gateway):
    model = await rig.model()
    given = {"prompt": "Hi", "top_k": 4, "sampling_params": {"temperature": 0.5, "n": 2}}
    job = await gateway.submit(given, to="chat")
    state, chunks = await gateway.read_stream(job, to="chat")
    assert (state, tokens(chunks), tokens(chunks, 1)) == ("COMPLETED", *[["one", " two"]] * 2)
    choice = {"tokens": ["one two"], "finish_reason": "stop"}
    whole = {"choices": [choice, choice], "usage": {"input": 3, "output": 4}}
    assert (await gateway.status(job, to="chat"))["output"] == [whole]
    asked = model.requests[0]
    assert (asked.sampling.temperature, asked.sampling.top_k) == (0.5, 4)
    assert asked.dialect_max_tokens == 100


async def test_the_ways_to_ask_for_a_chat_agree(rig, gateway):
    model = await rig.model()
    for given in (
        {"messages": CHAT, "sampling_params": {"max_tokens": 5}},
        {"messages": CHAT, "prompt": None, "max_new_tokens": 5, "stream": True},
        {"prompt": "Hi", "apply_chat_template": True, "max_tokens": 5},
        {"input": {"messages": CHAT, "max_tokens": 5}},
    ):
        await gateway.post("runsync", {"input": given}, to="chat")
    assert model.requests == [model.requests[0]] * 4
    assert (model.requests[0].messages[0].content, model.requests[0].max_tokens) == ("Hi", 5)


async def test_a_tool_call_in_the_output_has_only_its_id_name_and_arguments(rig, gateway):
    call = {"id": "a", "name": "f", "arguments": "{}"}
    token = Token(index=0, id=1, text="", tool_calls=[ToolCallDelta(index=0, **call)])
    finished = Finished(reason="tool_calls", completion_tokens=1)
    (await rig.model()).script = sends(STARTED + token.to_line() + finished.to_line())
    reply = await gateway.post("runsync", {"input": {"messages": CHAT}}, to="chat")
    [choice] = reply.data["output"][0]["choices"]
    assert choice == {"tokens": [""], "finish_reason": "tool_calls", "tool_calls": [call]}


async def test_a_job_may_be_an_openai_call(rig, gateway):
    await rig.model()
    given = {"openai_route": "/v1/chat/completions", "openai_input": {"messages": CHAT}}
    [reply] = (await gateway.post("runsync", {"input": given}, to="chat")).data["output"]
    assert reply["choices"][0]["message"]["content"] == "one two"


async def test_a_job_may_ask_for_embeddings(rig, gateway):
    vectors = Embeddings(vectors=[[0.5, 1.0]], prompt_tokens=2)
    (await rig.model()).script = sends(Outcome(result=vectors).to_line())
    reply = (await gateway.post("runsync", {"input": {"input": ["Hi"]}}, to="chat")).data
    assert reply["output"]["data"][0]["embedding"] == [0.5, 1.0]


async def test_what_can_be_known_is_refused_at_once(rig, gateway):
    rig.cache.put(endpoint("vectors", status={"model": MODEL.to_manifest() | {"task": "embed"}}))
    cases = [
        ("chat", "Hi", 400, "an object"),
        ("chat", {"text": "Hi"}, 400, "prompt or messages"),
        ("chat", {"messages": []}, 400, "messages"),
        ("chat", {"prompt": "Hi", "sampling_params": {"temperature": -1}}, 400, "temperature"),
        ("chat", {"prompt": "Hi", "sampling_params": {"use_beam_search": True}}, 400, "beam"),
        ("chat", {"prompt": "Hi", "sampling_params": {"logprobs": 0}}, 400, "use_openai_format"),
        ("chat", {"prompt": "Hi", "adapter_id": "none"}, 404, "no adapter"),
        ("chat", {"openai_route": "/v1/audio"}, 400, "openai_route"),
        ("vectors", {"prompt": "Hi"}, 400, "does not generate"),
    ]
    for name, given, status, words in cases:
        reply = await gateway.post("run", {"input": given}, to=name)
        assert (reply.status, words in reply.data["error"]) == (status, True), reply.data
    assert await gateway.demand() == []


async def test_what_only_the_replica_knows_fails_the_job(rig, gateway):
    (await rig.model()).script = refuses(ErrorCode.CONTEXT_LENGTH_EXCEEDED, "Too long.")
    reply = (await gateway.post("runsync", {"input": {"prompt": "Hi"}}, to="chat")).data
    assert (reply["status"], reply["error"]) == ("FAILED", "Too long.")


async def interrupted(rig, gateway, given):
    model = await rig.model()
    model.gate.clear()
    job = await gateway.submit(given, to="chat")
    await until(lambda: rig.sql("SELECT 1 FROM wakeful_job_pages WHERE notes LIKE '%one%'"))
    return model, job, await gateway.first_chunks(job, to="chat")


async def test_a_job_resumes_when_its_pod_dies_and_outwaits_the_hold_timeout(rig, gateway):
    rig.cache.put(endpoint(autoscaling={"holdTimeout": "1s"}))
    model, job, first = await interrupted(rig, gateway, {"prompt": "Hi"})
    rig.cache.drop(model.pod())
    await model.stop()
    await gateway.wait_for(job, "IN_QUEUE", to="chat")
    successor = await rig.model()
    _, rest = await gateway.read_stream(job, to="chat")
    assert tokens(first + rest) == ["one", " two"]
    assert successor.requests[0].produced == [1]


@on_both_databases
@pytest.mark.parametrize("is_killed", [True, False], ids=["killed", "stopped"])
async def test_a_job_resumes_when_its_gateway_goes(rig, is_killed):
    gateway = await rig.gateway(drain_seconds=60)
    model, job, first = await interrupted(rig, gateway, {"prompt": "Hi"})
    await (gateway.close() if is_killed else gateway.stop())
    if is_killed:
        await rig.expire_leases()
    model.gate.set()
    successor = await rig.gateway(job_lease_seconds=1)
    _, rest = await successor.read_stream(job, to="chat")
    assert tokens(first + rest) == ["one", " two"]
    assert (model.requests[1].produced, model.requests[1].sampling.seed) == ([1], 1)
    [whole] = (await successor.status(job, to="chat"))["output"]
    assert (tokens([whole]), whole["usage"]) == (["one two"], {"input": 3, "output": 2})


async def test_an_openai_stream_resumes_as_one_reply(rig, gateway):
    given = {"messages": CHAT, "use_openai_format": True, "stream": True}
    model, job, first = await interrupted(rig, gateway, given)
    await gateway.stop()
    model.gate.set()
    _, rest = await (await rig.gateway()).read_stream(job, to="chat")
    *events, last = "".join(first + rest).removeprefix("data: ").split("\n\ndata: ")
    events = list(map(json.loads, events))
    assert [it["choices"][0]["delta"]["content"] for it in events] == ["", "one", " two", ""]
    assert (len({it["id"] for it in events}), last) == (1, "[DONE]\n\n")


async def test_a_job_is_not_resumed_on_other_weights(rig, gateway):
    model, job, _ = await interrupted(rig, gateway, {"prompt": "Hi"})
    await gateway.stop()
    model.info = {"fingerprint": "other"}
    failed = await (await rig.gateway()).wait_for(job, "FAILED", to="chat")
    assert ("other weights" in failed["error"], len(model.requests)) == (True, 1)


@pytest.mark.parametrize("is_low_priority", [False, True])
async def test_behind_routes_it_wakes_the_target(rig, gateway, is_low_priority):
    rig.cache.put(router())
    policy = {"lowPriority": is_low_priority}
    job = await gateway.submit({"prompt": "Hi"}, to="router", policy=policy)
    await gateway.reaches("queued_jobs" if is_low_priority else "held_requests", 1)
    demand = [(it.name, it.held - it.of_jobs + it.jobs) for it in await gateway.demand()]
    assert demand == ([] if is_low_priority else [("chat", 1)])
    await rig.model()
    await gateway.wait_for(job, "COMPLETED", to="router")


async def test_it_waits_for_a_registered_model_to_show_its_flavour(rig, gateway):
    rig.cache.put(endpoint(model="models:/chat/1"))
    rig.cache.put(router())
    job = await gateway.submit({"prompt": "Hi"}, to="router")
    await gateway.reaches("held_requests", 1)
    await rig.model()
    assert tokens((await gateway.wait_for(job, to="router"))["output"]) == ["one two"]


async def test_it_keeps_its_place_while_an_external_api_rate_limits(rig):
    gateway, model = await rig.gateway(), await rig.model(capacity=1)
    problem = Problem(code=ErrorCode.UPSTREAM_RATE_LIMITED, message="Wait.", retry_after_s=3600)
    model.script = sends(Aborted(problem=problem).to_line())
    for _ in range(2):
        await gateway.submit({"prompt": "Hi"}, to="chat")
    await gateway.post("runsync?wait=1000", {"input": {"prompt": "Hi"}}, to="chat")
    await gateway.stop()
    assert len(model.requests) == 1
    assert await rig.sql("SELECT state, losses FROM wakeful_jobs") == [("IN_QUEUE", 0)] * 3
