"""Parses GBNF, llama.cpp's grammar language.

llguidance has a converter, but it lacks token terms, its `.` skips newlines, and the lexemes that
it makes reject valid text: see `guidance.lexemes`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

from wakeful_runtime.processing.structured_output.grammar import GrammarError

LAST_CODE_POINT = 0x10FFFF
_MAX_NESTING = 24
_MAX_REPEATS = 100_000


@dataclass(frozen=True, eq=False)
class CharClass:
    """Matches one character whose code point is in the inclusive ranges, or outside them."""

    ranges: tuple[tuple[int, int], ...]
    is_negated: bool = False


@dataclass(frozen=True, eq=False)
class TokenTerm:
    id: int
    is_negated: bool


@dataclass(frozen=True, eq=False)
class RuleRef:
    name: str


@dataclass(frozen=True, eq=False)
class Repetition:
    body: "Node"
    min_count: int
    max_count: int | None


@dataclass(frozen=True, eq=False)
class Alternation:
    options: list[list["Node"]]
    """Each option is a sequence."""


Node = CharClass | TokenTerm | RuleRef | Repetition | Alternation

_SPACE = re.compile(r"(?:[ \t]|#[^\r\n]*)*")
_SPACE_AND_LINES = re.compile(r"(?:[\s\ufeff]|#[^\r\n]*)*")
_NAME = re.compile(r"[\w-]+")
_TOKEN = re.compile(r"(!?)(?:<\[([0-9]{1,10})\]>|(<[^>\r\n]*>))")
_REPEAT = re.compile(r"[*+?]|\{\s*([0-9]{1,10})\s*(,\s*([0-9]{0,10})\s*)?\}")
_HEX_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"} | {each: each for each in '\\"[]-^/'}
_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


def parse(
    source: str, tokens: Mapping[str, int], vocab_size: int, root: str = "root"
) -> dict[str, Alternation]:
    """Returns the rules by name. The grammar may refer to `tokens` by their text."""
    return _Parser(source, tokens, vocab_size).rules(root)


class _Parser:
    def __init__(self, source: str, tokens: Mapping[str, int], vocab_size: int) -> None:
        self._source = source
        self._tokens = tokens
        self._vocab_size = vocab_size
        self._position = 0
        self._first_uses: dict[str, int] = {}

    def rules(self, root: str) -> dict[str, Alternation]:
        rules = {}
        while self._match(_SPACE_AND_LINES) and self._position < len(self._source):
            name = self._match(_NAME) or self._fail("expected the name of a rule")
            self._match(_SPACE)
            self._expect("::=")
            rules[name[0]] = self._alternation(depth=0)
            if self._peek() not in "\r\n":
                self._fail("expected the end of the rule")
        for used, position in self._first_uses.items():
            if used not in rules:
                self._position = position
                self._fail(f"there is no rule {used}")
        if root not in rules:
            raise GrammarError(f"The grammar has no rule named {root}.")
        return rules

    def _alternation(self, depth: int) -> Alternation:
        if depth > _MAX_NESTING:
            self._fail(f"groups lie more than {_MAX_NESTING} deep")
        options = [self._sequence(depth)]
        while True:
            end = self._position
            # The bar may also start the next line.
            self._match(_SPACE_AND_LINES)
            if not self._accept("|"):
                self._position = end
                return Alternation(options)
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

    def _repeated(self, node: Node, repeat: re.Match[str]) -> Repetition:
        if repeat[0] in _QUANTIFIERS:
            return Repetition(node, *_QUANTIFIERS[repeat[0]])
        min_count = int(repeat[1])
        max_count = min_count if repeat[2] is None else int(repeat[3]) if repeat[3] else None
        if not min_count <= (min_count if max_count is None else max_count) <= _MAX_REPEATS:
            self._fail(f"the counts in {repeat[0]} must rise, to at most {_MAX_REPEATS}")
        return Repetition(node, min_count, max_count)

    def _term(self, depth: int) -> Node | None:
        if self._accept('"'):
            text: list[Node] = []
            while not self._accept('"'):
                character = self._character()
                text.append(CharClass(((character, character),)))
            return Alternation([text])
        if self._accept("["):
            return self._char_class()
        if self._accept("."):
            return CharClass(((0, LAST_CODE_POINT),))
        if self._accept("("):
            group = self._alternation(depth + 1)
            self._expect(")")
            return group
        if token := self._match(_TOKEN):
            number = int(token[2]) if token[2] else self._tokens.get(token[3])
            if number is None or number >= self._vocab_size:
                self._fail(f"the model has no token {token[0].lstrip('!')}")
            return TokenTerm(number, is_negated=bool(token[1]))
        if name := self._match(_NAME):
            self._first_uses.setdefault(name[0], name.start())
            return RuleRef(name[0])
        return None

    def _char_class(self) -> CharClass:
        is_negated, ranges = self._accept("^"), []
        while not self._accept("]"):
            low = high = self._character()
            if not self._source.startswith("-]", self._position) and self._accept("-"):
                high = self._character()
            if high < low:
                self._fail("the range runs backwards")
            ranges.append((low, high))
        return CharClass(tuple(ranges), is_negated)

    def _character(self) -> int:
        if escape := self._match(_HEX_ESCAPE):
            if (number := int(escape[0][2:], 16)) > LAST_CODE_POINT:
                self._fail(f"{escape[0]} is no character")
            return number
        is_escaped = self._accept("\\")
        character = self._peek() or self._fail("it ends too soon")
        if is_escaped:
            character = _ESCAPES.get(character) or self._fail(f"\\{character} is no escape")
        self._position += 1
        return ord(character)

    def _peek(self) -> str:
        return self._source[self._position : self._position + 1]

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._source, self._position):
            self._position = match.end()
        return match

    def _accept(self, text: str) -> bool:
        is_there = self._source.startswith(text, self._position)
        self._position += len(text) * is_there
        return is_there

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            self._fail(f"expected {text}")

    def _fail(self, cause: str) -> NoReturn:
        line = self._source.count("\n", 0, self._position) + 1
        column = self._position - self._source.rfind("\n", 0, self._position)
        raise GrammarError(f"The grammar is not valid at line {line}, column {column}: {cause}.")
