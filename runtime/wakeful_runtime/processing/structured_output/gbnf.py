"""Reads GBNF, llama.cpp's grammar language.

llguidance has a converter, but it lacks token terms, its `.` skips newlines, and the lexemes that
it makes lose sentences: see `lexemes`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

from wakeful_runtime.processing.structured_output.lark import GrammarError

LAST_CODE_POINT = 0x10FFFF
_MOST_NESTING = 24
_MOST_REPEATS = 100_000


@dataclass(frozen=True, eq=False)
class Characters:
    """One character."""

    ranges: tuple[tuple[int, int], ...]
    is_negated: bool = False


@dataclass(frozen=True, eq=False)
class Token:
    id: int
    is_negated: bool


@dataclass(frozen=True, eq=False)
class Reference:
    name: str


@dataclass(frozen=True, eq=False)
class Repeat:
    body: "Node"
    least: int
    most: int | None


@dataclass(frozen=True, eq=False)
class Choice:
    """Between sequences."""

    options: list[list["Node"]]


Node = Characters | Token | Reference | Repeat | Choice

_SPACE = re.compile(r"(?:[ \t]|#[^\r\n]*)*")
_SPACE_AND_LINES = re.compile(r"(?:[\s\ufeff]|#[^\r\n]*)*")
_NAME = re.compile(r"[\w-]+")
_TOKEN = re.compile(r"(!?)(?:<\[([0-9]{1,10})\]>|(<[^>\r\n]*>))")
_REPEAT = re.compile(r"[*+?]|\{\s*([0-9]{1,10})\s*(,\s*([0-9]{0,10})\s*)?\}")
_HEX_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"} | {each: each for each in '\\"[]-^/'}
_SIGNS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


def parse(
    source: str, tokens: Mapping[str, int], vocab_size: int, root: str = "root"
) -> dict[str, Choice]:
    """`tokens` are those that a grammar may name by their spelling."""
    return _Parser(source, tokens, vocab_size).rules(root)


class _Parser:
    def __init__(self, source: str, tokens: Mapping[str, int], vocab_size: int) -> None:
        self._source = source
        self._tokens = tokens
        self._vocab_size = vocab_size
        self._at = 0
        self._first_uses: dict[str, int] = {}

    def rules(self, root: str) -> dict[str, Choice]:
        rules = {}
        while self._match(_SPACE_AND_LINES) and self._at < len(self._source):
            name = self._match(_NAME) or self._fail("expected the name of a rule")
            self._match(_SPACE)
            self._expect("::=")
            rules[name[0]] = self._choice(depth=0)
            if self._source[self._at : self._at + 1] not in "\r\n":
                self._fail("expected the end of the rule")
        for used, at in self._first_uses.items():
            if used not in rules:
                self._at = at
                self._fail(f"there is no rule {used}")
        if root not in rules:
            raise GrammarError(f"The grammar has no rule named {root}.")
        return rules

    def _choice(self, depth: int) -> Choice:
        if depth > _MOST_NESTING:
            self._fail(f"groups lie more than {_MOST_NESTING} deep")
        options = [self._sequence(depth)]
        while True:
            end = self._at
            # People also begin a line with the bar.
            self._match(_SPACE_AND_LINES)
            if not self._take("|"):
                self._at = end
                return Choice(options)
            options.append(self._sequence(depth))

    def _sequence(self, depth: int) -> list[Node]:
        space = _SPACE_AND_LINES if depth else _SPACE
        nodes: list[Node] = []
        self._match(_SPACE_AND_LINES)
        while node := self._term(depth):
            self._match(space)
            while repeat := self._match(_REPEAT):
                node = self._repeated(node, repeat)
                self._match(space)
            nodes.append(node)
        return nodes

    def _repeated(self, node: Node, repeat: re.Match[str]) -> Repeat:
        if repeat[0] in _SIGNS:
            return Repeat(node, *_SIGNS[repeat[0]])
        least = int(repeat[1])
        most = least if repeat[2] is None else int(repeat[3]) if repeat[3] else None
        if not least <= (least if most is None else most) <= _MOST_REPEATS:
            self._fail(f"the counts in {repeat[0]} must rise, to at most {_MOST_REPEATS}")
        return Repeat(node, least, most)

    def _term(self, depth: int) -> Node | None:
        if self._take('"'):
            text: list[Node] = []
            while not self._take('"'):
                character = self._character()
                text.append(Characters(((character, character),)))
            return Choice([text])
        if self._take("["):
            return self._class()
        if self._take("."):
            return Characters(((0, LAST_CODE_POINT),))
        if self._take("("):
            group = self._choice(depth + 1)
            self._expect(")")
            return group
        if token := self._match(_TOKEN):
            number = int(token[2]) if token[2] else self._tokens.get(token[3])
            if number is None or number >= self._vocab_size:
                self._fail(f"the model has no token {token[0].lstrip('!')}")
            return Token(number, is_negated=bool(token[1]))
        if name := self._match(_NAME):
            self._first_uses.setdefault(name[0], name.start())
            return Reference(name[0])
        return None

    def _class(self) -> Characters:
        is_negated, ranges = self._take("^"), []
        while not self._take("]"):
            low = high = self._character()
            if not self._source.startswith("-]", self._at) and self._take("-"):
                high = self._character()
            if high < low:
                self._fail("the range runs backwards")
            ranges.append((low, high))
        return Characters(tuple(ranges), is_negated)

    def _character(self) -> int:
        if escape := self._match(_HEX_ESCAPE):
            if (number := int(escape[0][2:], 16)) > LAST_CODE_POINT:
                self._fail(f"{escape[0]} is no character")
            return number
        is_escaped = self._take("\\")
        character = self._source[self._at : self._at + 1] or self._fail("it ends too soon")
        if is_escaped:
            character = _ESCAPES.get(character) or self._fail(f"\\{character} is no escape")
        self._at += 1
        return ord(character)

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._source, self._at):
            self._at = match.end()
        return match

    def _take(self, text: str) -> bool:
        is_there = self._source.startswith(text, self._at)
        self._at += len(text) * is_there
        return is_there

    def _expect(self, text: str) -> None:
        if not self._take(text):
            self._fail(f"expected {text}")

    def _fail(self, cause: str) -> NoReturn:
        line = self._source.count("\n", 0, self._at) + 1
        column = self._at - self._source.rfind("\n", 0, self._at)
        raise GrammarError(f"The grammar is not valid at line {line}, column {column}: {cause}.")
