"""Splits a streamed answer into reasoning, content and tool calls."""

import re
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from wakeful_api.contract.generation import ToolCallDelta
from wakeful_runtime.processing.tool_parsers.formats import (
    AFTER_REASONING,
    AllowedCalls,
    ReasoningFormat,
    split_at_tags,
)

_Step = Generator[None, None, None]
"""A step of the parser, written as a generator that yields whenever it needs more text."""

_FIRST_MARKER = 0xD800
_SPACE = " \t\n"
_JSON_DELIMITER = re.compile(r'\\.?|["{}]', re.S)


@dataclass(slots=True)
class ParsedDelta:
    text: str = ""
    reasoning: str = ""
    calls: list[ToolCallDelta] = field(default_factory=list)
    """The first delta of each call has its name. The output processor adds the ids."""


class ToolCallParser(Protocol):
    token_markers: Mapping[int, str]
    """For these token ids, the caller pushes the marker instead of the detokenized text."""
    is_reasoning: bool

    def push(self, text: str, *, is_last: bool) -> ParsedDelta: ...


@dataclass(frozen=True, slots=True)
class TagToken:
    """A tag that is a single token. The same text made of other tokens is not a tag."""

    id: int
    text: str
    output_text: str
    """What the client gets where the token has no meaning as a tag."""


class FormatParser:
    """Parses a `ToolCallFormat`. A grammar enforces that format, so calls are never malformed."""

    def __init__(
        self,
        reasoning: ReasoningFormat | None,
        calls: AllowedCalls | None,
        tags: Iterable[TagToken],
        *,
        is_text_free: bool,
    ) -> None:
        """If the text is constrained and not free, a call can only start the answer."""
        # Decoded text never holds a surrogate, so a surrogate can be the marker for a token.
        marked = {chr(_FIRST_MARKER + number): tag for number, tag in enumerate(tags)}
        self.token_markers: Mapping[int, str] = {tag.id: marker for marker, tag in marked.items()}
        self._marker_of = {tag.text: marker for marker, tag in marked.items()}
        self._marker_texts = {ord(marker): tag.output_text for marker, tag in marked.items()}
        self.is_reasoning = bool(reasoning and reasoning.is_open)
        self._buffer = ""
        self._delta = ParsedDelta()
        self._emit_rest: Callable[[str], None] | None = self._emit_text
        """Receives the buffered text if the answer ends at this point."""
        self._steps = self._parse(reasoning, calls, is_text_free)

    def push(self, text: str, *, is_last: bool) -> ParsedDelta:
        self._buffer += text
        self._delta = ParsedDelta()
        next(self._steps)
        if is_last and self._emit_rest:
            self._emit_rest(self._buffer)
        return self._delta

    def _parse(
        self, reasoning: ReasoningFormat | None, calls: AllowedCalls | None, is_text_free: bool
    ) -> _Step:
        if reasoning and (reasoning.is_open or (yield from self._accept(reasoning.opener))):
            yield from self._parse_reasoning(reasoning.closer)
        if calls:
            fmt = calls.format
            may_omit_opener = fmt.opener_is_optional and (is_text_free or calls.is_required)
            if may_omit_opener and (yield from self._accept(fmt.before_name)):
                yield from self._parse_calls(calls)
            elif is_text_free:
                yield from self._emit_until(fmt.opener, self._emit_text)
                yield from self._parse_calls(calls, after=fmt.before_name)
            elif (yield from self._accept(fmt.opener)):
                yield from self._parse_calls(calls, after=fmt.before_name)
        while True:
            self._emit_text(self._consume(len(self._buffer)))
            yield

    def _parse_reasoning(self, closer: str) -> _Step:
        self.is_reasoning, self._emit_rest = True, self._emit_reasoning
        while not self._buffer.lstrip():
            yield
        self._buffer = self._buffer.lstrip()
        yield from self._emit_until(closer, self._emit_reasoning)
        self.is_reasoning, self._emit_rest = False, self._emit_text
        for character in AFTER_REASONING:
            while not self._buffer:
                yield
            self._buffer = self._buffer.removeprefix(character)

    def _parse_calls(self, calls: AllowedCalls, after: str = "") -> _Step:
        fmt, self._emit_rest = calls.format, None
        names = {tool.json_name: tool.name for tool in calls.tools}
        for index in range(2**31):
            yield from self._read_until(after)
            name = yield from self._read_until(fmt.before_arguments)
            self._delta.calls.append(ToolCallDelta(index=index, name=names.get(name, name)))
            yield from self._parse_arguments(index)
            after = fmt.before_next_name

    def _parse_arguments(self, index: int) -> _Step:
        depth, is_in_string = 0, False
        while True:
            end, is_closed = len(self._buffer), False
            for delimiter in _JSON_DELIMITER.finditer(self._buffer):
                if delimiter[0] == "\\":
                    end -= 1
                elif delimiter[0] == '"':
                    is_in_string = not is_in_string
                elif not is_in_string:
                    depth += 1 if delimiter[0] == "{" else -1
                    if is_closed := not depth:
                        end = delimiter.end()
                        break
            if end:
                # llama.cpp's grammars allow a tag's token inside a string, as plain text.
                arguments = self._consume(end).translate(self._marker_texts)
                self._delta.calls.append(ToolCallDelta(index=index, arguments=arguments))
            if is_closed:
                return
            yield

    def _accept(self, tag: str) -> Generator[None, None, bool]:
        """Consumes the tag and any white space before it, if the tag comes next."""
        tag = self._with_markers(tag)
        while not (text := self._buffer.lstrip(_SPACE)).startswith(tag):
            if not tag.startswith(text):
                return False
            yield
        self._buffer = text[len(tag) :]
        return True

    def _emit_until(self, tag: str, emit: Callable[[str], None]) -> _Step:
        """Emits the text up to the tag. Drops the tag, and the white space before it."""
        tag = self._with_markers(tag)
        while tag not in self._buffer:
            certain = self._buffer[: partial_match_start(self._buffer, tag)]
            emit(self._consume(len(certain.rstrip())))
            yield
        text, _, self._buffer = self._buffer.partition(tag)
        emit(text.rstrip())

    def _read_until(self, tag: str) -> Generator[None, None, str]:
        tag = self._with_markers(tag)
        while tag not in self._buffer:
            yield
        return self._consume(self._buffer.index(tag) + len(tag)).removesuffix(tag)

    def _consume(self, length: int) -> str:
        text, self._buffer = self._buffer[:length], self._buffer[length:]
        return text

    def _with_markers(self, text: str) -> str:
        parts = split_at_tags(text, self._marker_of)
        return "".join(self._marker_of.get(part, part) for part in parts)

    def _emit_text(self, text: str) -> None:
        self._delta.text += text.translate(self._marker_texts)

    def _emit_reasoning(self, text: str) -> None:
        self._delta.reasoning += text.translate(self._marker_texts)


def partial_match_start(text: str, pattern: str) -> int:
    """Returns where the longest suffix of `text` that is a prefix of `pattern` starts."""
    start = text.find(pattern[0], max(0, len(text) - len(pattern)))
    while start >= 0 and not pattern.startswith(text[start:]):
        start = text.find(pattern[0], start + 1)
    return start if start >= 0 else len(text)
