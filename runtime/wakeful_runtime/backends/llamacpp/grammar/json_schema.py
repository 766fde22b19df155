"""Translates a JSON Schema to GBNF that may allow less than the schema does, but never more."""

import json
import math
from functools import cached_property
from typing import Any

from wakeful_runtime.backends.llamacpp.grammar import numbers
from wakeful_runtime.backends.llamacpp.grammar.builder import GbnfBuilder, literal, repeated
from wakeful_runtime.backends.llamacpp.grammar.regex import RegexTranslator
from wakeful_runtime.processing.structured_output.grammar import GrammarError
from wakeful_runtime.processing.structured_output.schema import Schema, resolve_ref
from wakeful_runtime.processing.structured_output.string_formats import FORMAT_PATTERNS

_TYPES = {
    "object": dict, "array": list, "string": str, "number": int | float, "integer": int,
    "boolean": bool, "null": type(None),
}  # fmt: skip
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_TYPE_SPECIFIC = {
    *_BOUNDS, "pattern", "format", "minLength", "maxLength", "items", "prefixItems", "minItems",
    "maxItems", "additionalItems", "properties", "required", "additionalProperties",
    "maxProperties",
}  # fmt: skip
_UNSUPPORTED = {
    "not", "if", "multipleOf", "uniqueItems", "contains", "patternProperties", "propertyNames",
    "minProperties", "dependencies", "dependentRequired", "dependentSchemas",
    "unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef",
}  # fmt: skip
_STRUCTURAL = {"type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf"}
_ASSERTIONS = _TYPE_SPECIFIC | _UNSUPPORTED | _STRUCTURAL
# Their patterns allow only the usual values, and a tool may need another, such as a file's URI.
_NARROWED_FORMATS = ("uri", "email", "hostname", "ipv6", "duration")
_MAX_PLAIN_REPEATS, _MAX_REPEATS = 1000, 10**6
_INTEGER = '"-"? ("0" | [1-9] [0-9]{0,15})'
_CHARACTER = r'[^"\\\x00-\x1f]', r'"\\" (["\\/bfnrt] | "u" [0-9a-cA-Ce-fE-F] [0-9a-fA-F]{3})'


def schema_rule(schema: Schema, builder: GbnfBuilder, *, is_strict: bool, may_indent: bool) -> str:
    """A keyword that cannot be enforced is an error if `is_strict`, and is otherwise ignored."""
    try:
        return _SchemaTranslator(schema, builder, is_strict, may_indent).rule(schema)
    except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise GrammarError("The schema has a keyword with the wrong kind of value.") from error


class _SchemaTranslator:
    def __init__(
        self, root: Schema, builder: GbnfBuilder, is_strict: bool, may_indent: bool
    ) -> None:
        self._root, self._builder, self._is_strict = root, builder, is_strict
        self._names: dict[str, str] = {}
        # Enough white space to indent, and too little for a model to loop in.
        self._space = builder.rule("", '" "', r'"\n" [ \t]{0,24}') if may_indent else ""
        self._comma = f'"," {self._space or builder.rule("", literal(" "))}'

    def rule(self, node: Any) -> str:
        if node is False:
            raise _unsatisfiable()
        node = _assertions(node)
        if (key := json.dumps(node)) not in self._names:
            name = self._names[key] = self._builder.name()
            if not (options := self._options(node)):
                raise _unsatisfiable()
            self._builder.rule(*options, name=name)
        return self._names[key]

    def _options(self, node: Schema) -> list[str]:
        if "$ref" in node:
            return [self.rule(self._intersect(self._resolve(node.pop("$ref")), node))]
        if "allOf" in node:
            for part in node.pop("allOf"):
                node = self._intersect(node, part)
            return [self.rule(node)]
        for keyword in sorted(node.keys() & {"anyOf", "oneOf"}):
            branches = node.pop(keyword)
            if keyword == "oneOf" and len(branches) > 1 and any("const" not in x for x in branches):
                self._unsupported("oneOf with branches that may overlap")
            return [self.rule(self._intersect(each, node)) for each in branches]
        for keyword in sorted(node.keys() & _UNSUPPORTED):
            self._unsupported(keyword)
        kinds = node.get("type", list(_TYPES))
        kinds = [kinds] if isinstance(kinds, str) else kinds
        if unknown := set(kinds) - _TYPES.keys():
            name = str(min(unknown))[:50]
            raise GrammarError(f"The schema has the type {name!r}, which is none.")
        if node.keys() & {"const", "enum"}:
            for keyword in sorted(node.keys() & _TYPE_SPECIFIC):
                self._unsupported(f"{keyword} beside enum or const")
            values = [node["const"]] if "const" in node else node["enum"]
            return [
                _json(each)
                for each in values
                if each in node.get("enum", values) and any(_has_type(kind, each) for kind in kinds)
            ]
        kinds = [each for each in kinds if each != "integer" or "number" not in kinds]
        return [option for kind in kinds for option in self._of_type(kind, node)]

    def _of_type(self, kind: str, node: Schema) -> list[str]:
        match kind:
            case "object":
                return [f'"{{" {self._space} {self._members(node)} "}}"']
            case "array":
                return [f'"[" {self._space} {self._items(node)} "]"']
            case "string":
                return [f'"\\"" {self._string(node)} "\\""']
            case "boolean":
                return ['"true"', '"false"']
            case "null":
                return ['"null"']
        if bounds := {keyword: node[keyword] for keyword in node.keys() & _BOUNDS}:
            return numbers.between(bounds, is_integer=kind == "integer")
        rest = ' ("." [0-9]{1,16})? ([eE] [-+]? [0-9]{1,2})?'
        return [_INTEGER if kind == "integer" else _INTEGER + rest]

    def _members(self, node: Schema) -> str:
        required, other = node.get("required", []), node.get("additionalProperties", True)
        properties = dict(node.get("properties", {}))
        properties |= {name: other for name in required if name not in properties}
        colon, rule = self._comma.replace(",", ":"), self._builder.rule
        if not properties and other is not False:
            member = f"{self.rule({'type': 'string'})} {colon} {self.rule(other)}"
            return self._list([], member, 0, node.get("maxProperties"))
        if node.get("maxProperties", len(properties)) < len(properties):
            self._unsupported("maxProperties beside properties")
        # The rest of the object, if some property has been written before and if none has.
        after_one, after_none = self._space, ""
        for name, value in reversed(properties.items()):
            if value is False and name not in required:
                continue
            member = f"{_json(name)} {colon} {self.rule(value)} {after_one}"
            if name in required:
                after_one, after_none = rule(f"{self._comma} {member}"), member
            else:
                after_one = rule(f"{self._comma} {member}", after_one)
                after_none = rule(member, after_none)
        return after_none

    def _items(self, node: Schema) -> str:
        first, other = node.get("prefixItems", []), node.get("items", True)
        if isinstance(other, list):
            first, other = other, node.get("additionalItems", True)
        low, high = node.get("minItems", 0), node.get("maxItems")
        if other is False:
            high = min(len(first), len(first) if high is None else high)
        terms = [self.rule(each) for each in first[:high]]
        return self._list(terms, "" if other is False else self.rule(other), low, high)

    def _list(self, first: list[str], other: str, low: int, high: int | None) -> str:
        """A comma-separated list: all of `first`, then as many of `other` as the counts allow."""
        if high is not None and low > high:
            raise _unsatisfiable()
        if high == 0:
            return ""
        count = len(first) or 1
        text = f" {self._comma} ".join(first or [other])
        if high != count:
            more = None if high is None else int(high) - count
            text += " " + _counted(f"({self._comma} {other})", max(int(low) - count, 0), more)
        return f"({text} {self._space})" + ("" if first or low else "?")

    def _string(self, node: Schema) -> str:
        low, high, regex = node.get("minLength", 0), node.get("maxLength"), node.get("pattern")
        if "format" in node and (regex is not None or node["format"] not in FORMAT_PATTERNS):
            self._unsupported(f"format: {node['format']}" + (" beside pattern" if regex else ""))
        if not self._is_strict:
            regex = _whole_match(regex) if regex else None
        is_narrowed = node.get("format") in _NARROWED_FORMATS and not self._is_strict
        if regex := regex or (not is_narrowed and FORMAT_PATTERNS.get(node.get("format", ""))):
            try:
                pattern = RegexTranslator(regex)
                shortest, longest = pattern.lengths
                if shortest < low or (high is not None and longest > high):
                    self._unsupported("minLength or maxLength beside a pattern that allows others")
                return pattern.gbnf(is_in_json=True)
            except GrammarError:
                if self._is_strict:
                    raise
        return _counted(self._character, int(low), None if high is None else int(high))

    @cached_property
    def _character(self) -> str:
        return self._builder.rule(*_CHARACTER)

    def _intersect(self, one: Any, other: Any) -> Schema:
        if one is False or other is False:
            raise _unsatisfiable()
        one, other = _assertions(one), _assertions(other)
        if one and other:
            one, other = map(self._inline_ref, (one, other))
        for closed, open_ in [(one, other), (other, one)]:
            more = open_.get("properties", {}).keys() - closed.get("properties", {}).keys()
            if more and closed.get("additionalProperties", True) is not True:
                self._unsupported("additionalProperties in one of several schemas for a value")
            prefix_items = open_.get("prefixItems", [])
            if "items" in closed and prefix_items not in ([], closed.get("prefixItems")):
                self._unsupported("items and prefixItems in different schemas for a value")
        merged: Schema = one | other
        for keyword in one.keys() & other.keys():
            a, b = one[keyword], other[keyword]
            if keyword in ("required", "allOf"):
                merged[keyword] = [*a, *(each for each in b if each not in a)]
            elif keyword == "properties":
                merged[keyword] = a | b | {x: {"allOf": [a[x], b[x]]} for x in a.keys() & b.keys()}
            elif a != b:
                self._unsupported(f"{keyword} with two values at once")
        return merged

    def _inline_ref(self, node: Schema) -> Schema:
        return self._intersect(self._resolve(node.pop("$ref")), node) if "$ref" in node else node

    def _resolve(self, reference: str) -> Any:
        try:
            return resolve_ref(reference, self._root)
        except LookupError:
            message = f"The $ref {reference[:200]!r} leads to nothing within the schema."
            raise GrammarError(message) from None

    def _unsupported(self, what: str) -> None:
        if self._is_strict:
            raise GrammarError(f"The schema has {what}, which llama.cpp cannot enforce.")


def _whole_match(pattern: str) -> str:
    """A schema's pattern may match anywhere in the string, unless it has anchors."""
    before, after = pattern.startswith("^"), pattern.endswith("$")
    return (
        pattern
        if before and after
        else f"{'(?s:.*)' * (not before)}(?:{pattern}){'(?s:.*)' * (not after)}"
    )


def _assertions(node: Any) -> Schema:
    return {} if node is True else {key: each for key, each in node.items() if key in _ASSERTIONS}


def _counted(term: str, low: int, high: int | None) -> str:
    """Each optional repeat costs a rule, so a large limit is counted in blocks."""
    if high is None or high - low <= _MAX_PLAIN_REPEATS:
        return repeated(term, low, high)
    spare = min(high - low, _MAX_REPEATS)
    blocks, rest = divmod(spare, size := math.isqrt(spare))
    block = f"({repeated(term, size, size)})"
    return f"{repeated(block, 0, blocks - 1)} {repeated(term, low, low + size + rest)}"


def _has_type(kind: str, value: object) -> bool:
    wanted: Any = _TYPES[kind]
    return kind == "boolean" if isinstance(value, bool) else isinstance(value, wanted)


def _json(value: object) -> str:
    return literal(json.dumps(value, ensure_ascii=False))


def _unsatisfiable() -> GrammarError:
    return GrammarError("The schema, or a part of it, allows no value at all.")
