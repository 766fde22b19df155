import asyncio
import json

import openai
import pytest

from tests.api.dialects.fake_server import NAME
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import Finished, Started, Token

CHAT = {"model": NAME, "messages": [{"role": "user", "content": "Hi"}]}
STARTED = Started(prompt_tokens=5, seed=1)
WORD = Token(index=0, id=0, text="word")

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


def counts(usage):
    cached = usage.prompt_tokens_details.cached_tokens
    return usage.prompt_tokens, usage.completion_tokens, usage.total_tokens, cached


@pytest.mark.parametrize(
    ("limit", "text", "reason"), [(None, "Hello", "stop"), (1, "Hel", "length")]
)
async def test_every_form_of_answer_says_the_same(sdk, limit, text, reason):
    chat = await sdk.chat.completions.create(**CHAT, max_tokens=limit)
    async with sdk.chat.completions.stream(**CHAT, max_tokens=limit) as stream:
        await stream.until_done()
    for [choice] in (chat.choices, stream.current_completion_snapshot.choices):
        assert (choice.message.role, choice.message.content) == ("assistant", text)
        assert choice.finish_reason == reason

    asked = {"model": NAME, "prompt": "Hi", "max_tokens": limit}
    [choice] = (await sdk.completions.create(**asked)).choices
    pieces = [
        chunk.choices[0] async for chunk in await sdk.completions.create(**asked, stream=True)
    ]
    assert choice.text == "".join(piece.text for piece in pieces) == text
    assert choice.finish_reason == pieces[-1].finish_reason == reason


async def test_the_stream_is_framed_for_the_strictest_client(server):
    server.pieces = ["a\u2028b\n", "", '"🦩\0']
    options = {"stream": True, "stream_options": {"include_usage": True}}

    response = await server.call("/v1/chat/completions", json=CHAT | options)

    assert response.headers["Content-Type"] == "text/event-stream"
    assert response.body.isascii()
    *events, done, rest = response.body.split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    assert all(event.startswith("data: {") and "\n" not in event for event in events)
    *chunks, last = [json.loads(event[6:]) for event in events]
    assert [chunk["choices"][0]["delta"] for chunk in chunks] == [
        {"role": "assistant", "content": ""},
        {"content": "a\u2028b\n"},
        {"content": '"🦩\0'},
        {"content": ""},
    ]
    assert not any("error" in chunk or "usage" in chunk for chunk in chunks)
    assert (last["choices"], last["usage"]["total_tokens"]) == ([], 8)
    assert len({chunk["id"] for chunk in [*chunks, last]}) == 1


async def test_prompts_and_choices_are_numbered_as_openai_does(server, sdk):
    async def script(request):
        # The later a choice, the sooner it starts.
        await asyncio.sleep(0.02 / len(server.requests))
        yield STARTED
        yield Token(index=0, id=0, text=f"{request.prompt}{request.sampling.seed}")
        yield Finished(reason="eos", completion_tokens=1, cached_tokens=2)

    server.script = script

    answer = await sdk.completions.create(model=NAME, prompt=["a", "b"], n=2, seed=7)

    assert [(c.index, c.text) for c in answer.choices] == list(enumerate(["a7", "a8", "b7", "b8"]))
    assert counts(answer.usage) == (10, 4, 14, 4)

    server.requests.clear()
    chunks = [
        c.choices[0] async for c in await sdk.chat.completions.create(**CHAT, n=3, stream=True)
    ]
    assert [(c.index, c.delta.role) for c in chunks[:3]] == [(i, "assistant") for i in range(3)]
    assert sorted(chunk.index for chunk in chunks if chunk.finish_reason) == [0, 1, 2]


@pytest.mark.parametrize("stream", [False, True])
async def test_one_refused_prompt_refuses_the_request_and_cancels_the_rest(server, stream):
    async def script(request):
        if request.prompt == "long":
            await asyncio.sleep(0.02)
            raise RequestError(ErrorCode.CONTEXT_LENGTH_EXCEEDED, "too long.", field="prompt")
        yield STARTED
        yield WORD
        await asyncio.Future()

    server.script = script

    response = await server.call(
        "/v1/completions", json={"prompt": ["a", "long"], "stream": stream}
    )

    assert (response.status, server.open) == (400, 0)
    assert response.data["error"] == {
        "message": "prompt: too long. This model's maximum context length is exceeded.",
        "type": "invalid_request_error",
        "param": "prompt",
        "code": "context_length_exceeded",
    }


FAULTS = {
    "a known error": (RequestError(ErrorCode.REPLICA_LOST, "Gone."), 503, "Gone."),
    "a bug": (ZeroDivisionError("private"), 500, "Its log has the cause"),
    "a timeout of the backend's own": (TimeoutError("private"), 500, "Its log has the cause"),
    "an end without Finished": (None, 500, "before it finished"),
}


@pytest.mark.parametrize(("error", "status", "words"), FAULTS.values(), ids=FAULTS)
async def test_a_fault_in_the_middle_is_an_error_in_openais_shape(server, error, status, words):
    async def script(request):
        yield STARTED
        yield WORD
        if error:
            raise error

    server.script = script

    streamed = await server.call("/v1/chat/completions", json=CHAT | {"stream": True})
    whole = await server.call("/v1/chat/completions", json=CHAT)

    assert whole.status == status
    assert words in whole.data["error"]["message"]
    assert json.loads(streamed.body.split("data: ")[-1]) == whole.data
    assert '"finish_reason":"' not in streamed.body


@pytest.mark.parametrize("events", [[], [STARTED, WORD]], ids=["waiting", "answering"])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("n", [1, 2])
async def test_a_client_that_leaves_closes_the_backend(server, caplog, events, stream, n):
    async def script(request):
        for event in events:
            yield event
        await asyncio.Future()

    server.script = script
    body = CHAT | {"stream": stream, "n": n}
    asking = asyncio.create_task(server.call("/v1/chat/completions", json=body))
    async with asyncio.timeout(10):
        while server.open < n:
            await asyncio.sleep(0.005)
        asking.cancel()
        while server.open:
            await asyncio.sleep(0.005)
    assert caplog.text == ""


async def test_models_are_listed_and_shown(server, sdk):
    assert [model.id async for model in sdk.models.list()] == [NAME]
    assert (await sdk.models.retrieve(NAME)).id == NAME
    assert (await server.call(f"/v1/models/{NAME}", "GET")).data["id"] == NAME
    with pytest.raises(openai.NotFoundError):
        await sdk.models.retrieve("other")
