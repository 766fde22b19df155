"""Pieces of GBNF text."""

from collections.abc import Iterable

from wakeful_runtime.processing.structured_output.gbnf import LAST_CODE_POINT

Ranges = tuple[tuple[int, int], ...]

# llama.cpp ends a text at NUL, and UTF-8 has no surrogates.
_NEVER = ((0, 0), (0xD800, 0xDFFF))


class GbnfBuilder:
    """Its rules have names that no grammar of a user's is likely to have."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"--wakeful-{self._count}"

    def rule(self, *options: str, name: str | None = None) -> str:
        name = name or self.name()
        self.lines.append(
            f"{name} ::= {' | '.join(each.strip() or literal('') for each in options)}"
        )
        return name


def literal(text: str) -> str:
    return f'"{"".join(_character(ord(each)) for each in text)}"'


def one_of(ranges: Ranges) -> str:
    parts = (_character(a) if a == b else f"{_character(a)}-{_character(b)}" for a, b in ranges)
    return f"[{''.join(parts)}]"


def repeated(term: str, least: int, most: int | None) -> str:
    return f"{term}{{{least},{'' if most is None else most}}}"


def all_but(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """Of the characters that a model can write."""
    found, start = [], 0
    for low, high in sorted([*ranges, *_NEVER, (LAST_CODE_POINT + 1, LAST_CODE_POINT + 1)]):
        if low > start:
            found.append((start, low - 1))
        start = max(start, high + 1)
    return tuple(found)


def writable(ranges: Iterable[tuple[int, int]], *, is_negated: bool = False) -> Ranges:
    return all_but(ranges if is_negated else all_but(ranges))


def _character(number: int) -> str:
    return chr(number) if number < 128 and chr(number).isalnum() else f"\\U{number:08x}"
