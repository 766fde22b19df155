"""What agents and their frameworks put in a chat, and how they ask for reasoning."""

import pytest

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
