"""Finds out which histories a chat template can render, by trying small ones.

A template that cannot render a history either raises or drops part of it, so each probe checks that
all of its texts reach the prompt. A probe runs once, and only when a chat first needs its answer.
"""

from functools import cached_property
from itertools import count
from typing import Any

from wakeful_runtime.processing.renderers.chat_template import ChatTemplate, TemplateMessage

_NAME, _SHORT_ID, _LONG_ID = "probe_tool", "probe0001", "call_probe-0123456789_abcdefghijklmn"
_PARAMETERS = {"type": "object", "properties": {"place": {"type": "string", "description": "A"}}}
_FUNCTION = {"name": "other_tool", "description": "Probes a template", "parameters": _PARAMETERS}
_TOOLS = [{"type": "function", "function": _FUNCTION}]
_REASONING = "Thoughts of a probe"


class TemplateTraits:
    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._taken: dict[str, bool] = {}
        self._shown_arguments: dict[str, bool] = {}

    def takes(self, turns: str) -> bool:
        """Whether all of these turns reach the prompt, in order. See `_history` for their names."""
        if turns not in self._taken:
            messages, texts = _history(turns)
            prompts = (self._template.try_render(messages, tools) for tools in self._tool_lists)
            self._taken[turns] = all(_in_order(texts, prompt) for prompt in prompts)
        return self._taken[turns]

    @cached_property
    def takes_no_user(self) -> bool:
        """Some templates open the assistant's turn only after a user's message."""
        return self.takes("system") and self._render(_history("system")[0]).endswith(self._ending)

    @cached_property
    def takes_late_system(self) -> bool:
        """A template that moves it to the top does not count, since that changes the prefix."""
        is_kept = self.takes("system user assistant system user system assistant user")
        return is_kept and self._render(_history("user system")[0]).endswith(self._ending)

    @cached_property
    def needs_short_ids(self) -> bool:
        """Whether call ids must have nine letters and digits, as Mistral's do."""
        return not self._render(_history("user call tool", _LONG_ID)[0])

    @cached_property
    def names_calls_by_id(self) -> bool:
        """Whether a call's id must name its tool, as in Kimi's `functions.name:0`."""
        text = self._render(_history("user call tool")[0])
        return _SHORT_ID in text and (_NAME not in text or f"functions.{_NAME}:" in text)

    @cached_property
    def takes_reasoning_beside_text_and_call(self) -> bool:
        messages, texts = _history("user text+call tool")
        messages[1] |= reasoning_fields(_REASONING)
        return _in_order(texts, self._render(messages))

    @cached_property
    def takes_reasoning_as_part(self) -> bool:
        """Whether the template reads reasoning only from a `thinking` part, as Mistral's do."""
        question, answer = _history("user assistant")[0]
        parts = [reasoning_part(_REASONING), {"type": "text", "text": answer["content"]}]
        as_field = self._render([question, answer | reasoning_fields(_REASONING)], is_open=False)
        as_part = self._render([question, answer | {"content": parts}], is_open=False)
        return _REASONING in as_part and _REASONING not in as_field and not _shows_repr(as_part)

    @cached_property
    def before_tool_name(self) -> str | None:
        """What a turn of calls has before its first name, from where an answer would have text.

        None if calls and answers do not begin alike, or if something but a call shows the name.
        """
        answered, (_, text) = _history("user assistant")
        with_text = self._render(answered, is_open=False)
        with_call = self._render(_history("user call")[0], is_open=False)
        if text not in with_text or _NAME not in with_call:
            return None
        head, before_name = with_text[: with_text.index(text)], with_call[: with_call.index(_NAME)]
        return before_name.removeprefix(head) if before_name.startswith(head) else None

    @cached_property
    def after_answer(self) -> str:
        """What follows an answer: its end of turn or, failing that, the start of the next turn."""
        messages, (_, answer, question) = _history("user assistant user")
        last = self._render(messages[:2], is_open=False).partition(answer)[2].strip()
        return last or self._render(messages).partition(answer)[2].partition(question)[0].strip()

    @cached_property
    def after_reasoning(self) -> str:
        """What lies between an answer's reasoning and its text."""
        messages, (_, answer) = _history("user assistant")
        messages[1] |= reasoning_fields(_REASONING)
        return self._render(messages, is_open=False).partition(_REASONING)[2].partition(answer)[0]

    @cached_property
    def no_tools(self) -> list[Any] | None:
        """A template that is meant only for chats with tools may insist on a list."""
        return None if self._template.try_render(_history("user")[0]) else []

    def takes_tool(self, tool: dict[str, Any]) -> bool:
        return bool(self._template.try_render(_history("user")[0], [tool]))

    def shows_argument(self, name: str) -> bool:
        """Whether a tool's argument of this name is listed as any other is."""
        if name not in self._shown_arguments:
            self._shown_arguments[name] = self._lists(name) or not self._lists("place")
        return self._shown_arguments[name]

    def _lists(self, argument: str) -> bool:
        schema = {"type": "string", "description": "An argument of a probe"}
        parameters = {"type": "object", "properties": {argument: schema}}
        tool = {"type": "function", "function": _FUNCTION | {"parameters": parameters}}
        return schema["description"] in self._template.try_render(_history("user")[0], [tool])

    def takes_options(self, **options: Any) -> bool:
        return bool(self._template.try_render(_history("user")[0], self.no_tools, **options))

    @cached_property
    def _ending(self) -> str:
        """What follows the last question."""
        messages, (text,) = _history("user")
        return self._render(messages).partition(text)[2]

    @cached_property
    def _tool_lists(self) -> list[list[Any] | None]:
        """A template may treat a chat differently once there are tools."""
        question = _history("user")[0]
        with_tools = [_TOOLS] if self._template.try_render(question, _TOOLS) else []
        return [self.no_tools, *with_tools]

    def _render(self, messages: list[TemplateMessage], *, is_open: bool = True) -> str:
        return self._template.try_render(messages, self.no_tools, add_generation_prompt=is_open)


def reasoning_fields(reasoning: str) -> dict[str, str]:
    """Each family's template reads one of these."""
    return dict.fromkeys(("reasoning_content", "thinking"), reasoning)


def reasoning_part(reasoning: str) -> dict[str, str]:
    return {"type": "thinking", "thinking": reasoning}


def _history(turns: str, call_id: str = _SHORT_ID) -> tuple[list[TemplateMessage], list[str]]:
    """Returns a history, and the texts in it.

    A turn is named by its role, or is an assistant's `call`, `call+call` or `text+call`. A role
    after `empty-` has no text, and a `raw-call` has arguments that are not JSON.
    """
    messages: list[TemplateMessage] = []
    texts: list[str] = []
    numbers = count()

    def text() -> str:
        texts.append(f"Probe {next(numbers)} says")
        return texts[-1]

    def call(is_raw: bool) -> dict[str, Any]:
        function = {"name": _NAME, "arguments": text() if is_raw else {"place": text()}}
        return {"id": call_id, "type": "function", "function": function}

    for turn in turns.split():
        if "call" in turn:
            content = text() if turn.startswith("text") else ""
            calls = [call(turn.startswith("raw")) for _ in range(turn.count("call"))]
            messages.append({"role": "assistant", "content": content, "tool_calls": calls})
        else:
            role = turn.removeprefix("empty-")
            answers = {"name": _NAME, "tool_call_id": call_id} if role == "tool" else {}
            messages.append({"role": role, "content": text() if role == turn else "", **answers})
    return messages, texts


def _in_order(texts: list[str], prompt: str) -> bool:
    places = [prompt.find(text) for text in texts]
    return -1 not in places and places == sorted(places)


def _shows_repr(prompt: str) -> bool:
    """A template that expects a string may print a list of parts as it is."""
    return "'type'" in prompt or '"type"' in prompt
