"""What agents and their frameworks put in a chat, and how they ask for reasoning."""

import json

import openai
import pytest
from openai.lib.streaming._deltas import accumulate_delta

from tests.api.dialects.responses.helpers import call_of, playing
from wakeful_api.contract.chat import Image
from wakeful_api.contract.errors import ErrorCode, Overflow, RequestError
from wakeful_api.contract.generation import Finished, Started, Token
from wakeful_api.contract.sampling import MAX_INT32

HI = [{"role": "user", "content": "Hi"}]
ON, OFF = {"enable_thinking": True}, {"enable_thinking": False}
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}


async def sent(server, sdk, messages=HI, **fields):
    await sdk.chat.completions.create(model="org/model", messages=messages, extra_body=fields)
    return server.requests[-1]


THINKING = {
    "nothing": ({}, {}, None),
    "OpenAI": ({"reasoning_effort": "none"}, OFF | {"reasoning_effort": "none"}, None),
    "vLLM": ({"chat_template_kwargs": ON, "thinking_token_budget": 9}, ON, 9),
    "llama.cpp": ({"thinking_budget_tokens": 0}, {}, 0),
    "llama.cpp, no limit": ({"reasoning_budget_tokens": -1}, {}, MAX_INT32),
    "Qwen": ({"enable_thinking": True, "thinking_budget": 9}, ON, 9),
    "Anthropic": ({"thinking": {"type": "enabled", "budget_tokens": 9}}, ON, 9),
    "DeepSeek": ({"thinking": {"type": "disabled"}}, OFF, None),
    "OpenRouter": ({"reasoning": {"enabled": False, "max_tokens": 9}}, OFF, 9),
    "Ollama": ({"think": "low"}, ON | {"reasoning_effort": "low"}, None),
}


@pytest.mark.parametrize(("fields", "options", "budget"), THINKING.values(), ids=list(THINKING))
async def test_each_servers_thinking_fields_are_read(server, sdk, fields, options, budget):
    request = await sent(server, sdk, **fields)
    assert (request.template_options, request.max_reasoning_tokens) == (options, budget)


THOUGHT, TEXT = {"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "So."}
MESSAGES = {
    "Anthropic's blocks, through LangChain": (
        {"content": [THOUGHT, TEXT, {"type": "tool_use", "id": "a"}], "tool_calls": [CALL]},
        {"content": "So.", "reasoning": "Hm."},
    ),
    "Mistral's chunks": (
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, TEXT]},
        {"content": "So.", "reasoning": "Hm."},
    ),
    "a refusal": ({"content": None, "refusal": "No."}, {"content": "No.", "is_refusal": True}),
    "rows": ({"role": "tool", "content": [{"id": 1}]}, {"content": '[{"id": 1}]'}),
    "a number": ({"role": "tool", "content": 4.5}, {"content": "4.5"}),
}


@pytest.mark.parametrize(("fields", "expected"), MESSAGES.values(), ids=list(MESSAGES))
async def test_a_frameworks_message_is_read(server, sdk, fields, expected):
    request = await sent(server, sdk, [*HI, {"role": "assistant"} | fields])
    assert request.messages[-1].model_dump(include=set(expected)) == expected


@pytest.mark.parametrize("mark", ["prefix", "partial"])
async def test_a_marked_last_message_is_a_prefill(server, sdk, mark):
    last = {"role": "assistant", "content": "It", mark: True}
    assert (await sent(server, sdk, [*HI, last])).continues_last_message
    assert not (await sent(server, sdk, [*HI, last, *HI])).continues_last_message


async def test_the_generation_prompt_can_be_left_out(server, sdk):
    assert not (await sent(server, sdk, add_generation_prompt=False)).add_generation_prompt


@pytest.mark.parametrize(
    ("default", "asked", "content", "reasoning"),
    [
        (None, None, "Yes", "Hm."),
        ("none", None, "<think>Hm.</think>Yes", ""),
        ("none", "deepseek", "Yes", "Hm."),
        (None, "deepseek-legacy", "<think>Hm.</think>Yes", "Hm."),
    ],
)
async def test_reasoning_is_where_its_format_says(server, sdk, default, asked, content, reasoning):
    async def script(request):
        yield Started(prompt_tokens=1, reasoning_format=default)
        for index, (thought, text) in enumerate([("Hm", ""), (".", ""), (None, "Y"), (None, "es")]):
            yield Token(index=index, id=0, text=text, reasoning=thought)
        yield Finished(reason="eos", completion_tokens=4)

    server.script = script
    request = {"model": "org/model", "messages": HI, "extra_body": {"reasoning_format": asked}}
    whole = [(await sdk.chat.completions.create(**request)).choices[0].message]
    stream = await sdk.chat.completions.create(**request, stream=True)
    for parts in (whole, [chunk.choices[0].delta async for chunk in stream]):
        assert "".join(each.content or "" for each in parts) == content
        assert "".join(getattr(each, "reasoning_content", "") for each in parts) == reasoning


@pytest.mark.parametrize("overflow", [None, Overflow(prompt_tokens=9, limit=7, context_length=8)])
async def test_a_long_prompt_is_refused_in_openais_words(server, sdk, overflow):
    server.refusal = RequestError(ErrorCode.CONTEXT_LENGTH_EXCEEDED, "Long.", overflow=overflow)
    numbers = "8 tokens. However, your messages resulted in 9 tokens" if overflow else "exceeded"
    with pytest.raises(Exception, match=f"Long. This model's maximum context length is {numbers}"):
        await sent(server, sdk)


GRAMMAR = {"syntax": "regex", "definition": "[+].*"}
NESTED = {"name": "patch", "format": {"type": "grammar", "grammar": GRAMMAR}}
FLAT = {"name": "patch", "format": {"type": "grammar"} | GRAMMAR}
PATCH = '+ a = "é"\n'
CUSTOM_TOOLS = {
    "OpenAI": ({"type": "custom", "custom": NESTED}, "custom", "input"),
    "Cursor": ({"type": "custom"} | FLAT, "function", "arguments"),
}


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("arguments", [{"input": PATCH}, {"why": "", "input": PATCH}])
@pytest.mark.parametrize(("tool", "kind", "key"), CUSTOM_TOOLS.values(), ids=list(CUSTOM_TOOLS))
async def test_a_custom_tool_takes_free_text(server, sdk, tool, kind, key, arguments, is_streamed):
    server.script = playing(*call_of("patch", arguments), *call_of("f", {}, 1), reason="tool_calls")
    ask = {"model": "org/model", "messages": HI, "tools": [tool, {"type": "function", "name": "f"}]}
    if is_streamed:
        calls = {}
        async for chunk in await sdk.chat.completions.create(**ask, stream=True):
            for delta in chunk.choices[0].delta.to_dict(warnings=False).get("tool_calls", ()):
                accumulate_delta(calls.setdefault(delta.pop("index"), {}), delta)
        calls = list(calls.values())
    else:
        calls = (
            (await sdk.chat.completions.create(**ask)).choices[0].message.to_dict()["tool_calls"]
        )
    assert calls == [
        {"id": "c0", "type": kind, kind: {"name": "patch", key: PATCH}},
        CALL | {"id": "c1"},
    ]

    history = [*HI, {"role": "assistant", "tool_calls": calls}]
    choice = {"type": "custom", "custom": {"name": "patch"}}
    request = await sent(server, sdk, history, tools=ask["tools"], tool_choice=choice)
    assert [json.loads(it.arguments) for it in request.messages[1].tool_calls] == [
        {"input": PATCH},
        {},
    ]
    assert request.toolbox.only == "patch"
    assert request.toolbox.tools[0].parameters["properties"]["input"]["pattern"] == "^(?:[+].*)$"


async def test_of_two_tools_with_one_name_the_last_is_offered(server, sdk):
    tools = [{"function": {"name": name, "description": it}} for name, it in ("f1", "g2", "f3")]
    offered = (await sent(server, sdk, tools=tools)).toolbox.tools
    assert [(tool.name, tool.description) for tool in offered] == [("f", "3"), ("g", "2")]


def attached(url, role="user"):
    return {"role": role, "content": [{"type": "file", "file": {"file_data": url}}]}


PDF, PNG = "data:application/pdf;base64,AAAA", "data:image/png;base64,AAAA"
CALLING = {"role": "assistant", "tool_calls": [CALL]}


async def test_a_file_of_text_or_an_image_is_read(server, sdk):
    request = await sent(server, sdk, [attached("data:text/csv;base64,YSzDqQ=="), attached(PNG)])
    assert [message.content for message in request.messages] == ["a,é", [Image(url=PNG)]]


async def test_only_a_pdf_that_the_user_has_just_attached_is_refused(server, sdk):
    for history in (
        [attached(PDF), {"role": "assistant", "content": "So."}, *HI],
        [*HI, CALLING, attached(PDF, "tool")],
        [*HI, CALLING, {"role": "tool", "content": "See below."}, attached(PDF)],
    ):
        request = await sent(server, sdk, history)
        assert sum("cannot read" in message.content for message in request.messages) == 1
    file = [{"type": "input_file", "file_id": "file-1"}]
    result = {"type": "function_call_output", "call_id": "a", "output": file}
    await sdk.responses.create(model="org/model", input=[*HI, result])
    assert "cannot read" in server.requests[-1].messages[-1].content
    with pytest.raises(openai.BadRequestError, match=r"messages\[0\].content: PDFs and files"):
        await sent(server, sdk, [attached(PDF), *HI])
    with pytest.raises(openai.BadRequestError, match=r"input\[0\].content: PDFs and files"):
        await sdk.responses.create(model="org/model", input=[{"role": "user", "content": file}])


def screenshots(numbers, role="tool"):
    return {"role": role, "content": [{"type": "image_url", "url": str(it)} for it in numbers]}


async def kept_images(server, sdk, history):
    messages = (await sent(server, sdk, history)).messages
    return [int(it.url) for each in messages for it in each.content if isinstance(it, Image)]


@pytest.mark.parametrize(("total", "first"), [(16, 0), (17, 8), (24, 8), (25, 16)])
async def test_an_agents_oldest_images_make_way_in_steps(server, sdk, total, first):
    turns = [each for number in range(total) for each in (CALLING, screenshots([number]))]
    assert await kept_images(server, sdk, HI + turns) == list(range(first, total))
    assert sum("left out" in each.content for each in server.requests[-1].messages) == first


async def test_the_images_that_the_user_has_just_attached_all_stay(server, sdk):
    history = [*HI, CALLING, screenshots(range(20)), screenshots([20, 21], "user")]
    assert await kept_images(server, sdk, history) == list(range(6, 22))
