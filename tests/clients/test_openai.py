"""OpenAI's SDK, old and new, LangChain and curl, against a real model."""

import json
import math
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, Field

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:deprecated")]

CAPITAL = "What is the capital of France?"
QUESTION = [{"role": "user", "content": CAPITAL}]
HIGH_TIDE = {"role": "user", "content": "When is high tide in Kobe?"}
GREEDY = {"model": "any", "temperature": 0}


class Tide(BaseModel):
    """Gives the time of high tide."""

    port: Literal["Kobe", "神戸"]
    day: int = Field(ge=1, le=7)


class Verdict(BaseModel):
    city: Literal["Paris", "Lyon"]
    is_sure: bool


TIDE = openai.pydantic_function_tool(Tide)


@pytest.fixture(scope="module")
def sdk(served):
    with openai.OpenAI(base_url=f"{served.url}/v1", api_key="-", max_retries=0) as sdk:
        yield sdk


@pytest.fixture(scope="module")
def answer(sdk):
    """What every client should hear."""
    [choice] = sdk.chat.completions.create(**GREEDY, messages=QUESTION, max_tokens=8).choices
    assert "Paris" in choice.message.content
    return choice.message.content


def test_the_ordinary_tool_loop(sdk):
    asked = GREEDY | {"tools": [TIDE], "max_tokens": 60, "parallel_tool_calls": False}
    first = sdk.chat.completions.create(**asked, messages=[HIGH_TIDE], tool_choice="required")
    [choice] = first.choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert Tide.model_validate_json(call.function.arguments).port == "Kobe"

    result = {"role": "tool", "tool_call_id": call.id, "content": "High tide is at 14:32."}
    asked |= {"messages": [HIGH_TIDE, choice.message, result], "max_tokens": 24}
    [last] = sdk.chat.completions.create(**asked, tool_choice="auto").choices
    assert last.message.tool_calls is None
    assert "14:32" in last.message.content


def test_streamed_calls_join_and_parse(sdk):
    named = {"type": "function", "function": {"name": "Tide"}}
    asked = GREEDY | {"messages": [HIGH_TIDE], "tools": [TIDE], "tool_choice": named, "n": 2}
    with sdk.chat.completions.stream(**asked) as stream:
        choices = stream.get_final_completion().choices
    calls = [call for choice in choices for call in choice.message.tool_calls]
    assert [choice.finish_reason for choice in choices] == ["tool_calls"] * 2
    assert [type(call.function.parsed_arguments) for call in calls] == [Tide] * 2
    assert len({call.id for call in calls}) == 2


def test_the_parse_helpers_get_their_class_where_a_poem_was_asked_for(sdk):
    poem = [{"role": "user", "content": "Write a poem."}]
    chat = sdk.chat.completions.parse(**GREEDY, messages=poem, response_format=Verdict)
    response = sdk.responses.parse(**GREEDY, input=poem, text_format=Verdict)
    assert isinstance(response.output_parsed, Verdict)
    assert chat.choices[0].message.parsed == response.output_parsed


def test_a_response_streams_the_chats_answer(sdk, answer):
    with sdk.responses.stream(**GREEDY, input=CAPITAL, max_output_tokens=8) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert "".join(deltas) == stream.get_final_response().output_text == answer


def test_a_responses_tool_loop(sdk):
    tool = {"type": "function", **TIDE["function"]}
    asked = GREEDY | {"tools": [tool], "parallel_tool_calls": False}
    with sdk.responses.stream(**asked, input=[HIGH_TIDE], tool_choice="required") as stream:
        [call] = stream.get_final_response().output
    assert Tide.model_validate_json(call.arguments).port == "Kobe"

    result = {
        "type": "function_call_output",
        "call_id": call.call_id,
        "output": "High tide is at 14:32.",
    }
    last = sdk.responses.create(**asked, input=[HIGH_TIDE, call, result], max_output_tokens=24)
    assert "14:32" in last.output_text


def test_an_answer_scores_the_same_when_it_is_echoed(sdk):
    [written] = sdk.completions.create(
        **GREEDY, prompt="The river", max_tokens=4, logprobs=2
    ).choices
    text = "The river" + written.text
    [read] = sdk.completions.create(
        **GREEDY, prompt=text, max_tokens=0, logprobs=2, echo=True
    ).choices

    scores = read.logprobs
    assert read.text == "".join(scores.tokens) == text
    assert all(map(text.startswith, scores.tokens, scores.text_offset))
    assert scores.text_offset[-4:] == written.logprobs.text_offset
    assert scores.token_logprobs[0] is None
    assert scores.token_logprobs[-4:] == pytest.approx(written.logprobs.token_logprobs, abs=0.05)


def test_best_of_picks_the_likeliest_of_the_same_samples(sdk):
    asked = {"model": "any", "prompt": "Once", "max_tokens": 4, "seed": 3, "logprobs": 0}
    draws = sdk.completions.create(**asked, n=3).choices
    [best] = sdk.completions.create(**asked, best_of=3).choices
    assert len({draw.text for draw in draws}) > 1
    assert best.text == max(draws, key=lambda it: math.fsum(it.logprobs.token_logprobs)).text


OLD_CLIENT = """
import json, sys, openai
openai.api_base, openai.api_key, question = sys.argv[1], "", json.loads(sys.argv[2])
chat = dict(model="chat", messages=question, temperature=0, max_tokens=8)
chunks = openai.ChatCompletion.create(**chat, stream=True)
heard = {
    "whole": openai.ChatCompletion.create(**chat).choices[0].message.content,
    "streamed": "".join(chunk.choices[0].delta.content for chunk in chunks),
    "engine": openai.Completion.create(
        engine="text-davinci-003", prompt="1, 2, 3, 4,", temperature=0, stop="7"
    ).choices[0].text,
    "function": openai.ChatCompletion.create(
        **chat | {"max_tokens": 30}, functions=[{"name": "ring"}], function_call={"name": "ring"}
    ).choices[0].message.function_call,
}
try:
    openai.ChatCompletion.create(**chat, top_p=2)
except openai.error.InvalidRequestError as error:
    heard["error"] = error.param
print(json.dumps(heard))
"""


def test_the_old_sdk_wakes_an_endpoint(gateway, with_old_openai, answer):
    gateway.wait_until_asleep()
    assert json.loads(with_old_openai(OLD_CLIENT, gateway.url, json.dumps(QUESTION))) == {
        "whole": answer,
        "streamed": answer,
        "engine": " 5, 6, ",
        "function": {"name": "ring", "arguments": "{}"},
        "error": "top_p",
    }


def test_langchain(served, answer):
    from langchain_openai import ChatOpenAI

    def model(**options):
        return ChatOpenAI(base_url=f"{served.url}/v1", api_key="-", **GREEDY, **options)

    assert "".join(chunk.text for chunk in model(max_tokens=8).stream(CAPITAL)) == answer
    assert model(max_tokens=8, use_responses_api=True).invoke(CAPITAL).text == answer
    assert isinstance(model().with_structured_output(Verdict).invoke(CAPITAL), Verdict)
    [call] = model().bind_tools([Tide], tool_choice="Tide").invoke([HIGH_TIDE]).tool_calls
    assert Tide(**call["args"]).port == "Kobe"


def test_curl_with_no_content_type_and_no_model(served, answer):
    body = json.dumps({"messages": QUESTION, "temperature": 0, "max_tokens": 8})
    reply = json.loads(served.curl("/v1/chat/completions", body))
    assert reply["choices"][0]["message"]["content"] == answer
