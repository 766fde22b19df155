"""Writes a grammar's tree as text. Lark and GBNF share their syntax for all but the leaves."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from wakeful_runtime.processing.structured_output import grammar, schema
from wakeful_runtime.processing.structured_output.grammar import GrammarError, Node, Regex, Text
from wakeful_runtime.processing.tool_parsers.formats import (
    CALL_ID,
    CALL_ID_PATTERN,
    split_at_tokens,
)


@dataclass(frozen=True, slots=True)
class _Token:
    id: int


class Exit(NamedTuple):
    """A way out of free text: a marker up to its first control token, if it has one."""

    text: str
    token: str | None
    then: str
    """The expression for the rest of the marker, and for what follows it."""


class GrammarRenderer(ABC):
    """Each method returns an expression, and defines any rules that the expression refers to."""

    def __init__(self, control_ids: Mapping[str, int]) -> None:
        self._control_ids = control_ids
        self._rendered: dict[Node, str] = {}
        self._marker_parts: dict[str, list[str]] = {}

    def _render(self, node: Node) -> str:
        """A node that occurs twice in the tree defines its rules only once."""
        if node not in self._rendered:
            try:
                self._rendered[node] = self._render_new(node)
            except GrammarError as error:
                if not isinstance(node, grammar.ToolJson | grammar.RawString):
                    raise
                message = f"In the tool {node.tool_name}: {error}"
                raise grammar.ToolSchemaError(message, node.tool_name) from error
        return self._rendered[node]

    def _render_new(self, node: Node) -> str:
        match node:
            case grammar.Rule():
                name = self._rendered[node] = self._new_name()
                return self._rule(self._render(node.body), name=name)
            case grammar.OneOf(options):
                return self._rule(*map(self._render, options))
            case grammar.Repeat(body, low, high):
                counts = f"{{{low},{'' if high is None else high}}}"
                return self._rule(self._render(body)) + counts if high != 0 else ""
            case grammar.AnyOrder():
                return self._any_order(node)
            case grammar.FreeText(exits, may_end, prefixes):
                starts = [self._exit(*each) for each in prefixes]
                return self._free_text([self._exit(*each) for each in exits], starts, may_end)
            case grammar.RawString():
                return self._raw_string(node, self._exit(node.closer, ()))
            case grammar.ToolJson():
                return self._tool_json(node)
            case grammar.UserGrammar("json", source):
                return self._response_json(schema.prepare_response_schema(source))
            case grammar.UserGrammar(kind, source):
                return self._regex(source) if kind == "regex" else self._gbnf(source)
        return self._sequence(node)

    def _sequence(self, node: Node) -> str:
        terms = []
        for is_lexeme, run in groupby(self._flatten(node), lambda x: isinstance(x, Text | Regex)):
            if is_lexeme:
                terms.append(self._lexeme([x for x in run if isinstance(x, Text | Regex)]))
            else:
                terms += [f"<[{x.id}]>" if isinstance(x, _Token) else self._render(x) for x in run]
        return " ".join(terms)

    def _flatten(self, node: Node) -> Iterator[Node | _Token]:
        if isinstance(node, tuple):
            for each in node:
                yield from self._flatten(each)
        elif not isinstance(node, str):
            yield from () if node == Text("") else (node,)
        else:
            for part in self._split(node):
                if part in self._control_ids:
                    yield _Token(self._control_ids[part])
                else:
                    yield Regex(CALL_ID_PATTERN) if part == CALL_ID else Text(part)

    def _split(self, marker: str) -> list[str]:
        if marker not in self._marker_parts:
            self._marker_parts[marker] = split_at_tokens(marker, [*self._control_ids, CALL_ID])
        return self._marker_parts[marker]

    def _exit(self, marker: str, then: Node) -> Exit:
        token = next((part for part in self._split(marker) if part in self._control_ids), None)
        text, _, rest = marker.partition(token) if token else (marker, "", "")
        return Exit(text, token, self._rule(self._render((rest, then))))

    def _tracked_members(self, node: grammar.AnyOrder, limit: int) -> tuple[list[str], int, str]:
        """Returns the members to keep track of, how many of them are required, and all others."""
        members = [self._rule(self._render(each)) for each in node.required + node.optional]
        others = [*members[limit:], *map(self._render, node.repeatable)]
        return (
            members[:limit],
            min(len(node.required), limit),
            self._rule(*others) if others else "",
        )

    @abstractmethod
    def _new_name(self) -> str: ...

    @abstractmethod
    def _rule(self, *options: str, name: str | None = None) -> str: ...

    @abstractmethod
    def _lexeme(self, parts: list[Text | Regex]) -> str: ...

    @abstractmethod
    def _any_order(self, node: grammar.AnyOrder) -> str: ...

    @abstractmethod
    def _free_text(self, exits: list[Exit], prefixes: list[Exit], may_end: bool) -> str: ...

    @abstractmethod
    def _raw_string(self, node: grammar.RawString, closer: Exit) -> str: ...

    @abstractmethod
    def _tool_json(self, node: grammar.ToolJson) -> str:
        """It is on one line, as in chat templates."""

    @abstractmethod
    def _response_json(self, prepared: schema.Schema) -> str:
        """It may be indented."""

    @abstractmethod
    def _regex(self, source: str) -> str: ...

    @abstractmethod
    def _gbnf(self, source: str) -> str: ...
