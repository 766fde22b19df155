"""Tokenizers with small templates in the formats of the common families."""

from tests.runtime.processing.helpers import (
    byte_level,
    encode_continuation,
    force_tokens,
    make_preprocessor,
    prepare,
    sentencepiece,
    with_tokens,
    write_tokenizer,
)

QWEN = """
{%- if tools %}Tools: {{ tools | tojson }}</s>{% endif %}
{%- for m in messages %}{{ m.role }}: {{ m.content.split('</think>')[-1] }}
    {%- for call in m.tool_calls %}{{ '<tool_call>\\n' }}{{ call.function | tojson }}
        {{- '\\n</tool_call>' }}
    {%- endfor %}</s>
{%- endfor %}
{%- if add_generation_prompt %}assistant:
    {%- if enable_thinking is defined %}<think>
        {{- '\\n' if enable_thinking else '</think>' }}{% endif %}
{%- endif %}"""
LLAMA = """
{%- if tools %}Tools: {{ tools | tojson }}</s>{% endif %}
{%- for m in messages %}{{ m.role }}: {{ m.content }}
    {%- if 'tool_calls' in m %}
        {%- if m.tool_calls | length > 1 %}{{ raise_exception('One call at a time') }}{% endif %}
        {%- set f = m.tool_calls[0].function %}
        {{- {'name': f.name, 'parameters': f.arguments} | tojson }}
    {%- endif %}</s>
{%- endfor %}assistant:"""
_MISTRAL = """
{%- if tools %}[AVAILABLE_TOOLS]{{ tools | tojson }}{% endif %}
{%- for m in messages %}{{ m.role }}: {{ m.content }}
    {%- for id in m.tool_calls | map(attribute='id') | list + [m.tool_call_id] | select | list %}
        {%- if id | length != 9 %}{{ raise_exception('An id has nine characters') }}{% endif %}
        {{- id }} {% endfor %}
    {%- if m.tool_calls %}CALLS{% endif %}</s>
{%- endfor %}assistant:"""
MISTRAL = _MISTRAL.replace(
    "CALLS", "[TOOL_CALLS] {{ m.tool_calls | map(attribute='function') | list | tojson }}"
)
NEW_MISTRAL = _MISTRAL.replace(
    "CALLS",
    "{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}[ARGS]"
    "{{ c.function.arguments | tojson }}{% endfor %}",
)

_QWEN_TAGS = ["<tool_call>", "</tool_call>", "<think>", "</think>"]
_MISTRAL_TAGS = ["[TOOL_CALLS]", "[ARGS]", "[AVAILABLE_TOOLS]"]
FAMILIES = {
    "Qwen": (with_tokens(ordinary=_QWEN_TAGS), {"chat_template": QWEN}),
    "Qwen, tags as text": (byte_level, {"chat_template": QWEN}),
    "Llama 3": (with_tokens(special=["<|python_tag|>"]), {"chat_template": LLAMA}),
    "Mistral": (with_tokens(sentencepiece, ordinary=_MISTRAL_TAGS), {"chat_template": MISTRAL}),
    "Mistral, new": (with_tokens(special=_MISTRAL_TAGS), {"chat_template": NEW_MISTRAL}),
    "no format": (byte_level, {}),
    "no template": (sentencepiece, {"chat_template": None}),
}


def family_preprocessor(folder, family):
    make, config = FAMILIES[family]
    return make_preprocessor(write_tokenizer(folder, make, **config))


TIDE = {
    "name": "tide",
    "description": "When the tide is high",
    "parameters": {
        "properties": {"port": {"type": "string"}, "day": {"type": "integer", "maximum": 31}},
        "required": ["port"],
    },
}
NO_REASONING = {"template_options": {"enable_thinking": False}}
TOOLS = [TIDE, {"name": "tide_table"}]
QUESTION = {"role": "user", "content": "When is high tide?"}


ARGUMENTS = '{"port": "神戸 }\\"</tool_ call>\\\\", "day": 3}'
CALLS = [("tide", ARGUMENTS), ("tide_table", "{}")]
FIRST, SECOND = (f'{{"name": "{name}", "arguments": {arguments}}}' for name, arguments in CALLS)
QWEN_CALLS = f"<tool_call>\n{FIRST}\n</tool_call>\n<tool_call>\n{SECOND}\n</tool_call>"


def output_processor_of(preprocessor, seed=0, messages=(QUESTION,), request=(), **toolbox):
    toolbox = {"tools": TOOLS} | toolbox
    return prepare(
        preprocessor, seed, messages=messages, toolbox=toolbox, **dict(request)
    ).output_processor


def say(preprocessor, text, **options):
    return force_tokens(
        output_processor_of(preprocessor, **options), encode_continuation(preprocessor, text)
    )
