"""The formats in which models write tool calls and reasoning, described as data.

A format is recognised in the chat template and enforced by a grammar, character by character. The
parser can therefore rely on it exactly.
"""

import json
import re
from collections.abc import Container
from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class ToolCallFormat:
    """The text around a call's name and its JSON arguments, in the order of writing."""

    opener: str
    before_name: str
    before_arguments: str
    after_arguments: str
    before_next_name: str
    closer: str = ""
    opener_is_optional: bool = False
    """Whether an answer that consists only of calls may omit the opener."""
    has_short_ids: bool = False
    """Whether the template accepts only call ids of nine letters and digits."""


_NAME, _ARGUMENTS = '{"name": "', '", "arguments": '

QWEN = ToolCallFormat(
    "<tool_call>", f"\n{_NAME}", _ARGUMENTS, "}\n</tool_call>", f"\n<tool_call>\n{_NAME}"
)
LLAMA = ToolCallFormat(
    "<|python_tag|>", _NAME, '", "parameters": ', "}", f"; {_NAME}", opener_is_optional=True
)
MISTRAL = ToolCallFormat(
    "[TOOL_CALLS]", f"[{_NAME}", _ARGUMENTS, "}", f", {_NAME}", "]", has_short_ids=True
)
NATIVE_FORMATS = (
    QWEN,
    MISTRAL,
    replace(MISTRAL, before_name=f" [{_NAME}"),
    ToolCallFormat("[TOOL_CALLS]", "", "[ARGS]", "", "[TOOL_CALLS]", has_short_ids=True),
    LLAMA,
)
FALLBACK = ToolCallFormat(
    "<tool_call>", _NAME, _ARGUMENTS, "}", f"\n{_NAME}", opener_is_optional=True
)
"""The format that the prompt teaches to a model that has none of its own."""


@dataclass(frozen=True, slots=True)
class ToolSchema:
    name: str
    schema: str
    is_strict: bool

    @property
    def json_name(self) -> str:
        return json.dumps(self.name, ensure_ascii=False)[1:-1]


@dataclass(frozen=True, slots=True)
class AllowedCalls:
    """The tool calls that one answer may make."""

    format: ToolCallFormat
    tools: tuple[ToolSchema, ...]
    is_required: bool
    is_parallel: bool


@dataclass(frozen=True, slots=True)
class ReasoningFormat:
    opener: str
    closer: str
    is_open: bool = False
    """Whether the prompt already ends inside the reasoning block."""


REASONING_FORMATS = (
    ReasoningFormat("<think>", "</think>"),
    ReasoningFormat("[THINK]", "[/THINK]"),
    ReasoningFormat("<seed:think>", "</seed:think>"),
    ReasoningFormat("<|channel>thought", "<channel|>"),
)
AFTER_REASONING = "\n\n"

TAGS = frozenset(
    [each.opener for each in NATIVE_FORMATS]
    + ["</tool_call>", "[ARGS]", "<|channel>"]
    + [tag for each in REASONING_FORMATS for tag in (each.opener, each.closer)]
)
"""A vocabulary may have these as tokens without marking them as special."""


def split_at_tags(text: str, tokens: Container[str]) -> list[str]:
    """Splits the text around each tag that is in `tokens`, and keeps the tags."""
    parts, start = [], 0
    for tag in re.finditer(r"<[^<>]+>|\[[A-Z_/]+\]", text):
        if tag[0] in tokens:
            parts += [text[start : tag.start()], tag[0]]
            start = tag.end()
    return [part for part in [*parts, text[start:]] if part]
