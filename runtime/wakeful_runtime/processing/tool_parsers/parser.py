"""Splits a streamed answer into reasoning, content and tool calls."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from wakeful_api.contract.generation import ToolCallDelta
from wakeful_runtime.processing.tool_parsers.arguments import (
    KeyedArgumentsReader,
    TypesOf,
    copy_json_object,
)
from wakeful_runtime.processing.tool_parsers.formats import (
    CALL_ID,
    CALL_ID_PATTERN,
    NEWLINES_AFTER_REASONING,
    AllowedCalls,
    AnswerFormat,
    ReasoningFormat,
    TextFormat,
    ToolSchema,
)
from wakeful_runtime.processing.tool_parsers.stream import Step, TagToken, TextStream


@dataclass(slots=True)
class ParsedDelta:
    text: str = ""
    reasoning: str = ""
    calls: list[ToolCallDelta] = field(default_factory=list)
    """The first delta of each call has its name. The output processor adds the ids."""


class AnswerParser:
    """A grammar enforces the format of calls, so they are never malformed."""

    def __init__(
        self,
        answer: AnswerFormat,
        tags: Iterable[TagToken],
        argument_types: Callable[[ToolSchema], TypesOf],
        *,
        is_constrained: bool,
    ) -> None:
        """If the text is constrained, a call can only start the answer."""
        self._answer, self._argument_types = answer, argument_types
        self._is_constrained = is_constrained and not (answer.calls and answer.calls.is_required)
        self._stream = TextStream(tags)
        self.token_markers = self._stream.surrogates
        """For these token ids, the caller pushes the marker instead of the detokenized text."""
        self.is_reasoning = bool(answer.reasoning and answer.reasoning.is_open)
        self._delta = ParsedDelta()
        self._steps = self._parse_marked(answer.text) if answer.text else self._parse_plain()

    @property
    def is_within_marker(self) -> bool:
        """Whether the last tokens began a marker that the grammar will make the model finish."""
        return self._stream.has_unread_token

    def push(self, text: str, *, is_last: bool) -> ParsedDelta:
        self._stream.unread += text
        self._stream.is_ended = is_last
        self._delta = ParsedDelta()
        next(self._steps, None)
        return self._delta

    def _parse_plain(self) -> Step[None]:
        """An optional thought, then text, then calls."""
        stream, reasoning, calls = self._stream, self._answer.reasoning, self._answer.calls
        space = "" if self.is_reasoning or not reasoning else (yield from stream.skip_space())
        # Some models open an answer that needs no thought with the closer alone.
        if reasoning and (
            self.is_reasoning
            or (yield from stream.accept(reasoning.opener))
            or (yield from stream.peek(reasoning.closer))
        ):
            yield from self._parse_reasoning(reasoning)
            space = ""
            for _ in range(NEWLINES_AFTER_REASONING):
                yield from stream.accept("\n")
        openers = calls.format.openers if calls else ()
        if calls:
            space += yield from stream.skip_space()
            bare_starts = calls.bare_starts(beside_constraint=self._is_constrained)
            if (yield from stream.accept(*openers)) or (yield from stream.peek(*bare_starts)):
                yield from self._parse_calls(calls)
        stream.unread = space + stream.unread
        yield from self._parse_text(() if self._is_constrained else openers)
        if calls:
            yield from self._parse_calls(calls)

    def _parse_marked(self, text: TextFormat) -> Step[None]:
        """Thoughts and texts in any order, each between its markers, and then calls."""
        stream, reasoning, calls = self._stream, self._answer.reasoning, self._answer.calls
        closers = () if self._is_constrained else (text.closer,)
        if text.is_open:
            yield from self._parse_text(closers)
        while True:
            if not self.is_reasoning:
                yield from stream.skip_space()
            if reasoning and (self.is_reasoning or (yield from stream.accept(reasoning.opener))):
                yield from self._parse_reasoning(reasoning)
            elif calls and (yield from stream.accept(*calls.format.openers)):
                yield from self._parse_calls(calls)
            else:
                opener = yield from stream.accept(*text.openers, *text.preamble_openers)
                if not opener and stream.is_ended and stream.has_unread_token:
                    return  # The token limit fell inside a marker, which is no text for the client.
                yield from self._parse_text(closers)

    def _parse_text(self, ends: Iterable[str]) -> Step[None]:
        yield from self._stream.emit_until(ends, self._emit_text, strips=True)

    def _parse_reasoning(self, reasoning: ReasoningFormat) -> Step[None]:
        self.is_reasoning = True
        yield from self._stream.skip_space()
        ends = (reasoning.closer, *self._answer.openers_within_reasoning)
        end = yield from self._stream.emit_until(ends, self._emit_reasoning, strips=True)
        self.is_reasoning = False
        if self._answer.calls and end != reasoning.closer:
            yield from self._parse_calls(self._answer.calls)

    def _parse_calls(self, calls: AllowedCalls) -> Step[None]:
        """Starts after the opener, and lasts until the end of the answer."""
        fmt, stream = calls.format, self._stream
        tools = {calls.spelling(tool): tool for tool in calls.tools}
        after_name = self._pattern(*fmt.before_arguments)
        if fmt.keyed and not any(fmt.before_arguments):
            after_name = f"(?={self._pattern(fmt.keyed.before_key, *fmt.after_arguments)})"
        before_name = rf"\s*{self._pattern(*map(str.lstrip, fmt.before_names))}"
        for index in count():
            tool = yield from self._read_name(before_name, after_name, tools)
            self._delta.calls.append(ToolCallDelta(index=index, name=tool.name))
            emit = partial(self._emit_arguments, index)
            if fmt.keyed:
                reader = KeyedArgumentsReader(stream, fmt.keyed, self._argument_types(tool), emit)
                yield from reader.read(fmt.after_arguments[0])
            else:
                yield from copy_json_object(stream, emit)
            after_arguments = self._pattern(*(each.strip() for each in fmt.after_arguments))
            before_next_name = self._pattern((fmt.before_next_name or "").strip())
            before_name = rf"\s*{after_arguments}\s*{before_next_name}"

    def _read_name(self, before: str, after: str, tools: dict[str, ToolSchema]) -> Step[ToolSchema]:
        """The grammar keeps a call's header short, so it is searched anew as it grows."""
        while True:
            header = self._stream.unread
            if start := re.match(before, header):
                for end in re.compile(after).finditer(header, start.end()):
                    name = header[start.end() : end.start()]
                    if tool := tools.get(name) or tools.get(name.lstrip()):
                        self._stream.take(end.end())
                        return tool
            yield

    def _pattern(self, *markers: str) -> str:
        options = "|".join(re.escape(self._stream.encode(marker)) for marker in markers)
        return f"(?:{options.replace(CALL_ID, CALL_ID_PATTERN)})"

    def _emit_text(self, text: str) -> None:
        self._delta.text += text

    def _emit_reasoning(self, text: str) -> None:
        self._delta.reasoning += text

    def _emit_arguments(self, index: int, text: str) -> None:
        calls = self._delta.calls
        if calls and calls[-1].name is None:
            text = calls.pop().arguments + text
        if text:
            calls.append(ToolCallDelta(index=index, arguments=text))
