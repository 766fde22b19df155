import asyncio
import json

import pytest

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import Finished, Started, Token
from wakeful_api.contract.running import Returned, Taken
from wakeful_api.contract.signature import Signature
from wakeful_api.resource.status import LoadedModel

PATH = "/invocations"
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def server(server):
    """Like `wakeful serve`, it answers to any name."""
    server.find = lambda name: server.models()[0]
    return server


@pytest.fixture
def scorer(server):
    """Its prediction is what it was given. Later rows end sooner."""

    async def echo(request):
        yield Started(prompt_tokens=1)
        for _ in range(-len(server.requests) % 5):
            await asyncio.sleep(0)
        texts = [*request.columns.values(), *(each.content for each in request.messages)]
        yield Token(index=0, id=0, text="|".join(texts))
        yield Finished(reason="eos", completion_tokens=1)

    server.script = echo
    server.info_fields["signature"] = Signature(columns=["a", "b"])
    return server


FRAMES = [
    {"dataframe_split": {"columns": ["b", "x", "a"], "data": [[1, None, "{b}"], [2.5, 0, "詩"]]}},
    {"dataframe_records": [{"a": "{b}", "b": 1}, {"b": 2.5, "a": "詩", "c": []}], "inputs": None},
    {"instances": [{"a": "{b}", "b": 1}, {"a": "詩", "b": 2.5}]},
    {"inputs": {"a": ["{b}", "詩"], "b": [1, 2.5]}},
]


@pytest.mark.parametrize("frame", FRAMES)
async def test_every_form_of_a_frame_gives_the_same_predictions(scorer, frame):
    response = await scorer.call(PATH, json=frame)
    assert response.data == {"predictions": ["{b}|1", "詩|2.5"]}
    assert response.headers["served-model-name"] == "org/model"


@pytest.mark.parametrize("signature", [None, Signature(columns=["a"])])
@pytest.mark.parametrize(
    "frame",
    [
        {"inputs": ["x", "y"]},
        {"instances": [["x"], ["y"]]},
        {"dataframe_split": {"data": [[1, "x"], [2, "y"]], "index": [7, 8]}},
        {"dataframe_split": {"columns": [0], "data": ["x", "y"]}},
        {"dataframe_records": [{"n": 1, "other": "x"}, {"other": "y", "last": "z"}]},
    ],
)
async def test_a_lone_column_needs_no_name(scorer, signature, frame):
    scorer.info_fields["signature"] = signature
    assert (await scorer.call(PATH, json=frame)).data == {"predictions": ["x", "y"]}


ROW = {"a": "x", "b": "y"}
MISTAKES = [
    ({"dataframe_records": [ROW, {"a": "x", "c": "y"}]}, "row 1: it lacks the column b"),
    ({"dataframe_records": [ROW | {"b": None}]}, "no value in the column b"),
    ({"dataframe_records": [ROW | {"b": float("nan")}]}, "no value in the column b"),
    ({"dataframe_records": [ROW | {"a": ["x"]}]}, "the column a must hold text"),
    ({"dataframe_split": {"columns": ["a", "b"], "data": [["x"]]}}, "data[0]: it has 1 values"),
    ({"dataframe_split": {"columns": ["a", "a"], "data": []}}, "same name"),
    ({"dataframe_split": {"columns": ["a"]}}, "dataframe_split.data: Field required"),
    ({"inputs": {"a": ["x"], "b": ["y", "z"]}}, "from 1 to 2 values"),
    ({"inputs": [ROW] * 2049}, "2049 rows are over the limit of 2048"),
    ({"inputs": [ROW], "instances": [ROW]}, "exactly one of"),
    ({"params": {}}, "exactly one of"),
    ({"inputs": [ROW], "params": {"temperature": "hot"}}, "params.temperature: "),
    ({"inputs": [ROW], "params": {"n": 2}}, "params.n: a row has one"),
    ({"messages": HELLO, "extra_params": "x"}, "extra_params: expected an object"),
]


@pytest.mark.parametrize(("body", "words"), MISTAKES, ids=[words for _, words in MISTAKES])
async def test_a_mistake_is_named_before_any_row_runs(scorer, body, words):
    response = await scorer.call(PATH, json=body)
    assert (response.status, response.data["error_code"]) == (400, "INVALID_PARAMETER_VALUE")
    assert words in response.data["message"] == response.data["error"]["message"]
    assert not scorer.requests


async def test_params_are_those_of_the_signature(scorer):
    params = {"max_new_tokens": 7, "do_sample": False, "top_p": "0.5", "novel": 1, "model": "dear"}
    await scorer.call(PATH, json={"inputs": [ROW], "params": params})
    scorer.info_fields["signature"] = Signature(columns=["a", "b"], params={"top_p": 1})
    await scorer.call(PATH, json={"inputs": [ROW], "params": params})
    assert [
        (each.max_tokens, each.sampling.temperature, each.sampling.top_p, each.extras)
        for each in scorer.requests
    ] == [(7, 0, 0.5, {"novel": 1}), (None, 1, 0.5, None)]


@pytest.mark.parametrize("room", [1, 3, 1000])
async def test_rows_run_together_in_whatever_room_there_is(scorer, room):
    echo, running, most = scorer.script, 0, 0

    async def crowded(request):
        nonlocal running, most
        if running == room:
            raise RequestError(ErrorCode.QUEUE_FULL, "Full.")
        most = max(most, running := running + 1)
        await asyncio.sleep(0)
        async for event in echo(request):
            yield event
        running -= 1

    scorer.script = crowded
    response = await scorer.call(PATH, json={"inputs": {"a": list(range(200)), "b": [""] * 200}})
    assert response.data == {"predictions": [f"{n}|" for n in range(200)]}
    assert most == min(room, 128)


async def test_a_server_with_no_room_at_all_says_so(scorer):
    scorer.refusal = RequestError(ErrorCode.QUEUE_FULL, "Full.", retry_after_s=5)
    response = await scorer.call(PATH, json={"inputs": [ROW] * 9})
    assert (response.status, response.data["error_code"]) == (429, "REQUEST_LIMIT_EXCEEDED")
    assert response.headers["Retry-After"] == "5"


async def test_a_row_that_fails_is_named_and_ends_the_others(scorer):
    async def fail_one(request):
        if request.columns["a"] == "2":
            raise RequestError(ErrorCode.CONTEXT_LENGTH_EXCEEDED, "too long.", field="messages")
        yield Started(prompt_tokens=1)
        await asyncio.Event().wait()

    scorer.script = fail_one
    response = await scorer.call(PATH, json={"inputs": {"a": [0, 1, 2, 3], "b": [""] * 4}})
    assert (response.data["message"], scorer.open) == ("row 2: inputs: too long.", 0)


async def test_an_embedding_model_predicts_vectors(server):
    server.info_fields["model"] = LoadedModel(name="e", task="embed")
    response = await server.call(PATH, json={"inputs": ["a", "bcd"], "params": {"dimensions": 2}})
    assert response.data == {"predictions": [[1, 0.5], [3, 0.5]]}
    assert (await server.call(PATH, json={"inputs": []})).data == {"predictions": []}


async def test_a_pyfunc_model_gets_the_frame_as_it_was_sent(server):
    async def run(request):
        yield Taken(capacity=1)
        yield Returned(output={"predictions": request.input}, error=request.input.get("inputs"))

    server.run, server.info_fields = (
        run,
        {"engine": "pyfunc", "model": LoadedModel(name="p", task="run")},
    )
    body = {"dataframe_split": {"data": [[1], [None, 2]], "index": [5, 6]}, "params": {"k": 1}}
    assert (await server.call(PATH, json=body)).data == {"predictions": body}
    response = await server.call("/serving-endpoints/p/invocations", json={"inputs": "KeyError"})
    assert (response.status, response.data["message"]) == (400, "The model failed: KeyError")


async def test_openai_bodies_need_no_model(server):
    path = "/serving-endpoints/completions/invocations"
    extra = {"top_p": "0.5", "stop": '["a", "b"]', "max_tokens": "9"}
    body = {"messages": HELLO, "max_tokens": 1, "extra_params": extra, "usage_context": {"a": "b"}}
    [choice] = (await server.call(path, json=body)).data["choices"]
    assert (choice["message"]["content"], choice["finishReason"]) == ("Hel", "length")
    [request] = server.requests
    assert (request.sampling.top_p, request.stop, request.extras) == (0.5, ["a", "b"], None)

    stream = await server.call(path, json={"prompt": "Hi", "stream": True})
    *events, last = [line.removeprefix("data: ") for line in stream.body.split("\n\n") if line]
    assert "".join(json.loads(event)["choices"][0]["text"] for event in events) == "Hello"
    assert (last, stream.headers["served-model-name"]) == ("[DONE]", "org/model")
    assert (await server.call(path, json={"input": "ab"})).data["data"][0]["embedding"][0] == 2


async def test_the_openai_client_takes_serving_endpoints_as_its_base(server, sdk):
    sdk = sdk.with_options(base_url=f"{server.url}/serving-endpoints")
    chunks = await sdk.chat.completions.create(model="m", messages=HELLO, stream=True)
    assert "".join([each.choices[0].delta.content or "" async for each in chunks]) == "Hello"
    assert (await sdk.completions.create(model="m", prompt="Hi")).choices[0].text == "Hello"
    assert (await sdk.embeddings.create(model="m", input="abc")).data[0].embedding[0] == 3
    assert (await sdk.responses.create(model="m", input="Hi")).output_text == "Hello"


async def test_a_string_in_inputs_is_for_tgi_only_on_its_own_route(server):
    body = {"inputs": "Hi"}
    assert (await server.call(PATH, json=body)).data[0]["generated_text"] == "Hello"
    response = await server.call("/serving-endpoints/m/invocations", json=body)
    assert response.data == {"predictions": ["Hello"]}
    unreadable = (await server.call(PATH, data="{")).data
    assert (unreadable["error"], unreadable["error_type"]) == (unreadable["message"], "validation")


async def test_the_workspace_routes_answer_without_a_management_api(server):
    server.unhealthy_cause = "Loading."
    response = await server.call("/.well-known/databricks-config", "GET")
    assert (response.status, response.data, server.keys) == (200, {}, [])
    for path, advice in {
        "serving-endpoints": "databricks.enabled",
        "secrets/put": "Secret",
    }.items():
        response = await server.call(f"/api/2.0/{path}", json={})
        assert (response.status, response.data["error_code"]) == (404, "RESOURCE_DOES_NOT_EXIST")
        assert advice in response.data["message"]
