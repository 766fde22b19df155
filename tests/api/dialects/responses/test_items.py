import pytest

from tests.api.dialects.fake_server import NAME
from tests.api.dialects.responses.helpers import (
    HI,
    PATH,
    PORT,
    TIDE,
    call_of,
    deltas,
    playing,
    sent,
    stream,
)
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.dialects.catalog import ServedModel

THINKS = playing({"reasoning": "Hm, "}, {"reasoning": "é."}, {"text": "So."})
CALL = {"type": "function_call", "call_id": "c", "name": "tide", "arguments": "{}"}
RESULT = {"type": "function_call_output", "call_id": "c", "output": "noon"}


def says(role, text):
    return {"role": role, "content": text}


def turns(request):
    return [(each.role, each.content) for each in request.messages]


async def test_instructions_developer_items_and_other_agents_all_arrive(server):
    told = {
        "type": "agent_message",
        "author": "a",
        "content": [{"type": "input_text", "text": "C"}],
    }
    request, _ = await sent(server, instructions="A", input=[says("developer", "B"), HI, told])
    assert turns(request) == [("system", "A"), ("system", "B"), ("user", "Hi"), ("user", "C")]


@pytest.mark.parametrize("kept", ["encrypted_content", "content", "summary"])
async def test_reasoning_comes_back_from_whichever_part_a_client_keeps(server, kept):
    server.script = THINKS
    asked = {"include": ["reasoning.encrypted_content"], "reasoning": {"summary": "auto"}}

    events = await stream(server, **asked)
    thought, answer = events[-1]["response"]["output"]
    request, _ = await sent(server, input=[HI, {"type": "reasoning", kept: thought[kept]}, answer])

    assert deltas(events, "reasoning_summary_text") == ["Hm, ", "é."]
    assert deltas(events, "reasoning_text") == []
    assert [(it.reasoning, it.content) for it in request.messages[1:]] == [("Hm, é.", "So.")]


async def test_another_providers_encrypted_reasoning_is_no_turn(server):
    foreign = {"type": "reasoning", "summary": [], "encrypted_content": "gAAAAAB"}
    request, _ = await sent(server, input=[HI, foreign, HI])
    assert turns(request) == [("user", "Hi"), ("user", "Hi")]


async def test_reasoning_can_be_limited_to_the_current_turn(server):
    thought = {"type": "reasoning", "content": "Hm"}
    items = [HI, thought, says("assistant", "So."), HI, thought, CALL, RESULT]
    request, _ = await sent(server, input=items, reasoning={"context": "current_turn"})
    assert [each.reasoning for each in request.messages] == [None, None, None, "Hm", None]


async def test_an_item_can_change_the_effort(server):
    update = {"type": "configuration_update", "reasoning": {"effort": "low"}}
    request, response = await sent(server, input=[update, HI], reasoning={"effort": "high"})
    assert request.template_options["reasoning_effort"] == response["reasoning"]["effort"] == "low"


async def test_a_chats_switch_and_budget_for_thinking_work(server):
    request, _ = await sent(server, enable_thinking=True, reasoning={"max_tokens": 9})
    assert (request.template_options, request.max_reasoning_tokens) == (
        {"enable_thinking": True},
        9,
    )


async def test_a_tools_output_may_hold_images(server):
    parts = [{"type": "input_text", "text": "A"}, {"type": "input_image", "image_url": "data:,"}]
    request, _ = await sent(server, input=[HI, CALL, RESULT | {"output": parts}])
    text, image = request.messages[-1].content
    assert (request.messages[-1].role, text, image.url) == ("tool", "A", "data:,")


async def test_what_an_external_api_adds_makes_the_round_trip(server):
    server.models = lambda: [ServedModel(NAME, server, 1, forwards=lambda: True)]
    extras = {"extra_content": {"google": {"thought_signature": "s"}}}
    server.script = playing(
        {"text": "No.", "is_refusal": True}, *call_of("tide", {}, extras=extras)
    )
    named = {"name": "port", "schema": PORT, "strict": True}

    events = await stream(server, tools=[TIDE])
    output = events[-1]["response"]["output"]
    text = {"format": {"type": "json_schema"} | named}
    request, _ = await sent(server, input=[HI, *output], text=text)

    assert deltas(events, "refusal") == ["No."]
    past = request.messages[1]
    assert (past.content, past.is_refusal, past.tool_calls[0].extras) == ("No.", True, extras)
    assert request.extras == {"response_format": {"type": "json_schema", "json_schema": named}}


async def test_input_tokens_counts_the_prompt_that_a_response_would_have(server, sdk):
    asked = {"model": NAME, "instructions": "Be brief.", "input": "Hi", "tools": [TIDE]}

    counted = await sdk.responses.input_tokens.count(**asked)
    await sdk.responses.create(**asked)

    tokenized, generated = server.requests
    assert counted.input_tokens == len("system:Be brief.|user:Hi")
    assert dict(tokenized).items() <= dict(generated).items()


LONG = [says("system", "S"), says("user", "old"), says("assistant", "a"), says("user", "new")]
LONG += [CALL, RESULT | {"output": "first"}, CALL, RESULT | {"output": "second"}]


@pytest.mark.parametrize(
    ("room", "kept"),
    [(7, ["S", "new", "", "first", "", "second"]), (4, ["S", "new", "", "second"]), (3, None)],
)
async def test_truncation_drops_the_oldest_turns_but_never_the_task(server, room, kept):
    async def script(request):
        if len(request.messages) > room:
            raise RequestError(ErrorCode.CONTEXT_LENGTH_EXCEEDED, "too long.", field="messages")
        async for event in server.speak(request):
            yield event

    server.script = script

    refused = await server.call(PATH, json={"input": LONG})
    reply = await server.call(PATH, json={"input": LONG, "truncation": "auto"})

    assert refused.data["error"]["code"] == "context_length_exceeded"
    if kept:
        assert (reply.status, [text for _, text in turns(server.requests[-1])]) == (200, kept)
    else:
        assert reply.data == refused.data


async def test_input_tokens_counts_what_truncation_leaves(sdk):
    items = [says("user", "a" * 100), says("assistant", "b"), HI]
    counted = await sdk.responses.input_tokens.count(model=NAME, input=items, truncation="auto")
    assert counted.input_tokens == len("user:Hi")


async def test_a_chats_name_for_the_token_limit_works(server):
    request, response = await sent(server, max_tokens=2)
    assert request.max_tokens == response["max_output_tokens"] == 2


@pytest.mark.parametrize("fields", [{}, {"store": True}])
async def test_without_a_store_a_response_says_that_it_is_not_stored(server, fields):
    _, response = await sent(server, **fields)
    assert response["store"] is False


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", PATH, {"previous_response_id": "resp_1"}, 400),
        ("POST", PATH, {"input": [{"type": "item_reference", "id": "msg_1"}]}, 400),
        ("POST", f"{PATH}/input_tokens", {"input": [{"id": "msg_1"}]}, 400),
        ("GET", f"{PATH}/resp_1/input_items", None, 404),
        ("DELETE", f"{PATH}/resp_1", None, 404),
    ],
)
async def test_what_needs_a_store_is_told_both_fixes(server, method, path, body, status):
    reply = await server.call(path, method, json=body)
    assert reply.status == status
    assert all(fix in reply.body for fix in ("responses.store", "`store: false`"))


REFUSED = {
    "a compacted history": ({"input": [{"type": "compaction"}, HI]}, "input[0]", "compact"),
    "a mistyped item": ({"input": [RESULT | {"type": "tool_call_output"}]}, "input[0]", "unknown"),
    "no input": ({"input": []}, "input", "at least 1"),
    "only hosted items": ({"input": [{"type": "web_search_call"}]}, "input", "anything"),
    "a conversation": ({"conversation": "conv_1"}, "conversation", "previous_response_id"),
    "a mode": ({"reasoning": {"mode": "pro"}}, "reasoning.mode", "standard"),
}


@pytest.mark.parametrize(("fields", "param", "words"), REFUSED.values(), ids=REFUSED)
async def test_what_cannot_be_done_is_refused_by_name(server, fields, param, words):
    reply = await server.call(PATH, json={"input": "Hi"} | fields)
    assert (reply.status, reply.data["error"]["param"]) == (400, param)
    assert words in reply.data["error"]["message"]


async def test_compaction_is_refused_with_what_to_do_instead(server):
    reply = await server.call(f"{PATH}/compact", json={"input": "Hi"})
    assert (reply.status, "truncation" in reply.body) == (400, True)
