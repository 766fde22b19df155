"""Rewrites a chat's earlier tool calls and results for a template that cannot render them."""

import hashlib
from itertools import groupby

from wakeful_api.contract.chat import ChatMessage
from wakeful_runtime.processing.renderers.content import Content, join_contents
from wakeful_runtime.processing.tool_parsers.formats import FALLBACK

# If these name the tool, or ask more vaguely, a small model makes the same call again.
_BEFORE_RESULT, _AFTER_RESULTS = "The result is: ", "Now answer my question in plain words."


def with_tool_names(messages: list[ChatMessage]) -> list[ChatMessage]:
    """Clients give a result only its call's id, but some templates need the tool's name."""
    names: dict[str | None, str] = {}
    named = []
    for message in messages:
        names |= {call.id: call.name for call in message.tool_calls}
        name = names.get(message.tool_call_id)
        named.append(message.model_copy(update={"name": name}) if name else message)
    return named


def one_call_per_turn(messages: list[ChatMessage]) -> list[ChatMessage]:
    """Splits parallel calls into one turn each, followed by that call's result."""
    rewritten: list[ChatMessage] = []
    pending: list[ChatMessage] = []
    for message in messages:
        if message.role == "tool" and pending:
            ids = [each.tool_calls[0].id for each in pending]
            index = ids.index(message.tool_call_id) if message.tool_call_id in ids else 0
            rewritten += [pending.pop(index), message]
            continue
        rewritten += pending
        pending = [
            message.model_copy(update={"tool_calls": [call]} | ({"content": ""} if index else {}))
            for index, call in enumerate(message.tool_calls)
        ]
        rewritten += [] if pending else [message]
    return rewritten + pending


def short_id(call_id: str) -> str:
    if len(call_id) == 9 and call_id.isalnum():
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]


def as_plain_text(messages: list[ChatMessage]) -> list[ChatMessage]:
    """Turns calls into assistant text and results into user text. The roles still alternate."""
    messages = _in_order_of_calls(messages)
    rewritten: list[ChatMessage] = []
    for is_input, run in groupby(messages, lambda message: message.role in ("user", "tool")):
        group = list(run)
        if is_input and any(message.role == "tool" for message in group):
            contents = [*map(_result_as_text, group), _AFTER_RESULTS * (group[-1].role == "tool")]
            rewritten.append(ChatMessage(role="user", content=join_contents(contents, "\n")))
        else:
            rewritten += map(_calls_as_text, group)
    return rewritten


def _in_order_of_calls(messages: list[ChatMessage]) -> list[ChatMessage]:
    """In plain text, only their order shows which result belongs to which call."""
    ordered: list[ChatMessage] = []
    ranks: dict[str | None, int] = {}
    for is_result, run in groupby(messages, lambda message: message.role == "tool"):
        group = list(run)
        if is_result:
            group.sort(key=lambda message: ranks.get(message.tool_call_id, len(ranks)))
        else:
            ranks.clear()
            ranks.update({call.id: rank for rank, call in enumerate(group[-1].tool_calls)})
        ordered += group
    return ordered


def _calls_as_text(message: ChatMessage) -> ChatMessage:
    if not message.tool_calls:
        return message
    calls = FALLBACK.before_name + FALLBACK.before_next_name.join(
        f"{call.name}{FALLBACK.before_arguments}{call.arguments or '{}'}{FALLBACK.after_arguments}"
        for call in message.tool_calls
    )
    return ChatMessage(role=message.role, content=join_contents([message.content, calls], "\n"))


def _result_as_text(message: ChatMessage) -> Content:
    is_result = message.role == "tool"
    return join_contents([_BEFORE_RESULT, message.content]) if is_result else message.content
