"""Thoughts, text and calls together, as each family's models write them."""

import json
import re

import pytest

from tests.runtime.processing.families import real
from tests.runtime.processing.helpers import (
    CollectedOutput,
    encode_continuation,
    force_tokens,
    make_preprocessor,
    prepare,
    rendered,
    with_tokens,
    write_tokenizer,
)
from tests.runtime.processing.renderers.templates import REAL
from tests.runtime.processing.tool_parsers.speaker import EDIT, GRAMMARS, QUESTION, TOOLS, calls_of
from wakeful_api.contract.errors import RequestError

every_grammar = pytest.mark.parametrize("grammar", GRAMMARS)
CALL = ("edit", {"path": "a"})
THINKING = {"template_options": {"enable_thinking": True}}
JSON_ANSWER = {"constraint": {"kind": "json", "source": '{"required": ["name"]}'}}
NEXT = "<|end|><|start|>assistant"
ANALYSIS, FINAL = f"<|channel|>analysis<|message|>Hm.{NEXT}", "<|channel|>final<|message|>"

# How each family thinks "Hm." once its prompt has asked it to, and how it then opens its text.
THOUGHTS = {
    "JSON in tags": ("<think>\nHm.\n</think>\n\n", ""),
    "JSON in a numbered list": ("<muse>Hm.</muse>", ""),
    "name, id and JSON": ("[THINK]Hm.[/THINK]", ""),
    "bare keys": ("<|channel>thought\nHm.\n<channel|>", ""),
    "XML that marks strings": ("<think>Hm.</think>", ""),
    "channels": (ANALYSIS, FINAL),
    "GLM-4.6": ("\n<think>Hm.</think>\n", ""),
    "GLM-4.7-Flash": ("Hm.</think>", ""),
    "Qwen3.5-4B": ("Hm.\n</think>\n\n", ""),
    "deepseek-ai-DeepSeek-V4": ("Hm.</think>", ""),
    "google-gemma-4-31B-it": ("<|channel>thought\nHm.\n<channel|>", ""),
    "mistralai-Ministral-3-14B-Reasoning-2512": ("[THINK]Hm.[/THINK]", ""),
    "openai-gpt-oss-120b": (ANALYSIS, FINAL),
}
every_thinker = pytest.mark.parametrize(
    "name", [*list(THOUGHTS)[:6], *map(real, list(THOUGHTS)[6:])]
)


@every_grammar
@every_thinker
def test_a_thought_is_followed_by_text_or_calls_in_the_familys_format(speaker_of, name, grammar):
    speaker, (thought, opener) = speaker_of(name), THOUGHTS[name]
    call = speaker.rendering_of(CALL)
    for request in ({}, {"toolbox": {"choice": "required"}}, JSON_ANSWER):
        output = speaker.say(thought + call, grammar, **THINKING, **request)
        assert (output.reasoning, output.text, calls_of(output)) == ("Hm.", "", [CALL])
    for request in ({"tools": None}, {}, JSON_ANSWER, JSON_ANSWER | {"tools": None}):
        output = speaker.say(thought + opener + '{"name": 1}', grammar, **THINKING, **request)
        assert (output.reasoning, output.text, output.calls) == ("Hm.", '{"name": 1}', [])
    assert speaker.say(thought + opener + "Yes", grammar, **THINKING, **JSON_ANSWER) is None


@every_grammar
@pytest.mark.parametrize("has_tokens", [True, False])
@pytest.mark.parametrize("name", ["XML", "XML that marks strings", "name, id and JSON"])
def test_a_call_before_the_thought_is_closed_is_a_call(speaker_of, name, has_tokens, grammar):
    speaker = speaker_of(name, has_tokens)
    thought = "[THINK]I will.\n" if "JSON" in name else "<think>I will.\n"
    output = speaker.say(thought + speaker.rendering_of(CALL), grammar)
    assert (output.reasoning, output.text, calls_of(output)) == ("I will.", "", [CALL])
    assert speaker.say(thought + speaker.rendering_of(("erase", {})), grammar) is None


@every_grammar
@pytest.mark.parametrize("name", ["channels", real("openai-gpt-oss-120b")])
def test_harmony_as_the_model_writes_it(speaker_of, name, grammar):
    speaker = speaker_of(name)
    preamble = f"<|channel|>commentary<|message|>I will edit it.{NEXT}"
    call = '<|channel|>commentary to=functions.edit <|constrain|>json<|message|>{"path":"a"}'
    thought = ANALYSIS.replace("Hm.", "Use to=functions.edit")
    output = speaker.say(thought + preamble + call, grammar)
    assert (output.reasoning, output.text) == ("Use to=functions.edit", "I will edit it.")
    assert (output.calls, output.reason) == ([("edit", '{"path":"a"}')], "tool_calls")
    assert speaker.say(ANALYSIS + '{"name": 1}', grammar, **JSON_ANSWER) is None
    prefill = [QUESTION, {"role": "assistant", "content": "It is"}]
    continued = speaker.say(" mild.", grammar, messages=prefill, continues_last_message=True)
    assert continued.text == " mild."


@every_grammar
@pytest.mark.parametrize("has_tokens", [True, False])
def test_a_closer_alone_is_an_empty_thought(speaker_of, grammar, has_tokens):
    speaker = speaker_of("XML", has_tokens)
    for request in ({"tools": None}, {}, *[JSON_ANSWER] * has_tokens):
        output = speaker.say('</think>\n\n{"name": 1}', grammar, **request)
        assert (output.reasoning, output.text) == ("", '{"name": 1}')


def test_a_limit_within_a_marker_leaks_none_of_it(speaker_of):
    speaker = speaker_of("channels")
    tokens = speaker.encode(ANALYSIS + FINAL)
    for count in range(1, len(tokens) + 1):
        output_processor, output = speaker.prepare(tools=None).output_processor, CollectedOutput()
        for at, token in enumerate(tokens[:count], start=1):
            output.push(output_processor, token, is_at_limit=at == count)
        assert (output.text, output.reasoning) == ("", "Hm."[: len(output.reasoning)])


@every_grammar
@pytest.mark.parametrize("name", ["bare JSON", "Python, all in quotes"])
def test_an_answer_may_begin_like_a_call_that_has_no_opener(speaker_of, name, grammar):
    speaker = speaker_of(name)
    assert speaker.say("[edit] or [1]", grammar).text == "[edit] or [1]"
    for text in ('{"name": "edit"}', '{"name": "edit it"}', '{"name":1}'):
        assert speaker.say(text, grammar, **JSON_ANSWER).text == text
    assert calls_of(speaker.say(speaker.rendering_of(CALL), grammar, **JSON_ANSWER)) == [CALL]


PYTHON_CALLS = {
    r"""edit(path='it\'s "a"\n\x41\d')""": {"path": 'it\'s "a"\nA\\d'},
    'edit(path="a\nb",force=false, note=None)': {"path": "a\nb", "force": False, "note": None},
    "edit(tags={'a': [True, 1e3]}, path='')": {"tags": {"a": [True, 1000.0]}, "path": ""},
}


@every_grammar
@pytest.mark.parametrize(("call", "arguments"), PYTHON_CALLS.items())
def test_python_literals_are_read_as_python_reads_them(speaker_of, grammar, call, arguments):
    text = f"<|tool_call_start|>[{call}]<|tool_call_end|>"
    assert calls_of(speaker_of("Python in tags").say(text, grammar)) == [("edit", arguments)]


@every_grammar
def test_a_raw_value_takes_its_type_from_the_schema(speaker_of, grammar):
    speaker, long = speaker_of("XML"), "1" * 40 + " and so on"
    properties = {"either": {"type": ["integer", "string"]}, "any": {}, "text": {"type": "string"}}
    tool = {"name": "f", "parameters": {"properties": properties, "additionalProperties": True}}
    for arguments in (
        {"either": 12, "any": [1, {"a": None}], "text": "[1]", "more": False, "tex": 1.5},
        {"either": "1.5", "any": "[not JSON", "text": "None", "texts": long},
        {"either": long, "any": None},
    ):
        output = speaker.say(speaker.rendering_of(("f", arguments)), grammar, tools=[tool])
        assert calls_of(output) == [("f", arguments)]


@every_grammar
@pytest.mark.parametrize("name", ["JSON in tags", "XML", "bare keys"])
def test_no_argument_comes_twice_and_a_pattern_holds(speaker_of, name, grammar):
    speaker = speaker_of(name)
    twice = speaker.rendering_of(("edit", {"path": "a", "patx": "b"})).replace("patx", "path")
    assert speaker.say(twice, grammar) is None
    patch = {"type": "string", "pattern": r"^(?:Begin\n(?:\+.*\n)+End\n?)$"}
    tools = [{"name": "f", "parameters": {"properties": {"input": patch}}}]
    right, wrong = (("f", {"input": x}) for x in ("Begin\n+a\n+b\nEnd\n", "Begin\na\nEnd"))
    assert calls_of(speaker.say(speaker.rendering_of(right), grammar, tools=tools)) == [right]
    assert speaker.say(speaker.rendering_of(wrong), grammar, tools=tools) is None


@every_grammar
@pytest.mark.parametrize("name", ["JSON in tags", "XML", "bare keys", "nested XML elements"])
def test_a_schema_may_refer_to_itself(speaker_of, name, grammar):
    twigs = {"type": "array", "items": {"$ref": "#/$defs/tree"}}
    tree = {"properties": {"twigs": twigs, "id": {"$ref": "#/$defs/id"}}}
    definitions = {
        "tree": tree,
        "id": {"anyOf": [*[{"$ref": "#/$defs/id"}] * 12, {"enum": [1, 2]}]},
    }
    tools = [{"name": "f", "parameters": {"$ref": "#/$defs/tree", "$defs": definitions}}]
    speaker, call = speaker_of(name), ("f", {"id": 1, "twigs": [{"id": 2, "twigs": [{"id": 1}]}]})
    assert calls_of(speaker.say(speaker.rendering_of(call), grammar, tools=tools)) == [call]
    assert (
        speaker.say(speaker.rendering_of(("f", {"twigs": [{"leaf": 3}]})), grammar, tools=tools)
        is None
    )


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf may overlap"),
        ({"type": "string", "format": "colour"}, "format: colour"),
    ],
)
def test_only_a_strict_tool_is_refused_for_what_its_format_cannot_hold(speaker_of, schema, cause):
    speaker, tool = (
        speaker_of("bare keys"),
        {"name": "f", "parameters": {"properties": {"a": schema}}},
    )
    assert speaker.say(speaker.rendering_of(("f", {})), tools=[tool]).calls == [("f", "{}")]
    with pytest.raises(RequestError, match=f"In the tool f: .*{cause}"):
        speaker.prepare(tools=[tool | {"is_strict": True}])


@pytest.mark.parametrize("name", ["names only in ids", real("moonshotai-Kimi-K2")])
def test_kimis_ids_stay_in_the_prompt_and_clients_get_unique_ones(speaker_of, name):
    speaker = speaker_of(name)
    calls = speaker.rendering_of(CALL, CALL)
    answers = (speaker.say(calls, messages=[{"role": "user", "content": x}]) for x in "AB")
    ids = {delta.id for output in answers for delta in output.deltas if delta.id}
    # Anthropic's clients take no other characters in an id.
    assert (len(ids), all(re.fullmatch(r"[\w-]+", each) for each in ids)) == (4, True)
    text = rendered(speaker.preprocessor, messages=ROUND, toolbox={"tools": TOOLS})
    assert "functions.edit:0<|tool_call_argument_begin|>" in text
    assert "Return of 1" not in text


NAMED, TYPED = '{"name": "edit", ', '{"type": "function", "name": "edit", '
PARAMETERS = '"parameters": {"path": "a"}}'
LLAMA_4, PHI_4 = "JSON after empty tags", "tools in the system message"
UNSHOWN_SPELLINGS = [
    (LLAMA_4, NAMED + PARAMETERS),
    (LLAMA_4, TYPED + PARAMETERS),
    (LLAMA_4, f"<|python_start|>{TYPED}{PARAMETERS}<|python_end|>"),
    (LLAMA_4, f"<|python_start|><|python_end|>{NAMED}{PARAMETERS}"),
    ("bare JSON, with Llama 3's tag", f"<|python_tag|>{TYPED}{PARAMETERS}"),
    ("bare JSON, with Llama 3's tag", TYPED + PARAMETERS),
    (PHI_4, '<|tool_call|>[{"name": "edit", "arguments": {"path": "a"}}]<|/tool_call|>'),
    ("no end after calls", f"Action: {NAMED}{PARAMETERS}"),
]


@every_grammar
@pytest.mark.parametrize(("name", "text"), UNSHOWN_SPELLINGS)
def test_a_call_that_the_template_does_not_show_is_read(speaker_of, name, text, grammar):
    for choice in ("auto", "required"):
        output = speaker_of(name).say(text, grammar, toolbox={"choice": choice})
        assert (output.text, calls_of(output)) == ("", [CALL])


def test_tools_go_in_the_system_message_if_the_template_reads_them_there(speaker_of):
    preprocessor, listed = speaker_of(PHI_4).preprocessor, f"<|tool|>{json.dumps([EDIT])}<|/tool|>"
    for system in ([], [{"role": "system", "content": "Be kind."}]):
        text = rendered(preprocessor, messages=system + ROUND, toolbox={"tools": [EDIT]})
        assert text.startswith(f"system: {'Be kind.' * len(system)}{listed}</s>user: ")
        assert 'I will.<|tool_call|>[{"name": "edit"' in text


def test_a_deferred_tool_is_callable_but_not_listed(speaker_of):
    speaker = speaker_of("XML")
    tools = [EDIT | {"is_deferred": True}, TOOLS[1]]
    assert speaker.prepare(tools=tools).tokens == speaker.prepare(tools=tools[1:]).tokens
    assert calls_of(speaker.say(speaker.rendering_of(CALL), tools=tools)) == [CALL]


ROUND = [
    QUESTION,
    {
        "role": "assistant",
        "content": "I will.",
        "tool_calls": [{"id": "1", "name": "edit", "arguments": '{"path": "\\u003c/s>"}'}],
    },
    {"role": "tool", "tool_call_id": "1", "content": "Done"},
]
NO_CALLS = (
    "{% if tools %}<|tool_list_start|>{{ tools | tojson }}{% endif %}"
    "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}assistant:"
)


@pytest.mark.parametrize("name", ["own", real("LFM2-8B-A1B")])
def test_a_template_that_renders_no_calls_gets_them_as_the_model_wrote_them(tmp_path, name):
    make = with_tokens(special=["<|tool_call_start|>", "<|tool_call_end|>"])
    folder = write_tokenizer(tmp_path, make, chat_template=REAL.get(name, NO_CALLS))
    preprocessor, request = make_preprocessor(folder), {"toolbox": {"tools": TOOLS}}
    call = '<|tool_call_start|>[edit(path="</s>")]<|tool_call_end|>'
    text = rendered(preprocessor, messages=ROUND, **request)
    assert (f"I will.{call}" in text, "Done" in text, "You can call" in text) == (True, True, False)
    prompt = prepare(preprocessor, messages=ROUND, **request)
    assert prompt.tokens.count(preprocessor.tokenizer.control_ids["<|tool_call_start|>"]) == 1
    assert prompt.tokens.count(2) == text.count("</s>") - 1
    answer = encode_continuation(preprocessor, call.replace("</s>", "a"))
    assert calls_of(force_tokens(prompt.output_processor, answer)) == [CALL]


def test_a_template_that_lists_no_tools_is_told_of_them_in_its_own_format(speaker_of, tmp_path):
    family = speaker_of("name, id and JSON").family
    template = family.template.replace("{{ tools | tojson }}", "")
    folder = write_tokenizer(tmp_path, with_tokens(special=family.tokens), chat_template=template)
    preprocessor = make_preprocessor(folder)
    request = {"messages": [QUESTION], "toolbox": {"tools": TOOLS}}
    text = rendered(preprocessor, **request)
    assert "[TOOL_CALLS]the function's name[CALL_ID]0[ARGS]{the arguments}" in text
    assert json.dumps(EDIT["parameters"]) in text
    assert preprocessor.tokenizer.control_ids["[ARGS]"] in prepare(preprocessor, **request).tokens


def test_calls_of_an_unknown_shape_are_logged_and_made_in_the_generic_format(tmp_path, caplog):
    calls = "{% for c in m.tool_calls %}{{ c.function.arguments }} to {{ c.function.name }}"
    template = NO_CALLS.replace("</s>", calls + "{% endfor %}</s>")
    preprocessor = make_preprocessor(write_tokenizer(tmp_path, chat_template=template))
    assert preprocessor.tool_format == "generic"
    assert "You can call" in rendered(preprocessor, messages=ROUND, toolbox={"tools": TOOLS})
    assert caplog.text.count("in a shape that Wakeful cannot read") == 1


def think_until_stopped(speaker, prompt, start, word="é"):
    """Plays a model that never ends a thought by itself."""
    output_processor, output = prompt.output_processor, CollectedOutput()
    wanted = speaker.encode(start + word * 50)
    while output_processor.forced_token is None:
        output.push(output_processor, wanted.pop(0))
    count = len(output.tokens)
    while output_processor.forced_token is not None:
        [token] = output_processor.allowed().nonzero()[0]
        output.push(output_processor, int(token))
    return output, speaker.tokenizer.decode(output.tokens[count:])


BUDGETS = {
    "JSON in tags": ("<think>", "\n</think>"),
    "bare keys": ("<|channel>thought\n", "\n<channel|>"),
    "channels": ("<|channel|>analysis<|message|>", NEXT + FINAL),
}


@pytest.mark.parametrize("budget", [0, 20, 21])
@pytest.mark.parametrize("constraint", [{}, JSON_ANSWER])
@pytest.mark.parametrize("name", BUDGETS)
def test_a_spent_budget_closes_the_thought_between_characters(speaker_of, name, constraint, budget):
    speaker, (opener, closing) = speaker_of(name), BUDGETS[name]
    prompt = speaker.prepare(tools=None, max_reasoning_tokens=budget, **constraint)
    output, forced = think_until_stopped(speaker, prompt, opener)
    for token in speaker.encode('{"name": 1}'):
        output.push(prompt.output_processor, token)
    assert (forced, output.text, output.reasoning.strip("é")) == (closing, '{"name": 1}', "")
    assert bool(output.reasoning) == bool(budget)
    assert prompt.output_processor.reasoning_tokens <= budget + 1 + len(speaker.encode(closing))


def test_with_tools_harmony_may_still_call_but_not_think_for_ever(speaker_of):
    speaker, opener = speaker_of("channels"), BUDGETS["channels"][0]
    prompt = speaker.prepare(template_options={"enable_thinking": False})
    assert think_until_stopped(speaker, prompt, opener)[1] == NEXT
    assert think_until_stopped(speaker, prompt, opener)[1] == NEXT + FINAL


def test_a_budget_lets_the_model_finish_a_closer_that_it_has_begun(speaker_of):
    speaker = speaker_of("channels")
    tokens = speaker.encode(ANALYSIS + FINAL + "Yes")
    budget = tokens.index(speaker.tokenizer.control_ids["<|end|>"]) + 1
    output_processor = speaker.prepare(max_reasoning_tokens=budget).output_processor
    for token in speaker.encode(ANALYSIS)[: budget - 1]:
        output_processor.push(token, is_at_limit=False)
    assert force_tokens(output_processor, tokens[budget - 1 :]).text == "Yes"
