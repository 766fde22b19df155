"""The items of a response's `input`, as a chat's messages."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Tag

from wakeful_api.contract.chat import ChatMessage, ToolCall
from wakeful_api.dialects.body import Body
from wakeful_api.dialects.openai.messages import Arguments, Content


class MessageItem(Body):
    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class CallItem(Body):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: Arguments = "{}"


class ResultItem(Body):
    type: Literal["function_call_output"]
    call_id: str
    output: Content


class ReasoningItem(Body):
    type: Literal["reasoning"]
    content: Content = ""
    summary: Content = ""


def _tag(item: Any) -> str:
    return f"<{item.get('type') or 'message'}>" if isinstance(item, dict) else "<message>"


Item = Annotated[
    Annotated[MessageItem, Tag("<message>")]
    | Annotated[CallItem, Tag("<function_call>")]
    | Annotated[ResultItem, Tag("<function_call_output>")]
    | Annotated[ReasoningItem, Tag("<reasoning>")],
    Discriminator(
        _tag,
        custom_error_type="item_type",
        custom_error_message=(
            "an item's type is message, function_call, function_call_output or reasoning. "
            "This server stores nothing, so it cannot look up a reference"
        ),
    ),
]


def to_messages(items: Sequence[Item]) -> list[ChatMessage]:
    """The reasoning, text and calls of one turn are items in a row, and become one message."""
    messages: list[ChatMessage] = []
    for item in items:
        message = _to_message(item)
        last = messages[-1] if messages else None
        if last and last.role == message.role == "assistant" and _continues(last, message):
            last.tool_calls.extend(message.tool_calls)
            messages[-1] = last.model_copy(update={"content": last.content or message.content})
        else:
            messages.append(message)
    return messages


def _continues(last: ChatMessage, message: ChatMessage) -> bool:
    return message.reasoning is None and not (last.content and message.content)


def _to_message(item: Item) -> ChatMessage:
    match item:
        case MessageItem():
            role = "system" if item.role == "developer" else item.role
            return ChatMessage(role=role, content=item.content)
        case CallItem():
            call = ToolCall(id=item.call_id, name=item.name, arguments=item.arguments)
            return ChatMessage(role="assistant", tool_calls=[call])
        case ResultItem():
            return ChatMessage(role="tool", content=item.output, tool_call_id=item.call_id)
        case ReasoningItem():
            text = item.content or item.summary
            return ChatMessage(role="assistant", reasoning=text if isinstance(text, str) else "")
