"""From a JSON Schema to GBNF. It may allow less than the schema does, and never more."""

import json
import math
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from wakeful_runtime.backends.llamacpp.grammar import numbers
from wakeful_runtime.backends.llamacpp.grammar.builder import GbnfBuilder, literal, repeated
from wakeful_runtime.backends.llamacpp.grammar.regex import Pattern
from wakeful_runtime.processing.structured_output.lark import GrammarError
from wakeful_runtime.processing.structured_output.schema import Schema

_TYPES = {
    "object": dict, "array": list, "string": str, "number": int | float, "integer": int,
    "boolean": bool, "null": type(None),
}  # fmt: skip
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_OF_A_TYPE = {
    *_BOUNDS, "pattern", "format", "minLength", "maxLength", "items", "prefixItems", "minItems",
    "maxItems", "additionalItems", "properties", "required", "additionalProperties",
    "maxProperties",
}  # fmt: skip
_UNENFORCED = {
    "not", "if", "multipleOf", "uniqueItems", "contains", "patternProperties", "propertyNames",
    "minProperties", "dependencies", "dependentRequired", "dependentSchemas",
    "unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef",
}  # fmt: skip
_ASSERTIONS = {
    *_OF_A_TYPE,
    *_UNENFORCED,
    "type",
    "enum",
    "const",
    "$ref",
    "allOf",
    "anyOf",
    "oneOf",
}
_DATE = (
    r"[1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    r"|(19|20)(0[48]|[2468][048]|[13579][26])-02-29"
)
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_HOST = r"([a-z0-9]{1,24}(-[a-z0-9]{1,24})?\.){1,4}[a-z]{2,12}"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"({_DATE})T{_TIME}",
    "duration": r"P(\d{1,4}[YMWD]|(\d{1,4}D)?T(\d{1,4}H(\d\d?M)?|\d{1,4}M(\d\d?S)?|\d{1,6}S))",
    "uuid": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "email": rf"[\w+-]{{1,20}}(\.[\w+-]{{1,20}}){{0,2}}@{_HOST}",
    "hostname": _HOST,
    "uri": rf"https?://{_HOST}(/[\w./~?&=+-]{{0,200}})?",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "ipv6": r"[0-9a-f]{1,4}(:[0-9a-f]{1,4}){7}",
}
_LONGEST_PLAIN_RUN, _LONGEST_RUN = 1000, 10**6
_WHOLE = '"-"? ("0" | [1-9] [0-9]{0,15})'
_CHARACTER = r'[^"\\\x00-\x1f]', r'"\\" (["\\/bfnrt] | "u" [0-9a-cA-Ce-fE-F] [0-9a-fA-F]{3})'


def schema_rule(schema: Schema, source: GbnfBuilder, *, is_strict: bool, may_indent: bool) -> str:
    """Unless it is strict, a keyword that cannot be enforced only guides the model."""
    try:
        return _Writer(schema, source, is_strict, may_indent).rule(schema)
    except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise GrammarError("The schema has a keyword with the wrong kind of value.") from error


class _Writer:
    def __init__(
        self, root: Schema, source: GbnfBuilder, is_strict: bool, may_indent: bool
    ) -> None:
        self._root, self._source, self._is_strict = root, source, is_strict
        self._names: dict[str, str] = {}
        # Enough to indent, and too little to loop in.
        self._space = source.rule("", '" "', r'"\n" [ \t]{0,24}') if may_indent else ""
        self._comma = f'"," {self._space or source.rule("", literal(" "))}'

    def rule(self, node: Any) -> str:
        if node is False:
            raise _empty()
        node = _assertions(node)
        if (key := json.dumps(node)) not in self._names:
            name = self._names[key] = self._source.name()
            if not (options := self._options(node)):
                raise _empty()
            self._source.rule(*options, name=name)
        return self._names[key]

    def _options(self, node: Schema) -> list[str]:
        if "$ref" in node:
            return [self.rule(self._both(self._target(node.pop("$ref")), node))]
        if "allOf" in node:
            for part in node.pop("allOf"):
                node = self._both(node, part)
            return [self.rule(node)]
        for keyword in sorted(node.keys() & {"anyOf", "oneOf"}):
            branches = node.pop(keyword)
            if keyword == "oneOf" and len(branches) > 1 and any("const" not in x for x in branches):
                self._cannot("oneOf with branches that may overlap")
            return [self.rule(self._both(each, node)) for each in branches]
        for keyword in sorted(node.keys() & _UNENFORCED):
            self._cannot(keyword)
        kinds = node.get("type", list(_TYPES))
        kinds = [kinds] if isinstance(kinds, str) else kinds
        if unknown := set(kinds) - _TYPES.keys():
            raise GrammarError(
                f"The schema has the type {str(min(unknown))[:50]!r}, which is none."
            )
        if node.keys() & {"const", "enum"}:
            for keyword in sorted(node.keys() & _OF_A_TYPE):
                self._cannot(f"{keyword} beside enum or const")
            values = [node["const"]] if "const" in node else node["enum"]
            return [
                _json(each)
                for each in values
                if each in node.get("enum", values) and any(_is_a(kind, each) for kind in kinds)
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
            return numbers.between(bounds, is_whole=kind == "integer")
        rest = ' ("." [0-9]{1,16})? ([eE] [-+]? [0-9]{1,2})?'
        return [_WHOLE if kind == "integer" else _WHOLE + rest]

    def _members(self, node: Schema) -> str:
        required, other = node.get("required", []), node.get("additionalProperties", True)
        properties = dict(node.get("properties", {}))
        properties |= {name: other for name in required if name not in properties}
        colon, rule = self._comma.replace(",", ":"), self._source.rule
        if not properties and other is not False:
            member = f"{self.rule({'type': 'string'})} {colon} {self.rule(other)}"
            return self._run([], member, 0, node.get("maxProperties"))
        if node.get("maxProperties", len(properties)) < len(properties):
            self._cannot("maxProperties beside properties")
        # What may follow a property, if one has been written and if none has.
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
        least, most = node.get("minItems", 0), node.get("maxItems")
        if other is False:
            most = min(len(first), len(first) if most is None else most)
        terms = [self.rule(each) for each in first[:most]]
        return self._run(terms, "" if other is False else self.rule(other), least, most)

    def _run(self, first: list[str], other: str, least: int, most: int | None) -> str:
        """All of the `first`, and as many more as the counts allow."""
        if most is not None and least > most:
            raise _empty()
        if most == 0:
            return ""
        count = len(first) or 1
        text = f" {self._comma} ".join(first or [other])
        if most != count:
            more = None if most is None else int(most) - count
            text += " " + _counted(f"({self._comma} {other})", max(int(least) - count, 0), more)
        return f"({text} {self._space})" + ("" if first or least else "?")

    def _string(self, node: Schema) -> str:
        least, most, source = node.get("minLength", 0), node.get("maxLength"), node.get("pattern")
        if "format" in node and (source is not None or node["format"] not in _FORMATS):
            self._cannot(f"format: {node['format']}" + (" beside pattern" if source else ""))
        if source := source or _FORMATS.get(node.get("format", "")):
            try:
                pattern = Pattern(source)
                shortest, longest = pattern.lengths
                if shortest < least or (most is not None and longest > most):
                    self._cannot("minLength or maxLength beside a pattern that allows others")
                return pattern.gbnf(is_in_json=True)
            except GrammarError:
                if self._is_strict:
                    raise
        return _counted(self._character, int(least), None if most is None else int(most))

    @cached_property
    def _character(self) -> str:
        return self._source.rule(*_CHARACTER)

    def _both(self, one: Any, other: Any) -> Schema:
        if one is False or other is False:
            raise _empty()
        one, other = _assertions(one), _assertions(other)
        if one and other:
            one, other = map(self._followed, (one, other))
        for closed, open_ in [(one, other), (other, one)]:
            more = open_.get("properties", {}).keys() - closed.get("properties", {}).keys()
            if more and closed.get("additionalProperties", True) is not True:
                self._cannot("additionalProperties in one of several schemas for a value")
            if "items" in closed and open_.get("prefixItems", []) not in (
                [],
                closed.get("prefixItems"),
            ):
                self._cannot("items and prefixItems in different schemas for a value")
        both: Schema = one | other
        for keyword in one.keys() & other.keys():
            a, b = one[keyword], other[keyword]
            if keyword in ("required", "allOf"):
                both[keyword] = [*a, *(each for each in b if each not in a)]
            elif keyword == "properties":
                both[keyword] = a | b | {x: {"allOf": [a[x], b[x]]} for x in a.keys() & b.keys()}
            elif a != b:
                self._cannot(f"{keyword} with two values at once")
        return both

    def _followed(self, node: Schema) -> Schema:
        return self._both(self._target(node.pop("$ref")), node) if "$ref" in node else node

    def _target(self, reference: str) -> Any:
        target: Any = self._root
        start, *steps = unquote(reference).split("/")
        try:
            for step in steps:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            start = ""
        if start != "#":
            raise GrammarError(f"The $ref {reference[:200]!r} leads to nothing within the schema.")
        return target

    def _cannot(self, what: str) -> None:
        if self._is_strict:
            raise GrammarError(f"The schema has {what}, which llama.cpp cannot enforce.")


def _assertions(node: Any) -> Schema:
    return {} if node is True else {key: each for key, each in node.items() if key in _ASSERTIONS}


def _counted(term: str, least: int, most: int | None) -> str:
    """Each count costs a rule, so a far limit, such as a database column's, is met in blocks."""
    if most is None or most - least <= _LONGEST_PLAIN_RUN:
        return repeated(term, least, most)
    spare = min(most - least, _LONGEST_RUN)
    blocks, rest = divmod(spare, size := math.isqrt(spare))
    block = f"({repeated(term, size, size)})"
    return f"{repeated(block, 0, blocks - 1)} {repeated(term, least, least + size + rest)}"


def _is_a(kind: str, value: object) -> bool:
    wanted: Any = _TYPES[kind]
    return kind == "boolean" if isinstance(value, bool) else isinstance(value, wanted)


def _json(value: object) -> str:
    return literal(json.dumps(value, ensure_ascii=False))


def _empty() -> GrammarError:
    return GrammarError("The schema, or a part of it, allows no value at all.")
