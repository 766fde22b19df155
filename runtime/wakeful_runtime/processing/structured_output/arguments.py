"""The grammar of one tool's arguments, in the syntax of the model's format.

A strict tool is held to its whole schema, with its keys in order. Any other tool's keys may come
in any order, at every depth: a model that is kept from the key it wants leaves that argument out.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

from wakeful_runtime.processing.structured_output import schema as schemas
from wakeful_runtime.processing.structured_output.grammar import (
    AnyOrder,
    FreeText,
    GrammarError,
    Node,
    OneOf,
    RawString,
    Regex,
    Repeat,
    Rule,
    Text,
    ToolJson,
    ToolSchemaError,
    one_of,
    optional,
)
from wakeful_runtime.processing.structured_output.schema import Schema
from wakeful_runtime.processing.structured_output.string_formats import FORMAT_PATTERNS
from wakeful_runtime.processing.tool_parsers.formats import (
    CONSTANTS,
    JSON,
    KeyedArguments,
    ToolSchema,
    to_json,
)

_TYPES = {
    type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string",
    list: "array", dict: "object",
}  # fmt: skip
_ALL_TYPES = frozenset(_TYPES.values())
_ANNOTATIONS = {"description", "title", "default", "examples", "$schema", "$defs", "definitions"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
# Only the JSON Schema compilers enforce these, and they write nothing but JSON.
_JSON_ONLY = {
    "allOf", "not", "if", "patternProperties", "propertyNames", "minProperties", "maxProperties",
    "dependencies", "dependentRequired", "dependentSchemas", "unevaluatedProperties",
    "prefixItems", "uniqueItems", "contains", "unevaluatedItems",
}  # fmt: skip
_SPACE = r"( |\n[ \t]{0,24})?"
_MAX_COUNTED_ITEMS = 64
_ANY_TEXT = "(?s:.*)"


def arguments_grammar(tool: ToolSchema, keyed: KeyedArguments | None) -> Node:
    try:
        return _ArgumentsGrammar(tool, keyed).build()
    except GrammarError as error:
        raise ToolSchemaError(f"In the tool {tool.name}: {error}", tool.name) from error
    except (TypeError, AttributeError, LookupError, ValueError) as error:
        message = f"In the tool {tool.name}: The schema has a keyword with the wrong kind of value."
        raise ToolSchemaError(message, tool.name) from error


def argument_types(tool: ToolSchema, path: Sequence[str | None]) -> Set[str]:
    """Returns the types that the grammar allows at a path of keys, in which None is an item."""
    try:
        return _types_at(_parameters(tool), path)
    except GrammarError:  # The grammar was made from a looser schema than this one.
        return _ALL_TYPES


def _types_at(parameters: "_Parameters", path: Sequence[str | None]) -> Set[str]:
    candidates = [parameters.arguments.get(path[0] or "", parameters.other_arguments)]
    for key in path[1:]:
        kind = "array" if key is None else "object"
        branches = (branch for each in candidates for branch in parameters.branches(each))
        candidates = [_child(each, key) for each in branches if kind in _types_of(each)]
    return {kind for each in candidates if each is not False for kind in parameters.types_of(each)}


def _child(schema: Schema, key: str | None) -> Any:
    if key is None:
        return schema.get("items", True)
    return schema.get("properties", {}).get(key, schema.get("additionalProperties", True))


class _Parameters:
    """A tool's prepared schema, seen as a list of arguments."""

    def __init__(self, tool: ToolSchema) -> None:
        self._is_strict = tool.is_strict
        self.root = schemas.prepare_tool_schema(tool.schema, is_strict=tool.is_strict)
        self.object = self.resolve(self.root)
        self.other_arguments = self.object.get("additionalProperties", True)
        self.arguments: dict[str, Any] = dict(self.object.get("properties", {}))
        # The tags of a format cannot follow the branches, so every branch's arguments are allowed.
        for keyword in ("anyOf", "oneOf", "allOf"):
            for branch in map(self.resolve, self.object.get(keyword, ())):
                for key, value in branch.get("properties", {}).items():
                    known = self.arguments.setdefault(key, value)
                    self.arguments[key] = value if known is value else {"anyOf": [known, value]}

    def resolve(self, node: Any) -> Schema:
        """Follows what only wraps another schema, and drops what constrains nothing."""
        followed = set()
        while isinstance(node, dict):
            node = {key: value for key, value in node.items() if key not in _ANNOTATIONS}
            if isinstance(reference := node.pop("$ref", None), str):
                if reference in followed:
                    raise GrammarError(f"The $ref {reference[:200]!r} leads back to itself.")
                followed.add(reference)
                node = self._target(reference) | node
            elif len(node.get("allOf", ())) == 1:
                node = _as_schema(node.pop("allOf")[0]) | node
            else:
                return _as_schema(node)
        return {}

    def types_of(self, node: Any) -> Set[str]:
        return {kind for branch in self.branches(node) for kind in _types_of(branch)}

    def branches(self, node: Any) -> Iterator[Schema]:
        """Yields the alternatives of a union, or else the schema itself."""
        # A union may refer to itself, so each part is visited only once.
        pending, seen = [self.resolve(node)], set[int]()
        while pending:
            node = pending.pop()
            if self._is_strict and "oneOf" in node:
                raise GrammarError("The branches of a oneOf may overlap, so use anyOf.")
            if not (branches := node.pop("anyOf", None) or node.pop("oneOf", None)):
                yield node
            elif id(branches) not in seen:
                seen.add(id(branches))
                pending += (node | self.resolve(x) for x in reversed(branches) if x is not False)

    def standalone(self, node: Schema) -> str:
        """Returns a part of the schema as a schema of its own, in which each $ref still holds."""
        if '"$ref"' in (source := json.dumps(node)):
            source = json.dumps(node | {"$defs": {"root": self.root}})
            source = source.replace('"$ref": "#', '"$ref": "#/$defs/root')
        return source

    def _target(self, reference: str) -> Schema:
        with suppress(LookupError):
            return _as_schema(schemas.resolve_ref(reference, self.root))
        raise GrammarError(f"The $ref {reference[:200]!r} leads to nothing within the schema.")


_parameters = lru_cache(64)(_Parameters)


class _ArgumentsGrammar:
    def __init__(self, tool: ToolSchema, keyed: KeyedArguments | None) -> None:
        self._tool, self._keyed = tool, keyed
        self._parameters = _Parameters(tool)
        self._syntax = keyed.values if keyed else JSON
        self._values: dict[str, Rule] = {}

    def build(self) -> Node:
        parameters, keyed = self._parameters, self._keyed
        unfollowed = parameters.object.keys() & {"anyOf", "oneOf", "enum", "const", *_JSON_ONLY}
        if keyed is None:
            is_whole = self._tool.is_strict or unfollowed
            return self._json(parameters.root) if is_whole else self._value(parameters.object)
        self._refuse_if_strict(unfollowed)
        view = parameters.object | {"properties": parameters.arguments}
        if keyed.item_key:
            return self._elements(view, keyed)
        stops = keyed.before_value[0] + ("" if keyed.before_key else " ,(){}")

        def member(key: Node, value: Any) -> Node:
            return keyed.before_key, key, self._keyed_value(value, keyed)

        is_comma = keyed.separator.strip() == ","
        separator = Regex("," + _SPACE) if is_comma else keyed.separator
        return self._members(view, member, separator, stops, spell=str)

    def _keyed_value(self, schema: Any, keyed: KeyedArguments) -> Node:
        """What follows an argument's key."""
        branches = list(self._parameters.branches(schema))
        types = self._parameters.types_of(schema)
        if keyed.before_raw_string is None:
            value: Node = self._value(schema)
            if keyed.quotes_every_value and "string" not in types:
                value = one_of(value, *((quote, value, quote) for quote in self._syntax.quotes))
            return keyed.before_value, value, keyed.after_value
        options: list[Node] = [
            (keyed.before_raw_string, string)
            for branch in branches
            if "string" in _types_of(branch)
            for string in self._raw_strings(branch, keyed.after_value)
        ]
        # Where no marker tells a string from another value, free text has already allowed both.
        is_covered = keyed.before_raw_string == keyed.before_value and any(
            isinstance(option[1], FreeText) for option in options if isinstance(option, tuple)
        )
        if not is_covered:
            others = [x for branch in branches for x in self._options(branch, without={"string"})]
            others += [x for branch in branches for x in _constants(branch)]
            if others:
                options.append((keyed.before_value, OneOf(tuple(others)), keyed.after_value))
        return OneOf(_at_least_one(options))

    def _elements(self, schema: Schema, keyed: KeyedArguments) -> Node:
        """An object's members, in a format whose values are XML elements."""
        member = partial(self._element, keyed=keyed)
        return self._members(schema, member, (), f"/{keyed.before_value[0]}", spell=str)

    def _element(self, key: Node, schema: Any, keyed: KeyedArguments) -> Node:
        if (content := self._values.get(source := json.dumps(schema))) is None:
            content = self._values[source] = Rule()
            branches = self._parameters.branches(schema)
            options = (x for branch in branches for x in self._contents(branch, keyed))
            content.body = one_of(*_at_least_one(options))
        return keyed.before_key, key, keyed.before_value, content, key, keyed.before_value

    def _contents(self, schema: Schema, keyed: KeyedArguments) -> Iterator[Node]:
        """What an element may hold, each up to the end of `after_value`."""
        types, closer = _types_of(schema), keyed.after_value
        self._refuse_if_strict(schema.keys() & _JSON_ONLY)
        if "object" in types:
            yield self._elements(schema, keyed), closer
        if "array" in types:
            items, low, high = self._items(schema)
            yield Repeat(self._element(Text(keyed.item_key or ""), items, keyed), low, high), closer
        strings = list(self._raw_strings(schema, closer)) if "string" in types else []
        yield from strings
        if not any(isinstance(each, FreeText) for each in strings):
            scalars = self._options(schema, without={"string", "array", "object"})
            yield from ((each, closer) for each in scalars)

    def _raw_strings(self, schema: Schema, closer: str) -> Iterator[Node]:
        """Strings with no escapes, each up to the end of `closer`."""
        if (values := _listed_values(schema)) is not None:
            yield from ((Text(value), closer) for value in values if isinstance(value, str))
            return
        end, space = closer.rstrip(), closer[len(closer.rstrip()) :]
        if patterns := tuple(self._string_patterns(schema)):
            yield RawString(patterns, end, self._tool.name), space
        else:
            yield FreeText(((end, space),))

    def _value(self, schema: Any) -> Node:
        if (rule := self._values.get(key := json.dumps(schema))) is None:
            rule = self._values[key] = Rule()
            if self._syntax == JSON and self._tool.is_strict:
                rule.body = self._json(self._parameters.resolve(schema))
            else:
                branches = self._parameters.branches(schema)
                rule.body = one_of(*_at_least_one(x for b in branches for x in self._options(b)))
        return rule

    def _options(self, schema: Schema, without: Set[str] = frozenset()) -> Iterator[Node]:
        """The values of a schema that is no union, except those of the types `without`."""
        if (values := _listed_values(schema)) is not None:
            yield from (self._constant(x) for x in values if _TYPES[type(x)] not in without)
            return
        types = _types_of(schema) - without
        types -= {"integer"} if "number" in types else set()
        if self._syntax == JSON and not self._has_free_order(schema):
            if types:
                yield self._json(schema | {"type": sorted(types)})
            return
        self._refuse_if_strict(schema.keys() & _JSON_ONLY)
        for kind in sorted(types):
            if kind == "object":
                yield self._object(schema)
            elif kind == "array":
                yield self._array(schema)
            elif kind == "string":
                yield from self._strings(schema)
            elif kind in ("integer", "number"):
                yield self._json({"type": kind} | {x: schema[x] for x in _BOUNDS if x in schema})
            elif self._syntax == JSON:
                yield self._json({"type": kind})
        yield from () if self._syntax == JSON else _constants(schema)

    def _has_free_order(self, schema: Schema) -> bool:
        """Whether it may hold an object, whose keys the schema compilers would keep in order."""
        if self._tool.is_strict or schema.keys() & _JSON_ONLY - {"uniqueItems"}:
            return False
        source = json.dumps(schema)
        return '"properties"' in source or '"$ref"' in source

    def _strings(self, schema: Schema) -> Iterator[Node]:
        syntax = self._syntax
        if not syntax.has_escapes:
            quote = syntax.quotes[0]
            yield from ((quote, string) for string in self._raw_strings(schema, quote))
        elif syntax == JSON or any(self._string_patterns(schema)):
            yield self._json(schema | {"type": "string"})
        else:
            escape = r"\\([^xuU]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4})"
            yield from (Regex(rf"{x}([^{x}\\]|{escape})*{x}") for x in syntax.quotes)

    def _string_patterns(self, schema: Schema) -> Iterator[str]:
        """Yields regular expressions that a whole string must match."""
        if pattern := schema.get("pattern"):
            start = "" if pattern.startswith("^") else _ANY_TEXT
            end = "" if re.search(r"(?<!\\)\$$", pattern) else _ANY_TEXT
            body = pattern[not start : None if end else -1].replace("$|^", "|")
            yield f"{start}({body}){end}"
        if not self._tool.is_strict:
            return
        if name := schema.get("format"):
            self._refuse_if_strict([] if name in FORMAT_PATTERNS else [f"format: {name[:50]}"])
            yield FORMAT_PATTERNS[name]
        if schema.keys() & {"minLength", "maxLength"}:
            yield f"(?s:.{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}})"

    def _object(self, schema: Schema) -> Node:
        syntax, colon = self._syntax, Regex(": ?")
        quotes = ("",) if syntax.has_bare_keys else syntax.quotes

        def member(key: Node, value: Any) -> Node:
            return one_of(*((quote, key, quote) for quote in quotes)), colon, self._value(value)

        stops = ":,{}[] " if syntax.has_bare_keys else "\\" + "".join(x[0] for x in quotes)
        spell = (lambda key: to_json(key)[1:-1]) if syntax.has_escapes else str
        members = self._members(schema, member, Regex("," + _SPACE), stops, spell)
        return Regex(r"\{" + _SPACE), members, Regex(_SPACE + r"\}")

    def _members(
        self,
        schema: Schema,
        member: Callable[[Node, Any], Node],
        separator: Node,
        stops: str,
        spell: Callable[[str], str],
    ) -> Node:
        """`member` joins a key and a schema. A key that is not listed has none of `stops`."""
        required, other = schema.get("required", []), schema.get("additionalProperties", True)
        listed = schema.get("properties", {})
        listed = listed | {key: other or True for key in required if key not in listed}
        keys = sorted(listed, key=str.lower) if self._keyed and self._keyed.is_sorted else listed
        members = {x: member(Text(spell(x)), listed[x]) for x in keys if listed[x] is not False}
        others: tuple[Node, ...] = ()
        if other is not False:
            others = (member(Regex(_other_key(map(spell, listed), stops)), other),)
        if self._tool.is_strict and members:
            return _in_order([(node, key in required) for key, node in members.items()], separator)
        return AnyOrder(
            tuple(node for key, node in members.items() if key in required),
            tuple(node for key, node in members.items() if key not in required),
            separator,
            others,
        )

    def _items(self, schema: Schema) -> tuple[Any, int, int | None]:
        """Returns the schema of an array's items, and the least and the most of them."""
        items, low = schema.get("items", True), int(schema.get("minItems", 0))
        high = int(schema["maxItems"]) if "maxItems" in schema else None
        if not isinstance(items, dict) or "prefixItems" in schema:
            self._refuse_if_strict(() if items is True else ["items"])
            items = True
        if not self._tool.is_strict and max(low, high or 0) > _MAX_COUNTED_ITEMS:
            return items, min(low, _MAX_COUNTED_ITEMS), None
        return items, low, high

    def _array(self, schema: Schema) -> Node:
        items, low, high = self._items(schema)
        item, body = self._value(items), tuple[Node, ...]()
        if high != 0:
            more = Repeat((Regex("," + _SPACE), item), max(low - 1, 0), high and high - 1)
            body = (item, more) if low else (optional((item, more)),)
        return Regex(r"\[" + _SPACE), body, Regex(_SPACE + r"\]")

    def _constant(self, value: object) -> Node:
        syntax = self._syntax
        if isinstance(value, str) and not syntax.has_escapes:
            return syntax.quotes[0], Text(value), syntax.quotes[0]
        if isinstance(value, list | dict) and not syntax.has_escapes:
            self._refuse_if_strict(["enum or const with an array or an object"])
            return self._value({"type": _TYPES[type(value)]})
        spellings = [to_json(value)] if syntax == JSON else [to_json(value), repr(value)]
        return one_of(*map(Text, dict.fromkeys(spellings)))

    def _json(self, schema: Schema) -> Node:
        parameters = self._parameters
        source = json.dumps(schema) if schema is parameters.root else parameters.standalone(schema)
        return ToolJson(source, self._tool.is_strict, self._tool.name)

    def _refuse_if_strict(self, keywords: Iterable[str]) -> None:
        if self._tool.is_strict and (keyword := min(keywords, default=None)):
            raise GrammarError(
                f"The schema has {keyword} where this model's format of calls cannot enforce it."
            )


def _as_schema(node: Any) -> Schema:
    return node if isinstance(node, dict) else {}


def _at_least_one(options: Iterable[Node]) -> tuple[Node, ...]:
    if found := tuple(dict.fromkeys(options)):
        return found
    raise GrammarError("The schema, or a part of it, allows no value at all.")


def _listed_values(schema: Schema) -> list[Any] | None:
    values: list[Any] | None = [schema["const"]] if "const" in schema else schema.get("enum")
    types = _declared_types(schema)
    types |= {"integer"} if "number" in types else set()
    return values and [value for value in values if _TYPES[type(value)] in types]


def _declared_types(schema: Schema) -> frozenset[str]:
    declared = schema.get("type", _ALL_TYPES)
    types = frozenset([declared] if isinstance(declared, str) else declared)
    if unknown := types - _ALL_TYPES:
        raise GrammarError(f"The schema has the type {str(min(unknown))[:50]!r}, which is none.")
    return types


def _types_of(schema: Schema) -> frozenset[str]:
    if (values := _listed_values(schema)) is None:
        return _declared_types(schema)
    return frozenset(_TYPES[type(value)] for value in values)


def _constants(schema: Schema) -> Iterator[Node]:
    """True, false and null where the schema allows them, in JSON's spelling and in Python's."""
    values, types = _listed_values(schema), _types_of(schema)
    for spelling, value in CONSTANTS.items():
        if _TYPES[type(value)] in types and (values is None or any(x is value for x in values)):
            yield Text(spelling)


def _in_order(members: list[tuple[Node, bool]], separator: Node) -> Node:
    """Each member is given with whether it is required."""
    rules = [(Rule(node), is_required) for node, is_required in members]
    later = [
        (separator, x) if is_required else optional((separator, x)) for x, is_required in rules
    ]
    options: list[Node] = []
    for index, (first, is_required) in enumerate(rules):
        options.append((first, *later[index + 1 :]))
        if is_required:
            return one_of(*options)
    return one_of(*options, ())


def _other_key(listed: Iterable[str], stops: str, is_started: bool = False) -> str:
    """Returns a pattern for any key but the listed ones, whose values have their own schemas."""
    keys = sorted(key for key in listed if not set(key) & set(stops))
    rests = {
        x: [key[1:] for key in group] for x, group in groupby(filter(None, keys), lambda k: k[0])
    }
    plain = rf"[^\x00-\x1f{_escaped(stops)}]"
    options = [rf"[^\x00-\x1f{_escaped(stops + ''.join(rests))}]{plain}*"]
    options += [_escaped(first) + _other_key(rest, stops, True) for first, rest in rests.items()]
    return f"({'|'.join(options)}){'?' if is_started and '' not in keys else ''}"


def _escaped(text: str) -> str:
    return "".join(x if x.isalnum() or not x.isascii() else f"\\x{ord(x):02x}" for x in text)
