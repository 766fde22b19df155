"""Whole tool loops on the Responses API, from OpenAI's SDK through local mode to the engine."""

import openai
import pytest

from tests.clients import tides

pytestmark = pytest.mark.slow

PORT = {"type": "object", "properties": {"port": {"type": "string"}}}
TIDE = {"type": "function", "name": "tide", "parameters": PORT}
QUESTION = {"role": "user", "content": tides.QUESTION}


def log_tools(entry):
    grammar = f'start: "TIDE" LF entry+\nentry: "+ " /{entry}/ LF\n%import common.LF'
    text_format = {"type": "grammar", "syntax": "lark", "definition": grammar}
    note = {"type": "custom", "name": "note", "format": text_format}
    return [{"type": "namespace", "name": "log", "description": "", "tools": [note]}]


@pytest.fixture(scope="module")
def sdk(scripted):
    with openai.OpenAI(base_url=f"{scripted.url}/v1", api_key="test", max_retries=0) as sdk:
        yield sdk


def test_every_way_to_continue_gives_the_model_the_same_prompt(sdk):
    asked = {"model": "chat", "instructions": "Be brief.", "tools": [TIDE, {"type": "web_search"}]}
    first = sdk.responses.create(**asked, input=[QUESTION])
    thought, call = first.output
    assert (thought.content[0].text, call.arguments) == (tides.THOUGHT, '{"port": "Oban"}')
    result = {"type": "function_call_output", "call_id": call.call_id, "output": tides.RESULT}
    references = [{"type": "item_reference", "id": each.id} for each in first.output]
    counted = sdk.responses.input_tokens.count(**asked, input=[QUESTION, thought, call, result])

    for way in (
        {"input": [QUESTION, thought, call, result], "store": False},
        {"input": [result], "previous_response_id": first.id},
        {"input": [QUESTION, *references, result]},
    ):
        last = sdk.responses.create(**asked, **way)
        assert (last.output_text, last.usage.input_tokens) == (tides.ANSWER, counted.input_tokens)
    assert last.usage.input_tokens_details.cached_tokens > 0.9 * counted.input_tokens


def test_a_custom_tool_in_a_namespace_gets_its_text_byte_for_byte(sdk):
    asked = {"model": "chat", "tools": log_tools(".*")}
    with sdk.responses.stream(**asked, input=tides.ORDER) as stream:
        pieces = [it.delta for it in stream if it.type == "response.custom_tool_call_input.delta"]
        first = stream.get_final_response()
    [call] = first.output
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": tides.RESULT}

    last = sdk.responses.create(**asked, input=[result], previous_response_id=first.id)

    assert (call.namespace, call.name, call.input) == ("log", "note", tides.NOTE)
    assert ("".join(pieces), last.output_text) == (tides.NOTE, tides.ANSWER)


def test_a_custom_tools_grammar_holds_a_model_that_would_break_it(sdk):
    tools = log_tools("low")
    response = sdk.responses.create(
        model="chat", tools=tools, input=tides.ORDER, max_output_tokens=100
    )
    assert response.output[0].input.startswith("TIDE\n+ low\n")
