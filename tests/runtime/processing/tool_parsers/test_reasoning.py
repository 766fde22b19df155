import pytest

from tests.runtime.processing.helpers import (
    CollectedOutput,
    encode_continuation,
    force_tokens,
    prepare,
)
from tests.runtime.processing.tool_models import CALLS, NO_REASONING, QUESTION, QWEN_CALLS, TOOLS

pytestmark = pytest.mark.parametrize("family", ["Qwen", "Qwen, tags as text"])

OPENED = {"template_options": {"enable_thinking": True}}
YES_OR_NO = {"constraint": {"kind": "regex", "source": " ?(yes|no)"}}


@pytest.fixture
def say(model, family):
    def say(text, **request):
        prompt = prepare(model(family), **{"messages": [QUESTION]} | request)
        return force_tokens(prompt.output_processor, encode_continuation(model(family), text))

    return say


CASES = {
    "the model opens it": ("<think>\nHm, 1 < 2.\n</think>\n\nAt noon", {}, "Hm, 1 < 2.", "At noon"),
    "the template opens it": ("Hm.\n</think>\n\nAt noon", OPENED, "Hm.", "At noon"),
    "an empty thought": ("<think>\n\n</think>\n\nAt noon", {}, "", "At noon"),
    "the template closes it": ("<think>a", NO_REASONING, "", "<think>a"),
    "none": ("At noon", {}, "", "At noon"),
    "a tag within the answer": ("At <think> noon", {}, "", "At <think> noon"),
    "never closed": ("<think>Hm </thi", {}, "Hm </thi", ""),
    "a stop string is for the answer": ("<think>a. b</think>c.", {"stop": ["."]}, "a. b", "c"),
    "under a constraint": ("Hm.</think>\n\n yes", OPENED | YES_OR_NO, "Hm.", " yes"),
    "a continued thought": (
        " so.</think>At noon",
        {
            "messages": [QUESTION, {"role": "assistant", "content": "<think>Hm,"}],
            "continues_last_message": True,
        },
        "so.",
        "At noon",
    ),
    "a raw prompt": (
        "<think>a</think>",
        {"messages": None, "prompt": "The"},
        "",
        "<think>a</think>",
    ),
}


@pytest.mark.parametrize(
    ("sample", "request_", "reasoning", "text"), CASES.values(), ids=list(CASES)
)
def test_reasoning_is_set_apart(say, sample, request_, reasoning, text):
    output = say(sample, **request_)
    assert (output.reasoning, output.text) == (reasoning, text)


def test_a_constraint_holds_after_the_reasoning(say):
    assert say("Hm.</think>\n\nperhaps", **OPENED, **YES_OR_NO) is None
    assert say("Hm.", **OPENED, **YES_OR_NO) is None
    assert say("no", **YES_OR_NO).text == "no"


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_calls_follow_the_reasoning(say, choice):
    output = say(f"<think>Ask.</think>\n\n{QWEN_CALLS}", toolbox={"tools": TOOLS, "choice": choice})
    assert (output.reasoning, output.text, output.calls) == ("Ask.", "", CALLS)


def test_its_tokens_are_counted_and_streamed(model, family):
    preprocessor, output = model(family), CollectedOutput()
    output_processor, thought = (
        prepare(preprocessor, messages=[QUESTION], **OPENED).output_processor,
        "The sea</think>",
    )
    for token in encode_continuation(preprocessor, thought) + encode_continuation(
        preprocessor, "At noon"
    ):
        output.push(output_processor, token)
    assert output_processor.reasoning_tokens == len(encode_continuation(preprocessor, thought))
    assert "".join(each.reasoning or "" for each in output.deltas_by_token[:4]) == "The sea"


def test_with_optional_tools_the_answer_may_be_text_after_the_reasoning(say):
    output = say("<think>Hm.</think>At noon", toolbox={"tools": TOOLS})
    assert (output.reasoning, output.text, output.calls) == ("Hm.", "At noon", [])
