"""The structure of a constrained answer: its reasoning, and then its text or its tool calls.

`build_grammar` describes that structure once, as a tree. Each backend has a `GrammarRenderer` that
writes the tree in its own grammar language. This module is imported by the sandbox process, so it
must stay free of slow imports.
"""

from dataclasses import dataclass

from wakeful_runtime.processing.tool_parsers.formats import (
    AFTER_REASONING,
    AllowedCalls,
    ReasoningFormat,
    ToolSchema,
)


class GrammarError(Exception):
    """The request's grammar cannot be used. The message is a sentence for the client."""


class ToolSchemaError(GrammarError):
    """The fault is in a tool's schema, and not in the request's constraint."""


@dataclass(frozen=True, slots=True)
class UserGrammar:
    """A request's constraint: a JSON Schema, a regular expression or GBNF."""

    kind: str
    source: str


@dataclass(frozen=True, slots=True)
class OneOf:
    options: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class ZeroOrMore:
    body: "Node"


@dataclass(frozen=True, slots=True)
class FreeText:
    """Any text up to the first `until`, which `then` follows."""

    until: str
    then: "Node"
    may_end: bool = False
    """Whether the answer may end without ever reaching `until`."""
    prefixes: tuple[tuple[str, "Node"], ...] = ()
    """If the text starts with one of these, after any white space, its node follows instead."""


Node = str | tuple["Node", ...] | OneOf | ZeroOrMore | FreeText | UserGrammar | ToolSchema
"""A string is literal text, a tuple is a sequence, and a `ToolSchema` is that tool's arguments."""


@dataclass(frozen=True, slots=True)
class GrammarSpec:
    """Everything that a grammar depends on, and so the key under which it is cached."""

    constraint: UserGrammar | None
    calls: AllowedCalls | None
    reasoning: ReasoningFormat | None

    @property
    def size(self) -> int:
        """The bytes of the parts that come from the client."""
        sources = [tool.name + tool.schema for tool in self.calls.tools] if self.calls else []
        sources += [self.constraint.source] if self.constraint else []
        return sum(len(source.encode(errors="replace")) for source in sources)

    @property
    def error_field(self) -> str:
        return "constraint" if self.constraint else "toolbox"


def build_grammar(spec: GrammarSpec) -> Node:
    calls, reasoning = spec.calls, spec.reasoning
    if calls and not (spec.constraint or calls.is_required):
        return _text_or_calls(calls, reasoning)
    options: list[Node] = []
    if calls:
        fmt = calls.format
        openings: tuple[str, ...] = (fmt.opener + fmt.before_name,)
        if fmt.opener_is_optional and calls.is_required:
            openings += (fmt.before_name,)
        options.append((OneOf(openings), _calls(calls)))
    if spec.constraint and not (calls and calls.is_required):
        options.append(spec.constraint)
    body = OneOf(tuple(options))
    if not reasoning:
        return body
    reasoned = FreeText(until=reasoning.closer, then=(AFTER_REASONING, body))
    return reasoned if reasoning.is_open else OneOf((body, (reasoning.opener, reasoned)))


def _text_or_calls(calls: AllowedCalls, reasoning: ReasoningFormat | None) -> Node:
    """The model may write anything, but a call that it starts must be valid."""
    fmt, rest = calls.format, _calls(calls)
    bare_call = ((fmt.before_name, rest),) if fmt.opener_is_optional else ()
    body = FreeText(fmt.opener, then=(fmt.before_name, rest), may_end=True, prefixes=bare_call)
    if not reasoning:
        return body
    reasoned = FreeText(until=reasoning.closer, then=body)
    if reasoning.is_open:
        return reasoned
    prefixes = (*bare_call, (reasoning.opener, reasoned))
    return FreeText(body.until, then=body.then, may_end=True, prefixes=prefixes)


def _calls(calls: AllowedCalls) -> Node:
    """One or more calls, from the first tool's name to the end of the answer."""
    fmt = calls.format
    any_tool = OneOf(tuple((tool.json_name + fmt.before_arguments, tool) for tool in calls.tools))
    call = (any_tool, fmt.after_arguments)
    return call, ZeroOrMore((fmt.before_next_name, call)) if calls.is_parallel else "", fmt.closer
