"""Translates a regular expression to GBNF, using Python's own regex parser."""

import json
import re
import warnings
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from wakeful_runtime.backends.llamacpp.grammar.builder import (
    Ranges,
    char_class,
    complement,
    literal,
    repeated,
    writable,
)
from wakeful_runtime.processing.structured_output.grammar import GrammarError

_CATEGORIES: dict[str, Ranges] = {
    "DIGIT": ((0x30, 0x39),),
    "SPACE": ((0x09, 0x0D), (0x20, 0x20)),
    "WORD": ((0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)),
}
# Regex engines disagree on these characters, so neither a class nor its negation allows them.
_AMBIGUOUS: dict[str, Ranges] = {
    "DIGIT": ((0x660, 0x1C59), (0xA620, 0xABF9), (0xFF10, 0xFF19), (0x104A0, 0x1FBF9)),
    "SPACE": (
        *((0x1C, 0x1F), (0x2000, 0x200A), (0x2028, 0x2029)),
        *((each, each) for each in (0x85, 0xA0, 0x1680, 0x202F, 0x205F, 0x3000, 0xFEFF)),
    ),
    "WORD": ((0x80, 0x10FFFF),),
}
_ESCAPED_IN_JSON = ((0, 0x1F), (0x22, 0x22), (0x5C, 0x5C))
_NAMED_GROUP = re.compile(r"\(\?<(?=\w+>)")
_ANCHORS = {"AT_BEGINNING": 0, "AT_BEGINNING_STRING": 0, "AT_END": 1, "AT_END_STRING": 1}


class RegexTranslator:
    def __init__(self, source: str) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                self._parsed = _parser.parse(_NAMED_GROUP.sub("(?P<", source))
        except (re.error, OverflowError) as error:
            raise GrammarError(f"The pattern cannot be used with llama.cpp: {error}.") from error
        self.lengths: tuple[int, int] = self._parsed.getwidth()

    def gbnf(self, *, is_in_json: bool = False) -> str:
        """The result matches a whole text. Inside a JSON string, special characters are escaped."""
        self._is_in_json = is_in_json
        return self._sequence(self._parsed, self._parsed.state.flags, (True, True))

    def _sequence(self, items: Any, flags: int, ends: tuple[bool, bool]) -> str:
        """`ends` says whether the items are at the start of the text, and whether at its end."""
        last = len(items) - 1
        terms = (
            self._term(str(kind), value, flags, (ends[0] and index == 0, ends[1] and index == last))
            for index, (kind, value) in enumerate(items)
        )
        return " ".join(terms) or literal("")

    def _term(self, kind: str, value: Any, flags: int, ends: tuple[bool, bool]) -> str:
        match kind:
            case "LITERAL" | "NOT_LITERAL":
                return self._characters([(value, value)], flags, is_negated=kind != "LITERAL")
            case "ANY":
                return self._characters([] if flags & re.DOTALL else [(10, 10)], 0, is_negated=True)
            case "IN":
                is_negated = str(value[0][0]) == "NEGATE"
                ranges = [x for how, what in value for x in _ranges(str(how), what, is_negated)]
                return self._characters(ranges, flags, is_negated=is_negated)
            case "BRANCH":
                return f"({' | '.join(self._sequence(each, flags, ends) for each in value[1])})"
            case "SUBPATTERN":
                return self._sequence(value[3], (flags | value[1]) & ~value[2], ends)
            case "MAX_REPEAT" | "MIN_REPEAT":
                min_count, max_count, body = value
                term = f"({self._sequence(body, flags, (False, False))})"
                is_unbounded = max_count is _parser.MAXREPEAT
                return repeated(term, min_count, None if is_unbounded else max_count)
            case "AT" if str(value) in _ANCHORS and ends[_ANCHORS[str(value)]]:
                return literal("")
        raise GrammarError(
            "The pattern looks around, refers back, is possessive or has an anchor in its middle,"
            " which no grammar can enforce."
        )

    def _characters(self, given: list[tuple[int, int]], flags: int, *, is_negated: bool) -> str:
        if flags & re.IGNORECASE:
            letters = (chr(x) for low, high in given for x in range(low, min(high, 0x24F) + 1))
            others = (each.swapcase() for each in letters)
            given = given + [(ord(each), ord(each)) for each in others if len(each) == 1]
        ranges = writable(given, is_negated=is_negated)
        if not self._is_in_json:
            return char_class(ranges)
        plain = complement([*complement(ranges), *_ESCAPED_IN_JSON])
        escapes = [
            literal(json.dumps(each)[1:-1])
            for each in '"\\\n\r\t'
            if any(low <= ord(each) <= high for low, high in ranges)
        ]
        return f"({' | '.join([char_class(plain), *escapes] if plain or not escapes else escapes)})"


def _ranges(kind: str, value: Any, is_negated: bool) -> Ranges:
    if kind == "CATEGORY":
        name, is_opposite = str(value).rpartition("_")[2], "_NOT_" in str(value)
        ranges = _CATEGORIES[name] + (_AMBIGUOUS[name] if is_opposite != is_negated else ())
        return complement(ranges) if is_opposite else ranges
    return () if kind == "NEGATE" else (value,) if kind == "RANGE" else ((value, value),)
