"""How models write their calls and their thoughts.

One description serves three ends: it recognises a template, the grammar holds the model to it
letter by letter, and so the reader needs no guesswork.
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
    may_be_bare: bool = False
    """An answer that is only calls may lack the opener."""
    has_short_ids: bool = False
    """The template refuses any id but nine letters and digits."""


_NAME, _ARGUMENTS = '{"name": "', '", "arguments": '

QWEN = ToolCallFormat(
    "<tool_call>", f"\n{_NAME}", _ARGUMENTS, "}\n</tool_call>", f"\n<tool_call>\n{_NAME}"
)
LLAMA = ToolCallFormat(
    "<|python_tag|>", _NAME, '", "parameters": ', "}", f"; {_NAME}", may_be_bare=True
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
FALLBACK = ToolCallFormat("<tool_call>", _NAME, _ARGUMENTS, "}", f"\n{_NAME}", may_be_bare=True)
"""Taught in the prompt to a model that has none of its own."""


@dataclass(frozen=True, slots=True)
class ToolSchema:
    name: str
    schema: str
    is_strict: bool

    @property
    def spelling(self) -> str:
        return json.dumps(self.name, ensure_ascii=False)[1:-1]


@dataclass(frozen=True, slots=True)
class AllowedCalls:
    """Those that one answer may make."""

    syntax: ToolCallFormat
    functions: tuple[ToolSchema, ...]
    is_required: bool
    is_parallel: bool


@dataclass(frozen=True, slots=True)
class ReasoningFormat:
    opener: str
    closer: str
    has_begun: bool = False
    """The prompt has written the opener."""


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
"""A vocabulary may have these as tokens without calling them special."""


def split_at_tags(text: str, tokens: Container[str]) -> list[str]:
    """Sets apart those of the tags in it that are among the `tokens`."""
    parts, start = [], 0
    for tag in re.finditer(r"<[^<>]+>|\[[A-Z_/]+\]", text):
        if tag[0] in tokens:
            parts += [text[start : tag.start()], tag[0]]
            start = tag.end()
    return [part for part in [*parts, text[start:]] if part]
