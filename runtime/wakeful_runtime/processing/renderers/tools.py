"""Checks a request's tools, and says which calls its answer may make."""

import json
from collections import Counter
from typing import Any, NoReturn

from wakeful_api.contract.chat import Tool, Toolbox
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.limits import Limits
from wakeful_runtime.processing.tool_parsers.formats import AllowedCalls, ToolCallFormat, ToolSchema

_LONGEST_NAME = 256


def usable(toolbox: Toolbox | None, limits: Limits) -> Toolbox | None:
    """None if no call can be made."""
    if toolbox is None:
        return None
    if (count := len(toolbox.tools)) > limits.max_tools:
        _refuse(
            f"There are {count} tools, over the limit of {limits.max_tools} (WAKEFUL_MAX_TOOLS)."
        )
    names = Counter(tool.name for tool in toolbox.tools)
    for name, uses in names.items():
        if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
            _refuse(f"A tool's name must have 1 to {_LONGEST_NAME} printable characters.")
        if uses > 1:
            _refuse(f"There are {uses} tools named {name}.")
    if toolbox.only is not None and toolbox.only not in names:
        _refuse(f"The tool that is chosen, {toolbox.only[:_LONGEST_NAME]!r}, is not among them.")
    if toolbox.choice == "required" and not names:
        _refuse("A call is required, but there are no tools.")
    return toolbox if names and toolbox.choice != "none" else None


def callable_tools(toolbox: Toolbox) -> list[Tool]:
    return [tool for tool in toolbox.tools if toolbox.only in (None, tool.name)]


def calls_of(toolbox: Toolbox, syntax: ToolCallFormat) -> AllowedCalls:
    functions = (
        ToolSchema(tool.name, json.dumps(tool.parameters or {}, ensure_ascii=False), tool.is_strict)
        for tool in callable_tools(toolbox)
    )
    is_required = toolbox.choice == "required"
    # OpenAI answers a named choice with exactly one call.
    is_parallel = toolbox.is_parallel and not (is_required and toolbox.only)
    return AllowedCalls(syntax, tuple(functions), is_required, is_parallel)


def described(toolbox: Toolbox) -> list[dict[str, Any]]:
    """As templates expect them."""
    return [
        {
            "type": "function",
            "function": {
                "name": tool.name,
                "description": tool.description or "",
                "parameters": tool.parameters or {"type": "object", "properties": {}},
            },
        }
        for tool in toolbox.tools
    ]


def _refuse(message: str) -> NoReturn:
    raise RequestError(ErrorCode.INVALID_REQUEST, message, field="toolbox")
