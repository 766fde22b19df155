"""Rewrites a chat's earlier tool calls and results into a form that its template can render."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import count, groupby

from wakeful_api.contract.chat import ChatMessage, ToolCall
from wakeful_runtime.processing.renderers.content import Content, join_contents
from wakeful_runtime.processing.tool_parsers.known import FALLBACK

# If these name the tool, or ask more vaguely, a small model makes the same call again.
_BEFORE_RESULT, _AFTER_RESULTS = "The result is: ", "Now answer my question in plain words."
_NO_RESULT = "(This call returned no result.)"
_BEFORE_ORPHAN = "The result of an earlier tool call is: "


def with_paired_results(messages: list[ChatMessage], *, may_end_open: bool) -> list[ChatMessage]:
    """Follows each turn's calls with one result for each, in order and with the tool's name.

    Many templates pair them by position alone. A result whose call is gone, as happens when a
    client trims its history, becomes a user's message. `may_end_open` leaves the calls of the very
    last message without results.
    """
    paired: list[ChatMessage] = []
    # The places in `paired` that await a result, by call id. Some clients reuse ids in each turn.
    awaited: dict[str | None, deque[int]] = {}
    for at, message in enumerate(messages, start=1):
        if message.role != "tool":
            paired.append(message)
            places = defaultdict[str | None, deque[int]](deque)
            for call in () if may_end_open and at == len(messages) else message.tool_calls:
                places[call.id].append(len(paired))
                paired.append(_result(call))
            awaited |= places
        elif free := awaited.get(message.tool_call_id):
            place = free.popleft()
            paired[place] = paired[place].model_copy(update={"content": message.content})
        else:
            content = join_contents([_BEFORE_ORPHAN, message.content])
            paired.append(ChatMessage(role="user", content=content))
    return paired


def _result(call: ToolCall) -> ChatMessage:
    return ChatMessage(role="tool", content=_NO_RESULT, name=call.name, tool_call_id=call.id)


def one_call_per_turn(paired: list[ChatMessage]) -> list[ChatMessage]:
    """Splits parallel calls into one turn each, followed by that call's result."""
    rewritten: list[ChatMessage] = []
    pending: deque[ChatMessage] = deque()
    for message in paired:
        if message.role == "tool":
            rewritten += [pending.popleft(), message]
        elif message.tool_calls:
            first, *rest = message.tool_calls
            pending.append(message.model_copy(update={"tool_calls": [first]}))
            pending += (ChatMessage(role="assistant", tool_calls=[call]) for call in rest)
        else:
            rewritten.append(message)
    return [*rewritten, *pending]


def with_ids(paired: list[ChatMessage], id_of: Callable[[ToolCall, int], str]) -> list[ChatMessage]:
    """`id_of` is given each call, and how many came before it."""
    rewritten, numbers, ids = [], count(), deque[str]()
    for message in paired:
        if message.role == "tool":
            message = message.model_copy(update={"tool_call_id": ids.popleft()})
        elif old := message.tool_calls:
            calls = [call.model_copy(update={"id": id_of(call, next(numbers))}) for call in old]
            ids += (call.id for call in calls)
            message = message.model_copy(update={"tool_calls": calls})
        rewritten.append(message)
    return rewritten


def short_id(call: ToolCall, _number: int) -> str:
    if len(call.id) == 9 and call.id.isalnum():
        return call.id
    return hashlib.sha256(call.id.encode(errors="replace")).hexdigest()[:9]


def id_with_name(call: ToolCall, number: int) -> str:
    return f"functions.{call.name}:{number}"


def as_plain_text(paired: list[ChatMessage]) -> list[ChatMessage]:
    """Turns calls into assistant text and results into user text. The roles still alternate."""
    rewritten: list[ChatMessage] = []
    for is_input, run in groupby(paired, lambda message: message.role in ("user", "tool")):
        group = list(run)
        if is_input and any(message.role == "tool" for message in group):
            contents = [*map(_result_as_text, group), _AFTER_RESULTS * (group[-1].role == "tool")]
            rewritten.append(ChatMessage(role="user", content=join_contents(contents, "\n")))
        else:
            rewritten += map(_calls_as_text, group)
    return rewritten


def _calls_as_text(message: ChatMessage) -> ChatMessage:
    if not message.tool_calls:
        return message
    calls = FALLBACK.write((call.name, call.arguments) for call in message.tool_calls)
    return ChatMessage(role=message.role, content=join_contents([message.content, calls], "\n"))


def _result_as_text(message: ChatMessage) -> Content:
    is_result = message.role == "tool"
    return join_contents([_BEFORE_RESULT, message.content]) if is_result else message.content
