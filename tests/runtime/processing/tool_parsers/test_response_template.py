"""Formats that transformers' parser reads."""

import pytest

from tests.runtime.processing.helpers import (
    closing_weights,
    encode_continuation,
    force_tokens,
    make_preprocessor,
    prepare,
    rendered,
    sample_at_random,
    with_tokens,
    write_tokenizer,
)
from tests.runtime.processing.tool_models import (
    QUESTION,
    QWEN,
    TOOLS,
    XML,
    XML_RESPONSES,
    output_processor_of,
    say,
)
from wakeful_runtime.processing.tool_parsers import response_template

pytestmark = pytest.mark.slow

CALL = (
    "<tool_call><function=tide><parameter=port>神戸</parameter><parameter=day>3</parameter>"
    "</function></tool_call>"
)
READ = ("tide", '{"port": "神戸", "day": 3}')


@pytest.fixture(scope="module")
def preprocessor(tmp_path_factory):
    folder, make = tmp_path_factory.mktemp("declared"), with_tokens(special=["<muse>", "</muse>"])
    return make_preprocessor(
        write_tokenizer(folder, make, chat_template=XML, response_template=XML_RESPONSES)
    )


def test_reasoning_text_and_calls(preprocessor):
    output = say(preprocessor, f"<muse>Hm</muse>\nLet me see.{CALL}{CALL}")
    assert (output.reasoning, output.text, output.reason) == ("Hm", "Let me see.", "tool_calls")
    assert output.calls == [READ, READ]
    assert say(preprocessor, CALL * 2, is_parallel=False).calls == [READ]


def test_reasoning_with_no_tools(preprocessor):
    output_processor = prepare(preprocessor, messages=[QUESTION]).output_processor
    output = force_tokens(
        output_processor, encode_continuation(preprocessor, "<muse>Hm</muse>At<s> noon")
    )
    assert (output.reasoning, output.text, output.reason) == ("Hm", "At noon", "eos")


def test_gemma_4s_reasoning_is_read_without_transformers_parser(tmp_path, monkeypatch):
    declared = response_template.default_response_template("gemma4")
    make = with_tokens(special=["<|channel>", "<channel|>"])
    preprocessor = make_preprocessor(write_tokenizer(tmp_path, make, response_template=declared))
    monkeypatch.delattr("transformers.utils.chat_parsing.ResponseParser")
    output_processor = prepare(preprocessor, messages=[QUESTION]).output_processor
    answer = encode_continuation(preprocessor, "<|channel>thought\nHm<channel|>At noon")
    output = force_tokens(output_processor, answer)
    assert (output.reasoning, output.text) == ("Hm", "At noon")


def test_a_required_call_is_made_under_the_fallbacks_grammar(preprocessor):
    output_processor = output_processor_of(preprocessor, choice="required", only="tide_table")
    assert sample_at_random(output_processor, 0, closing_weights(preprocessor)).calls == [
        ("tide_table", "{}")
    ]


def test_the_declared_parser_comes_before_ours_and_a_broken_call_is_text(tmp_path):
    calls = {"open": "<tool_call>", "close": "</tool_call>", "content": "json", "repeats": True}
    responses = {"start_anchor": "assistant:", "fields": {"tool_calls": calls, "content": {}}}
    preprocessor = make_preprocessor(
        write_tokenizer(tmp_path, chat_template=QWEN, response_template=responses)
    )
    sample = '<tool_call>\n{"name": "tide", "arguments": {"port":"a"}}\n</tool_call>'
    assert say(preprocessor, sample).calls == [("tide", '{"port": "a"}')]
    output_processor = output_processor_of(preprocessor)
    *tokens, last = encode_continuation(preprocessor, sample[:20])
    assert not any(output_processor.push(token, is_at_limit=False).text for token in tokens)
    assert output_processor.push(last, is_at_limit=True).text == '\n{"name":'


def test_a_model_that_declares_nothing_is_read_as_transformers_would(tmp_path):
    known = make_preprocessor(write_tokenizer(tmp_path, chat_template=XML, model_type="qwen3_5"))
    assert say(known, CALL).calls == [READ]
    unknown = make_preprocessor(
        write_tokenizer(tmp_path, chat_template=XML, model_type="qwen3_moe")
    )
    assert "You can call" in rendered(unknown, messages=[QUESTION], toolbox={"tools": TOOLS})


def test_a_broken_response_template_is_logged_once_and_spoils_no_chat(tmp_path, caplog):
    preprocessor = make_preprocessor(write_tokenizer(tmp_path, response_template={"fields": 1}))
    assert [say(preprocessor, "At noon").text for _ in range(2)] == ["At noon"] * 2
    assert caplog.text.count("response_template is not valid") == 1


def test_transformers_knows_only_qwens_format_for_the_types_that_skip_it(monkeypatch):
    skipped = response_template._TORCHLESS_TYPES
    monkeypatch.setattr(response_template, "_TORCHLESS_TYPES", ())
    known = filter(None, map(response_template.default_response_template, skipped))
    assert all(each == response_template.default_response_template("qwen2") for each in known)
