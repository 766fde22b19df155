"""Helpers that write GBNF text."""

from collections.abc import Iterable

from wakeful_runtime.processing.structured_output.gbnf import LAST_CODE_POINT

Ranges = tuple[tuple[int, int], ...]

# llama.cpp ends a string at NUL, and UTF-8 has no surrogates.
_UNWRITABLE = ((0, 0), (0xD800, 0xDFFF))


class GbnfBuilder:
    """Collects rules, under names that are unlikely to clash with a client's own grammar."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"--wakeful-{self._count}"

    def rule(self, *options: str, name: str | None = None) -> str:
        name = name or self.name()
        body = " | ".join(option.strip() or literal("") for option in options)
        self.lines.append(f"{name} ::= {body}")
        return name


def literal(text: str) -> str:
    return f'"{"".join(_escape(ord(each)) for each in text)}"'


def char_class(ranges: Ranges) -> str:
    parts = (_escape(a) if a == b else f"{_escape(a)}-{_escape(b)}" for a, b in ranges)
    return f"[{''.join(parts)}]"


def repeated(term: str, min_count: int, max_count: int | None) -> str:
    return f"{term}{{{min_count},{'' if max_count is None else max_count}}}"


def complement(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """Returns the characters that a model can write and that are outside the ranges."""
    found, start = [], 0
    for low, high in sorted([*ranges, *_UNWRITABLE, (LAST_CODE_POINT + 1, LAST_CODE_POINT + 1)]):
        if low > start:
            found.append((start, low - 1))
        start = max(start, high + 1)
    return tuple(found)


def writable(ranges: Iterable[tuple[int, int]], *, is_negated: bool = False) -> Ranges:
    return complement(ranges if is_negated else complement(ranges))


def _escape(number: int) -> str:
    return chr(number) if number < 128 and chr(number).isalnum() else f"\\U{number:08x}"
