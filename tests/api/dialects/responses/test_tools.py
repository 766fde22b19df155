import json
import re

import pytest

from tests.api.dialects.responses.helpers import (
    EDIT,
    EDITS,
    HI,
    NOTE,
    PATH,
    PORT,
    SEA,
    SEARCH,
    TIDE,
    call_of,
    deltas,
    playing,
    sent,
    stream,
)

PATCH = 'BEGIN\n* a "b".py\n+\tx = "\\é🦩"\nEND\n'
WEB = {"type": "web_search", "external_web_access": False}
CLOSED = PORT | {"required": ["port"], "additionalProperties": False}


def names(request):
    return [tool.name for tool in request.toolbox.tools]


async def test_a_custom_call_streams_its_text_and_is_replayed_as_the_model_wrote_it(server):
    server.script = playing(*call_of("edit", {"input": PATCH}))

    events = await stream(server, tools=[EDIT])

    assert deltas(events, "custom_tool_call_input") == list(PATCH)
    [call] = events[-1]["response"]["output"]
    assert (call["type"], call["name"], call["input"]) == ("custom_tool_call", "edit", PATCH)
    assert (events[-3]["input"], events[-2]["item"]) == (PATCH, call)

    result = {"type": "custom_tool_call_output", "call_id": call["call_id"], "output": "Done"}
    request, _ = await sent(server, tools=[EDIT], input=[HI, call, result])

    _, called, answered = request.messages
    assert json.loads(called.tool_calls[0].arguments) == {"input": PATCH}
    assert (answered.role, answered.tool_call_id, answered.content) == ("tool", "c0", "Done")


async def test_a_grammar_is_both_shown_to_the_model_and_enforced(server):
    request, response = await sent(server, tools=[EDIT])

    text = request.toolbox.tools[0].parameters["properties"]["input"]
    assert EDITS in text["description"]
    assert re.search(text["pattern"], PATCH)
    assert not re.search(text["pattern"], f"So: {PATCH}")
    assert response["tools"] == [EDIT]


async def test_a_recursive_grammar_only_guides_and_the_response_says_so(server):
    nested = EDIT["format"] | {"definition": 'start: "(" start? ")"'}

    request, response = await sent(server, tools=[EDIT | {"format": nested}])

    text = request.toolbox.tools[0].parameters["properties"]["input"]
    assert (nested["definition"] in text["description"], "pattern" in text) == (True, False)
    assert response["tools"][0]["format"] == {"type": "text"}


async def test_namespaced_calls_come_back_with_their_namespace(server):
    server.script = playing(
        *call_of("mcp__sea__tide", {"port": "Oban"}),
        *call_of("mcp__sea__note", {"input": "high"}, 1),
        *call_of("tide", {}, 2),
    )

    output = (await stream(server, tools=[TIDE, SEA]))[-1]["response"]["output"]
    request, response = await sent(server, tools=[TIDE, SEA], input=[HI, *output])

    assert [(it["type"], it.get("namespace"), it["name"]) for it in output] == [
        ("function_call", "mcp__sea", "tide"),
        ("custom_tool_call", "mcp__sea", "note"),
        ("function_call", None, "tide"),
    ]
    assert names(request) == ["tide", "mcp__sea__tide", "mcp__sea__note"]
    assert [it.description for it in request.toolbox.tools] == ["When?", "The sea.\n\nWhen?", None]
    replayed = [call.name for call in request.messages[1].tool_calls]
    assert replayed == ["mcp__sea__tide", "mcp__sea__note", "tide"]
    assert [each["name"] for each in response["tools"][1]["tools"]] == ["tide", "note"]


async def test_hosted_tools_and_their_items_are_left_out(server):
    searched = {"type": "web_search_call", "id": "ws_1", "action": {"type": "search"}}
    listed = {"type": "mcp_list_tools", "id": "m", "server_label": "a", "tools": []}
    hosted = [WEB, {"type": "mcp", "server_label": "a"}, {"type": "tool_search"}]

    request, response = await sent(server, tools=[*hosted, TIDE], input=[HI, searched, listed])
    alone, _ = await sent(server, tools=hosted)

    assert names(request) == [each["name"] for each in response["tools"]] == ["tide"]
    assert (len(request.messages), alone.toolbox) == (1, None)


async def test_a_clients_search_adds_the_tools_that_it_finds(server):
    server.script = playing(*call_of("tool_search", {"port": "any"}))
    [call] = (await stream(server, tools=[SEARCH]))[-1]["response"]["output"]
    assert (call["type"], call["arguments"]) == ("tool_search_call", {"port": "any"})
    found = {"type": "tool_search_output", "execution": "client", "call_id": "c0", "tools": [SEA]}

    request, _ = await sent(server, tools=[SEARCH], input=[HI, call, found, call, found])

    assert names(request) == ["tool_search", "mcp__sea__tide", "mcp__sea__note"]
    assert request.messages[1].tool_calls[0].arguments == '{"port": "any"}'
    assert request.messages[2].content.endswith("mcp__sea__tide, mcp__sea__note")


async def test_tools_may_come_as_an_item_and_in_the_default_namespace(server):
    server.script = playing(*call_of("note", {"input": "a"}))
    tools = [{"type": "namespace", "name": "functions", "description": "", "tools": [NOTE]}]
    added = {"type": "additional_tools", "role": "developer", "tools": tools}

    request, response = await sent(server, input=[added, HI])

    assert (names(request), len(request.messages)) == (["note"], 1)
    assert (response["output"][0]["namespace"], response["output"][0]["input"]) == (
        "functions",
        "a",
    )


CHOICES = {
    "a custom tool": ({"type": "custom", "name": "edit"}, "edit", 4),
    "a tool in a namespace": ({"type": "custom", "name": "note"}, "mcp__sea__note", 4),
    "the plain one of two": ({"type": "function", "name": "tide"}, "tide", 4),
    "the other": (
        {"name": "tide", "type": "function", "namespace": "mcp__sea"},
        "mcp__sea__tide",
        4,
    ),
    "a namespace": ({"type": "namespace", "name": "mcp__sea"}, None, 2),
    "some": ({"type": "allowed_tools", "mode": "required", "tools": [WEB, NOTE, TIDE]}, None, 2),
}


@pytest.mark.parametrize(("choice", "only", "count"), CHOICES.values(), ids=CHOICES)
async def test_tool_choice_names_any_kind_of_tool(server, choice, only, count):
    request, _ = await sent(server, tools=[EDIT, TIDE, SEA, WEB], tool_choice=choice)
    toolbox = request.toolbox
    assert (toolbox.choice, toolbox.only, len(toolbox.tools)) == ("required", only, count)


def closed(port):
    return CLOSED | {"properties": {"port": port}}


STRICTNESS = {
    "a closed schema": ({"parameters": CLOSED}, True),
    "a closed one that opts out": ({"parameters": CLOSED, "strict": False}, False),
    "a null, which is the default": ({"parameters": CLOSED, "strict": None}, True),
    "an open one that opts in": ({"strict": True}, True),
    "an optional property": ({"parameters": CLOSED | {"required": []}}, False),
    "an open object inside": ({"parameters": closed({"type": "array", "items": PORT})}, False),
    "a nullable object": ({"parameters": closed({"anyOf": [CLOSED, {"type": "null"}]})}, True),
    "a reference": ({"parameters": closed({"$ref": "#/$defs/a"}) | {"$defs": {"a": CLOSED}}}, True),
    "a reference to nothing": ({"parameters": closed({"$ref": "#/$defs/a"})}, False),
    "a type that JSON Schema lacks": ({"parameters": closed({"type": "str"})}, False),
    "a look-ahead": ({"parameters": closed({"type": "string", "pattern": "(?!a)"})}, False),
}


@pytest.mark.parametrize(("fields", "is_strict"), STRICTNESS.values(), ids=STRICTNESS)
async def test_a_function_is_strict_by_default_if_its_schema_allows(server, fields, is_strict):
    request, response = await sent(server, tools=[TIDE | fields])
    assert request.toolbox.tools[0].is_strict is response["tools"][0]["strict"] is is_strict


MISTAKES = {
    "a hosted tool is chosen": ({"tools": [WEB], "tool_choice": WEB}, "tool_choice", "web_search"),
    "only hosted ones": ({"tools": [WEB], "tool_choice": "required"}, "tool_choice", "no tools"),
    "a mistyped type": ({"tools": [TIDE | {"type": "functoin"}]}, "tools[0]", "functoin"),
    "a nested namespace": ({"tools": [SEA | {"tools": [SEA]}]}, "tools[0].tools[0]", "holds only"),
    "a full namespace": ({"tools": [SEA | {"tools": [0] * 257}]}, "tools", "WAKEFUL_MAX_TOOLS"),
    "an unknown syntax": (
        {"tools": [EDIT | {"format": EDIT["format"] | {"syntax": "gbnf"}}]},
        "tools[0].format.syntax",
        "lark",
    ),
}


@pytest.mark.parametrize(("fields", "param", "words"), MISTAKES.values(), ids=MISTAKES)
async def test_a_mistake_is_named(server, fields, param, words):
    reply = await server.call(PATH, json={"input": "Hi"} | fields)
    assert (reply.status, reply.data["error"]["param"]) == (400, param)
    assert words in reply.data["error"]["message"]
