"""A small chat template for each shape of tool calls, and the real ones where they are."""

import re
from dataclasses import dataclass

import pytest

from tests.runtime.processing.helpers import with_tokens, write_tokenizer
from tests.runtime.processing.renderers.templates import REAL


@dataclass(frozen=True)
class Family:
    template: str
    start: str
    """How the model's calls begin, in what the template renders."""
    shape: str
    eos: str = "</s>"
    is_parallel: bool = True

    @property
    def tokens(self):
        """The markers that a vocabulary of this family has as single tokens."""
        found = _TOKEN.findall(self.template)
        found += ["<|constrain|>"] * ("<|channel|>" in found)
        return [each for each in dict.fromkeys(found) if each != "</s>"]

    def write_tokenizer(self, folder, *, has_tokens=True):
        make = with_tokens(special=[*self.tokens * has_tokens, self.eos])
        files = {"generation_config.json": {"eos_token_id": [2, make().token_to_id(self.eos)]}}
        return write_tokenizer(folder, make, chat_template=self.template, files=files)


_TOKEN = re.compile(
    r"｜DSML｜|\]<\]ns\[>\[|<[|｜][^<>\s{}']+>|<\w+\|>|\[/?[A-Z_]{4,}\]"
    r"|</?(?:\w+:)?(?:think|muse|tool_call|arg_key|arg_value)>"
)


def _template(calls, *, thought="<think>\n{{ m.reasoning_content }}\n</think>\n\n", macros=""):
    return (
        macros + "{% if tools %}Tools: {{ tools | tojson }}</s>{% endif %}"
        "{% for m in messages %}{{ m.role }}: "
        "{% if m.reasoning_content %}" + thought + "{% endif %}{{ m.content }}"
        "{% if m.tool_calls %}" + calls + "{% endif %}</s>{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )


def _each_call(call, separator=""):
    return (
        "{% for c in m.tool_calls %}{% set f = c.function %}" + call
        + "{{ '' if loop.last else '" + separator + "' }}{% endfor %}"
    )  # fmt: skip


def _each_argument(argument, separator="", items="items"):
    return (
        "{% for k, v in f.arguments | " + items + " %}" + argument
        + "{{ '' if loop.last else '" + separator + "' }}{% endfor %}"
    )  # fmt: skip


_ARGUMENTS, _RAW = "{{ f.arguments | tojson }}", "{{ v if v is string else v | tojson }}"
_NAMED = '{"name": "{{ f.name }}", "arguments": ' + _ARGUMENTS
_BRACES = (
    '{% macro write(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}{{ "{" }}'
    "{% for k, x in v | dictsort %}{{ k }}:{{ write(x) }}{{ '' if loop.last else ',' }}"
    "{% endfor %}}"
    "{% elif v is sequence %}[{% for x in v %}{{ write(x) }}{{ '' if loop.last else ',' }}"
    "{% endfor %}]{% else %}{{ v | tojson if v is not none else v }}{% endif %}{% endmacro %}"
)
_ELEMENTS = (
    "{% macro write(v) %}{% if v is mapping %}{% for k, x in v | items %}"
    "]<]ns[>[<{{ k }}>{{ write(x) }}]<]ns[>[</{{ k }}>{% endfor %}{% elif v is string %}{{ v }}"
    "{% elif v is sequence %}{% for x in v %}{{ write({'li': x}) }}{% endfor %}"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)
_HARMONY = (
    "{% if tools %}<|start|>developer<|message|>{{ tools | tojson }}<|end|>{% endif %}"
    "{% for m in messages %}{% if m.thinking %}"
    "<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
    "<|start|>{{ m.role }}{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}"
    " to=functions.{{ f.name }}<|channel|>commentary json<|message|>" + _ARGUMENTS + "<|call|>"
    "{% elif m.role == 'assistant' %}<|channel|>final<|message|>{{ m.content }}"
    "{{ '<|return|>' if loop.last and not add_generation_prompt else '<|end|>' }}"
    "{% else %}<|message|>{{ m.content }}<|end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
_PYTHON_VALUE = "{{ v | tojson if v is string else v }}"


def _kimi(call_id):
    call = f"<|tool_call_begin|>{call_id}<|tool_call_argument_begin|>{_ARGUMENTS}<|tool_call_end|>"
    return _template(f"<|section_begin|>{_each_call(call)}<|section_end|>")


OWN = {
    "JSON in tags": Family(
        _template(_each_call("<tool_call>\n" + _NAMED + "}\n</tool_call>", "\n")),
        "<tool_call>", "json",
    ),
    "JSON in a list": Family(
        _template("[TOOL_CALLS][" + _each_call(_NAMED + ', "id": "{{ c.id }}"}', ", ") + "]"),
        "[TOOL_CALLS]", "json",
    ),
    "JSON in a numbered list": Family(
        _template(
            "<|ACT|>[\n" + _each_call(
                '  {"n": "{{ loop.index0 }}", "tool": "{{ f.name }}", "with": ' + _ARGUMENTS + "}",
                ",\n",
            ) + "{{ '\n' }}]<|DONE|>",
            thought="<muse>{{ m.reasoning_content }}</muse>",
        ),
        "<|ACT|>", "json",
    ),
    "bare JSON": Family(_template(_each_call(_NAMED + "}", "\n")), '{"name"', "json"),
    "name, id and JSON": Family(
        _template(
            _each_call("[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]" + _ARGUMENTS),
            thought="[THINK]{{ m.reasoning_content }}[/THINK]",
        ),
        "[TOOL_CALLS]", "json",
    ),
    "numbered names": Family(
        _kimi("functions.{{ f.name }}:{{ loop.index0 }}"), "<|section_begin|>", "json"
    ),
    "names only in ids": Family(_kimi("{{ c.id }}"), "<|section_begin|>", "json"),
    "XML": Family(
        _template(_each_call(
            "<tool_call>\n<function={{ f.name }}>\n" + _each_argument(
                "<parameter={{ k }}>\n{{ v | tojson if v is iterable and v is not string else v }}"
                "\n</parameter>\n"
            ) + "</function>\n</tool_call>",
            "\n",
        )),
        "<tool_call>", "xml",
    ),
    "XML with attributes": Family(
        _template("<mini:tool_call>\n" + _each_call(
            '<invoke name="{{ f.name }}">\n'
            + _each_argument('<parameter name="{{ k }}">' + _RAW + "</parameter>\n")
            + "</invoke>\n"
        ) + "</mini:tool_call>"),
        "<mini:tool_call>", "xml",
    ),
    "XML that marks strings": Family(
        _template("<｜DSML｜calls>\n" + _each_call(
            '<｜DSML｜invoke name="{{ f.name }}">\n' + _each_argument(
                '<｜DSML｜p name="{{ k }}" string="{{ (v is string) | tojson }}">' + _RAW
                + "</｜DSML｜p>\n"
            ) + "</｜DSML｜invoke>\n"
        ) + "</｜DSML｜calls>"),
        "<｜DSML｜calls>", "xml",
    ),
    "nested XML elements": Family(
        _template(
            "]<]ns[>[<calls>\n" + _each_call(
                ']<]ns[>[<invoke name="{{ f.name }}">{{ write(f.arguments) }}]<]ns[>[</invoke>\n'
            ) + "]<]ns[>[</calls>",
            macros=_ELEMENTS,
        ),
        "]<]ns[>[<calls>", "xml",
    ),
    "keys and values in tags": Family(
        _template(_each_call(
            "<tool_call>{{ f.name }}"
            + _each_argument("<arg_key>{{ k }}</arg_key><arg_value>" + _RAW + "</arg_value>")
            + "</tool_call>"
        )),
        "<tool_call>", "xml",
    ),
    "bare keys": Family(
        _template(
            _each_call("<|tool_call>call:{{ f.name }}{{ write(f.arguments) }}<tool_call|>"),
            thought="<|channel>thought\n{{ m.reasoning_content }}\n<channel|>",
            macros=_BRACES,
        ),
        "<|tool_call>", "gemma",
    ),
    "Python in tags": Family(
        _template("<|tool_call_start|>[" + _each_call(
            "{{ f.name }}(" + _each_argument("{{ k }}=" + _PYTHON_VALUE, ", ") + ")", ", "
        ) + "]<|tool_call_end|>"),
        "<|tool_call_start|>", "pythonic",
    ),
    "Python, all in quotes": Family(
        _template("[" + _each_call(
            "{{ f.name }}("
            + _each_argument("{{ k }}={{ v | tojson if v is string else '\"%s\"' % (v,) }}", ", ")
            + ")",
            ", ",
        ) + "]"),
        "[", "pythonic",
    ),
    "channels": Family(_HARMONY, " to=", "harmony", "<|call|>", is_parallel=False),
}  # fmt: skip

_PARAMETERS = '{"name": "{{ f.name }}", "parameters": ' + _ARGUMENTS + "}"
# The models of these families write something other than what their templates render.
_UNSHOWN = {
    "JSON after empty tags": _template("<|python_start|><|python_end|>" + _each_call(_PARAMETERS)),
    "bare JSON, with Llama 3's tag": "{# <|python_tag|> #}" + _template(_each_call(_PARAMETERS)),
    "tools in the system message": (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}"
        "{% if m.tools %}<|tool|>{{ m.tools }}<|/tool|>{% endif %}</s>{% endfor %}assistant: "
        "{# <|tool_call|><|/tool_call|> #}"
    ),
    "no end after calls": (
        "{{ tools | tojson }}{% for m in messages %}<|start|>{{ m.content }}{% if m.tool_calls %}"
        + _each_call("Action: " + _PARAMETERS) + "{% else %}<|end|>{% endif %}{% endfor %}<|start|>"
    ),
}  # fmt: skip

_IM_END, _END_OF_SENTENCE = "<|im_end|>", "<｜end▁of▁sentence｜>"
_REAL = {
    "GLM-4.6": ("\n<tool_call>", "xml"),
    "GLM-4.7-Flash": ("<tool_call>", "xml"),
    "Mistral-Small-3.2-24B-Instruct-2506": ("[TOOL_CALLS]", "json"),
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": ("<tool_call>", "xml", _IM_END),
    "Qwen-Qwen2.5-7B-Instruct": ("<tool_call>", "json", _IM_END),
    "Qwen-Qwen3-0.6B": ("<tool_call>", "json", _IM_END),
    "Qwen3-Coder": ("<tool_call>", "xml", _IM_END),
    "Qwen3.5-4B": ("<tool_call>", "xml", _IM_END),
    "deepseek-ai-DeepSeek-V3.1": ("<｜tool▁calls▁begin｜>", "json", _END_OF_SENTENCE),
    "deepseek-ai-DeepSeek-V3.2": ("\n\n<｜DSML｜", "xml", _END_OF_SENTENCE),
    "deepseek-ai-DeepSeek-V4": ("\n\n<｜DSML｜", "xml", _END_OF_SENTENCE),
    "google-gemma-4-31B-it": ("<|tool_call>", "gemma", "<turn|>"),
    "meta-llama-Llama-3.3-70B-Instruct": ('{"name"', "json", "<|eot_id|>", False),
    "mistralai-Ministral-3-14B-Reasoning-2512": ("[TOOL_CALLS]", "json"),
    "moonshotai-Kimi-K2": ("<|tool_calls_section_begin|>", "json", _IM_END),
    "openai-gpt-oss-120b": (" to=", "harmony", "<|call|>", False),
}
FAMILIES = OWN | {name: Family(REAL[name], *rest) for name, rest in _REAL.items() if name in REAL}
FAMILIES |= {name: Family(template, "", "json") for name, template in _UNSHOWN.items()}


def real(name):
    reason = "WAKEFUL_TEST_TEMPLATES names no folder with this template"
    return pytest.param(name, marks=pytest.mark.skipif(name not in REAL, reason=reason))


NAMES = [*OWN, *map(real, _REAL)]
