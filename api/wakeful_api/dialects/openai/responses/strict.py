"""Decides whether a tool that does not say so is strict: OpenAI's is, if its schema allows."""

from wakeful_api.dialects.body import Json

_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")
# With any other keyword a strict tool might be refused, and a default must never cause that.
_KEYWORDS = frozenset(
    {"type", "enum", "const", "anyOf", "items", "properties", "required", "additionalProperties"}
    | {"$defs", "$ref", "$schema", "title", "description"}
)


def allows_strict(schema: Json | None) -> bool:
    """Whether each object requires all of its properties, and forbids any other."""
    if not schema or schema.get("type") != "object":
        return False
    if not isinstance(definitions := schema.get("$defs", {}), dict):
        return False
    references = {"#", *(f"#/$defs/{name}" for name in definitions)}
    return all(_is_closed(each, references) for each in (schema, *definitions.values()))


def _is_closed(node: object, references: set[str]) -> bool:
    if not isinstance(node, dict) or not node.keys() <= _KEYWORDS:
        return False
    match node:
        case {"$ref": str(reference)}:
            return reference in references
        case {"anyOf": [_, *_] as options}:
            return all(_is_closed(each, references) for each in options)
        case {"enum": values} if not (isinstance(values, list) and values):
            return False
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    if not kinds or not all(kind in _TYPES for kind in kinds):
        return False
    if "array" in kinds and not _is_closed(node.get("items"), references):
        return False
    if "object" not in kinds:
        return True
    properties, required = node.get("properties", {}), node.get("required", [])
    return (
        node.get("additionalProperties") is False
        and isinstance(properties, dict)
        and isinstance(required, list)
        and set(map(str, required)) == properties.keys()
        and all(_is_closed(each, references) for each in properties.values())
    )
