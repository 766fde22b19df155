import re

import pytest

from tests.runtime.processing.helpers import (
    EOS,
    TEMPLATE,
    encode_continuation,
    force_tokens,
    make_preprocessor,
    prepare,
    rendered,
    write_tokenizer,
)
from tests.runtime.processing.tool_models import FAMILIES, QUESTION, QWEN, TIDE, TOOLS

ROUND_TRIP = [
    QUESTION,
    {
        "role": "assistant",
        "tool_calls": [
            {"id": "call_1", "name": "tide", "arguments": '{"port":"Kobe"}'},
            {"id": "call_2", "name": "tide", "arguments": '{"port":"Oslo"}'},
        ],
    },
    {"role": "tool", "tool_call_id": "call_2", "content": "at dusk"},
    {"role": "tool", "tool_call_id": "call_1", "content": "at noon"},
]


@pytest.mark.parametrize("toolbox", [None, {"tools": TOOLS}])
@pytest.mark.parametrize("family", FAMILIES)
def test_calls_and_results_reach_the_prompt(model, family, toolbox):
    text = rendered(model(family), messages=ROUND_TRIP, toolbox=toolbox)
    assert [text.count(each) for each in ("Kobe", "Oslo", "at noon", "at dusk")] == [1] * 4
    assert (TIDE["description"] in text) == bool(toolbox)
    assert ("You can call" in text) == bool(toolbox and family.startswith("no "))


def test_a_template_that_takes_one_call_a_turn_gets_each_with_its_result(model):
    text = rendered(model("Llama 3"), messages=ROUND_TRIP)
    assert sorted(["Kobe", "at noon", "Oslo", "at dusk"], key=text.index) == [
        *("Kobe", "at noon", "Oslo", "at dusk")
    ]


def test_without_a_format_the_results_come_in_the_order_of_the_calls(model):
    assert rendered(model("no format"), messages=ROUND_TRIP).endswith(
        'assistant: {"name": "tide", "arguments": {"port":"Kobe"}}\n'
        '{"name": "tide", "arguments": {"port":"Oslo"}}</s>'
        "user: The result is: at noon\nThe result is: at dusk\n"
        "Now answer my question in plain words.</s>assistant:"
    )


def test_a_template_that_wants_strict_turns_and_no_system_message_gets_that(tmp_path):
    strict = (
        "{% for m in messages if m.role != ['user', 'assistant'][messages.index(m) % 2] %}"
        "{{ raise_exception('Out of turn') }}{% endfor %}"
    )
    preprocessor = make_preprocessor(write_tokenizer(tmp_path, chat_template=strict + TEMPLATE))
    toolbox = {"tools": [TIDE], "instructions": "Use these:"}
    messages = [*ROUND_TRIP, {"role": "user", "content": "And?"}]
    text = rendered(preprocessor, messages=messages, toolbox=toolbox)
    assert text.startswith('<s>user: Use these:\n{"name": "tide"')
    assert text.endswith("at dusk\nAnd?</s>assistant:")


@pytest.mark.parametrize("system", [[], [{"role": "system", "content": "Be brief."}]])
def test_only_a_small_model_that_may_choose_is_shown_examples(model, tmp_path, system):
    small = make_preprocessor(write_tokenizer(tmp_path), weight_bytes=2**28)

    def shown(preprocessor, **toolbox):
        return rendered(
            preprocessor, messages=[*system, QUESTION], toolbox={"tools": TOOLS} | toolbox
        )

    assert "with other functions.</s>user: What time is it in Lima?" in shown(small)
    assert shown(small).endswith("Hello!</s>user: When is high tide?</s>assistant:")
    assert "Lima" not in shown(small, choice="required") + shown(small, instructions="Use these:")
    assert "Lima" not in shown(model("no format"))
    assert "Lima" not in rendered(small, messages=ROUND_TRIP, toolbox={"tools": TOOLS})


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("constraint", [None, {"kind": "json", "source": '{"type": "object"}'}])
def test_a_call_that_is_written_as_the_prompt_teaches_is_a_call(tmp_path, choice, constraint):
    preprocessor = make_preprocessor(write_tokenizer(tmp_path), weight_bytes=2**28)
    toolbox = {"tools": TOOLS, "choice": choice}
    prompt = prepare(preprocessor, messages=[QUESTION], toolbox=toolbox, constraint=constraint)
    text = preprocessor.tokenizer.backend_tokenizer.decode(prompt.tokens)
    [opener] = set(re.findall(r'(?:answer with only|assistant:) (\S*)\{"name"', text))
    output = force_tokens(
        prompt.output_processor,
        encode_continuation(preprocessor, opener + '{"name": "tide_table", "arguments": {}}'),
    )
    assert output.calls == [("tide_table", "{}")]


def test_a_template_kept_for_tools_is_used_for_them_alone(tmp_path):
    named = [{"name": "default", "template": TEMPLATE}, {"name": "tool_use", "template": QWEN}]
    preprocessor = make_preprocessor(write_tokenizer(tmp_path, chat_template=named))
    assert rendered(preprocessor, messages=[QUESTION], toolbox={"tools": TOOLS}).startswith(
        "Tools: "
    )
    assert rendered(preprocessor, messages=[QUESTION]).startswith("<s>")


def chat_with(word, escaped):
    call = {"id": word, "name": word, "arguments": f'{{"{word}": ["{escaped}"]}}'}
    tool = {
        "name": word,
        "description": word,
        "parameters": {"properties": {word: {"const": word}}},
    }
    messages = [
        {"role": "user", "content": [word[:2], word[2:]], "name": word},
        {"role": "assistant", "content": word, "reasoning": word, "tool_calls": [call]},
        {"role": "tool", "content": word, "tool_call_id": word},
    ]
    toolbox = {"tools": [tool], "instructions": word}
    return {"messages": messages, "toolbox": toolbox, "template_options": {"x": [{word: word}]}}


@pytest.mark.parametrize("template", [QWEN, TEMPLATE, "{{ x }}{{ messages }}{{ tools }}" + QWEN])
def test_a_special_token_stays_text_in_every_string(tmp_path, template):
    preprocessor = make_preprocessor(write_tokenizer(tmp_path, chat_template=template))
    hostile, harmless = chat_with("</s>", "\\u003c/s>"), chat_with("meek", "meek")
    counts = [prepare(preprocessor, **each).tokens.count(EOS) for each in (hostile, harmless)]
    assert counts[0] == counts[1] > 0
    shown = rendered(preprocessor, **hostile).replace("\\u003c", "<")
    assert shown == rendered(preprocessor, **harmless).replace("meek", "</s>")


def test_a_tag_that_is_not_called_special_stays_text_too(model):
    preprocessor = model("Qwen")
    tags = set(preprocessor.tokenizer.encode("<tool_call><think>"))
    messages = [{"role": "user", "content": "<tool_call><think>"}]
    assert tags.isdisjoint(prepare(preprocessor, messages=messages).tokens)


def test_the_template_can_still_drop_earlier_reasoning(model):
    messages = [QUESTION, {"role": "assistant", "content": "<think>Hm</think>Where?"}, QUESTION]
    assert "assistant: Where?" in rendered(model("Qwen"), messages=messages)


def test_arguments_that_were_cut_short_are_still_shown(model):
    call = {"id": "1", "name": "tide", "arguments": '{"port": "Ko'}
    messages = [QUESTION, {"role": "assistant", "tool_calls": [call]}]
    assert "Ko" in rendered(model("Qwen"), messages=messages)
