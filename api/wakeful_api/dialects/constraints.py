"""The many ways to ask for structured output, as the contract's one.

What cannot be understood is refused: a schema that was meant to bind must never give free text.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Literal

from wakeful_api.contract.generation import Constraint
from wakeful_api.contract.limits import Limits
from wakeful_api.dialects.body import Json, check_limit, invalid_field, parse_json

ANY_OBJECT = Constraint(kind="json", source='{"type":"object"}')

# JSON Schema ignores the keywords that it does not know, so a wrapper or an example that was taken
# for the schema would allow anything. A schema has a word that binds, or nothing but remarks.
_BINDING = frozenset(
    {"type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf", "not", "if"}
    | {"properties", "patternProperties", "additionalProperties", "required"}
    | {"items", "prefixItems", "pattern", "format", "minLength", "maxLength", "minimum", "maximum"}
)
_REMARKS = frozenset({"title", "description", "default", "examples", "$schema", "$id", "$comment"})
_WRAPPER_KEYS = frozenset({"name", "description", "schema", "strict"})
_SCHEMA_PLACES = ("json_schema", "schema", "value")
_EXAMPLE = 'A schema is sent as {"type": "json_schema", "json_schema": {"schema": {...}}}.'
_REGEX_SYNTAX = re.compile(r"[\\.+*?()|\[\]{}^$]")


def from_schema(schema: object, field: str, limits: Limits) -> Constraint:
    """A JSON Schema, as an object or as its text, bare or in OpenAI's wrapper."""
    if isinstance(schema, str):
        schema = _decoded(schema, field, limits)
    if not isinstance(schema, dict):
        raise invalid_field("expected a JSON Schema, which is an object.", field)
    keys = {key for key, value in schema.items() if value is not None}
    if "schema" in keys and keys - {"type"} <= _WRAPPER_KEYS:
        return from_schema(schema["schema"], field, limits)
    if misplaced := keys & {"json_schema", "schema"}:
        raise invalid_field(f"the schema is inside {min(misplaced)!r}, one level too deep.", field)
    if not keys & _BINDING and (strange := keys - _REMARKS):
        cause = f"it has {min(strange)[:40]!r}, but no `type`, `properties` or the like"
        raise invalid_field(f"there is no schema here: {cause}.", field)
    return _sized("json", json.dumps(schema, ensure_ascii=False), field, limits)


def from_regex(pattern: object, field: str, limits: Limits) -> Constraint:
    if not isinstance(pattern, str):
        raise invalid_field("expected a regular expression, which is a string.", field)
    return _sized("regex", pattern, field, limits)


def from_gbnf(grammar: object, field: str, limits: Limits) -> Constraint:
    if not isinstance(grammar, str):
        raise invalid_field("expected a GBNF grammar, which is a string.", field)
    return _sized("gbnf", grammar, field, limits)


def from_choices(texts: Sequence[str], field: str, limits: Limits) -> Constraint:
    if not texts:
        raise invalid_field("there is nothing to choose from.", field)
    pattern = "|".join(_REGEX_SYNTAX.sub(r"\\\g<0>", text) for text in texts)
    return _sized("regex", pattern, field, limits)


def from_format(document: Json, field: str, limits: Limits) -> Constraint | None:
    """OpenAI's `response_format` and `text.format`, TGI's `grammar`, and llama.cpp's variant."""
    given = {key: value for key, value in document.items() if value is not None}
    kind = given.pop("type", "text")
    places = [place for place in _SCHEMA_PLACES if place in given]
    if kind not in ("text", "json", "json_object", "json_schema", "regex"):
        kinds = "text, json_object, json_schema and regex"
        raise invalid_field(f"the types are {kinds}. {_EXAMPLE}", f"{field}.type")
    if len(places) > 1:
        raise invalid_field(f"give one of {' and '.join(places)}, not both.", field)
    if kind == "regex":
        return from_regex(given.get("value"), f"{field}.value", limits)
    if kind != "text" and places:
        schema = given.pop(places[0])
        if schema != {} and given.keys() <= _WRAPPER_KEYS:
            return from_schema(schema, f"{field}.{places[0]}", limits)
    if stray := given.keys() - _WRAPPER_KEYS or given.keys() & {"schema"}:
        raise invalid_field(f"{min(stray)[:40]!r} is out of place. {_EXAMPLE}", field)
    if kind == "json_schema":
        raise invalid_field(f"there is no schema. {_EXAMPLE}", field)
    return None if kind == "text" else ANY_OBJECT


def only_one(constraints: Mapping[str, Constraint | None]) -> tuple[str, Constraint | None]:
    """Of those in a request's fields, the one that is set, after the name of its field."""
    asked = [(field, each) for field, each in constraints.items() if each]
    if len(asked) > 1:
        raise invalid_field(f"it cannot go together with {asked[0][0]}.", asked[1][0])
    return asked[0] if asked else (next(iter(constraints)), None)


def _decoded(text: str, field: str, limits: Limits) -> Json:
    check_limit(field, len(text), "bytes", limits, "max_grammar_bytes")
    return parse_json(text.encode(), limits.max_json_depth, field)


def _sized(
    kind: Literal["json", "regex", "gbnf"], source: str, field: str, limits: Limits
) -> Constraint:
    check_limit(field, len(source.encode()), "bytes", limits, "max_grammar_bytes")
    return Constraint(kind=kind, source=source)
