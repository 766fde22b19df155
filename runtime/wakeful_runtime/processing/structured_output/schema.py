"""Fits a JSON Schema for generating. Each change narrows it, so what comes out is still valid."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any
from urllib.parse import unquote

from wakeful_runtime.processing.structured_output.lark import GrammarError

Schema = dict[str, Any]

# Enough to indent, and too little to loop in.
_BOUNDED_SPACE = {"whitespace_pattern": r"\x20|\n[\x20\t]{0,24}"}
# As chat templates write a call, and so as models have learned to.
_ONE_LINE = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_CHILDREN = ("items", "prefixItems", "additionalItems", "additionalProperties")
_JOINS = ("anyOf", "oneOf", "allOf")
_TYPE_SIGNS = {"object": ("properties", "required"), "array": ("items", "prefixItems")}
_OPENERS = ("additionalProperties", "patternProperties", "minProperties", "enum", "const")
_IDLE: dict[str, list[object]] = {
    "uniqueItems": [False],
    "propertyNames": [True, {}, {"type": "string"}],
}
# Pydantic's and OpenAPI's words for strings that may hold anything.
_IDLE_FORMATS = ("password", "binary", "path", "file-path", "directory-path")
_BEYOND_REGULAR = re.compile(r"\(\?<?[=!]|\\[1-9bBkZ]")


def answer_rule(source: str) -> str:
    return _rule(fit_answer(source), _BOUNDED_SPACE, is_strict=True)


def arguments_rule(source: str, *, is_strict: bool) -> str:
    return _rule(fit_arguments(source, is_strict=is_strict), _ONE_LINE, is_strict=is_strict)


def fit_answer(source: str) -> Schema:
    schema = _parse(source)
    if misplaced := {"schema", "json_schema"} & schema.keys():
        raise GrammarError(
            f'"{min(misplaced)}" is no keyword of JSON Schema. Give the schema itself, not an'
            " object around it."
        )
    return _fit(schema, is_strict=True)


def fit_arguments(source: str, *, is_strict: bool) -> Schema:
    schema = _parse(source)
    if schema.setdefault("type", "object") != "object":
        raise GrammarError('The type of the parameters must be "object".')
    if not schema.get("properties") and not schema.keys() & {
        *_OPENERS,
        *_JOINS,
        "$ref",
        "required",
    }:
        schema["additionalProperties"] = False
    return _fit(schema, is_strict=is_strict)


def _parse(source: str) -> Schema:
    try:
        schema = json.loads(source)
    except ValueError as error:
        raise GrammarError(f"The schema is not valid JSON: {error}.") from error
    if not isinstance(schema, dict) and schema is not True:
        raise GrammarError("The schema must be a JSON object.")
    return {} if schema is True else schema


def _rule(schema: Schema, spacing: Mapping[str, object], *, is_strict: bool) -> str:
    schema["x-guidance"] = {**spacing, "lenient": not is_strict}
    return f"%json {json.dumps(schema)}"


def _fit(schema: Schema, *, is_strict: bool) -> Schema:
    nodes = list(_walk(schema))
    for node in nodes:
        _settle_one_of(node, schema)
    # Narrowing one part of an intersection may empty it, and one of a `oneOf` may hide an overlap.
    may_narrow = not any(map(_intersects, nodes))
    for node in nodes:
        _drop_idle_keywords(node, is_strict=is_strict)
        if may_narrow or node is schema:
            _infer_type(node)
        if may_narrow:
            _close(node)
    return schema


def _walk(node: object) -> Iterator[Schema]:
    if isinstance(node, list):
        for each in node:
            yield from _walk(each)
    elif isinstance(node, dict):
        yield node
        for keyword, value in node.items():
            if keyword in _MAPS and isinstance(value, dict):
                yield from _walk(list(value.values()))
            elif keyword in _CHILDREN or keyword in _JOINS:
                yield from _walk(value)


def _intersects(node: Schema) -> bool:
    if "oneOf" in node:
        return True
    if "discriminator" in node:  # Its branches list the tag that it requires.
        return False
    parts = node.get("allOf")
    count = len(parts) if isinstance(parts, list) else 0
    count += len(node.keys() & {"anyOf", "$ref"})
    return count + bool(node.keys() & {"properties", "required", "items", *_OPENERS}) > 1


def _drop_idle_keywords(node: Schema, *, is_strict: bool) -> None:
    """llguidance refuses some that ask for nothing."""
    for keyword, values in _IDLE.items():
        if keyword in node and node[keyword] in values:
            del node[keyword]
    if node.get("format") in _IDLE_FORMATS:
        del node["format"]
    if "json-schema.org/draft" not in str(node.get("$schema")):
        node.pop("$schema", None)
    if not is_strict and _BEYOND_REGULAR.search(str(node.get("pattern"))):
        del node["pattern"]


def _infer_type(node: Schema) -> None:
    """By the letter, `properties` with no `type` would also allow any number or string."""
    if not node.keys() & {"type", "enum", "const"}:
        for kind, signs in _TYPE_SIGNS.items():
            if node.keys() & signs:
                node.setdefault("type", kind)


def _close(node: Schema) -> None:
    """Whoever lists properties does not expect a model to invent more."""
    properties, required = node.get("properties"), node.get("required", [])
    if not (isinstance(properties, dict) and properties and isinstance(required, list)):
        return
    if not node.keys() & _OPENERS and set(map(str, required)) <= properties.keys():
        node["additionalProperties"] = False


def _settle_one_of(node: Schema, root: Schema) -> None:
    """It is an `anyOf` if no two branches meet, which llguidance cannot see through a `$ref`."""
    required = node.get("required", [])
    if not (isinstance(node.get("oneOf"), list) and isinstance(required, list)) or "anyOf" in node:
        return
    # Pydantic does not require a tag that has a default, and yet cannot do without it.
    match node.get("discriminator"):
        case {"propertyName": str(tag)}:
            node["required"] = required = [*required, tag]
            node.setdefault("type", "object")
    branches = [_target(each, root) for each in node["oneOf"]]
    if all(isinstance(each, dict) for each in branches):
        typed = [{"type": node.get("type")} | each for each in branches]
        if all(_are_apart(a, b, required, root) for a, b in combinations(typed, 2)):
            node["anyOf"] = node.pop("oneOf")


def _are_apart(a: Schema, b: Schema, required: list[Any], root: Schema) -> bool:
    types = [a["type"], b["type"]]
    if types != ["object", "object"]:
        kinds = {"number" if each == "integer" else each for each in types if isinstance(each, str)}
        return len(kinds) == 2
    tags_of_a, tags_of_b = (_tags(each, required, root) for each in (a, b))
    return any(
        not any(value in tags_of_b[name] for value in tags_of_a[name])
        for name in tags_of_a.keys() & tags_of_b.keys()
    )


def _tags(node: Schema, required: list[Any], root: Schema) -> dict[str, list[Any]]:
    """The properties that it must have and that have few values, with those values."""
    properties, own = node.get("properties"), node.get("required")
    required = required + own if isinstance(own, list) else required
    tags = {}
    for name, each in properties.items() if isinstance(properties, dict) else ():
        match _target(each, root):
            case {"const": value} if name in required:
                tags[name] = [value]
            case {"enum": list(values)} if name in required:
                tags[name] = values
    return tags


def _target(node: Any, root: Schema) -> Any:
    match node:
        case {"$ref": str(reference)} if len(node) == 1 and reference.startswith("#/"):
            target: Any = root
            for step in unquote(reference).split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                if not isinstance(target, dict) or key not in target:
                    return node
                target = target[key]
            return target
    return node
