"""Tool calls, reasoning, probabilities and vectors, as the SDK reads them."""

import json

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.api.dialects.fake_server import NAME
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import (
    Candidate,
    Finished,
    PromptScored,
    Started,
    Token,
    TokenLogprobs,
)

CHAT = {"model": NAME, "messages": [{"role": "user", "content": "Hi"}]}
TIDE = {"name": "tide", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": TIDE}]
STARTED = Started(prompt_tokens=5, seed=1)

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


def playing(*events):
    async def script(request):
        for event in events:
            if isinstance(event, Exception):
                raise event
            yield event

    return script


def token(text="", **fields):
    return Token(index=0, id=0, text=text, **fields)


def logprobs_of(text, logprob, *top, **fields):
    others = [Candidate(id=at, text=it, logprob=-at) for at, it in enumerate(top, start=1)]
    return TokenLogprobs(chosen=Candidate(id=0, text=text, logprob=logprob, **fields), top=others)


def events_of(response):
    return [
        json.loads(line[6:]) for line in response.body.splitlines() if line.startswith("data: {")
    ]


FIRST_CALL = [
    token(tool_calls=[{"index": 0, "id": "c0", "name": "tide"}, {"index": 0, "arguments": '{"a"'}]),
    token(tool_calls=[{"index": 0, "arguments": ":1}"}]),
]
CALLS_ENDED = Finished(reason="tool_calls", completion_tokens=6, reasoning_tokens=2)
BUSY_TURN = [
    STARTED,
    token(reasoning="H"),
    token("So", reasoning="m"),
    token("."),
    *FIRST_CALL,
    token(tool_calls=[{"index": 1, "id": "c1", "name": "tide", "arguments": "{}"}]),
    CALLS_ENDED,
]


async def test_reasoning_and_parallel_calls_are_the_same_streamed_and_not(server, sdk):
    server.script = playing(*BUSY_TURN)

    whole = await sdk.chat.completions.create(**CHAT, tools=TOOLS)
    async with sdk.chat.completions.stream(**CHAT, stream_options={"include_usage": True}) as it:
        streamed = await it.get_final_completion()

    for answer in (whole, streamed):
        [choice] = answer.choices
        assert (choice.message.reasoning_content, choice.message.content) == ("Hm", "So.")
        assert [
            (call.id, call.type, call.function.name, call.function.arguments)
            for call in choice.message.tool_calls
        ] == [("c0", "function", "tide", '{"a":1}'), ("c1", "function", "tide", "{}")]
        assert choice.finish_reason == "tool_calls"
        assert answer.usage.completion_tokens_details.reasoning_tokens == 2


async def test_the_old_functions_get_the_old_response(server, sdk):
    server.script = playing(STARTED, *FIRST_CALL, CALLS_ENDED)

    [choice] = (await sdk.chat.completions.create(**CHAT, functions=[TIDE])).choices
    stream = await sdk.chat.completions.create(**CHAT, functions=[TIDE], stream=True)
    _, *pieces, last = [chunk.choices[0] async for chunk in stream]

    called = {"name": "tide", "arguments": '{"a":1}'}
    assert choice.message.to_dict() == {
        "role": "assistant",
        "content": None,
        "function_call": called,
    }
    assert [piece.delta.function_call.name for piece in pieces] == ["tide", None, None]
    assert "".join(piece.delta.function_call.arguments for piece in pieces) == '{"a":1}'
    assert choice.finish_reason == last.finish_reason == "function_call"


async def test_only_text_generation_gets_its_own_stream(server):
    server.script = playing(STARTED, token("a"), *FIRST_CALL, CALLS_ENDED)
    body = CHAT | {"model": "tgi", "stream": True, "logit_bias": None, "tool_choice": None}

    usual = await server.call("/v1/chat/completions", json=body)
    own = await server.call("/v1/chat/completions", json=body | {"repetition_penalty": None})

    assert (usual.body.count('"role"'), usual.body.count("[DONE]")) == (1, 1)
    assert "[DONE]" not in own.body
    deltas = [event["choices"][0]["delta"] for event in events_of(own)]
    assert deltas[1] == {"role": "assistant", "content": "a", "tool_calls": None}
    assert deltas[3]["tool_calls"]["function"] == {"name": None, "arguments": '{"a"'}


SCORED = [
    token(odds=logprobs_of("\ufffd", -0.5, "x", partial_bytes=[0xC3])),
    token("é", odds=logprobs_of("\ufffd", -0.25, partial_bytes=[0xA9])),
    token("!", odds=logprobs_of("!", -0.125)),
    token(odds=logprobs_of("</s>", -1, is_special=True)),
    Finished(reason="eos", completion_tokens=4),
]


async def test_a_chats_logprobs_spell_its_message(server, sdk):
    server.script = playing(STARTED, *SCORED)

    whole = await sdk.chat.completions.create(**CHAT, logprobs=True, top_logprobs=1)
    async with sdk.chat.completions.stream(**CHAT, logprobs=True, top_logprobs=1) as stream:
        streamed = await stream.get_final_completion()
    response = await sdk.responses.create(model=NAME, input="Hi", top_logprobs=1)

    lists = [each.choices[0].logprobs.content for each in (whole, streamed)]
    for entries in (*lists, response.output[0].content[0].logprobs):
        assert b"".join(bytes(entry.bytes) for entry in entries).decode() == "é!"
        assert [entry.logprob for entry in entries] == [-0.5, -0.25, -0.125]
        assert entries[0].top_logprobs[0].to_dict() == {"token": "x", "logprob": -1, "bytes": [120]}


@pytest.mark.parametrize("prompt", ["Hi", [ord("H"), ord("i")]])
async def test_an_echo_scores_the_prompt_too(server, sdk, prompt):
    prompt_logprobs = [
        logprobs_of("<s>", None, is_special=True),
        logprobs_of(" H", -3, "A"),
        logprobs_of("i", -4),
    ]
    server.script = playing(STARTED, PromptScored(tokens=prompt_logprobs), *SCORED)
    asked = {"model": NAME, "prompt": prompt, "echo": True, "logprobs": 1}

    [choice] = (await sdk.completions.create(**asked)).choices
    *pieces, _ = [it.choices[0] async for it in await sdk.completions.create(**asked, stream=True)]

    assert choice.text == "".join(piece.text for piece in pieces) == "Hié!"
    assert choice.logprobs.tokens == ["<s>", " H", "i", r"bytes:\xc3", r"bytes:\xa9", "!", "</s>"]
    assert choice.logprobs.token_logprobs == [None, -3, -4, -0.5, -0.25, -0.125, -1]
    assert choice.logprobs.top_logprobs[:2] == [None, {"A": -1, " H": -3}]
    assert choice.logprobs.text_offset == [0, 0, 1, 2, 3, 3, 4]
    for name, values in choice.logprobs:
        assert [value for piece in pieces for value in getattr(piece.logprobs, name)] == values


async def test_vllms_prompt_logprobs(server):
    scored = PromptScored(tokens=[logprobs_of("H", None), logprobs_of("i", -4, "o")])
    server.script = playing(STARTED, scored, Finished(reason="eos", completion_tokens=0))

    chat = await server.call("/v1/chat/completions", json=CHAT | {"prompt_logprobs": 1})
    completion = await server.call("/v1/completions", json={"prompt": "Hi", "prompt_logprobs": 1})

    second = {
        "0": {"logprob": -4, "rank": None, "decoded_token": "i"},
        "1": {"logprob": -1, "rank": 1, "decoded_token": "o"},
    }
    for holder in (chat.data, completion.data["choices"][0]):
        assert holder["prompt_logprobs"] == [None, second]


async def test_best_of_keeps_the_likeliest_per_token_and_counts_them_all(server, sdk):
    async def script(request):
        logprobs = [[-2], [-1, -1, -1], [-1.5]][request.sampling.seed]
        yield STARTED
        for logprob in logprobs:
            yield token(str(request.sampling.seed), odds=logprobs_of("", logprob))
        yield Finished(reason="eos", completion_tokens=len(logprobs))

    server.script = script

    answer = await sdk.completions.create(
        model=NAME, prompt=["a", "b"], best_of=3, n=2, seed=0, echo=True
    )

    assert [(c.index, c.text) for c in answer.choices] == [*enumerate(["a111", "a2", "b111", "b2"])]
    assert {choice.logprobs for choice in answer.choices} == {None}
    assert {request.logprobs for request in server.requests} == {0}
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (10, 10)


@pytest.mark.parametrize(("is_kept", "text"), [(False, "a"), (True, "a;")])
async def test_the_stop_string_is_kept_on_request(server, sdk, is_kept, text):
    server.script = playing(
        STARTED, token("a"), Finished(reason="stop", stop=";", completion_tokens=2)
    )
    asked = {"model": NAME, "prompt": "", "extra_body": {"include_stop_str_in_output": is_kept}}
    stream = await sdk.completions.create(**asked, stream=True)
    assert "".join([chunk.choices[0].text async for chunk in stream]) == text
    assert (await sdk.completions.create(**asked)).choices[0].text == text


async def test_a_response_is_the_same_streamed_and_not(server, sdk):
    server.script = playing(*BUSY_TURN)
    asked = {"model": NAME, "input": "Hi", "tools": [{"type": "function"} | TIDE]}

    whole = Response.model_validate((await server.call("/v1/responses", json=asked)).data)
    async with sdk.responses.stream(**asked) as stream:
        streamed = await stream.get_final_response()

    for response in (whole, streamed):
        thought, _, *calls = response.output
        assert (thought.content[0].text, response.output_text) == ("Hm", "So.")
        assert [(it.call_id, it.arguments) for it in calls] == [("c0", '{"a":1}'), ("c1", "{}")]
        assert {each.status for each in (response, *response.output)} == {"completed"}
        usage = response.usage
        assert (usage.total_tokens, usage.output_tokens_details.reasoning_tokens) == (11, 2)


async def test_a_responses_events_are_whole_and_in_order(server):
    server.script = playing(*BUSY_TURN)

    response = await server.call("/v1/responses", json={"input": "Hi", "stream": True})

    events = TypeAdapter(list[ResponseStreamEvent]).validate_python(events_of(response))
    names = [line[7:] for line in response.body.splitlines() if line.startswith("event: ")]
    assert [(event.sequence_number, event.type) for event in events] == list(enumerate(names))
    speech = [event.type for event in events if getattr(event, "output_index", None) == 1]
    assert [name.removeprefix("response.") for name in speech] == [
        *("output_item.added", "content_part.added", "output_text.delta", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done"),
    ]
    done = [event.item for event in events if event.type == "response.output_item.done"]
    assert (events[0].response.output, events[-1].response.output) == ([], done)


async def test_a_response_at_its_limit_is_incomplete(sdk):
    async with sdk.responses.stream(model=NAME, input="Hi", max_output_tokens=1) as stream:
        response = await stream.get_final_response()
    assert (response.status, response.output_text) == ("incomplete", "Hel")
    assert response.incomplete_details.reason == "max_output_tokens"
    with pytest.raises(openai.NotFoundError, match="does not store"):
        await sdk.responses.retrieve(response.id)


@pytest.mark.parametrize("end", [[], [RequestError(ErrorCode.REPLICA_LOST, "Gone.")]])
async def test_a_response_that_is_cut_off_never_looks_finished(server, sdk, end):
    server.script = playing(STARTED, token("a"), *end)

    response = await server.call("/v1/responses", json={"input": "Hi", "stream": True})

    assert [event["type"] for event in events_of(response)[-2:]] == ["error", "response.failed"]
    assert "completed" not in response.body
    assert ".done" not in response.body
    with pytest.raises(openai.APIError, match=r"Gone|before it finished"):
        async with sdk.responses.stream(model=NAME, input="Hi") as stream:
            await stream.until_done()


@pytest.mark.parametrize("encoding", [openai.omit, "float"])
async def test_embeddings_as_floats_and_as_base64(sdk, encoding):
    answer = await sdk.embeddings.create(
        model=NAME, input=["a", [1, 2]], dimensions=2, encoding_format=encoding
    )
    assert [(it.index, it.embedding) for it in answer.data] == [(0, [1, 0.5]), (1, [2, 0.5])]
    assert answer.usage.total_tokens == 3


async def test_a_ranking_comes_in_the_shape_that_was_asked_for(server):
    texts = ["b", "aa", "a"]

    documents = [texts[0], {"text": texts[1]}, texts[2]]
    cohere = await server.call(
        "/v1/rerank", json={"query": "a", "documents": documents, "top_n": 1}
    )
    tei = await server.call("/rerank", json={"query": "a", "texts": texts})

    assert cohere.data["results"] == [
        {"index": 1, "relevance_score": 0.5, "document": {"text": "aa"}}
    ]
    assert tei.data == [{"index": at, "score": it} for at, it in ((1, 0.5), (2, 0.25), (0, 0))]
    assert [request.squashes for request in server.requests] == [None, True]


BAD_VECTORS = [
    ("/v1/embeddings", {"input": []}, "input"),
    ("/v1/embeddings", {"input": ["a"] * 2049}, "input"),
    ("/v1/embeddings", {"input": "a", "encoding_format": "int8"}, "encoding_format"),
    ("/v1/embeddings", {"input": "a", "dimensions": 0}, "dimensions"),
    ("/v1/rerank", {"query": "a"}, "documents"),
    ("/v1/rerank", {"query": "a", "documents": [{"image": "a"}]}, "documents[0]"),
    ("/v1/rerank", {"query": "a", "texts": ["a"] * 2049}, "texts"),
]


@pytest.mark.parametrize(("path", "body", "param"), BAD_VECTORS)
async def test_a_bad_request_for_vectors_is_named(server, path, body, param):
    response = await server.call(path, json=body)
    assert (response.status, response.data["error"]["param"], server.requests) == (400, param, [])


@pytest.mark.parametrize("route", ["chat/completions", "completions", "embeddings"])
async def test_an_engine_names_the_model(server, route):
    server.info_fields["adapters"] = ["poet"]
    body = {"messages": CHAT["messages"], "prompt": "Hi", "input": "Hi"}
    response = await server.call(f"/v1/engines/org%2Fmodel%3Apoet/{route}", json=body)
    assert (response.data["model"], server.requests[0].adapter) == (f"{NAME}:poet", "poet")
