"""Turns pydantic's validation errors into messages for the person who wrote the manifest."""

import difflib
import reprlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from wakeful_api.resource.endpoint import InferenceEndpoint

FieldPath = tuple[str | int, ...]
Root = type[BaseModel]
"""The resource that a path starts from."""

_MAPPING = "should be a mapping of names to values"
_EXPECTATIONS = {
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "list_type": "should be a list",
    "int_parsing": "should be a whole number",
    "int_type": "should be a whole number",
    "bool_parsing": "should be true or false",
    "string_type": "should be text",
}
_CLOSE_MATCH = 0.8


class Mistake(NamedTuple):
    path: FieldPath
    cause: str

    def __str__(self) -> str:
        return f"{dotted(self.path)}: {self.cause}" if self.path else self.cause


def dotted(path: FieldPath) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")


def describe_mistakes(error: ValidationError, root: Root = InferenceEndpoint) -> list[Mistake]:
    return [_describe(details, root) for details in error.errors()]


def nearest(word: str, names: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The name that was probably meant, whatever the case and the separators."""
    by_letters = {_letters(name): name for name in names}
    matches = difflib.get_close_matches(_letters(word), by_letters, n=1, cutoff=cutoff)
    return by_letters[matches[0]] if matches else None


def unknown_field(
    path: FieldPath, siblings: Iterable[str], root: Root = InferenceEndpoint
) -> Mistake:
    """Suggests a sibling with nearly this name, or the place where a field of this name goes."""
    word, siblings = str(path[-1]), list(siblings)
    paths = sorted(_field_paths(root, ()), key=len, reverse=True)
    path_by_name = {str(each[-1]): dotted(each) for each in paths}  # the shallowest wins
    same, similar = nearest(word, path_by_name, cutoff=1), nearest(word, path_by_name, _CLOSE_MATCH)
    match = (
        nearest(word, siblings, cutoff=1)
        or path_by_name.get(same or "")
        or nearest(word, siblings, _CLOSE_MATCH)
        or path_by_name.get(similar or "")
        or nearest(word, siblings)
    )
    advice = f"did you mean {match}?" if match else f"the fields here are {', '.join(siblings)}"
    return Mistake(path, f"unknown field; {advice}")


def field_names(path: FieldPath, root: Root = InferenceEndpoint) -> list[str]:
    """The fields of the object at this path. The list is empty for a map with free keys."""
    model: Root | None = root
    for step in path:
        if model and isinstance(step, str):
            fields = (f for name, f in model.model_fields.items() if step in (name, f.alias))
            model = next((_model_in(field.annotation) for field in fields), None)
    return [field.alias or name for name, field in model.model_fields.items()] if model else []


def _describe(details: ErrorDetails, root: Root) -> Mistake:
    # The branches of a union are tagged <like this>, and are no part of the manifest.
    path = tuple(step for step in details["loc"] if step not in ("<number>", "<object>"))
    match details["type"]:
        case "extra_forbidden":
            return unknown_field(path, field_names(path[:-1], root), root)
        case "missing":
            return Mistake(path, "required")
        case "value_error":
            return Mistake(path, str(details["ctx"]["error"]))
        case kind:
            rule = _EXPECTATIONS.get(kind) or details["msg"].replace("Input should", "should")
            return Mistake(path, f"{rule}, not {_shown(details['input'])}")


def _shown(value: object) -> str:
    """The contents of a list or a mapping are left out: they may be someone's variables."""
    match value:
        case dict():
            return "a mapping"
        case list():
            return "a list"
        case None:
            return "empty"
    return reprlib.repr(value)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name)).casefold()


def _field_paths(model: type[BaseModel], path: FieldPath) -> Iterator[FieldPath]:
    for name, field in model.model_fields.items():
        if name != "status":
            yield (field_path := (*path, field.alias or name))
            if inner := _model_in(field.annotation):
                yield from _field_paths(inner, field_path)


def _model_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
