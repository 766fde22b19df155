"""The fields by which chats and completions ask for structured output."""

from collections.abc import Callable
from typing import Any

from wakeful_api.contract.generation import Constraint
from wakeful_api.contract.limits import Limits
from wakeful_api.dialects import constraints
from wakeful_api.dialects.body import Body, Json, Strings, invalid_field

_Parser = Callable[[Any, str, Limits], Constraint | None]


def _from_flag(is_set: object, field: str, limits: Limits) -> Constraint | None:
    return constraints.ANY_OBJECT if is_set else None


def _from_grammar(grammar: object, field: str, limits: Limits) -> Constraint | None:
    """TGI's `{type, value}`, or llama.cpp's GBNF."""
    if isinstance(grammar, dict):
        return constraints.from_format(grammar, field, limits)
    return constraints.from_gbnf(grammar, field, limits)


_PARSERS: dict[str, _Parser] = {
    "response_format": constraints.from_format,
    "grammar": _from_grammar,
    "json_schema": constraints.from_schema,
    "guided_json": constraints.from_schema,
    "guided_regex": constraints.from_regex,
    "guided_choice": constraints.from_choices,
    "guided_grammar": constraints.from_gbnf,
    "structured_outputs.json": constraints.from_schema,
    "structured_outputs.json_object": _from_flag,
    "structured_outputs.regex": constraints.from_regex,
    "structured_outputs.choice": constraints.from_choices,
    "structured_outputs.grammar": constraints.from_gbnf,
}


class StructuredOutputBody(Body):
    response_format: Json | None = None
    grammar: Json | str | None = None
    json_schema: Json | str | None = None
    guided_json: Json | str | None = None
    guided_regex: str | None = None
    guided_choice: Strings | None = None
    guided_grammar: str | None = None
    structured_outputs: Json = {}

    def to_constraint(self, limits: Limits) -> tuple[str, Constraint | None]:
        """Returns the name of the field that asks for a constraint, and the constraint."""
        given = self.given(*_PARSERS)
        given |= {f"structured_outputs.{at[:40]}": it for at, it in self.structured_outputs.items()}
        found: dict[str, Constraint | None] = {"response_format": None}
        for field, value in given.items():
            if field in _PARSERS and value not in (None, ""):
                found[field] = _PARSERS[field](value, field, limits)
            elif value:
                raise invalid_field("this server does not support it. Leave it out.", field)
        # Frameworks turn on JSON mode by themselves. A schema beside it is stricter, and wins.
        if any(
            each and each.kind == "json" and each != constraints.ANY_OBJECT
            for each in found.values()
        ):
            found = {field: each for field, each in found.items() if each != constraints.ANY_OBJECT}
        return constraints.only_one(found)
