"""The kinds of tool that a chat offers, and the calls of its custom tools.

Cursor sends a chat's tools flat, as a response has them. It takes only function calls back, so a
flat custom tool's call is a function call whose `arguments` are the free text.
"""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import Discriminator, Tag, model_validator

from wakeful_api.contract.chat import ChatMessage, ToolCall
from wakeful_api.contract.generation import ToolCallDelta
from wakeful_api.dialects.body import Body, Json
from wakeful_api.dialects.openai.custom_tools.reader import CustomInputReader
from wakeful_api.dialects.openai.custom_tools.tool import CustomToolBody, as_arguments
from wakeful_api.dialects.openai.tools import Function, FunctionToolBody


class FunctionTool(FunctionToolBody):
    function: Function

    @model_validator(mode="before")
    @classmethod
    def _read_flat(cls, fields: Any) -> Any:
        is_flat = isinstance(fields, dict) and "name" in fields and "function" not in fields
        return fields | {"function": fields} if is_flat else fields


class CustomTool(Body):
    custom: CustomToolBody
    is_flat: bool = False

    @model_validator(mode="before")
    @classmethod
    def _read_flat(cls, fields: Any) -> Any:
        is_flat = fields.get("custom") is None
        return {"custom": fields if is_flat else fields["custom"], "is_flat": is_flat}

    @property
    def function(self) -> Function:
        return self.custom.to_function()


def _tag(tool: Any) -> str:
    return "<custom>" if isinstance(tool, dict) and tool.get("type") == "custom" else "<function>"


ChatTool = Annotated[
    Annotated[FunctionTool, Tag("<function>")] | Annotated[CustomTool, Tag("<custom>")],
    Discriminator(_tag),
]


def with_free_text_as_arguments(
    messages: list[ChatMessage], tools: Sequence[ChatTool]
) -> list[ChatMessage]:
    """Gives the earlier calls of flat custom tools the form in which the model wrote them."""
    names = {name for name, tool in _custom_by_name(tools).items() if tool.is_flat}

    def rewritten(call: ToolCall) -> ToolCall:
        is_text = call.name in names and not call.arguments.startswith('{"input":')
        update = {"arguments": as_arguments(call.arguments)}
        return call.model_copy(update=update) if is_text else call

    return [
        it.model_copy(update={"tool_calls": list(map(rewritten, it.tool_calls))})
        if names and it.tool_calls
        else it
        for it in messages
    ]


def _custom_by_name(tools: Sequence[ChatTool]) -> dict[str, CustomTool]:
    last = {it.custom.name if isinstance(it, CustomTool) else it.function.name: it for it in tools}
    return {name: tool for name, tool in last.items() if isinstance(tool, CustomTool)}


class CallWriter:
    """Writes the entries of `tool_calls` for one choice, whole or as deltas."""

    def __init__(self, tools: Sequence[ChatTool]) -> None:
        self._custom = _custom_by_name(tools)
        self._open: dict[int, tuple[CustomTool, CustomInputReader]] = {}

    def whole(self, call: ToolCall) -> Json:
        if not (tool := self._custom.get(call.name)):
            return _entry(call, None, call.arguments)
        reader = CustomInputReader()
        return _entry(call, tool, reader.add(call.arguments) + reader.finish())

    def delta(self, call: ToolCallDelta) -> Json:
        if call.name in self._custom:
            self._open[call.index] = self._custom[call.name], CustomInputReader()
        tool, reader = self._open.get(call.index, (None, None))
        text = reader.add(call.arguments) if reader else call.arguments
        return {"index": call.index} | _entry(call, tool, text)

    def last_deltas(self) -> Iterator[Json]:
        for index, (tool, reader) in self._open.items():
            if text := reader.finish():
                yield {"index": index} | _entry(ToolCallDelta(index=index), tool, text)


def _entry(call: ToolCall | ToolCallDelta, tool: CustomTool | None, text: str) -> Json:
    kind, key = ("custom", "input") if tool and not tool.is_flat else ("function", "arguments")
    head = {"id": call.id, "type": kind} if call.id or isinstance(call, ToolCall) else {}
    named = {"name": call.name} if call.name else {}
    return head | {kind: named | {key: text}} | (call.extras or {})
