"""The tools that a request offers, and its choice among them."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from wakeful_api.contract.chat import Tool, Toolbox
from wakeful_api.contract.limits import Limits
from wakeful_api.dialects.body import Body, Json, check_limit, invalid_field, report_ignored

ToolChoice = str | Json
_CHOICES = 'expected "auto", "none", "required", or {"type": "function", "function": {"name": ...}}'
# Some clients send an empty text for what is unset, and Mistral's send "any".
_CHOICE_ALIASES = {"": "auto", "any": "required"}


def _as_schema(value: object) -> object:
    """PHP writes an empty object as a list."""
    return None if value == [] else value


class FunctionToolBody(Body):
    @model_validator(mode="before")
    @classmethod
    def _refuse_hosted_tools(cls, fields: Any) -> Any:
        match fields:
            case {"type": str(kind)} if kind != "function":
                raise ValueError(f"only function and custom tools are supported, not {kind[:40]!r}")
        return fields


class Function(FunctionToolBody):
    name: str = Field(min_length=1, max_length=256)
    description: str | None = None
    parameters: Annotated[Json | None, BeforeValidator(_as_schema)] = None
    arguments: Json | None = None
    """TGI's name for `parameters`."""
    strict: bool = False

    def to_tool(self) -> Tool:
        schema = self.arguments if self.parameters is None else self.parameters
        return Tool(
            name=self.name, description=self.description, parameters=schema, is_strict=self.strict
        )


def to_toolbox(
    functions: Sequence[Function],
    choice: ToolChoice,
    limits: Limits,
    *,
    is_parallel: bool,
    instructions: str | None = None,
    fields: tuple[str, str] = ("tools", "tool_choice"),
) -> Toolbox | None:
    tools_field, choice_field = fields
    # Agents that gather tools from several MCP servers may list one twice, which OpenAI allows.
    offered = {function.name: function.to_tool() for function in functions}
    if len(tools := list(offered.values())) < len(functions):
        report_ignored("a tool with the name of a later one")
    size = sum(len(tool.to_line()) for tool in tools)
    check_limit(tools_field, size, "bytes", limits, "max_grammar_bytes")

    if isinstance(choice, str) and choice not in offered:
        choice = _CHOICE_ALIASES.get(choice, choice)
    mode, allowed = _read_choice(choice, choice_field, limits)
    if unknown := [name for name in allowed or () if name not in offered]:
        message = f"none of the {tools_field} is named {unknown[0][:80]!r}."
        raise invalid_field(message, choice_field)
    if allowed is not None and mode != "named":
        tools = [tool for tool in tools if tool.name in allowed]
    if not tools:
        if mode == "required":
            message = f"a call is required, but there are no {tools_field}."
            raise invalid_field(message, choice_field)
        return None
    only = allowed[0] if allowed and mode == "named" else None
    return Toolbox(
        tools=tools,
        choice="required" if only else mode,
        only=only,
        is_parallel=is_parallel and not only,
        instructions=instructions or None,
    )


def _read_choice(choice: ToolChoice, field: str, limits: Limits) -> tuple[str, list[str] | None]:
    """Returns the mode, and the names of the tools that it is limited to, if any."""
    match choice:
        case "auto" | "none" | "required":
            return choice, None
        case {"allowed_tools": dict(nested)}:
            return _read_choice(nested, field, limits)
        case {"mode": "auto" | "required" as mode, "tools": list(allowed)}:
            check_limit(field, len(allowed), "tools", limits, "max_tools")
            return mode, [_name(each, field) for each in allowed]
    return "named", [_name(choice, field)]


def _name(reference: object, field: str) -> str:
    match reference:
        case str(name) | {"name": str(name)}:
            return name
        case {"function": {"name": str(name)}} | {"custom": {"name": str(name)}}:
            return name
    raise invalid_field(f"{_CHOICES}.", field)
