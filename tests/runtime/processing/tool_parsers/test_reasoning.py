import pytest

from tests.runtime.processing.folders import Said, prepare, recite, spell
from tests.runtime.processing.tool_models import CALLS, QUESTION, QWEN_CALLS, SHUT, TOOLS

pytestmark = pytest.mark.parametrize("family", ["Qwen", "Qwen, tags as text"])

OPENED = {"template_options": {"enable_thinking": True}}
YES_OR_NO = {"constraint": {"kind": "regex", "source": " ?(yes|no)"}}


@pytest.fixture
def say(model, family):
    def say(text, **request):
        prompt = prepare(model(family), **{"messages": [QUESTION]} | request)
        return recite(prompt.output_processor, spell(model(family), text))

    return say


CASES = {
    "the model opens it": ("<think>\nHm, 1 < 2.\n</think>\n\nAt noon", {}, "Hm, 1 < 2.", "At noon"),
    "the template opens it": ("Hm.\n</think>\n\nAt noon", OPENED, "Hm.", "At noon"),
    "an empty thought": ("<think>\n\n</think>\n\nAt noon", {}, "", "At noon"),
    "the template closes it": ("<think>a", SHUT, "", "<think>a"),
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
def test_thinking_is_set_apart(say, sample, request_, reasoning, text):
    said = say(sample, **request_)
    assert (said.reasoning, said.text) == (reasoning, text)


def test_a_constraint_holds_after_the_thought(say):
    assert say("Hm.</think>\n\nperhaps", **OPENED, **YES_OR_NO) is None
    assert say("Hm.", **OPENED, **YES_OR_NO) is None
    assert say("no", **YES_OR_NO).text == "no"


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_calls_follow_the_thought(say, choice):
    said = say(f"<think>Ask.</think>\n\n{QWEN_CALLS}", toolbox={"tools": TOOLS, "choice": choice})
    assert (said.reasoning, said.text, said.calls) == ("Ask.", "", CALLS)


def test_its_tokens_are_counted_and_streamed(model, family):
    prompts, said = model(family), Said()
    answer, thought = (
        prepare(prompts, messages=[QUESTION], **OPENED).output_processor,
        "The sea</think>",
    )
    for token in spell(prompts, thought) + spell(prompts, "At noon"):
        said.push(answer, token)
    assert answer.reasoning_tokens == len(spell(prompts, thought))
    assert "".join(each.reasoning or "" for each in said.releases[:4]) == "The sea"
