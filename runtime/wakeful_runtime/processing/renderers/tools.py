"""Validates a request's tools, and describes them for the template, the prompt and the grammar."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NoReturn

from wakeful_api.contract.chat import ChatMessage, Tool, Toolbox
from wakeful_api.contract.errors import invalid_request
from wakeful_api.contract.limits import Limits
from wakeful_runtime.processing.renderers.content import join_contents
from wakeful_runtime.processing.tool_parsers import formats
from wakeful_runtime.processing.tool_parsers.known import FALLBACK

_MAX_NAME_LENGTH = 256
_DESCRIBED_FIELDS = {"name", "description", "parameters"}
_INSTRUCTIONS = (
    "You can call the functions below. To call one, answer with only"
    " %s, and its result will be"
    " given to you. If you have the result, or need no function, answer in plain words."
)
EXAMPLE_CALL = ("the function's name", "{the arguments}")
"""Shows a format of calls, in the instructions."""
# The order matters: if the last example is a call, a small model calls whatever it is asked.
_EXAMPLES = {
    "What time is it in Lima?": '{"name": "get_time", "arguments": {"city": "Lima"}}',
    "Who wrote Hamlet?": "Shakespeare wrote Hamlet.",
    "Find my order 12.": '{"name": "find_order", "arguments": {"id": 12}}',
    "Hi": "Hello!",
}
_BEFORE_EXAMPLES = "The first exchanges are only examples, with other functions."


def validate_toolbox(toolbox: Toolbox | None, limits: Limits) -> Toolbox | None:
    """Returns the toolbox, or None if it allows no call."""
    if toolbox is None:
        return None
    if (count := len(toolbox.tools)) > (limit := limits.max_tools):
        _refuse(f"There are {count} tools, over the limit of {limit} (WAKEFUL_MAX_TOOLS).")
    names = Counter(tool.name for tool in toolbox.tools)
    for name, uses in names.items():
        if not 0 < len(name) <= _MAX_NAME_LENGTH or not name.isprintable():
            _refuse(f"A tool's name must have 1 to {_MAX_NAME_LENGTH} printable characters.")
        if uses > 1:
            _refuse(f"There are {uses} tools named {name}.")
    if toolbox.only is not None and toolbox.only not in names:
        _refuse(f"The tool that is chosen, {toolbox.only[:_MAX_NAME_LENGTH]!r}, is not among them.")
    if toolbox.choice == "required" and not names:
        _refuse("A call is required, but there are no tools.")
    return toolbox if names and toolbox.choice != "none" else None


def allowed_calls(toolbox: Toolbox, call_format: formats.ToolCallFormat) -> formats.AllowedCalls:
    tools = tuple(
        formats.ToolSchema(x.name, json.dumps(x.parameters or {}, ensure_ascii=False), x.is_strict)
        for x in _callable_tools(toolbox)
    )
    is_required = toolbox.choice == "required"
    # OpenAI answers a named choice with exactly one call.
    is_parallel = toolbox.is_parallel and not (is_required and toolbox.only)
    return formats.AllowedCalls(call_format, tools, is_required, is_parallel)


def for_template(toolbox: Toolbox) -> list[dict[str, Any]]:
    """Returns the value of a chat template's `tools` variable."""
    no_parameters = {"type": "object", "properties": {}}
    return [
        {
            "type": "function",
            "function": {
                "name": tool.name,
                "description": tool.description or "",
                "parameters": tool.parameters or no_parameters,
            },
        }
        for tool in _described(toolbox.tools)
    ]


def with_tool_prompt(
    messages: list[ChatMessage],
    toolbox: Toolbox,
    *,
    example: str,
    with_examples: bool,
) -> list[ChatMessage]:
    """Teaches the tools to a model whose template lists none. `example` is a call, written out."""
    listed = (
        json.dumps(
            tool.model_dump(include=_DESCRIBED_FIELDS, exclude_none=True), ensure_ascii=False
        )
        for tool in _described(_callable_tools(toolbox))
    )
    prompt = "\n".join([toolbox.instructions or _INSTRUCTIONS % example, *listed])
    if with_examples and not toolbox.instructions:
        prompt += f"\n{_BEFORE_EXAMPLES}"
        start = int(messages[0].role == "system")
        messages = [
            *messages[:start],
            *_examples(example.partition(FALLBACK.before_name)[0]),
            *messages[start:],
        ]
    first, *rest = messages
    if first.role != "system":
        return [ChatMessage(role="system", content=prompt), *messages]
    content = join_contents([first.content, prompt], "\n\n")
    return [first.model_copy(update={"content": content}), *rest]


def _examples(opener: str) -> Iterator[ChatMessage]:
    for question, answer in _EXAMPLES.items():
        is_call = answer.startswith(FALLBACK.before_name)
        yield ChatMessage(role="user", content=question)
        yield ChatMessage(role="assistant", content=opener + answer if is_call else answer)


def _callable_tools(toolbox: Toolbox) -> list[Tool]:
    return [tool for tool in toolbox.tools if toolbox.only in (None, tool.name)]


def _described(tools: list[Tool]) -> list[Tool]:
    """A message describes a deferred tool, so listing it too would only change the prefix."""
    return [tool for tool in tools if not tool.is_deferred] or tools


def _refuse(message: str) -> NoReturn:
    raise invalid_request(message, "toolbox")
