"""Chat templates to test with: small ones with one habit each, and real ones where they are."""

import os
import re
from pathlib import Path

import pytest

from tests.runtime.processing.helpers import with_tokens, write_tokenizer
from tests.runtime.processing.tool_models import LLAMA, NEW_MISTRAL, QWEN

_BESIDE_THE_CHECKOUT = Path(__file__).parents[5] / "shared/templates"
REAL_FOLDER = Path(os.environ.get("WAKEFUL_TEST_TEMPLATES", _BESIDE_THE_CHECKOUT))

_TOOLS = "{% if tools %}{{ tools | tojson }}<|end|>{% endif %}"
_CALLS = (
    "{% for c in m.tool_calls %}<tool_call>\n{{ c.function | tojson }}\n</tool_call>{% endfor %}"
)
_OPEN = "{% if add_generation_prompt %}<|assistant|>{% endif %}"


def _template(*, before=_TOOLS, check="", turn="{{ m.content }}" + _CALLS, loop="messages"):
    body = "{% for m in " + loop + " %}" + check + "<|{{ m.role }}|>" + turn + "<|end|>{% endfor %}"
    return before + body + _OPEN


def _refusal(condition):
    return "{% if " + condition + " %}{{ raise_exception('Refused') }}{% endif %}"


OWN = {
    "takes anything": _template(),
    "drops reasoning": QWEN,
    "one call a turn": LLAMA,
    "short ids": NEW_MISTRAL,
    "no system, strict turns": _template(
        before="",
        check=_refusal("m.role != ['user', 'assistant'][loop.index0 % 2]"),
        turn="{{ m.content }}",
    ),
    "strict turns around calls": _template(
        before=_TOOLS + "{% set ns = namespace(n=0) %}",
        check="{% if m.role != 'tool' and not m.tool_calls and (m.role != 'system' or not"
        " loop.first) %}"
        + _refusal("m.role != ['user', 'assistant'][ns.n % 2] or not m.content")
        + "{% set ns.n = ns.n + 1 %}{% endif %}",
        turn="{% if m.tool_calls %}" + _CALLS + "{% else %}{{ m.content }}{% endif %}",
    ),
    "needs a question": _template(
        before=_TOOLS + _refusal("'user' not in messages | map(attribute='role')"),
        check=_refusal("m.role == 'system' and not loop.first"),
    ),
    "drops later system messages": _template(
        loop="messages if m.role != 'system' or m is sameas messages[0]"
    ),
    "arguments one by one": _template(
        turn="{{ m.content }}{% for c in m.tool_calls %}<tool_call>\n<function={{ c.function.name"
        " }}>\n{% for k, v in c.function.arguments.items() %}<parameter={{ k }}>\n{{ v }}\n"
        "</parameter>\n{% endfor %}</function>\n</tool_call>{% endfor %}"
    ),
    "only parts": _template(turn="{% for p in m.content %}{{ p.text }}{% endfor %}" + _CALLS),
    "reasons": _template(
        turn="{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}</think>{% endif %}"
        "{{ m.content }}" + _CALLS
    ),
}
REAL = {path.stem: path.read_text() for path in sorted(REAL_FOLDER.glob("*.jinja"))}
SOURCES = OWN | REAL
_ABSENT = pytest.mark.skip(reason="WAKEFUL_TEST_TEMPLATES names no folder of real templates")
REAL_NAMES = list(REAL) or [pytest.param("real", marks=_ABSENT)]
NAMES = [*OWN, *REAL_NAMES]

_CONTROL = re.compile(r"<[|｜][^<>\s{}']+>|<\w+\|>|<\w+_of_turn>|\[/?[A-Z_]{4,}\]")
_ROLES = ["<|system|>", "<|user|>", "<|assistant|>", "<|tool|>"]


def write_model(folder, source, **config):
    """Writes a tokenizer that has the template's markers as tokens."""
    special = dict.fromkeys([*_CONTROL.findall(source), *_ROLES])
    tags = [tag for tag in ("<think>", "</think>", "<tool_call>", "</tool_call>") if tag in source]
    make = with_tokens(special=special, ordinary=tags)
    return write_tokenizer(folder, make, chat_template=source, **config)
