"""Finds the loops of a GBNF grammar that llguidance can take as lexemes.

GBNF is over characters. llguidance first cuts text into the longest lexemes, and never goes back:
if `[a-z]+` is one, then `[a-z]+ "s"` can never end. A lexeme for each character is always right,
but within a string it makes each mask a hundred times dearer. So a loop becomes a lexeme unless
some character could be read in two ways: inside it and outside it, or as its first and as a later
one.

That is decided on an automaton that accepts more than the grammar does. An error is thus on the
slow side, never on the wrong one.
"""

from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from wakeful_runtime.processing.structured_output.gbnf import (
    Characters,
    Choice,
    Node,
    Reference,
    Repeat,
    Token,
)

_BEYOND_ASCII = 1 << 128
_ANY = 2 * _BEYOND_ASCII - 1


@dataclass(eq=False)
class _Place:
    characters: int = 0
    """A bit for each that is read here. With none, the place is passed over."""
    loops: frozenset[Repeat] = frozenset()
    """Those around it, or if it is passed over, those that begin at it."""
    onward: list["_Place"] = field(default_factory=list)


_Reader = tuple[_Place, frozenset[Repeat]]
"""A place that reads, and the loops that have begun on the way from the last character."""


class _TooLarge(Exception):
    pass


def safe_loops(rules: dict[str, Choice], most_steps: int) -> set[Repeat]:
    try:
        return _Automaton(rules, most_steps).safe_loops()
    except (_TooLarge, RecursionError):
        return set()


class _Automaton:
    def __init__(self, rules: dict[str, Choice], most_steps: int) -> None:
        self._rules = rules
        self._steps_left = most_steps
        self._loops: set[Repeat] = set()
        self._open_rules: dict[str, tuple[_Place, _Place]] = {}
        self._start = _Place()
        self._lay(Reference("root"), self._start, frozenset())

    def safe_loops(self) -> set[Repeat]:
        safe, seen = set(self._loops), set()
        pending = [frozenset([self._start])]
        while pending:
            if (places := pending.pop()) in seen:
                continue
            seen.add(places)
            readers = self._readers(places)
            for characters in {place.characters for place, _ in readers}:
                self._spend(len(readers))
                rivals = [each for each in readers if each[0].characters & characters]
                views = [{(loop, loop in begun) for loop in at.loops} for at, begun in rivals]
                safe -= {loop for loop, _ in set.union(*views) - set.intersection(*views)}
                pending.append(frozenset(to for at, _ in rivals for to in at.onward))
        return safe

    def _lay(self, node: Node, entry: _Place, loops: frozenset[Repeat]) -> _Place:
        """Lays the node out after `entry`, and returns the place after it."""
        self._spend(1)
        start, end = _Place(), _Place()
        entry.onward.append(start)
        match node:
            case Characters() | Token():
                start.characters, start.loops, start.onward = _bits(node), loops, [end]
            case Choice(options):
                for option in options:
                    last = reduce(lambda at, each: self._lay(each, at, loops), option, start)
                    last.onward.append(end)
            case Repeat(body, least, most):
                self._loops.add(node)
                again = _Place()
                start.loops, start.onward = frozenset([node]), [again] if least else [again, end]
                last = self._lay(body, again, loops | {node})
                last.onward += [end] if most == 1 else [end, again]
            case Reference(name) if name in self._open_rules:
                first, last = self._open_rules[name]
                start.onward.append(first)
                last.onward.append(end)
            case Reference(name):
                self._open_rules[name] = start, end
                self._lay(self._rules[name], start, loops).onward.append(end)
                del self._open_rules[name]
        return end

    def _readers(self, places: frozenset[_Place]) -> frozenset[_Reader]:
        """Those that can be reached without reading."""
        pending: list[_Reader] = [(place, frozenset()) for place in places]
        seen = set()
        while pending:
            self._spend(1)
            place, begun = reader = pending.pop()
            if reader not in seen and not place.characters:
                pending += ((each, begun | place.loops) for each in place.onward)
            seen.add(reader)
        return frozenset(each for each in seen if each[0].characters)

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise _TooLarge


def _bits(node: Characters | Token) -> int:
    if isinstance(node, Token):
        return _ANY
    spans = ((2 << min(high, 128)) - (1 << min(low, 128)) for low, high in node.ranges)
    bits = reduce(or_, spans, 0)
    return (_ANY ^ bits | _BEYOND_ASCII if node.is_negated else bits) or _BEYOND_ASCII
