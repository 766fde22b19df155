"""The items of a request's `input`, and the chat messages that they become."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag, model_validator

from wakeful_api.contract.chat import ChatMessage, ToolCall
from wakeful_api.dialects import opaque_reasoning
from wakeful_api.dialects.body import Body, Json, report_ignored
from wakeful_api.dialects.openai.custom_tools.tool import as_arguments
from wakeful_api.dialects.openai.messages import Arguments, Content
from wakeful_api.dialects.openai.responses.tools import (
    SEARCH_NAME,
    Tools,
    flatten,
    function_name,
)
from wakeful_api.dialects.openai.thinking import ReasoningBody

NO_COMPACTION = (
    "this server does not compact conversations, and cannot read what OpenAI has compacted. "
    'Ask the model for a summary, or set truncation to "auto"'
)
_HOSTED_SUFFIXES = ("_call", "_call_output")
_HOSTED_PREFIXES = ("mcp_", "program", "current_time_reminder", "reasoning_deadline")


class BaseItem(Body):
    def to_message(self) -> ChatMessage | None:
        return None


class MessageItem(BaseItem):
    role: Literal["system", "developer", "user", "assistant"]
    content: Content
    is_refusal: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _note_refusal(cls, fields: Any) -> Any:
        match fields:
            case {"role": "assistant", "content": [{"type": "refusal"}]}:
                return fields | {"is_refusal": True}
        return fields

    def to_message(self) -> ChatMessage:
        role = "system" if self.role == "developer" else self.role
        return ChatMessage(role=role, content=self.content, is_refusal=self.is_refusal)


class AgentMessageItem(BaseItem):
    """What one of Codex's agents tells another."""

    content: Content

    def to_message(self) -> ChatMessage:
        return ChatMessage(role="user", content=self.content)


class _CallItem(BaseItem):
    call_id: str
    extra_content: Json | None = None
    """What an external API put on the call, and needs back."""

    def _call(self, name: str, arguments: str) -> ChatMessage:
        extras = {"extra_content": self.extra_content} if self.extra_content else None
        call = ToolCall(id=self.call_id, name=name, arguments=arguments, extras=extras)
        return ChatMessage(role="assistant", tool_calls=[call])


class CallItem(_CallItem):
    name: str
    namespace: str | None = None
    arguments: Arguments = "{}"

    def to_message(self) -> ChatMessage:
        return self._call(function_name(self.name, self.namespace), self.arguments)


class CustomCallItem(_CallItem):
    name: str
    namespace: str | None = None
    input: str = ""

    def to_message(self) -> ChatMessage:
        return self._call(function_name(self.name, self.namespace), as_arguments(self.input))


class SearchCallItem(_CallItem):
    arguments: Arguments = "{}"

    def to_message(self) -> ChatMessage:
        return self._call(SEARCH_NAME, self.arguments)


class ResultItem(BaseItem):
    call_id: str | None = None
    output: Content

    def to_message(self) -> ChatMessage:
        return ChatMessage(role="tool", content=self.output, tool_call_id=self.call_id)


class ToolsItem(BaseItem):
    """Offers more tools. If a search by the client found them, it is that search's result too."""

    tools: Tools
    call_id: str | None = None
    execution: str = "server"

    def to_message(self) -> ChatMessage | None:
        if self.execution != "client":
            return None
        names = ", ".join(each.name for each in flatten(self.tools))
        content = f"These tools can now be called: {names}" if names else "No tools were found."
        return ChatMessage(role="tool", content=content, tool_call_id=self.call_id)


class ReasoningItem(BaseItem):
    content: Content = ""
    summary: Content = ""
    encrypted_content: str = ""

    def to_message(self) -> ChatMessage | None:
        text = self.content or self.summary
        with suppress(ValueError):
            text = opaque_reasoning.decode(self.encrypted_content) or text
        is_text = text and isinstance(text, str)
        return ChatMessage(role="assistant", reasoning=text) if is_text else None


class Text(Body):
    format: Json = {"type": "text"}
    verbosity: str = "medium"


class Reasoning(ReasoningBody):
    summary: str | None = None
    """If set, a reasoning item has its whole text as its summary too."""
    generate_summary: str | None = None
    context: Literal["auto", "current_turn", "all_turns"] = "auto"
    """`current_turn` leaves out the reasoning before the last user message."""
    mode: Literal["standard"] = "standard"


class ConfigurationItem(BaseItem):
    """Changes settings for the rest of the conversation."""

    reasoning: Reasoning | None = None
    text: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_tools(cls, fields: Any) -> Any:
        if fields.get("tools"):
            raise ValueError("to change the tools, send them in the request's `tools`")
        return fields


class ReferenceItem(BaseItem):
    id: str


class HostedItem(BaseItem):
    """The call or the result of a hosted tool, which the model is not offered."""

    def to_message(self) -> None:
        report_ignored("an item of a hosted tool, such as web_search_call")


class CompactionItem(BaseItem):
    @model_validator(mode="before")
    @classmethod
    def _refuse(cls, fields: Any) -> Any:
        raise ValueError(NO_COMPACTION)


def item_type(item: Json) -> Any:
    """Messages and references may leave their type out."""
    is_reference = item.get("id") and item.get("role") is None and item.get("content") is None
    return item.get("type") or ("item_reference" if is_reference else "message")


def _tag(item: Any) -> str:
    match kind := str(item_type(item)) if isinstance(item, dict) else "message":
        case "function_call_output" | "custom_tool_call_output":
            return "<result>"
        case "additional_tools" | "tool_search_output":
            return "<tools>"
        case "tool_search_call" if item.get("execution") == "client":
            return "<search>"
        case "compaction" | "compaction_trigger" | "context_compaction":
            return "<compaction>"
        case "function_call" | "custom_tool_call":
            return f"<{kind}>"
    is_hosted = kind.endswith(_HOSTED_SUFFIXES) or kind.startswith(_HOSTED_PREFIXES)
    # An unknown item with a tool's name or result is a mistyped one, whose loss would matter.
    is_mistyped = kind.startswith(("function", "custom", "tool_call"))
    return "<hosted>" if is_hosted and not is_mistyped else f"<{kind}>"


Item = Annotated[
    Annotated[MessageItem, Tag("<message>")]
    | Annotated[AgentMessageItem, Tag("<agent_message>")]
    | Annotated[CallItem, Tag("<function_call>")]
    | Annotated[CustomCallItem, Tag("<custom_tool_call>")]
    | Annotated[SearchCallItem, Tag("<search>")]
    | Annotated[ResultItem, Tag("<result>")]
    | Annotated[ToolsItem, Tag("<tools>")]
    | Annotated[ReasoningItem, Tag("<reasoning>")]
    | Annotated[ConfigurationItem, Tag("<configuration_update>")]
    | Annotated[ReferenceItem, Tag("<item_reference>")]
    | Annotated[HostedItem, Tag("<hosted>")]
    | Annotated[CompactionItem, Tag("<compaction>")],
    Discriminator(
        _tag,
        custom_error_type="item_type",
        custom_error_message=(
            "the item's type is unknown. The usual ones are message, reasoning, function_call, "
            "function_call_output, custom_tool_call, custom_tool_call_output and item_reference"
        ),
    ),
]
Items = Annotated[list[Item], Field(fail_fast=True)]


def as_items(value: object) -> object:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


def to_messages(items: Iterable[BaseItem]) -> list[ChatMessage]:
    """The reasoning, text and calls of one turn are items in a row, and become one message."""
    messages: list[ChatMessage] = []
    for message in filter(None, (item.to_message() for item in items)):
        last = messages[-1] if messages else None
        if last and last.role == message.role == "assistant" and _continues(last, message):
            last.tool_calls.extend(message.tool_calls)
            if message.content:
                text = {"content": message.content, "is_refusal": message.is_refusal}
                messages[-1] = last.model_copy(update=text)
        else:
            messages.append(message)
    return messages


def _continues(last: ChatMessage, message: ChatMessage) -> bool:
    return message.reasoning is None and not (last.content and message.content)
