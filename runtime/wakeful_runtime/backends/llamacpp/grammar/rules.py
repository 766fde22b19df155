"""A GBNF grammar flattened to plain rules, with no groups, repeats or dead ends."""

from collections.abc import Container, Iterable, Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from wakeful_runtime.backends.llamacpp.grammar.builder import Ranges, char_class, writable
from wakeful_runtime.processing.structured_output import gbnf
from wakeful_runtime.processing.structured_output.grammar import GrammarError

_MAX_SYMBOLS = 200_000
_MAX_LEFT_DEPTH = 1000
"""llama.cpp recurses through each rule that another rule starts with."""

Symbol = int | Ranges | gbnf.TokenTerm
"""A rule's number, one character, or one token."""
Stack = tuple[int, ...]
"""Positions in `symbols`, innermost last. The rest of each one's option is still to come."""


class FlatGrammar:
    def __init__(
        self, named: Mapping[str, gbnf.Alternation], start: str, eos_ids: Container[int]
    ) -> None:
        """The server allows `eos_ids` only once the grammar is satisfied."""
        self.symbols: list[Symbol | None] = []
        """The symbols of all options of all rules, with None after each option."""
        self.options: list[list[int]] = []
        """For each rule, where its options start in `symbols`. Rule 0 is the root."""
        self.tokens: set[int] = set()
        """The token ids that the grammar refers to."""
        self._eos_ids = eos_ids
        self._numbers: dict[str, int] = {}
        self._pending: list[str] = []
        self._number(start)
        while self._pending:
            name = self._pending.pop()
            self._add_options(self._numbers[name], map(self._flatten, named[name].options))
        self._check_left_recursion()

    def to_gbnf(self, stacks: Iterable[Stack]) -> str:
        """Returns a grammar for the text that may follow from any of these stacks."""
        rests = (" ".join(map(self._rest, reversed(stack))) or '""' for stack in sorted(stacks))
        return f"root ::= {' | '.join(rests)}\n{self._text}"

    @cached_property
    def _text(self) -> str:
        return "".join(
            f"r{number} ::= {' | '.join(map(self._rest, options))}\n"
            for number, options in enumerate(self.options)
        )

    def _rest(self, position: int) -> str:
        terms = []
        while (symbol := self.symbols[position]) is not None:
            if isinstance(symbol, gbnf.TokenTerm):
                terms.append(f"{'!' * symbol.is_negated}<[{symbol.id}]>")
            else:
                terms.append(f"r{symbol}" if isinstance(symbol, int) else char_class(symbol))
            position += 1
        return " ".join(terms) or '""'

    def _number(self, name: str) -> int:
        if name not in self._numbers:
            self._numbers[name] = self._new_rule()
            self._pending.append(name)
        return self._numbers[name]

    def _new_rule(self, options: Iterable[list[Symbol]] = ()) -> int:
        self.options.append([])
        return self._add_options(len(self.options) - 1, options)

    def _add_options(self, rule: int, options: Iterable[list[Symbol]]) -> int:
        for option in options:
            self.options[rule].append(len(self.symbols))
            self.symbols += [*option, None]
        if len(self.symbols) > _MAX_SYMBOLS:
            raise GrammarError("It is too large for llama.cpp. Shorten it, or lower its counts.")
        return rule

    def _flatten(self, nodes: list[gbnf.Node]) -> list[Symbol]:
        return [symbol for node in nodes for symbol in self._symbols(node)]

    def _symbols(self, node: gbnf.Node) -> list[Symbol]:
        match node:
            case gbnf.CharClass():
                if not (ranges := writable(node.ranges, is_negated=node.is_negated)):
                    raise GrammarError("It asks for a character that llama.cpp cannot write.")
                return [ranges]
            case gbnf.TokenTerm():
                if node.id in self._eos_ids and not node.is_negated:
                    raise GrammarError(f"Token {node.id} ends an answer, and cannot be asked for.")
                self.tokens.add(node.id)
                return [node]
            case gbnf.RuleRef():
                return [self._number(node.name)]
            case gbnf.Alternation([only]):
                return self._flatten(only)
            case gbnf.Repetition():
                return self._repeat(node)
        return [self._new_rule(map(self._flatten, node.options))]

    def _repeat(self, node: gbnf.Repetition) -> list[Symbol]:
        body = self._symbols(node.body)
        if len(body) > 1:
            body = [self._new_rule([body])]
        rest: list[Symbol] = []
        if node.max_count is None:
            rule = self._new_rule()
            rest = [self._add_options(rule, [[*body, rule], []])]
        for _ in range((node.max_count or node.min_count) - node.min_count):
            rest = [self._new_rule([[*body, *rest], []])]
        return [self._new_rule([body * node.min_count + rest])] if node.min_count else rest

    def _check_left_recursion(self) -> None:
        nullable = self._nullable_rules()
        starts: dict[int, list[int]] = {rule: [] for rule in range(len(self.options))}
        for rule, options in enumerate(self.options):
            for position in options:
                while isinstance(symbol := self.symbols[position], int):
                    starts[rule].append(symbol)
                    if symbol not in nullable:
                        break
                    position += 1
        depths: dict[int, int] = {}
        try:
            for rule in TopologicalSorter(starts).static_order():
                depths[rule] = 1 + max(map(depths.__getitem__, starts[rule]), default=0)
        except CycleError:
            raise GrammarError(
                "A rule begins with itself, or repeats something that may be empty, which llama.cpp"
                " cannot follow. Write the repeat with * or + around what is never empty."
            ) from None
        if max(depths.values()) > _MAX_LEFT_DEPTH:
            raise GrammarError("It is nested too deeply.")

    def _nullable_rules(self) -> set[int]:
        found: set[int] = set()
        waiting: dict[int, list[tuple[int, int]]] = {}
        tasks = [(rule, start) for rule, options in enumerate(self.options) for start in options]
        while tasks:
            rule, position = tasks.pop()
            if (symbol := self.symbols[position]) is None:
                found.add(rule)
                tasks += waiting.pop(rule, [])
            elif isinstance(symbol, int):
                queue = tasks if symbol in found else waiting.setdefault(symbol, [])
                queue.append((rule, position + 1))
        return found
