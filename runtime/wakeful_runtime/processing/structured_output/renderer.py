"""Writes a grammar's tree as text. Lark and GBNF share their syntax for all but the leaves."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from wakeful_runtime.processing.structured_output import grammar, schema
from wakeful_runtime.processing.structured_output.grammar import GrammarError
from wakeful_runtime.processing.tool_parsers.formats import ToolSchema, split_at_tags


class GrammarRenderer(ABC):
    """Each method returns an expression, and defines any rules that the expression refers to."""

    def __init__(self, control_ids: Mapping[str, int]) -> None:
        self._control_ids = control_ids
        self._rendered: dict[grammar.Node, str] = {}

    def _render(self, node: grammar.Node) -> str:
        """A node that occurs twice in the tree defines its rules only once."""
        if node not in self._rendered:
            self._rendered[node] = self._render_new(node)
        return self._rendered[node]

    def _render_new(self, node: grammar.Node) -> str:
        match node:
            case str():
                ids = self._control_ids
                parts = split_at_tags(node, ids)
                return " ".join(f"<[{ids[x]}]>" if x in ids else self._literal(x) for x in parts)
            case tuple():
                return " ".join(map(self._render, node))
            case grammar.OneOf(options):
                return self._rule(*map(self._render, options))
            case grammar.ZeroOrMore(body):
                return f"({self._render(body)})*"
            case grammar.FreeText():
                return self._free_text(node)
            case grammar.UserGrammar("json", source):
                return self._json(schema.prepare_response_schema(source), tool=None)
            case grammar.UserGrammar(kind, source):
                return self._regex(source) if kind == "regex" else self._gbnf(source)
        try:
            prepared = schema.prepare_tool_schema(node.schema, is_strict=node.is_strict)
            return self._json(prepared, tool=node)
        except GrammarError as error:
            raise grammar.ToolSchemaError(f"In the tool {node.name}: {error}") from error

    @abstractmethod
    def _rule(self, *options: str) -> str: ...

    @abstractmethod
    def _literal(self, text: str) -> str: ...

    @abstractmethod
    def _free_text(self, node: grammar.FreeText) -> str: ...

    @abstractmethod
    def _json(self, prepared: schema.Schema, tool: ToolSchema | None) -> str:
        """A response may be indented. A tool's arguments are on one line, as in chat templates."""

    @abstractmethod
    def _regex(self, source: str) -> str: ...

    @abstractmethod
    def _gbnf(self, source: str) -> str: ...
