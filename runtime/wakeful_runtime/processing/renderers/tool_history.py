"""Rewrites a chat with tools in it for a template that cannot show it as it is."""

import hashlib
import json
from collections.abc import Iterator
from itertools import groupby

from wakeful_api.contract.chat import ChatMessage, Tool
from wakeful_runtime.processing.renderers.content import Content, join_contents
from wakeful_runtime.processing.tool_parsers.formats import FALLBACK

_INSTRUCTIONS = (
    "You can call the functions below. To call one, answer with only"
    ' %s{"name": "the function\'s name", "arguments": {the arguments}}, and its result will be'
    " given to you. If you have the result, or need no function, answer in plain words."
)
# Their order counts: with a call last, a small model calls whatever it is asked.
_EXAMPLES = {
    "What time is it in Lima?": '{"name": "get_time", "arguments": {"city": "Lima"}}',
    "Who wrote Hamlet?": "Shakespeare wrote Hamlet.",
    "Find my order 12.": '{"name": "find_order", "arguments": {"id": 12}}',
    "Hi": "Hello!",
}
_BEFORE_EXAMPLES = "The first exchanges are only examples, with other functions."
# With the tool's name in these, or a vaguer request, a small model makes the same call again.
_BEFORE_RESULT, _AFTER_RESULTS = "The result is: ", "Now answer my question in plain words."


def with_tool_names(messages: list[ChatMessage]) -> list[ChatMessage]:
    """Clients name the call that a result answers, and some templates want the tool."""
    names: dict[str | None, str] = {}
    named = []
    for message in messages:
        names |= {call.id: call.name for call in message.tool_calls}
        name = names.get(message.tool_call_id)
        named.append(message.model_copy(update={"name": name}) if name else message)
    return named


def one_call_a_turn(messages: list[ChatMessage]) -> list[ChatMessage]:
    """Each call is followed by its result."""
    rewritten: list[ChatMessage] = []
    pending: list[ChatMessage] = []
    for message in messages:
        if message.role == "tool" and pending:
            ids = [each.tool_calls[0].id for each in pending]
            at = ids.index(message.tool_call_id) if message.tool_call_id in ids else 0
            rewritten += [pending.pop(at), message]
            continue
        rewritten += pending
        pending = [
            message.model_copy(update={"tool_calls": [call]} | ({"content": ""} if at else {}))
            for at, call in enumerate(message.tool_calls)
        ]
        rewritten += [] if pending else [message]
    return rewritten + pending


def short_id(call_id: str) -> str:
    if len(call_id) == 9 and call_id.isalnum():
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]


def in_plain_words(messages: list[ChatMessage]) -> list[ChatMessage]:
    """Calls become the assistant's words, and results the user's. The roles still alternate."""
    messages = _in_order_of_calls(messages)
    rewritten: list[ChatMessage] = []
    for is_asked, run in groupby(messages, lambda message: message.role in ("user", "tool")):
        group = list(run)
        if is_asked and any(message.role == "tool" for message in group):
            contents = [*map(_result, group), _AFTER_RESULTS * (group[-1].role == "tool")]
            rewritten.append(ChatMessage(role="user", content=join_contents(contents, "\n")))
        else:
            rewritten += map(_request, group)
    return rewritten


def introduce(
    messages: list[ChatMessage],
    tools: list[Tool],
    instructions: str | None,
    opener: str,
    *,
    takes_system: bool,
    with_examples: bool,
) -> list[ChatMessage]:
    listed = (
        json.dumps(tool.model_dump(exclude={"is_strict"}, exclude_none=True), ensure_ascii=False)
        for tool in tools
    )
    words = "\n".join([instructions or _INSTRUCTIONS % opener, *listed])
    if with_examples and not instructions:
        words += f"\n{_BEFORE_EXAMPLES}"
        at = int(messages[0].role == "system")
        messages = [*messages[:at], *_examples(opener), *messages[at:]]
    first, *rest = messages
    if first.role == "system":
        content = join_contents([first.content, words], "\n\n")
    elif takes_system:
        return [ChatMessage(role="system", content=words), *messages]
    else:
        content = join_contents([words, first.content], "\n\n")
    return [first.model_copy(update={"content": content}), *rest]


def _examples(opener: str) -> Iterator[ChatMessage]:
    for question, answer in _EXAMPLES.items():
        is_call = answer.startswith(FALLBACK.before_name)
        yield ChatMessage(role="user", content=question)
        yield ChatMessage(role="assistant", content=opener + answer if is_call else answer)


def _in_order_of_calls(messages: list[ChatMessage]) -> list[ChatMessage]:
    """Their order is then all that says which result is whose."""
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


def _request(message: ChatMessage) -> ChatMessage:
    if not message.tool_calls:
        return message
    calls = FALLBACK.before_name + FALLBACK.before_next_name.join(
        f"{call.name}{FALLBACK.before_arguments}{call.arguments or '{}'}{FALLBACK.after_arguments}"
        for call in message.tool_calls
    )
    return ChatMessage(role=message.role, content=join_contents([message.content, calls], "\n"))


def _result(message: ChatMessage) -> Content:
    is_result = message.role == "tool"
    return join_contents([_BEFORE_RESULT, message.content]) if is_result else message.content
