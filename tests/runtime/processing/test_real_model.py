"""SmolLM2 has no tool format, and knows little of JSON."""

import asyncio
import json

import pytest

from tests.runtime.processing.schemas import BOOLEAN, EXPLOSIVE_GRAMMARS, INTEGER, STRING, record
from tests.runtime.serving import ask, ids_of, load_model, serving, text_of, tokens_of
from wakeful_api.contract.errors import RequestError

pytestmark = pytest.mark.slow

GREEDY = {"sampling": {"temperature": 0}, "max_tokens": 64}
TOOLS = [
    {
        "name": "get_weather",
        "description": "Get the current weather in a city",
        "parameters": record(city=STRING),
    },
    {"name": "add", "description": "Add two numbers", "parameters": record(a=INTEGER, b=INTEGER)},
]


@pytest.fixture(scope="module")
def loaded(smollm):
    return load_model(smollm, 2**26)


@pytest.fixture
async def service(loaded):
    async with serving(loaded.engine, loaded.preprocessor) as service:
        yield service


def user(text):
    return [{"role": "user", "content": text}]


async def test_a_bias_for_newlines_cannot_keep_the_json_from_ending(service, loaded):
    (newline,) = loaded.preprocessor.tokenizer.encode("\n")
    events = await ask(
        service,
        messages=user("Write a poem."),
        constraint={"kind": "json", "source": json.dumps(record(ok=BOOLEAN))},
        sampling={"temperature": 0, "logit_bias": {newline: 20}},
        max_tokens=64,
    )
    assert (list(json.loads(text_of(events))), events[-1].reason) == (["ok"], "eos")
    assert newline in ids_of(events)


@pytest.mark.parametrize("schema", [None, record(result=INTEGER)], ids=["text", "JSON"])
async def test_the_tool_loop_calls_by_itself_and_then_answers(service, schema):
    constraint = schema and {"kind": "json", "source": json.dumps(schema)}
    request = GREEDY | {"toolbox": {"tools": TOOLS}, "constraint": constraint}
    messages = user("Add 12 and 30.")
    events = await ask(service, messages=messages, **request)
    first, *rest = (delta for token in tokens_of(events) for delta in token.tool_calls or ())
    arguments = "".join(delta.arguments for delta in rest)
    assert (first.name, json.loads(arguments)) == ("add", {"a": 12, "b": 30})
    messages += [
        {"role": "assistant", "tool_calls": [first.model_dump() | {"arguments": arguments}]},
        {"role": "tool", "tool_call_id": first.id, "content": "42"},
    ]
    events = await ask(service, messages=messages, **request)
    assert ("42" in text_of(events), events[-1].reason) == (True, "eos")


async def test_it_calls_where_a_tool_would_help_and_only_there(service):
    expected = {
        "How warm is it in Cairo?": "get_weather",
        "What is 19 plus 23?": "add",
        "Good morning": None,
        "Who was Napoleon?": None,
    }
    request = GREEDY | {"toolbox": {"tools": TOOLS}, "max_tokens": 12}
    answers = await asyncio.gather(*(ask(service, messages=user(x), **request) for x in expected))
    calls = ((d.name for token in tokens_of(x) for d in token.tool_calls or ()) for x in answers)
    assert [next(each, None) for each in calls] == list(expected.values())


async def test_a_schema_that_is_refused_leaves_other_requests_alone(service):
    kind, schema = EXPLOSIVE_GRAMMARS["oneOf, 20 deep"]
    plain = GREEDY | {"prompt": "The river runs", "max_tokens": 8}
    beside, refusal = await asyncio.gather(
        ask(service, **plain),
        ask(service, **plain, constraint={"kind": kind, "source": json.dumps(schema)}),
        return_exceptions=True,
    )
    assert isinstance(refusal, RequestError)
    assert ids_of(beside) == ids_of(await ask(service, **plain))
