"""Sorts an answer's text into thinking, the answer proper and tool calls, as it comes."""

import re
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from wakeful_api.contract.generation import ToolCallDelta
from wakeful_runtime.processing.output.stop_strings import start_of_beginning
from wakeful_runtime.processing.tool_parsers.formats import (
    AFTER_REASONING,
    AllowedCalls,
    ReasoningFormat,
    split_at_tags,
)

_Waits = Generator[None, None, None]
"""A part of the reading. It yields when it needs more text."""

_FIRST_MARK = 0xD800
_SPACE = " \t\n"
_JSON_SIGN = re.compile(r'\\.?|["{}]', re.S)


@dataclass(slots=True)
class ParsedDelta:
    text: str = ""
    reasoning: str = ""
    calls: list[ToolCallDelta] = field(default_factory=list)
    """A call's first has its name. None has an id yet."""


class ToolCallParser(Protocol):
    marks: Mapping[int, str]
    """What to push for these tokens, in place of their text."""
    is_thinking: bool

    def push(self, text: str, *, is_last: bool) -> ParsedDelta: ...


@dataclass(frozen=True, slots=True)
class TagToken:
    """One that the model has a token for. Spelled with other tokens, it is only text."""

    id: int
    spelling: str
    is_special: bool


class FormatParser:
    """Calls come under a grammar, so it can count on their form."""

    def __init__(
        self,
        thinking: ReasoningFormat | None,
        calls: AllowedCalls | None,
        tags: Iterable[TagToken],
        *,
        is_text_free: bool,
    ) -> None:
        """Unless the text is free, a call cannot begin within it."""
        # Decoded text never holds a surrogate, so one can stand for a token.
        marked = {chr(_FIRST_MARK + number): tag for number, tag in enumerate(tags)}
        self.marks: Mapping[int, str] = {tag.id: mark for mark, tag in marked.items()}
        self._mark_of = {tag.spelling: mark for mark, tag in marked.items()}
        self._strays = {ord(m): "" if tag.is_special else tag.spelling for m, tag in marked.items()}
        self.is_thinking = bool(thinking and thinking.has_begun)
        self._unread = ""
        self._reading = ParsedDelta()
        self._take: Callable[[str], None] | None = self._say
        """Gets what is unread if the answer ends here."""
        self._steps = self._read(thinking, calls, is_text_free)

    def push(self, text: str, *, is_last: bool) -> ParsedDelta:
        self._unread += text
        self._reading = ParsedDelta()
        next(self._steps)
        if is_last and self._take:
            self._take(self._unread)
        return self._reading

    def _read(
        self, thinking: ReasoningFormat | None, calls: AllowedCalls | None, is_text_free: bool
    ) -> _Waits:
        if thinking and (thinking.has_begun or (yield from self._opens_with(thinking.opener))):
            yield from self._read_thought(thinking.closer)
        if calls:
            syntax = calls.syntax
            may_be_bare = syntax.may_be_bare and (is_text_free or calls.is_required)
            if may_be_bare and (yield from self._opens_with(syntax.before_name)):
                yield from self._read_calls(calls)
            elif is_text_free:
                yield from self._pass_until(syntax.opener, self._say)
                yield from self._read_calls(calls, after=syntax.before_name)
            elif (yield from self._opens_with(syntax.opener)):
                yield from self._read_calls(calls, after=syntax.before_name)
        while True:
            self._say(self._cut(len(self._unread)))
            yield

    def _read_thought(self, closer: str) -> _Waits:
        self.is_thinking, self._take = True, self._think
        while not self._unread.lstrip():
            yield
        self._unread = self._unread.lstrip()
        yield from self._pass_until(closer, self._think)
        self.is_thinking, self._take = False, self._say
        for character in AFTER_REASONING:
            while not self._unread:
                yield
            self._unread = self._unread.removeprefix(character)

    def _read_calls(self, calls: AllowedCalls, after: str = "") -> _Waits:
        syntax, self._take = calls.syntax, None
        names = {function.spelling: function.name for function in calls.functions}
        for index in range(2**31):
            yield from self._read_until(after)
            name = yield from self._read_until(syntax.before_arguments)
            self._reading.calls.append(ToolCallDelta(index=index, name=names.get(name, name)))
            yield from self._read_arguments(index)
            after = syntax.before_next_name

    def _read_arguments(self, index: int) -> _Waits:
        depth, is_in_string = 0, False
        while True:
            end, is_closed = len(self._unread), False
            for sign in _JSON_SIGN.finditer(self._unread):
                if sign[0] == "\\":
                    end -= 1
                elif sign[0] == '"':
                    is_in_string = not is_in_string
                elif not is_in_string:
                    depth += 1 if sign[0] == "{" else -1
                    if is_closed := not depth:
                        end = sign.end()
                        break
            if end:
                # llama.cpp's grammars let a tag's token into a string, as its text.
                arguments = self._cut(end).translate(self._strays)
                self._reading.calls.append(ToolCallDelta(index=index, arguments=arguments))
            if is_closed:
                return
            yield

    def _opens_with(self, tag: str) -> Generator[None, None, bool]:
        """Takes the tag, and any white space before it, if that is what comes next."""
        tag = self._marked(tag)
        while not (text := self._unread.lstrip(_SPACE)).startswith(tag):
            if not tag.startswith(text):
                return False
            yield
        self._unread = text[len(tag) :]
        return True

    def _pass_until(self, tag: str, take: Callable[[str], None]) -> _Waits:
        """White space before the tag is lost with it."""
        tag = self._marked(tag)
        while tag not in self._unread:
            certain = self._unread[: start_of_beginning(self._unread, tag)]
            take(self._cut(len(certain.rstrip())))
            yield
        text, _, self._unread = self._unread.partition(tag)
        take(text.rstrip())

    def _read_until(self, tag: str) -> Generator[None, None, str]:
        tag = self._marked(tag)
        while tag not in self._unread:
            yield
        return self._cut(self._unread.index(tag) + len(tag)).removesuffix(tag)

    def _cut(self, length: int) -> str:
        text, self._unread = self._unread[:length], self._unread[length:]
        return text

    def _marked(self, text: str) -> str:
        return "".join(self._mark_of.get(part, part) for part in split_at_tags(text, self._mark_of))

    def _say(self, text: str) -> None:
        self._reading.text += text.translate(self._strays)

    def _think(self, text: str) -> None:
        self._reading.reasoning += text.translate(self._strays)
