"""One answer's way through its grammar, as llama.cpp goes it: every reading at once."""

import codecs
from collections.abc import Callable, Iterable

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_runtime.backends.llamacpp.grammar.rules import Rules, Stack
from wakeful_runtime.processing.structured_output.gbnf import Token

_MOST_READINGS = 20_000
_MOST_REMEMBERED = 4096

Readings = frozenset[Stack]
"""Each is at a character or a token, or is empty where the answer may end."""


class GbnfMatcher:
    def __init__(self, rules: Rules, spelling: Callable[[int], bytes], field: str) -> None:
        self.rules, self._spelling, self._field = rules, spelling, field
        self._steps: dict[tuple[Readings, str], Readings] = {}
        self._readings = self._settled((at,) for at in rules.options[0])
        self._begun = b""
        """Of a character."""

    @property
    def may_end(self) -> bool:
        return () in self._readings and not self._begun

    @property
    def is_within_character(self) -> bool:
        return bool(self._begun)

    def rest(self) -> str:
        """The GBNF of what may follow, between two characters."""
        return self.rules.gbnf(self._readings)

    def allows(self, token: int) -> bool:
        return bool(self._after(token)[0])

    def push(self, token: int) -> bool:
        """Whether nothing can follow."""
        self._readings, self._begun = self._after(token)
        if not self._readings:
            raise self._error(f"token {token} does not fit it")
        return self._readings == {()}

    def _after(self, token: int) -> tuple[Readings, bytes]:
        raw, readings = self._begun + self._spelling(token), self._readings
        try:
            text, used = codecs.utf_8_decode(raw, "strict", False)
        except UnicodeDecodeError:
            return frozenset(), b""
        for character in text:
            readings = self._step(readings, character)
        if begun := raw[used:]:
            readings = frozenset(self._at_characters(readings, *_span(begun)))
        if self.rules.tokens and not self._begun:
            named = self._settled(
                self._moved(stack)
                for stack in self._readings
                if stack and isinstance(term := self.rules.symbols[stack[-1]], Token)
                if (term.id == token) != term.is_negated
            )
            if named:
                return (named if begun else named | readings), b""
        return readings, begun

    def _step(self, readings: Readings, character: str) -> Readings:
        if (after := self._steps.get((readings, character))) is None:
            if len(self._steps) > _MOST_REMEMBERED:
                self._steps.clear()
            fitting = self._at_characters(readings, ord(character), ord(character))
            after = self._steps[readings, character] = self._settled(map(self._moved, fitting))
        return after

    def _at_characters(self, readings: Readings, least: int, most: int) -> list[Stack]:
        return [
            stack
            for stack in readings
            if stack and isinstance(ranges := self.rules.symbols[stack[-1]], tuple)
            if any(low <= most and least <= high for low, high in ranges)
        ]

    def _moved(self, stack: Stack) -> Stack:
        """An option that has ended leaves the stack at once, so that a repeat does not pile up."""
        at = stack[-1] + 1
        return stack[:-1] if self.rules.symbols[at] is None else (*stack[:-1], at)

    def _settled(self, stacks: Iterable[Stack]) -> Readings:
        symbols, left, seen, settled = self.rules.symbols, list(stacks), set[Stack](), []
        while left:
            if (stack := left.pop()) in seen:
                continue
            seen.add(stack)
            if len(seen) > _MOST_READINGS:
                raise self._error("the text so far can be read in too many ways")
            if stack and isinstance(rule := symbols[stack[-1]], int):
                rest = self._moved(stack)
                left += ((*rest, at) for at in self.rules.options[rule])
            elif stack and rule is None:
                left.append(stack[:-1])
            else:
                settled.append(stack)
        return frozenset(settled)

    def _error(self, cause: str) -> RequestError:
        message = f"It cannot be enforced any further: {cause}."
        return RequestError(ErrorCode.INVALID_REQUEST, message, field=self._field)


def _span(begun: bytes) -> tuple[int, int]:
    """The first and the last character whose UTF-8 begins so."""
    length = 2 if begun[0] < 0xE0 else 3 if begun[0] < 0xF0 else 4
    value = begun[0] & (0x7F >> length)
    for byte in begun[1:]:
        value = value << 6 | byte & 0x3F
    missing = 6 * (length - len(begun))
    return max(value << missing, (0x80, 0x800, 0x10000)[length - 2]), ((value + 1) << missing) - 1
