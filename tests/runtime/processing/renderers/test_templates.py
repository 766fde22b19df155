"""Which template is used, which options it is given, and what ends its turn."""

import pytest

from tests.runtime.processing.helpers import (
    TEMPLATE,
    force_tokens,
    make_preprocessor,
    prepare,
    rendered,
    write_tokenizer,
)
from tests.runtime.processing.renderers.histories import TOOL, TOOLBOX, prompt, render, user
from tests.runtime.processing.renderers.templates import NAMES, OWN, write_model
from tests.runtime.processing.wild_schemas import WILD
from wakeful_api.resource.spec import EndpointSpec

HI = [user("Hi")]
PLAIN = OWN["takes anything"]


@pytest.mark.parametrize("files", [{}, {"chat_template.jinja": TEMPLATE}])
def test_the_template_for_tools_is_read_from_its_folder(tmp_path, files):
    (tmp_path / "additional_chat_templates").mkdir()
    files = files | {"additional_chat_templates/tool_use.jinja": "For tools. " + PLAIN}
    preprocessor = make_preprocessor(write_tokenizer(tmp_path, files=files))
    assert rendered(preprocessor, messages=HI, toolbox=TOOLBOX).startswith("For tools. ")
    assert rendered(preprocessor, messages=HI) == "<s>user: Hi</s>assistant:"


def test_a_template_of_51_kb_is_taken(tmp_path):
    spec = EndpointSpec(model="a/b", chat_template="{# " + "x" * 51_000 + " #}Long. " + PLAIN)
    preprocessor = make_preprocessor(write_tokenizer(tmp_path), chat_template=spec.chat_template)
    assert rendered(preprocessor, messages=HI).startswith("Long. ")


@pytest.mark.parametrize("write", [write_model, write_tokenizer], ids=["a token", "text"])
def test_an_answer_ends_at_the_end_of_turn_although_the_eos_is_another(tmp_path, write):
    folder = (
        write(tmp_path, PLAIN) if write is write_model else write(tmp_path, chat_template=PLAIN)
    )
    preprocessor = make_preprocessor(folder)
    output_processor = prepare(preprocessor, messages=HI).output_processor
    output = force_tokens(output_processor, preprocessor.tokenizer.encode("Sea<|end|>"))
    assert (output.text, len(output.tokens)) == (
        "Sea",
        len(preprocessor.tokenizer.encode("Sea<|end|>")),
    )


@pytest.mark.parametrize(
    ("name", "token"),
    [
        ("openai-gpt-oss-120b.jinja", "<|return|>"),
        ("GLM-4.6.jinja", "<|user|>"),
        ("Qwen3.5-4B.jinja", "<|im_end|>"),
        ("google-gemma-4-31B-it.jinja", "<turn|>"),
        ("meta-llama-Llama-3.3-70B-Instruct.jinja", "<|eot_id|>"),
    ],
)
def test_a_familys_end_of_turn_is_found(with_template, name, token):
    preprocessor = with_template(name)
    assert preprocessor.tokenizer.control_ids[token] in render(preprocessor, HI).extra_eos_ids


SHOWS = "{{ thinking }},{{ reasoning_effort }},{{ x }};"
OPTIONS = {
    "the defaults": ({"enable_thinking": False, "x": 1}, {}, "False,,1"),
    "a request's switch": ({"thinking": False, "x": 1}, {"enable_thinking": True}, "True,,1"),
    "under its other name": ({"enable_thinking": True}, {"thinking": False}, "False,,"),
    "an effort of none": ({"reasoning_effort": "none"}, {}, "False,low,"),
    "which a request lifts": ({"reasoning_effort": "none"}, {"enable_thinking": True}, "True,,"),
    "an effort that is unknown": ({}, {"reasoning_effort": "xhigh"}, ",high,"),
}


@pytest.mark.parametrize(("defaults", "asked", "shown"), OPTIONS.values(), ids=list(OPTIONS))
def test_options_reach_the_template_under_its_own_names(tmp_path, defaults, asked, shown):
    folder = write_tokenizer(tmp_path, chat_template=SHOWS + PLAIN)
    preprocessor = make_preprocessor(folder, template_options=defaults)
    assert rendered(preprocessor, messages=HI, template_options=asked).startswith(f"{shown};")


def test_an_effort_that_the_template_refuses_becomes_the_nearest(with_template):
    check = (
        "{% if reasoning_effort | default('none') not in ['none', 'high'] %}{{ 1 / 0 }}{% endif %}"
    )
    preprocessor = with_template(check + SHOWS + PLAIN)
    for asked, shown in ("low", ",high,"), ("none", "False,none,"):
        text = prompt(preprocessor, HI, template_options={"reasoning_effort": asked})
        assert text.startswith(shown)


FUSSY = PLAIN.replace(
    "{{ tools | tojson }}",
    "{% for t in tools %}{{ t.function.name }} {{ t.function.description }}"
    "{% for name, p in t.function.parameters.properties.items() %}"
    "{{ name + ': ' + p.type + ' ' + p.description.strip() }}{% endfor %}{% endfor %}",
)


@pytest.mark.parametrize("name", [pytest.param(FUSSY, id="fussy"), *NAMES])
def test_no_schema_trips_a_template(with_template, name):
    tools = [{"name": f"tool{at}x", "parameters": each[0]} for at, each in enumerate(WILD.values())]
    text = prompt(with_template(name), HI, toolbox={"tools": tools})
    assert [tool["name"] for tool in tools if tool["name"] not in text] == []


def test_only_the_tool_that_trips_is_simplified_and_it_keeps_its_schema(with_template):
    schema = {"properties": {"n": {"type": ["integer", "null"]}}}
    tools = [TOOL, {"name": "count", "parameters": schema}]
    assert prompt(with_template(FUSSY), HI, toolbox={"tools": tools}).startswith(
        "read Reads a filepath: string Whichcount The JSON Schema of its arguments:"
        ' {"properties": {"n": {"type": ["integer", "null"]}}}n: integer '
    )


SKIPS_KEYWORDS = FUSSY.replace("properties.items()", "properties.items() if name != 'description'")


@pytest.mark.parametrize("name", [pytest.param(SKIPS_KEYWORDS, id="skips keywords"), *NAMES])
def test_an_argument_named_like_a_keyword_is_listed_once(with_template, name):
    schema = {"properties": {"description": {"type": "string", "description": "Five words"}}}
    toolbox = {"tools": [{"name": "run", "parameters": schema}]}
    assert prompt(with_template(name), HI, toolbox=toolbox).count("Five words") == 1
