"""Reads the schema of a tool that is not strict, which OpenAI would not check either.

Such schemas come from MCP servers, from generators such as zod and Pydantic, from Gemini's dialect
of OpenAPI and from people. What has a clear meaning is rewritten as plain JSON Schema. The rest is
left out, so the result may allow more than its author meant, but not less.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_TYPE_NAMES = {
    "string": "str text char date datetime time uuid url path bytes",
    "integer": "int long short bigint int32 int64 uint uint32 uint64",
    "number": "float double decimal numeric float32 float64",
    "boolean": "bool",
    "array": "list tuple set sequence arraylist",
    "object": "dict map mapping record hashmap",
    "null": "none nil nonetype undefined optional",
}
_TYPES = {name: kind for kind, names in _TYPE_NAMES.items() for name in (kind, *names.split())}
_CLASSES: dict[str, tuple[type, ...]] = {
    "string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,),
    "array": (list,), "object": (dict,), "null": (type(None),),
}  # fmt: skip
_COMBINATORS = ("anyOf", "oneOf", "allOf")
_ROOT_KEYWORDS = {"properties", "additionalProperties", "patternProperties", "$defs", "definitions"}
# These allow properties that `properties` does not list.
_OPENING_KEYWORDS = {"patternProperties", "then", "else", "dependencies", "dependentSchemas"}
# Generators write a type's own range as bounds, such as 1.8e308 or 2**31 - 1 items.
_MAX_BOUND, _MIN_BOUND, _MAX_COUNT = 1e15, 1e-6, 10**6
_ESCAPE = re.compile(r"\\(0(?!\d)|.)", re.DOTALL)
_NON_REGULAR = re.compile(r"\(\?<?[=!]|\\[1-9bBkZ]")


def well_formed(schema: Schema, *, keeps_patterns: bool = True) -> Schema:
    """Returns a new schema of an object. All of its references point into its `$defs`."""
    is_bare = all(isinstance(each, dict) for each in schema.values())
    if schema and is_bare and not schema.keys() & _ROOT_KEYWORDS:
        schema = {"properties": schema}
    return _Reader(schema, keeps_patterns).read_root()


def outline(schema: Schema) -> Schema:
    """Keeps only the names and types of a well-formed schema's arguments."""
    parts = list(_parts(schema, schema))
    properties: Schema = {}
    for name, value in (item for part in parts for item in part.get("properties", {}).items()):
        kinds = {kind for part in _parts(value, schema) for kind in _read_types(part.get("type"))}
        is_typed = kinds and name not in properties
        properties[name] = (
            {"type": sorted(kinds) if len(kinds) > 1 else min(kinds)} if is_typed else {}
        )
    is_open = any(part.get("additionalProperties", False) is not False for part in parts)
    properties |= {name: {} for name in schema.get("required", ()) if name not in properties}
    required = {"required": schema["required"]} if "required" in schema else {}
    return {"type": "object", "properties": properties, "additionalProperties": is_open} | required


def _parts(node: Schema, root: Schema) -> Iterator[Schema]:
    """Yields, once each, a well-formed schema and all that it refers to or combines."""
    pending, seen = [node], {id(node)}
    while pending:
        yield (part := pending.pop())
        others = [each for keyword in _COMBINATORS for each in part.get(keyword, ())]
        others += [resolve_ref(part["$ref"], root)] if "$ref" in part else []
        pending += (each for each in others if id(each) not in seen)
        seen.update(map(id, others))


def resolve_ref(reference: str, root: Schema) -> Any:
    """Returns the part of `root` that a local `$ref` points to. Raises `LookupError`."""
    target: Any = root
    start, *steps = unquote(reference).split("/")
    if start != "#":
        raise LookupError(reference)
    try:
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except (TypeError, ValueError) as error:
        raise LookupError(reference) from error
    return target


class _Reader:
    def __init__(self, root: Schema, keeps_patterns: bool) -> None:
        self._root, self._keeps_patterns = root, keeps_patterns
        self._names: dict[str, str] = {}
        self._unread: list[tuple[str, object]] = []

    def read_root(self) -> Schema:
        root = self._read(self._root | {"type": "object", "nullable": False})
        while self._unread:
            name, target = self._unread.pop()
            root.setdefault("$defs", {})[name] = self._read(target)
        # A part that is defined by itself says nothing, and a compiler would never finish with it.
        for name, target in root.get("$defs", {}).items():
            if any(part.get("$ref") == f"#/$defs/{name}" for part in _parts(target, root)):
                target.clear()
        return root

    def _read(self, node: object) -> Schema:
        if isinstance(node, str):
            node = {"type": node}
        if not isinstance(node, dict):
            return {}
        kinds = _read_types(node.get("type"))
        read = _read_values(node, kinds) or dict(self._assertions(node, kinds))
        if kinds:
            read = {"type": kinds[0] if len(kinds) == 1 else kinds} | read
        if node.get("nullable") is True and read:
            if kinds and not read.keys() & {"enum", "const", "$ref", *_COMBINATORS}:
                read["type"] = list(dict.fromkeys([*kinds, "null"]))
            else:
                read = {"anyOf": [read, {"type": "null"}]}
        description = node.get("description")
        return read | ({"description": description} if isinstance(description, str) else {})

    def _assertions(self, node: Schema, kinds: list[str]) -> Iterator[tuple[str, Any]]:
        if isinstance(reference := node.get("$ref"), str):
            with suppress(LookupError):
                yield "$ref", self._reference(reference)
        for keyword in _COMBINATORS:
            if isinstance(parts := node.get(keyword), list) and any(x is not False for x in parts):
                yield keyword, [self._read(each) for each in parts if each is not False]
        match node.get("discriminator"):
            case {"propertyName": str(tag)}:
                yield "discriminator", {"propertyName": tag}
        if not kinds or "object" in kinds:
            yield from self._object(node)
        if not kinds or "array" in kinds:
            yield from self._array(node)
        if not kinds or "string" in kinds:
            yield from _counts(node, "minLength", "maxLength")
            if isinstance(name := node.get("format"), str):
                yield "format", name
            if self._keeps_patterns and (pattern := _read_pattern(node.get("pattern"))):
                yield "pattern", pattern
        if not kinds or {"integer", "number"} & {*kinds}:
            yield from _number(node, is_integer="number" not in kinds)

    def _reference(self, reference: str) -> str:
        if reference not in self._names:
            target = resolve_ref(reference, self._root)
            self._names[reference] = name = f"part{len(self._names)}"
            self._unread.append((name, target))
        return f"#/$defs/{self._names[reference]}"

    def _object(self, node: Schema) -> Iterator[tuple[str, Any]]:
        given = node.get("properties")
        if isinstance(given, list):  # PHP writes an empty object so, and some write named items.
            named = (each for each in given if isinstance(each, dict) and "name" in each)
            given = {str(each["name"]): each for each in named}
        given = given if isinstance(given, dict) else {}
        listed = node.get("required")
        required = [x for x in (listed if isinstance(listed, list) else [listed]) if type(x) is str]
        # Draft 3 marked each property itself.
        required += [
            x for x in given if type(given[x]) is dict and given[x].get("required") is True
        ]
        other = True if node.keys() & _OPENING_KEYWORDS else node.get("additionalProperties")
        properties = {name: self._read(each) for name, each in given.items() if each is not False}
        if other is False:
            properties |= {name: {} for name in required if name not in properties}
        if properties:
            yield "properties", properties
        if required:
            yield "required", list(dict.fromkeys(required))
        if isinstance(other, bool | dict):
            yield "additionalProperties", other if isinstance(other, bool) else self._read(other)

    def _array(self, node: Schema) -> Iterator[tuple[str, Any]]:
        first, other = node.get("prefixItems"), node.get("items")
        if isinstance(other, list):
            first, other = other, node.get("additionalItems")
        if first := first if isinstance(first, list) else []:
            yield "prefixItems", [self._read(each) for each in first]
        if other is False:
            yield "items", False
            return
        if isinstance(other, dict | str):
            yield "items", self._read(other)
        yield from _counts(node, "minItems", "maxItems")


def _read_types(given: object) -> list[str]:
    """Also reads `STRING`, `List[str]`, `string[]` and `int | None`. Empty stands for any type."""
    names = ["null" if x is None else str(x) for x in given] if isinstance(given, list) else [given]
    kinds = []
    for text in (str(name or "").lower() for name in names):
        text = re.sub(r"^optional\[(.*)\]$", r"\1|null", text.strip())
        for name in re.split(r"[|,]| or ", re.sub(r"[\[<].+[\]>]", "", text)):
            kinds.append("array" if name.strip().endswith("[]") else _TYPES.get(name.strip(), ""))
    return list(dict.fromkeys(kinds)) if all(kinds) else []


def _read_values(node: Schema, kinds: list[str]) -> Schema:
    """Returns the `const` or `enum`, without the values that contradict the type."""
    values = [node["const"]] if "const" in node else node.get("enum")
    classes = [each for kind in kinds or _CLASSES for each in _CLASSES[kind]]
    if not isinstance(values, list):
        return {}
    if str not in classes:  # Gemini's enums hold only strings, even for a number.
        values = [_as_number(x) if isinstance(x, str) else x for x in values]
    values = [
        x for x in values if type(x) in classes and (type(x) is not float or math.isfinite(x))
    ]
    if not values:
        return {}
    return {"const": values[0]} if "const" in node else {"enum": values}


def _read_pattern(pattern: object) -> str | None:
    if not isinstance(pattern, str) or _NON_REGULAR.search(pattern):
        return None
    # Only JavaScript writes the null character so.
    return _ESCAPE.sub(lambda match: r"\x00" if match[1] == "0" else match[0], pattern)


def _number(node: Schema, *, is_integer: bool) -> Iterator[tuple[str, Any]]:
    bounds: list[tuple[str, float]] = []
    for inclusive in ("minimum", "maximum"):
        exclusive = f"exclusive{inclusive.title()}"
        # In draft 4 the exclusive keyword is a flag on the inclusive one.
        keyword = exclusive if node.get(exclusive) is True else inclusive
        value = _as_number(node.get(inclusive))
        if (exclusive_value := _as_number(node.get(exclusive))) is not None:
            keyword, value = exclusive, exclusive_value
        if value is not None and (value == 0 or _MIN_BOUND <= abs(value) < _MAX_BOUND):
            bounds.append((keyword, value))
    if len(bounds) < 2 or _has_room(*bounds, is_integer=is_integer):
        yield from bounds
    if not bounds and type(step := node.get("multipleOf")) is int and 0 < step <= _MAX_COUNT:
        yield "multipleOf", step


def _has_room(low: tuple[str, float], high: tuple[str, float], *, is_integer: bool) -> bool:
    (low_keyword, least), (high_keyword, most) = low, high
    is_above, is_below = low_keyword != "minimum", high_keyword != "maximum"
    if is_integer:
        first = math.floor(least) + 1 if is_above else math.ceil(least)
        return first < most if is_below else first <= most
    return least < most if is_above or is_below else least <= most


def _counts(node: Schema, *keywords: str) -> Iterator[tuple[str, int]]:
    given = ((keyword, _as_number(node.get(keyword))) for keyword in keywords)
    counts = {name: int(x) for name, x in given if x is not None and 0 <= x <= _MAX_COUNT}
    if list(counts.values()) == sorted(counts.values()):
        yield from counts.items()


def _as_number(value: object) -> float | None:
    """Gemini writes 64-bit numbers as strings."""
    if isinstance(value, str):
        for read in (int, float):
            with suppress(ValueError):
                return read(value)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None
