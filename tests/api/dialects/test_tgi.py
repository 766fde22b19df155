import asyncio
import json

import pytest

from tests.api.dialects.scripts import LOST, answering, events, given
from wakeful_api.contract.chat import Image
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import Candidate, Started, Token
from wakeful_api.dialects.body import report_ignored
from wakeful_api.resource.status import LoadedModel, Task

END = (Candidate(id=2, text="</s>", is_special=True, logprob=-0.5), "")


async def generate(server, path="/generate", inputs="Hi", **parameters):
    return await server.call(path, json={"inputs": inputs, "parameters": parameters})


async def test_a_plain_request_gets_only_the_text_and_asks_for_nothing_more(server):
    server.script = answering("Hel", "lo")
    response = await generate(server, max_new_tokens=4096)
    [request] = server.requests
    assert response.data == {"generated_text": "Hello"}
    assert (request.prompt, request.max_tokens, request.logprobs) == ("Hi", 4096, None)
    figures = ("prompt-tokens", "generated-tokens", "inference-time", "time-per-token")
    assert [response.headers[f"x-{name}"] for name in figures] == ["5", "2", "750", "375"]


SAMPLING = {
    "nothing": ({}, {}, 0),
    "only nulls": ({"temperature": None, "top_k": None, "do_sample": None}, {}, 0),
    "a refusal to sample beats the endpoint's": ({"do_sample": False}, {"temperature": 0}, 0),
    "a penalty does not sample": ({"repetition_penalty": "1.3"}, {"repetition_penalty": 1.3}, 0),
    "do_sample": ({"do_sample": True, "seed": 3}, {"seed": 3}, 1),
    "a filter does": ({"do_sample": False, "typical_p": 0.5}, {"typical_p": 0.5}, 1),
    "a watermark": ({"watermark": True}, {"watermark": True}, 0),
}


@pytest.mark.parametrize(("parameters", "sent", "default"), SAMPLING.values(), ids=SAMPLING)
async def test_it_is_greedy_unless_asked_to_sample(server, parameters, sent, default):
    await generate(server, **parameters)
    [request] = server.requests
    assert given(request.sampling) == sent
    assert given(request.dialect_sampling) == {"temperature": default}


async def test_a_parameter_of_transformers_is_reported_once(server, caplog):
    report_ignored.cache_clear()
    for _ in range(2):
        assert (await generate(server, num_beams=4, min_p=None, made_up=1)).status == 200
    [record] = caplog.records
    assert "parameters.num_beams" in record.message


async def test_details_have_each_tokens_own_text(server):
    halves = [
        (Candidate(id=5, text="\ufffd", partial_bytes=[0xC3], logprob=-1), ""),
        (Candidate(id=6, text="\ufffd", partial_bytes=[0xA9], logprob=-2), "é"),
    ]
    server.script = answering(*halves, END, reason="eos")
    response = await generate(server, decoder_input_details=True, top_n_tokens=1, do_sample=True)
    details = response.data["details"]
    assert details.pop("top_tokens")[2] == [details["tokens"][2]]
    assert details == {
        "finish_reason": "eos_token",
        "generated_tokens": 3,
        "seed": 77,
        "prefill": [
            {"id": 1, "text": "a", "logprob": None},
            {"id": 2, "text": " b", "logprob": -2},
        ],
        "tokens": [
            {"id": 5, "text": "", "logprob": -1, "special": False},
            {"id": 6, "text": "é", "logprob": -2, "special": False},
            {"id": 2, "text": "</s>", "logprob": -0.5, "special": True},
        ],
    }


async def test_best_of_gives_the_likeliest_and_lists_the_rest(server):
    server.script = answering("a")
    response = await generate(server, best_of=3, do_sample=True, seed=1, details=True)
    details = response.data["details"]
    assert [each["seed"] for each in (details, *details["best_of_sequences"])] == [2, 1, 3]
    assert details["best_of_sequences"][0]["generated_text"] == "a"


async def test_the_last_token_carries_the_ending_and_the_stop_string_stays(server):
    server.script = answering("a\u2028", "b", reason="stop", stop="END")
    parameters = {"stop": ["END"], "details": True, "return_full_text": True}
    whole = await generate(server, **parameters)
    streamed = await generate(server, "/generate_stream", **parameters)
    first, last = events(streamed.body)
    assert streamed.content_type == "text/event-stream"
    assert (first["index"], first["generated_text"], first["details"]) == (1, None, None)
    assert (first["token"]["text"], last["token"]["text"]) == ("a\u2028", "bEND")
    assert last["generated_text"] == whole.data["generated_text"] == "Hia\u2028bEND"
    ending = {"finish_reason": "stop_sequence", "generated_tokens": 2, "seed": None}
    assert last["details"] == ending | {"input_length": 5}


async def test_a_token_is_sent_without_waiting_for_the_next(server):
    async def one_token_then_silence(request):
        yield Started(prompt_tokens=1, seed=1)
        yield Token(index=0, id=1, text="a")
        await asyncio.Event().wait()

    server.script = one_token_then_silence
    async with server.http.post(f"{server.url}/generate_stream", json={"inputs": "Hi"}) as response:
        line = await asyncio.wait_for(response.content.readline(), 30)
    assert json.loads(line.removeprefix(b"data: "))["token"]["text"] == "a"


async def test_a_replica_that_marks_no_token_as_last_still_ends_the_stream(server):
    sent = events((await generate(server, "/generate_stream")).body)
    assert "".join(each["token"]["text"] for each in sent) == sent[-1]["generated_text"] == "Hello"


async def test_a_broken_stream_ends_with_an_error(server):
    server.script = answering("a", then=LOST)
    token, error = events((await generate(server, "/generate_stream")).body)
    assert token["generated_text"] is None
    assert error == {"error": "The replica went away.", "error_type": "incomplete_generation"}


@pytest.mark.parametrize("path", ["/", "/v1", "/v1/", "/invocations"])
async def test_the_base_url_gives_a_list_of_one_or_a_stream(server, path):
    server.script = answering("a")
    streamed = await server.call(path, json={"inputs": "Hi", "stream": True})
    assert (await generate(server, path)).data == [{"generated_text": "a"}]
    assert [each["generated_text"] for each in events(streamed.body)] == ["a"]


async def test_the_base_url_of_an_embedding_model_gives_vectors(server):
    server.info_fields = {"model": LoadedModel.model_construct(task=Task.EMBED)}
    one = await server.call("/", json={"inputs": "abc", "normalize": False})
    many = await server.call("/", json={"inputs": ["a", "bb"], "dimensions": 1})
    assert (one.data, many.data) == ([3, 0.5, -0.25], [[1], [2]])
    assert [request.normalize for request in server.requests] == [False, None]


WITH_IMAGES = "See ![](https://images.example/a_(1).png)![](data:image/png;base64,AA==) ![](x.png)"


async def test_an_image_in_the_inputs_is_one_only_to_a_model_that_sees(server):
    await generate(server, inputs=WITH_IMAGES)
    server.info_fields = {"takes_images": True}
    await generate(server, inputs=WITH_IMAGES)
    urls = ["https://images.example/a_(1).png", "data:image/png;base64,AA=="]
    parts = ["See ", *(Image(url=url) for url in urls), " ![](x.png)"]
    assert [request.prompt for request in server.requests] == [WITH_IMAGES, parts]


SCHEMA = {"properties": {"色": {"type": "string"}}}
GRAMMARS = [
    {"type": "json", "value": SCHEMA},
    {"type": "json", "value": json.dumps(SCHEMA)},
    {"type": "json_object", "value": SCHEMA},
    {"type": "json_schema", "value": {"name": "x", "schema": SCHEMA}},
]


@pytest.mark.parametrize("grammar", GRAMMARS)
async def test_grammar_adapter_and_truncation_reach_the_model(server, grammar):
    await generate(server, grammar=grammar, adapter_id="poet", truncate=9)
    [request] = server.requests
    assert json.loads(request.constraint.source) == SCHEMA
    assert (request.adapter, request.keep_last) == ("poet", 9)


REFUSALS = [
    ("/generate", {"max_new_tokens": 0}, "parameters.max_new_tokens"),
    ("/generate", {"frequency_penalty": 3}, "parameters.frequency_penalty"),
    ("/generate", {"best_of": 2}, "parameters.best_of"),
    ("/generate", {"grammar": {"type": "cfg", "value": "x"}}, "parameters.grammar.type"),
    ("/generate", {"grammar": {"type": "regex"}}, "parameters.grammar.value"),
    ("/generate_stream", {"best_of": 2, "do_sample": True}, "parameters.best_of"),
    ("/generate_stream", {"decoder_input_details": True}, "parameters.decoder_input_details"),
]


@pytest.mark.parametrize(("path", "parameters", "field"), REFUSALS)
async def test_a_bad_parameter_is_named(server, path, parameters, field):
    response = await generate(server, path, **parameters)
    assert (response.status, response.data["error_type"], server.requests) == (
        422,
        "validation",
        [],
    )
    assert response.data["error"].startswith(f"{field}: ")


ERRORS = [
    (ErrorCode.INVALID_REQUEST, "constraint", 422, "validation", "parameters.grammar: No."),
    (ErrorCode.CONTEXT_LENGTH_EXCEEDED, "prompt", 422, "validation", "inputs: No."),
    (ErrorCode.INTERNAL, None, 424, "generation", "No."),
    (ErrorCode.QUEUE_FULL, None, 429, "overloaded", "No."),
    (ErrorCode.REPLICA_LOST, None, 500, "incomplete_generation", "No."),
]


@pytest.mark.parametrize("path", ["/generate", "/generate_stream"])
@pytest.mark.parametrize(("code", "field", "status", "kind", "message"), ERRORS)
async def test_the_models_errors_are_reworded(server, path, code, field, status, kind, message):
    server.refusal = RequestError(code, "No.", field=field)
    response = await generate(server, path)
    assert (response.status, response.data) == (status, {"error": message, "error_type": kind})


async def test_tokens_have_byte_offsets(server):
    plain = await server.call("/tokenize", json={"inputs": "é!"})
    chat = await server.call(
        "/chat_tokenize", json={"model": "tgi", "messages": [{"role": "user", "content": "é"}]}
    )
    assert plain.data == [
        {"id": 233, "text": "é", "start": 0, "stop": 2},
        {"id": 33, "text": "!", "start": 2, "stop": 3},
    ]
    assert chat.data["templated_text"] == "user:é"
    assert chat.data["tokenize_response"][-1] == {"id": 233, "text": "é", "start": 5, "stop": 7}
