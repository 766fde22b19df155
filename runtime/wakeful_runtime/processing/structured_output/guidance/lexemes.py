"""Finds the loops of a GBNF grammar that llguidance can treat as lexemes.

GBNF works on characters. llguidance first splits text into the longest lexemes, and never
backtracks: if `[a-z]+` is a lexeme, then `[a-z]+ "s"` can never end. One lexeme for each character
is always correct, but inside a string it makes each token mask a hundred times slower. So a loop
becomes a lexeme unless some character is ambiguous: it could be inside or outside the loop, or be
the loop's first or a later character.

This is decided on an NFA that accepts more than the grammar, so a mistake only costs speed.
"""

from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from wakeful_runtime.processing.structured_output import gbnf

_BEYOND_ASCII = 1 << 128
_ANY = 2 * _BEYOND_ASCII - 1


@dataclass(eq=False)
class _State:
    characters: int = 0
    """A bit for each character that this state consumes. With none, it is an epsilon state."""
    loops: frozenset[gbnf.Repetition] = frozenset()
    """The loops that enclose this state or, for an epsilon state, those that begin at it."""
    successors: list["_State"] = field(default_factory=list)


_Item = tuple[_State, frozenset[gbnf.Repetition]]
"""A state that consumes a character, and the loops entered since the previous character."""


def safe_loops(rules: dict[str, gbnf.Alternation], max_steps: int) -> set[gbnf.Repetition]:
    try:
        return _Nfa(rules, max_steps).safe_loops()
    except (OverflowError, RecursionError):
        return set()


class _Nfa:
    def __init__(self, rules: dict[str, gbnf.Alternation], max_steps: int) -> None:
        self._rules = rules
        self._steps_left = max_steps
        self._loops: set[gbnf.Repetition] = set()
        self._open_rules: dict[str, tuple[_State, _State]] = {}
        self._start = _State()
        self._add(gbnf.RuleRef("root"), self._start, frozenset())

    def safe_loops(self) -> set[gbnf.Repetition]:
        safe, seen = set(self._loops), set()
        pending = [frozenset([self._start])]
        while pending:
            if (states := pending.pop()) in seen:
                continue
            seen.add(states)
            items = self._epsilon_closure(states)
            for characters in {state.characters for state, _ in items}:
                self._spend(len(items))
                # A loop is unsafe if the states that can consume one character disagree about it.
                matches = [item for item in items if item[0].characters & characters]
                views = [{(x, x in entered) for x in state.loops} for state, entered in matches]
                safe -= {loop for loop, _ in set.union(*views) - set.intersection(*views)}
                pending.append(frozenset(to for state, _ in matches for to in state.successors))
        return safe

    def _add(self, node: gbnf.Node, entry: _State, loops: frozenset[gbnf.Repetition]) -> _State:
        """Adds the node's states after `entry`, and returns the state that follows them."""
        self._spend(1)
        start, end = _State(), _State()
        entry.successors.append(start)
        match node:
            case gbnf.CharClass() | gbnf.TokenTerm():
                start.characters, start.loops, start.successors = _bits(node), loops, [end]
            case gbnf.Alternation(options):
                for option in options:
                    last = reduce(lambda state, each: self._add(each, state, loops), option, start)
                    last.successors.append(end)
            case gbnf.Repetition(body, min_count, max_count):
                self._loops.add(node)
                again = _State()
                start.loops = frozenset([node])
                start.successors = [again] if min_count else [again, end]
                last = self._add(body, again, loops | {node})
                last.successors += [end] if max_count == 1 else [end, again]
            case gbnf.RuleRef(name) if name in self._open_rules:
                first, last = self._open_rules[name]
                start.successors.append(first)
                last.successors.append(end)
            case gbnf.RuleRef(name):
                self._open_rules[name] = start, end
                self._add(self._rules[name], start, loops).successors.append(end)
                del self._open_rules[name]
        return end

    def _epsilon_closure(self, states: frozenset[_State]) -> frozenset[_Item]:
        """Returns the consuming states that are reachable without consuming a character."""
        pending: list[_Item] = [(state, frozenset()) for state in states]
        seen = set()
        while pending:
            self._spend(1)
            state, entered = item = pending.pop()
            if item not in seen and not state.characters:
                pending += ((each, entered | state.loops) for each in state.successors)
            seen.add(item)
        return frozenset(each for each in seen if each[0].characters)

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise OverflowError("the NFA is too large")


def _bits(node: gbnf.CharClass | gbnf.TokenTerm) -> int:
    if isinstance(node, gbnf.TokenTerm):
        return _ANY
    spans = ((2 << min(high, 128)) - (1 << min(low, 128)) for low, high in node.ranges)
    bits = reduce(or_, spans, 0)
    return (_ANY ^ bits | _BEYOND_ASCII if node.is_negated else bits) or _BEYOND_ASCII
