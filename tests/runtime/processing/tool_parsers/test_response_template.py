"""Formats that transformers' parser reads."""

import pytest

from tests.runtime.processing.folders import (
    babble,
    eager_to_close,
    prepare,
    prompts_of,
    recite,
    rendered,
    spell,
    with_tokens,
    write_tokenizer,
)
from tests.runtime.processing.tool_models import (
    QUESTION,
    QWEN,
    TOOLS,
    XML,
    XML_RESPONSES,
    answer_of,
    say,
)

pytestmark = pytest.mark.slow

CALL = (
    "<tool_call><function=tide><parameter=port>神戸</parameter><parameter=day>3</parameter>"
    "</function></tool_call>"
)
READ = ("tide", '{"port": "神戸", "day": 3}')


@pytest.fixture(scope="module")
def prompts(tmp_path_factory):
    folder, make = tmp_path_factory.mktemp("declared"), with_tokens(special=["<muse>", "</muse>"])
    return prompts_of(
        write_tokenizer(folder, make, chat_template=XML, response_template=XML_RESPONSES)
    )


def test_thinking_text_and_calls(prompts):
    said = say(prompts, f"<muse>Hm</muse>\nLet me see.{CALL}{CALL}")
    assert (said.reasoning, said.text, said.reason) == ("Hm", "Let me see.", "tool_calls")
    assert said.calls == [READ, READ]
    assert say(prompts, CALL * 2, is_parallel=False).calls == [READ]


def test_thinking_with_no_tools(prompts):
    answer = prepare(prompts, messages=[QUESTION]).output_processor
    said = recite(answer, spell(prompts, "<muse>Hm</muse>At<s> noon"))
    assert (said.reasoning, said.text, said.reason) == ("Hm", "At noon", "eos")


def test_a_required_call_is_made_under_the_fallbacks_grammar(prompts):
    answer = answer_of(prompts, choice="required", only="tide_table")
    assert babble(answer, 0, eager_to_close(prompts)).calls == [("tide_table", "{}")]


def test_the_declared_parser_comes_before_ours_and_a_broken_call_is_text(tmp_path):
    calls = {"open": "<tool_call>", "close": "</tool_call>", "content": "json", "repeats": True}
    responses = {"start_anchor": "assistant:", "fields": {"tool_calls": calls, "content": {}}}
    prompts = prompts_of(write_tokenizer(tmp_path, chat_template=QWEN, response_template=responses))
    sample = '<tool_call>\n{"name": "tide", "arguments": {"port":"a"}}\n</tool_call>'
    assert say(prompts, sample).calls == [("tide", '{"port": "a"}')]
    answer = answer_of(prompts)
    *tokens, last = spell(prompts, sample[:20])
    assert not any(answer.push(token, is_at_limit=False).text for token in tokens)
    assert answer.push(last, is_at_limit=True).text == '\n{"name":'


def test_a_model_that_declares_nothing_is_read_as_transformers_would(tmp_path):
    known = prompts_of(write_tokenizer(tmp_path, chat_template=XML, model_type="qwen3_5"))
    assert say(known, CALL).calls == [READ]
    unknown = prompts_of(write_tokenizer(tmp_path, chat_template=XML, model_type="qwen3_moe"))
    assert "You can call" in rendered(unknown, messages=[QUESTION], toolbox={"tools": TOOLS})


def test_a_broken_response_template_is_logged_once_and_spoils_no_chat(tmp_path, caplog):
    prompts = prompts_of(write_tokenizer(tmp_path, response_template={"fields": 1}))
    assert [say(prompts, "At noon").text for _ in range(2)] == ["At noon"] * 2
    assert caplog.text.count("response_template is not valid") == 1
