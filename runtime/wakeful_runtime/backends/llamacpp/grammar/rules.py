"""A grammar with no groups and no repeats, in which every way leads on."""

from collections.abc import Container, Iterable, Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from wakeful_runtime.backends.llamacpp.grammar.builder import Ranges, one_of, writable
from wakeful_runtime.processing.structured_output.gbnf import (
    Characters,
    Choice,
    Node,
    Reference,
    Repeat,
    Token,
)
from wakeful_runtime.processing.structured_output.lark import GrammarError

_MOST_SYMBOLS = 200_000
_DEEPEST_START = 1000
"""llama.cpp follows the rules that begin a rule by recursion."""

Symbol = int | Ranges | Token
"""A rule's number, one character, or one token."""
Stack = tuple[int, ...]
"""Places in `Rules.symbols`, the innermost last. From each, the rest of its option is to come."""


class Rules:
    def __init__(self, named: Mapping[str, Choice], start: str, ends: Container[int]) -> None:
        """`ends` are the tokens that the server allows only once the grammar is satisfied."""
        self.symbols: list[Symbol | None] = []
        """Every option, each with None after it."""
        self.options: list[list[int]] = []
        """For each rule, where its options begin. The first is the whole."""
        self.tokens: set[int] = set()
        """Those that it names."""
        self._ends = ends
        self._numbers: dict[str, int] = {}
        self._unwritten: list[str] = []
        self._number(start)
        while self._unwritten:
            name = self._unwritten.pop()
            self._write(self._numbers[name], map(self._flat, named[name].options))
        self._check_starts()

    def gbnf(self, stacks: Iterable[Stack]) -> str:
        """The grammar of what may follow."""
        rests = (" ".join(map(self._rest, reversed(stack))) or '""' for stack in sorted(stacks))
        return f"root ::= {' | '.join(rests)}\n{self._text}"

    @cached_property
    def _text(self) -> str:
        return "".join(
            f"r{number} ::= {' | '.join(map(self._rest, options))}\n"
            for number, options in enumerate(self.options)
        )

    def _rest(self, at: int) -> str:
        terms = []
        while (symbol := self.symbols[at]) is not None:
            if isinstance(symbol, Token):
                terms.append(f"{'!' * symbol.is_negated}<[{symbol.id}]>")
            else:
                terms.append(f"r{symbol}" if isinstance(symbol, int) else one_of(symbol))
            at += 1
        return " ".join(terms) or '""'

    def _number(self, name: str) -> int:
        if name not in self._numbers:
            self._numbers[name] = self._new()
            self._unwritten.append(name)
        return self._numbers[name]

    def _new(self) -> int:
        self.options.append([])
        return len(self.options) - 1

    def _write(self, rule: int, options: Iterable[list[Symbol]]) -> int:
        for option in options:
            self.options[rule].append(len(self.symbols))
            self.symbols += [*option, None]
        if len(self.symbols) > _MOST_SYMBOLS:
            raise GrammarError("It is too large for llama.cpp. Shorten it, or lower its counts.")
        return rule

    def _flat(self, nodes: list[Node]) -> list[Symbol]:
        return [symbol for node in nodes for symbol in self._symbols(node)]

    def _symbols(self, node: Node) -> list[Symbol]:
        match node:
            case Characters():
                if not (ranges := writable(node.ranges, is_negated=node.is_negated)):
                    raise GrammarError("It asks for a character that llama.cpp cannot write.")
                return [ranges]
            case Token():
                if node.id in self._ends and not node.is_negated:
                    raise GrammarError(f"Token {node.id} ends an answer, and cannot be asked for.")
                self.tokens.add(node.id)
                return [node]
            case Reference():
                return [self._number(node.name)]
            case Choice([only]):
                return self._flat(only)
            case Repeat():
                return self._repeat(node)
        return [self._write(self._new(), map(self._flat, node.options))]

    def _repeat(self, node: Repeat) -> list[Symbol]:
        body = self._symbols(node.body)
        if len(body) > 1:
            body = [self._write(self._new(), [body])]
        rest: list[Symbol] = []
        if node.most is None:
            rule = self._new()
            rest = [self._write(rule, [[*body, rule], []])]
        for _ in range((node.most or node.least) - node.least):
            rest = [self._write(self._new(), [[*body, *rest], []])]
        return [self._write(self._new(), [body * node.least + rest])] if node.least else rest

    def _check_starts(self) -> None:
        may_be_empty = self._empty_rules()
        starts: dict[int, list[int]] = {rule: [] for rule in range(len(self.options))}
        for rule, options in enumerate(self.options):
            for at in options:
                while isinstance(symbol := self.symbols[at], int):
                    starts[rule].append(symbol)
                    if symbol not in may_be_empty:
                        break
                    at += 1
        depths: dict[int, int] = {}
        try:
            for rule in TopologicalSorter(starts).static_order():
                depths[rule] = 1 + max(map(depths.__getitem__, starts[rule]), default=0)
        except CycleError:
            raise GrammarError(
                "A rule begins with itself, or repeats something that may be empty, which llama.cpp"
                " cannot follow. Write the repeat with * or + around what is never empty."
            ) from None
        if max(depths.values()) > _DEEPEST_START:
            raise GrammarError("It is nested too deeply.")

    def _empty_rules(self) -> set[int]:
        found: set[int] = set()
        waiting: dict[int, list[tuple[int, int]]] = {}
        tasks = [(rule, at) for rule, options in enumerate(self.options) for at in options]
        while tasks:
            rule, at = tasks.pop()
            if (symbol := self.symbols[at]) is None:
                found.add(rule)
                tasks += waiting.pop(rule, [])
            elif isinstance(symbol, int):
                (tasks if symbol in found else waiting.setdefault(symbol, [])).append(
                    (rule, at + 1)
                )
        return found
