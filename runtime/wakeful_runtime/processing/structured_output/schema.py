"""Prepares a JSON Schema for generation. Every change narrows it, so the output stays valid.

The schema of a tool that is not strict is first read leniently, which may widen it.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations
from typing import Any

from wakeful_runtime.processing.structured_output.grammar import GrammarError
from wakeful_runtime.processing.structured_output.lenient_schema import Schema as Schema
from wakeful_runtime.processing.structured_output.lenient_schema import resolve_ref as resolve_ref
from wakeful_runtime.processing.structured_output.lenient_schema import well_formed

_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_CHILDREN = ("items", "prefixItems", "additionalItems", "additionalProperties")
_COMBINATORS = ("anyOf", "oneOf", "allOf")
_TYPE_HINTS = {"object": ("properties", "required"), "array": ("items", "prefixItems")}
_OPEN_KEYWORDS = ("additionalProperties", "patternProperties", "minProperties", "enum", "const")
_NO_OP_VALUES: dict[str, list[object]] = {
    "uniqueItems": [False],
    "propertyNames": [True, {}, {"type": "string"}],
}
# Formats that Pydantic and OpenAPI give to strings that may hold anything.
_NO_OP_FORMATS = ("password", "binary", "path", "file-path", "directory-path")


def prepare_response_schema(source: str) -> Schema:
    schema = _parse(source)
    if misplaced := {"schema", "json_schema"} & schema.keys():
        raise GrammarError(
            f'"{min(misplaced)}" is no keyword of JSON Schema. Give the schema itself, not an'
            " object around it."
        )
    return _narrow(schema)


def prepare_tool_schema(source: str, *, is_strict: bool) -> Schema:
    schema = _parse(source) if is_strict else well_formed(_parse(source))
    if schema.setdefault("type", "object") != "object":
        raise GrammarError('The type of the parameters must be "object".')
    allows_arguments = schema.keys() & {*_OPEN_KEYWORDS, *_COMBINATORS, "$ref", "required"}
    if not (schema.get("properties") or allows_arguments):
        schema["additionalProperties"] = False
    return _narrow(schema)


def _parse(source: str) -> Schema:
    try:
        schema = json.loads(source)
    except ValueError as error:
        raise GrammarError(f"The schema is not valid JSON: {error}.") from error
    if not isinstance(schema, dict) and schema is not True:
        raise GrammarError("The schema must be a JSON object.")
    return {} if schema is True else schema


def _narrow(schema: Schema) -> Schema:
    nodes = list(_walk(schema))
    for node in nodes:
        _relax_one_of(node, schema)
    # Narrowing a part can empty an intersection, or hide an overlap between `oneOf` branches.
    may_narrow = not any(map(_intersects, nodes))
    for node in nodes:
        _drop_no_op_keywords(node)
        if may_narrow or node is schema:
            _infer_type(node)
        if may_narrow:
            _forbid_extra_properties(node)
    return schema


def _walk(node: object) -> Iterator[Schema]:
    if isinstance(node, list):
        for each in node:
            yield from _walk(each)
    elif isinstance(node, dict):
        yield node
        for keyword, value in node.items():
            if keyword in _SCHEMA_MAPS and isinstance(value, dict):
                yield from _walk(list(value.values()))
            elif keyword in _CHILDREN or keyword in _COMBINATORS:
                yield from _walk(value)


def _intersects(node: Schema) -> bool:
    if "oneOf" in node:
        return True
    if "discriminator" in node:  # The tag that it requires is listed by its branches.
        return False
    parts = node.get("allOf")
    count = len(parts) if isinstance(parts, list) else 0
    count += len(node.keys() & {"anyOf", "$ref"})
    return count + bool(node.keys() & {"properties", "required", "items", *_OPEN_KEYWORDS}) > 1


def _drop_no_op_keywords(node: Schema) -> None:
    """llguidance rejects some keywords even where they constrain nothing."""
    for keyword, values in _NO_OP_VALUES.items():
        if keyword in node and node[keyword] in values:
            del node[keyword]
    if node.get("format") in _NO_OP_FORMATS:
        del node["format"]
    if "json-schema.org/draft" not in str(node.get("$schema")):
        node.pop("$schema", None)


def _infer_type(node: Schema) -> None:
    """Strictly, `properties` without a `type` would also allow any number or string."""
    if not node.keys() & {"type", "enum", "const"}:
        for kind, hints in _TYPE_HINTS.items():
            if node.keys() & hints:
                node.setdefault("type", kind)


def _forbid_extra_properties(node: Schema) -> None:
    """A client that lists properties does not expect the model to invent more."""
    properties, required = node.get("properties"), node.get("required", [])
    if not (isinstance(properties, dict) and properties and isinstance(required, list)):
        return
    if not node.keys() & _OPEN_KEYWORDS and set(map(str, required)) <= properties.keys():
        node["additionalProperties"] = False


def _relax_one_of(node: Schema, root: Schema) -> None:
    """Disjoint branches make it an `anyOf`, but llguidance cannot tell that through a `$ref`."""
    required = node.get("required", [])
    if not (isinstance(node.get("oneOf"), list) and isinstance(required, list)) or "anyOf" in node:
        return
    # Pydantic does not mark a tag with a default as required, but cannot parse without it.
    match node.get("discriminator"):
        case {"propertyName": str(tag)}:
            node["required"] = required = [*required, tag]
            node.setdefault("type", "object")
    branches = [_dereference(each, root) for each in node["oneOf"]]
    if all(isinstance(each, dict) for each in branches):
        typed = [{"type": node.get("type")} | each for each in branches]
        if all(_are_disjoint(a, b, required, root) for a, b in combinations(typed, 2)):
            node["anyOf"] = node.pop("oneOf")


def _are_disjoint(a: Schema, b: Schema, required: list[Any], root: Schema) -> bool:
    types = [a["type"], b["type"]]
    if types != ["object", "object"]:
        kinds = {"number" if each == "integer" else each for each in types if isinstance(each, str)}
        return len(kinds) == 2
    tags_of_a, tags_of_b = (_discriminators(each, required, root) for each in (a, b))
    return any(
        not any(value in tags_of_b[name] for value in tags_of_a[name])
        for name in tags_of_a.keys() & tags_of_b.keys()
    )


def _discriminators(node: Schema, required: list[Any], root: Schema) -> dict[str, list[Any]]:
    """Returns the required properties that are a `const` or an `enum`, with their values."""
    properties, own = node.get("properties"), node.get("required")
    required = required + own if isinstance(own, list) else required
    tags = {}
    for name, each in properties.items() if isinstance(properties, dict) else ():
        match _dereference(each, root):
            case {"const": value} if name in required:
                tags[name] = [value]
            case {"enum": list(values)} if name in required:
                tags[name] = values
    return tags


def _dereference(node: Any, root: Schema) -> Any:
    match node:
        case {"$ref": str(reference)} if len(node) == 1 and reference.startswith("#/"):
            with suppress(LookupError):
                return resolve_ref(reference, root)
    return node
