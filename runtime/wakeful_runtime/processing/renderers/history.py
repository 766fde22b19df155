"""Mends a chat's history to suit a template, without dropping any of its text.

OpenAI takes messages in almost any order, and clients rely on that. Most templates were written for
one system message and alternating turns, and raise or drop text when given anything else.

What the template takes is left as it is. A message is mended by what precedes it, and not by what
follows, so the prompt's prefix stays the same as a chat grows.
"""

from collections.abc import Iterator
from itertools import groupby, takewhile

from wakeful_api.contract.chat import ChatMessage
from wakeful_runtime.processing.renderers.content import join_contents
from wakeful_runtime.processing.renderers.template_traits import TemplateTraits

# These fill a turn that the template insists on, and say as little as they can.
_USER_FILLER = ChatMessage(role="user", content="Go ahead.")
_ASSISTANT_FILLER = ChatMessage(role="assistant", content="OK.")
_EMPTY = "(empty)"
_WITH_EMPTY_TURN = {
    "system": "empty-system user",
    "user": "user assistant empty-user",
    "assistant": "user empty-assistant user",
    "tool": "user call empty-tool",
}
_WITH_REPEATED_TURN = {
    "user": "user user assistant user",
    "assistant": "user assistant assistant user",
}


def mend(messages: list[ChatMessage], traits: TemplateTraits) -> list[ChatMessage]:
    """Each call must already be followed by its result: see `tool_history.with_paired_results`."""
    messages = list(_without_empty_turns(messages, traits))
    leading = list(takewhile(lambda message: message.role == "system", messages))
    turns = [it for it in messages[len(leading) :] if it.content or it.role != "system"]
    if any(it.role == "system" for it in turns) and not traits.takes_late_system:
        turns = _without_system(turns)
    if len(leading) > 1 and not traits.takes("system system user assistant user"):
        leading = [_merged(leading)]
    if leading and not traits.takes("system user"):
        question = turns[:1] if turns and turns[0].role == "user" else []
        leading, turns = [], [_as_user(_merged(leading + question)), *turns[len(question) :]]
    return leading + list(_alternating(_with_question(turns, traits, bool(leading)), traits))


def _without_empty_turns(
    messages: list[ChatMessage], traits: TemplateTraits
) -> Iterator[ChatMessage]:
    for message in messages:
        is_empty = not (message.content or message.tool_calls)
        if not is_empty or traits.takes(_WITH_EMPTY_TURN[message.role]):
            yield message
        elif message.role in ("user", "tool") or message.reasoning:
            yield message.model_copy(update={"content": _EMPTY})


def _without_system(turns: list[ChatMessage]) -> list[ChatMessage]:
    """A system message becomes a user's, or joins the tool's result that it follows.

    A user's message would end the tool loop, and templates then drop the loop's reasoning.
    """
    rewritten: list[ChatMessage] = []
    for is_system, group in groupby(turns, lambda message: message.role == "system"):
        if not is_system:
            rewritten += group
        elif rewritten and (result := rewritten[-1]).role == "tool":
            content = join_contents([message.content for message in (result, *group)], "\n\n")
            rewritten[-1] = result.model_copy(update={"content": content})
        else:
            rewritten += map(_as_user, group)
    return rewritten


def _with_question(
    turns: list[ChatMessage], traits: TemplateTraits, has_system: bool
) -> list[ChatMessage]:
    """Puts a user's message first, if the template needs one."""
    if turns and turns[0].role == "user":
        return turns
    has_user = any(message.role == "user" for message in turns)
    opening = "call tool assistant user" if turns and turns[0].tool_calls else "assistant user"
    is_taken = traits.takes(opening) if turns else has_system
    return turns if is_taken and (has_user or traits.takes_no_user) else [_USER_FILLER, *turns]


def _alternating(turns: list[ChatMessage], traits: TemplateTraits) -> Iterator[ChatMessage]:
    previous = ""
    for role, group in groupby(turns, lambda message: message.role):
        run = list(group)
        if (previous, role) == ("tool", "user") and not traits.takes("user call tool user"):
            yield _ASSISTANT_FILLER
        is_repeated = len(run) > 1 and role in _WITH_REPEATED_TURN
        if is_repeated and not traits.takes(_WITH_REPEATED_TURN[role]):
            run = [_merged(run)]
        yield from run
        previous = role


def _merged(run: list[ChatMessage]) -> ChatMessage:
    """Only the last of a run can have calls, since results follow them."""
    content = join_contents([message.content for message in run], "\n\n")
    reasoning = "\n\n".join(message.reasoning for message in run if message.reasoning)
    return run[-1].model_copy(update={"content": content, "reasoning": reasoning or None})


def _as_user(message: ChatMessage) -> ChatMessage:
    return message.model_copy(update={"role": "user"})


def with_text_apart_from_calls(
    messages: list[ChatMessage], traits: TemplateTraits
) -> list[ChatMessage]:
    """Moves the text out of turns with calls, for a template that has no place for it there.

    Harmony's shows such text as reasoning, and so drops it once the model has answered. Until then
    it joins the reasoning, since a turn of its own would count as that answer.
    """
    answers = (at for at, x in enumerate(messages) if x.role == "assistant" and not x.tool_calls)
    last_answer = max(answers, default=-1)
    rewritten: list[ChatMessage] = []
    for at, message in enumerate(messages):
        if not (message.tool_calls and message.content):
            rewritten.append(message)
        elif at < last_answer or not traits.takes("user text+call tool"):
            rewritten.append(ChatMessage(role="assistant", content=message.content))
            if not traits.takes("user assistant call tool assistant user"):
                rewritten.append(_USER_FILLER)
            rewritten.append(message.model_copy(update={"content": ""}))
        elif message.reasoning and not traits.takes_reasoning_beside_text_and_call:
            content = join_contents([message.reasoning, message.content], "\n\n")
            rewritten.append(message.model_copy(update={"content": content, "reasoning": None}))
        else:
            rewritten.append(message)
    return rewritten
