"""Simplifies a tool's schema until a chat template can render it.

Templates that write schemas in a notation of their own assume much: that each property has a
description and one type, say, or that an enum's default is a string.
"""

import json
from collections.abc import Callable
from typing import Any

from wakeful_runtime.processing.structured_output.lenient_schema import well_formed

Json = dict[str, Any]

_KEYWORDS = ("description", "type", "properties", "required", "nullable", "items", "enum", "name")


def with_all_arguments(tool: Json, shows_argument: Callable[[str], bool]) -> Json:
    """Gemma 4's template skips an argument that is named like a keyword, such as `description`."""
    function = tool["function"]
    if not isinstance(properties := function["parameters"].get("properties"), dict):
        return tool
    hidden = {x: properties[x] for x in _KEYWORDS if x in properties and not shows_argument(x)}
    if not hidden:
        return tool
    more = f"It also takes these arguments: {json.dumps(hidden, ensure_ascii=False)}"
    description = f"{function['description']} {more}".lstrip()
    return tool | {"function": function | {"description": description}}


def renderable_tool(tool: Json, is_taken: Callable[[Json], bool]) -> Json:
    """Nothing is lost, since the tool's description then holds the whole schema as JSON."""
    if is_taken(tool):
        return tool
    function = tool["function"]
    schema = well_formed(function["parameters"])
    whole = json.dumps(function["parameters"], ensure_ascii=False)
    description = f"{function['description']} The JSON Schema of its arguments: {whole}".lstrip()
    properties = {name: _plain(each) for name, each in schema.get("properties", {}).items()}
    plain = {"type": "object", "properties": properties, "required": schema.get("required", [])}
    bare: Json = {"type": "object", "properties": {}, "required": []}
    for parameters in (schema, plain, bare):
        changed = {"description": description, "parameters": parameters}
        if is_taken(simplified := tool | {"function": function | changed}):
            return simplified
    return tool


def _plain(schema: Json) -> Json:
    """Keeps a description and one type: the first but `null`, also among alternatives."""
    kinds: list[str] = []
    for each in (schema, *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        kind = each.get("type", "object" if "$ref" in each else [])
        kinds += [kind] if isinstance(kind, str) else kind
    kind = next((kind for kind in kinds if kind != "null"), "string")
    return {"type": kind, "description": schema.get("description", "")}
