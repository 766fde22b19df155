"""Writes GBNF for the numbers between a schema's bounds."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

_MAX_MAGNITUDE = 10**15
_MAX_DECIMALS = 6


def between(schema: dict[str, Any], *, is_integer: bool) -> list[str]:
    """Returns alternatives, each with a fixed number of digits before and after the point."""
    options: list[str] = []
    for decimals in range(1 if is_integer else _MAX_DECIMALS + 1):
        lows, highs, scale = [], [], 10**decimals
        for keyword, value in schema.items():
            if keyword.lower().endswith("imum"):
                bound = Fraction(str(value)) * scale
                is_exclusive = keyword.startswith("exclusive")
                if keyword.lower().endswith("minimum"):
                    lows.append(math.floor(bound) + 1 if is_exclusive else math.ceil(bound))
                else:
                    highs.append(math.ceil(bound) - 1 if is_exclusive else math.floor(bound))
        limit = max([_MAX_MAGNITUDE * scale - 1, *(10 * abs(each) for each in lows + highs)])
        low, high = max(lows, default=-limit), min(highs, default=limit)
        options += _unsigned(max(low, 0), high, decimals)
        options += (f'"-" {each}' for each in _unsigned(max(-high, 1), -low, decimals))
    return options


def _unsigned(low: int, high: int, decimals: int) -> Iterator[str]:
    while low <= high:
        length = max(len(str(low)), decimals + 1)
        last = min(high, 10**length - 1)
        for digits in _digits(f"{low:0{length}}", f"{last:0{length}}"):
            point = ['"."'] if decimals else []
            yield " ".join([*digits[: length - decimals], *point, *digits[length - decimals :]])
        low = last + 1


def _digits(low: str, high: str) -> Iterator[list[str]]:
    """Yields digit patterns that cover `low` to `high`, which have the same length."""
    rest = len(low) - 1
    if not low:
        yield []
    elif low[0] == high[0]:
        yield from ([f"[{low[0]}]", *each] for each in _digits(low[1:], high[1:]))
    else:
        first, last = int(low[0]), int(high[0])
        if low[1:] != "0" * rest:
            yield from _digits(low, low[0] + "9" * rest)
            first += 1
        if high[1:] != "9" * rest:
            yield from _digits(high[0] + "0" * rest, high)
            last -= 1
        if first <= last:
            yield [f"[{first}-{last}]", *["[0-9]"] * rest]
