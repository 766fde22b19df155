import json

import jsonschema
import pytest

from tests.runtime.processing.helpers import (
    CollectedOutput,
    closing_weights,
    encode_continuation,
    force_tokens,
    prepare,
    sample_at_random,
)
from tests.runtime.processing.tool_models import (
    ARGUMENTS,
    CALLS,
    FAMILIES,
    FIRST,
    NO_REASONING,
    QUESTION,
    QWEN_CALLS,
    SECOND,
    TIDE,
    TOOLS,
    output_processor_of,
    say,
)
from wakeful_api.contract.errors import RequestError

LLAMA_CALLS = f"{FIRST}; {SECOND}".replace('"arguments"', '"parameters"')
SAMPLES = [
    ("Qwen", QWEN_CALLS),
    ("Qwen, tags as text", QWEN_CALLS),
    ("Llama 3", LLAMA_CALLS),
    ("Llama 3", f"<|python_tag|>{LLAMA_CALLS}"),
    # Its tokenizer puts the space before the bracket.
    ("Mistral", f"[TOOL_CALLS][{FIRST}, {SECOND}]"),
    ("Mistral, new", f"[TOOL_CALLS]tide[ARGS]{ARGUMENTS}[TOOL_CALLS]tide_table[ARGS]{{}}"),
    ("no format", f"{FIRST}\n{SECOND}"),
    ("no format", f"<tool_call>{FIRST}\n{SECOND}"),
]
every_family = pytest.mark.parametrize("family", FAMILIES)


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize(("family", "sample"), SAMPLES)
def test_a_written_sample_is_allowed_and_read(model, family, sample, choice):
    output = say(model(family), sample, choice=choice)
    assert (output.text, output.calls, output.reason) == ("", CALLS, "tool_calls")
    assert len(output.deltas) > 10
    for index in (0, 1):
        first, *rest = (delta for delta in output.deltas if delta.index == index)
        assert (first.id[:5], first.arguments) == ("call_", "")
        assert {(delta.id, delta.name) for delta in rest} == {(None, None)}


@pytest.mark.parametrize(("family", "sample"), [each for each in SAMPLES if each[1][0] != "{"])
def test_words_may_come_before_a_call(model, family, sample):
    output = say(model(family), f"Let me see.\n\n{sample}")
    assert (output.text, output.calls) == ("Let me see.", CALLS)


@pytest.mark.slow
@every_family
@pytest.mark.parametrize("text", ["At noon <tool", '{"nam', '{"hour": 12}', "It is [TOOL \n"])
def test_a_plain_answer_is_possible_unless_a_call_is_required(model, family, text):
    output = say(model(family), text)
    assert (output.text, output.deltas, output.reason) == (text, [], "eos")
    assert say(model(family), text, choice="required") is None


@pytest.mark.slow
@pytest.mark.parametrize(("family", "sample"), SAMPLES)
def test_once_begun_a_call_must_fit_its_tool(model, family, sample):
    for wrong in (
        sample.replace("tide", "tidy", 1),
        sample.replace(": 3}", ": 32}"),
        sample[: sample.index("day")],
    ):
        assert say(model(family), wrong) is None
    assert say(model(family), sample, is_parallel=False) is None
    assert say(model(family), sample, only="tide_table") is None


@pytest.mark.slow
@every_family
def test_whatever_is_sampled_under_required_is_valid_calls_and_replays(model, family):
    preprocessor = model(family)
    weights, schemas = closing_weights(preprocessor), {"tide": TIDE["parameters"], "tide_table": {}}
    for seed in range(4):
        output = sample_at_random(
            output_processor_of(preprocessor, seed, choice="required", request=NO_REASONING),
            seed,
            weights,
            limit=2000,
        )
        assert (output.text, output.reason, bool(output.calls)) == ("", "tool_calls", True)
        for name, arguments in output.calls:
            jsonschema.validate(json.loads(arguments), schemas[name])
        again, output_processor = (
            CollectedOutput(),
            output_processor_of(preprocessor, seed, choice="required", request=NO_REASONING),
        )
        for token in output.tokens:
            again.push(output_processor, token)
        assert again == output


@every_family
def test_a_named_tool_is_called_once(model, family):
    output_processor = output_processor_of(
        model(family), choice="required", only="tide_table", request=NO_REASONING
    )
    assert sample_at_random(output_processor, 0, closing_weights(model(family))).calls == [
        ("tide_table", "{}")
    ]


def test_with_none_the_tools_are_not_offered(model):
    preprocessor = model("Qwen")
    prompt = prepare(preprocessor, messages=[QUESTION], toolbox={"tools": TOOLS, "choice": "none"})
    assert prompt.tokens == prepare(preprocessor, messages=[QUESTION]).tokens
    assert (
        force_tokens(prompt.output_processor, encode_continuation(preprocessor, QWEN_CALLS)).text
        == QWEN_CALLS
    )


def test_a_tag_that_is_only_spelled_is_text(model):
    preprocessor = model("Qwen")
    tokens = encode_continuation(preprocessor, "Write <tool_") + encode_continuation(
        preprocessor, "call> first"
    )
    assert force_tokens(output_processor_of(preprocessor), tokens).text == "Write <tool_call> first"


def test_ids_differ_across_calls_choices_and_turns(model):
    later = [QUESTION, {"role": "assistant", "content": "Where?"}, QUESTION]
    answers = (
        say(model("Qwen"), QWEN_CALLS, **each) for each in ({}, {"seed": 1}, {"messages": later})
    )
    assert len({delta.id for output in answers for delta in output.deltas if delta.id}) == 6


def test_a_call_cut_by_the_limit_says_so(model):
    preprocessor, output = model("no format"), CollectedOutput()
    output_processor, tokens = (
        output_processor_of(preprocessor),
        encode_continuation(preprocessor, '{"name": "tide", "arguments": {"po'),
    )
    for count, token in enumerate(tokens, start=1):
        output.push(output_processor, token, is_at_limit=count == len(tokens))
    assert (output.text, output.calls, output.reason) == ("", [("tide", '{"po')], "length")


def test_a_stop_string_does_not_cut_arguments(model):
    assert say(model("Qwen"), QWEN_CALLS, request={"stop": ["\n", "port"]}).calls == CALLS


@pytest.mark.parametrize(("family", "sample"), [each for each in SAMPLES if each[1][0] != "{"])
def test_beside_a_constraint_the_answer_is_calls_or_fits_it(model, family, sample):
    schema = json.dumps({"properties": {"name": {"type": "string"}}})
    request = {"constraint": {"kind": "json", "source": schema}}
    assert say(model(family), sample, request=request).calls == CALLS
    assert say(model(family), '{"name": "tide"}', request=request).text == '{"name": "tide"}'
    assert say(model(family), "At noon", request=request) is None


@pytest.mark.slow
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_as_many_tools_as_are_allowed(model, choice):
    tools = [*TOOLS, *(TIDE | {"name": f"tide_{number}"} for number in range(254))]
    preprocessor = model("Qwen")
    request = NO_REASONING | {"keep_last": 100}
    assert say(preprocessor, QWEN_CALLS, tools=tools, choice=choice, request=request).calls == CALLS


LOOSE = {
    "properties": {
        "tags": {"type": "array", "uniqueItems": True},
        "code": {"type": "string", "pattern": "^(?!x)", "format": "colour"},
    }
}


def test_only_a_strict_tool_is_refused_for_a_keyword_that_cannot_be_enforced(model):
    preprocessor, tool = model("no format"), {"name": 'a "b"', "parameters": LOOSE}
    call = '{"name": "a \\"b\\"", "arguments": {"tags": [], "code": "y"}}'
    assert say(preprocessor, call, tools=[tool]).calls == [('a "b"', '{"tags": [], "code": "y"}')]
    with pytest.raises(RequestError, match=r'a "b" cannot be enforced'):
        output_processor_of(preprocessor, tools=[TIDE, tool | {"is_strict": True}])


REFUSALS = {
    "an unknown name": ({"only": "moon"}, "'moon', is not among"),
    "a name twice": ({"tools": [TIDE, TIDE]}, "2 tools named tide"),
    "no name": ({"tools": [{"name": ""}]}, "name must have"),
    "required with no tools": ({"tools": [], "choice": "required"}, "no tools"),
    "too many": ({"tools": [{"name": f"t{n}"} for n in range(257)]}, "257.*WAKEFUL_MAX_TOOLS"),
    "no object": (
        {"tools": [{"name": "t", "parameters": {"type": "array"}, "is_strict": True}]},
        "tool t.*object",
    ),
    "a misspelt type": (
        {
            "tools": [
                {
                    "name": "t",
                    "parameters": {"properties": {"a": {"type": "str"}}},
                    "is_strict": True,
                }
            ]
        },
        "schema of t.*str",
    ),
}


@pytest.mark.parametrize(("toolbox", "cause"), REFUSALS.values(), ids=list(REFUSALS))
def test_a_bad_toolbox_is_refused(model, toolbox, cause):
    with pytest.raises(RequestError, match=cause) as refusal:
        output_processor_of(model("Qwen"), **toolbox)
    assert (refusal.value.problem.http_status, refusal.value.problem.field) == (400, "toolbox")
