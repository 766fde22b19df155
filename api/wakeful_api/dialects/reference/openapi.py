"""Derives the OpenAPI document from the operations that are mounted, and their bodies."""

import ast
import inspect
import re
import sys
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from wakeful_api.dialects.body import Json
from wakeful_api.dialects.operations import Dialect, Operation, Probe
from wakeful_api.version import version

SCHEMAS = "#/components/schemas/"

_PARAMETER = re.compile(r"\{(\w+)(?::\w+)?\}")
_INTRODUCTION = (
    "A body is JSON, whatever its content type. Null means absent, numbers may come in strings, "
    "and unknown fields are ignored. Where a server has keys, send one as `Authorization: Bearer "
    "KEY`. At a gateway, `/endpoints/NAME` before any path chooses the endpoint."
)

_DialectRoute = tuple[Dialect, Operation | Probe]


def describe(dialects: Sequence[Dialect]) -> Json:
    routes = [(dialect, route) for dialect in dialects for route in dialect.routes]
    bodies = {each.body: None for _, each in routes if isinstance(each, Operation) and each.body}
    by_body, shared = models_json_schema(
        [(body, "validation") for body in bodies],
        ref_template=SCHEMAS + "{model}",
        schema_generator=_Schemas,
    )
    references = {body: reference for (body, _), reference in by_body.items()}
    paths: dict[str, dict[str, list[_DialectRoute]]] = {}
    for dialect, route in routes:
        methods = paths.setdefault(_PARAMETER.sub(r"{\1}", route.path), {})
        methods.setdefault(route.method.lower(), []).append((dialect, route))
    return {
        "openapi": "3.1.0",
        "info": {"title": "Wakeful", "version": version(), "description": _INTRODUCTION},
        "tags": [{"name": dialect.name} for dialect in dialects],
        "security": [{"key": []}, {}],
        "paths": {
            path: {method: _operation(path, each, references) for method, each in methods.items()}
            for path, methods in paths.items()
        },
        "components": {
            "schemas": shared["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(path: str, routes: list[_DialectRoute], references: dict[type, Json]) -> Json:
    """Describes one method of a path. If dialects share it, their bodies are alternatives."""
    operation: Json = {
        "tags": [dialect.name for dialect, _ in routes],
        "summary": " / ".join(route.summary for _, route in routes),
        "responses": {
            "200": {"description": "The response, or its stream."},
            "default": {"description": "An error, in the shape of the route's own API."},
        },
    }
    if aliases := [_PARAMETER.sub(r"{\1}", alias) for _, each in routes for alias in each.aliases]:
        operation["description"] = f"Also at `{'`, `'.join(aliases)}`."
    if names := _PARAMETER.findall(path):
        operation["parameters"] = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in names
        ]
    operations = [route for _, route in routes if isinstance(route, Operation)]
    if not operations:
        operation["security"] = []
    if bodies := [references[each.body] for each in operations if each.body]:
        content = {"application/json": {"schema": {"anyOf": bodies} if bodies[1:] else bodies[0]}}
        operation["requestBody"] = {"required": True, "content": content}
    return operation


class _Schemas(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        """Adds the fields' docstrings. Pydantic could, but it would parse them at every start."""
        described = super().model_schema(schema)
        for cls in reversed(schema["cls"].__mro__):
            for name, text in _docstrings(cls.__module__).get(cls.__name__, {}).items():
                described.get("properties", {}).get(name, {})["description"] = text
        return described


@cache
def _docstrings(module: str) -> dict[str, dict[str, str]]:
    """Returns the docstrings of a module's fields, by class and field name."""
    if not module.startswith("wakeful_api."):
        return {}
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {each.name: _fields(each) for each in tree.body if isinstance(each, ast.ClassDef)}


def _fields(cls: ast.ClassDef) -> dict[str, str]:
    texts = {}
    for pair in pairwise(cls.body):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                texts[name] = inspect.cleandoc(text)
    return texts
