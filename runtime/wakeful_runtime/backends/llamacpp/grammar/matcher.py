"""Tracks an answer's position in its grammar as llama.cpp does: as the set of all parse stacks."""

import codecs
from collections.abc import Callable, Iterable

from wakeful_runtime.backends.llamacpp.grammar.rules import FlatGrammar, Stack
from wakeful_runtime.processing.structured_output.compiler import matcher_failure
from wakeful_runtime.processing.structured_output.gbnf import TokenTerm

_MAX_STACKS = 20_000
_MAX_CACHED_STEPS = 4096

Stacks = frozenset[Stack]
"""Each stack expects a character or a token next. An empty one means that the answer may end."""


class GbnfMatcher:
    def __init__(self, rules: FlatGrammar, bytes_of: Callable[[int], bytes], field: str) -> None:
        self.rules, self._bytes_of, self._field = rules, bytes_of, field
        self._steps: dict[tuple[Stacks, str], Stacks] = {}
        self._stacks = self._expand((at,) for at in rules.options[0])
        self._partial = b""
        """The bytes so far of a character that is incomplete."""

    @property
    def is_accepting(self) -> bool:
        return () in self._stacks and not self._partial

    @property
    def is_within_character(self) -> bool:
        return bool(self._partial)

    def rest(self) -> str:
        """Returns the GBNF of what may follow. It is valid only between two characters."""
        return self.rules.to_gbnf(self._stacks)

    def allows(self, token: int) -> bool:
        return bool(self._after(token)[0])

    def push(self, token: int) -> bool:
        self._stacks, self._partial = self._after(token)
        if not self._stacks:
            raise matcher_failure(f"token {token} does not fit it", self._field)
        return self._stacks == {()}

    def _after(self, token: int) -> tuple[Stacks, bytes]:
        raw, stacks = self._partial + self._bytes_of(token), self._stacks
        try:
            text, used = codecs.utf_8_decode(raw, "strict", False)
        except UnicodeDecodeError:
            return frozenset(), b""
        for character in text:
            stacks = self._step(stacks, character)
        if partial := raw[used:]:
            stacks = frozenset(self._expecting(stacks, *code_point_range(partial)))
        if self.rules.tokens and not self._partial:
            named = self._expand(
                self._advance(stack)
                for stack in self._stacks
                if stack and isinstance(term := self.rules.symbols[stack[-1]], TokenTerm)
                if (term.id == token) != term.is_negated
            )
            if named:
                return (named if partial else named | stacks), b""
        return stacks, partial

    def _step(self, stacks: Stacks, character: str) -> Stacks:
        if (after := self._steps.get((stacks, character))) is None:
            if len(self._steps) > _MAX_CACHED_STEPS:
                self._steps.clear()
            matching = self._expecting(stacks, ord(character), ord(character))
            after = self._steps[stacks, character] = self._expand(map(self._advance, matching))
        return after

    def _expecting(self, stacks: Stacks, first: int, last: int) -> list[Stack]:
        return [
            stack
            for stack in stacks
            if stack and isinstance(ranges := self.rules.symbols[stack[-1]], tuple)
            if any(low <= last and first <= high for low, high in ranges)
        ]

    def _advance(self, stack: Stack) -> Stack:
        """Moves past one symbol. A finished option is popped, so that repeats do not pile up."""
        at = stack[-1] + 1
        return stack[:-1] if self.rules.symbols[at] is None else (*stack[:-1], at)

    def _expand(self, stacks: Iterable[Stack]) -> Stacks:
        """Expands rules until every stack is empty or expects a character or a token."""
        symbols, pending, seen, result = self.rules.symbols, list(stacks), set[Stack](), []
        while pending:
            if (stack := pending.pop()) in seen:
                continue
            seen.add(stack)
            if len(seen) > _MAX_STACKS:
                raise matcher_failure("the text so far can be read in too many ways", self._field)
            if stack and isinstance(rule := symbols[stack[-1]], int):
                rest = self._advance(stack)
                pending += ((*rest, at) for at in self.rules.options[rule])
            elif stack and rule is None:
                pending.append(stack[:-1])
            else:
                result.append(stack)
        return frozenset(result)


def code_point_range(partial: bytes) -> tuple[int, int]:
    """Returns the first and the last code point whose UTF-8 starts with these bytes."""
    length = 2 if partial[0] < 0xE0 else 3 if partial[0] < 0xF0 else 4
    value = partial[0] & (0x7F >> length)
    for byte in partial[1:]:
        value = value << 6 | byte & 0x3F
    missing = 6 * (length - len(partial))
    return max(value << missing, (0x80, 0x800, 0x10000)[length - 2]), ((value + 1) << missing) - 1
