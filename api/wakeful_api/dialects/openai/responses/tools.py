"""The Responses API's kinds of tool. A model is given each as a function, and knows no other kind.

| Kind | As a function |
|---|---|
| `custom` | Its one argument, `input`, is the free text |
| `namespace` | One function for each of its tools, named `NAMESPACE__NAME` |
| `tool_search`, run by the client | A function of that name |
| Hosted, such as `web_search` | Left out |
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag

from wakeful_api.contract.chat import Toolbox
from wakeful_api.contract.limits import Limits
from wakeful_api.dialects.body import Body, Json, check_limit, invalid_field, report_ignored
from wakeful_api.dialects.openai.custom_tools.tool import (
    CUSTOM_ARGUMENT,
    CustomToolBody,
    TextFormat,
)
from wakeful_api.dialects.openai.responses.strict import allows_strict
from wakeful_api.dialects.openai.tools import Function, ToolChoice, to_toolbox

SEARCH_NAME = "tool_search"
# OpenAI's models see the tools that have no namespace in this one.
_DEFAULT_NAMESPACE = "functions"


def function_name(name: str, namespace: str | None) -> str:
    if not namespace or namespace == _DEFAULT_NAMESPACE:
        return name
    return f"{namespace.removesuffix('__')}__{name}"


class FunctionTool(Function):
    def to_function(self) -> Function:
        if "strict" in self.model_fields_set:
            return self
        return self.model_copy(update={"strict": allows_strict(self.parameters)})

    def shown(self, function: Function) -> Json:
        fields = self.model_dump(mode="json", exclude={"arguments"})
        return {"type": "function", **fields, "strict": function.strict}


class CustomTool(CustomToolBody):
    def shown(self, function: Function) -> Json:
        """A grammar that only guides the model is shown as the format `text`."""
        assert function.parameters
        is_enforced = "pattern" in function.parameters["properties"][CUSTOM_ARGUMENT]
        text_format = self.format if is_enforced else TextFormat()
        return {"type": "custom", **dict(self), "format": dict(text_format)}


class SearchTool(Body):
    description: str | None = None
    parameters: Json | None = None

    @property
    def name(self) -> str:
        return SEARCH_NAME

    def to_function(self) -> Function:
        return Function(name=self.name, description=self.description, parameters=self.parameters)

    def shown(self, function: Function) -> Json:
        return {"type": "tool_search", "execution": "client", **self.model_dump()}


class HostedTool(Body):
    """A tool that OpenAI runs, or whose definition only OpenAI's models know."""


def _tag(tool: Any) -> str:
    match tool:
        case {"type": "custom" | "namespace" as kind}:
            return f"<{kind}>"
        case {"type": "tool_search", "execution": "client"}:
            return "<tool_search>"
        # No hosted tool has a name, so one that does is a function whose type is mistyped.
        case {"type": str(kind)} if kind != "function" and "name" not in tool:
            return "<hosted>"
    return "<function>"


_Member = Annotated[FunctionTool, Tag("<function>")] | Annotated[CustomTool, Tag("<custom>")]
_MEMBERS_ONLY = Discriminator(
    _tag,
    custom_error_type="tool_type",
    custom_error_message="a namespace holds only function and custom tools",
)


class Namespace(Body):
    name: str = Field(min_length=1, max_length=256)
    description: str = ""
    tools: list[Annotated[_Member, _MEMBERS_ONLY]] = Field(fail_fast=True)


AnyTool = Annotated[
    _Member
    | Annotated[Namespace, Tag("<namespace>")]
    | Annotated[SearchTool, Tag("<tool_search>")]
    | Annotated[HostedTool, Tag("<hosted>")],
    Discriminator(_tag),
]
Tools = Annotated[list[AnyTool], Field(fail_fast=True)]


def count_tools(tools: object) -> int:
    """Counts before validation, as `Body.counted` does, with the tools inside namespaces."""
    if not isinstance(tools, list):
        return 0
    inner = (each.get("tools") if isinstance(each, dict) else None for each in tools)
    return sum(max(len(each), 1) if isinstance(each, list) else 1 for each in inner)


@dataclass(frozen=True, slots=True)
class OfferedTool:
    tool: FunctionTool | CustomTool | SearchTool
    namespace: Namespace | None

    @property
    def name(self) -> str:
        """The name that the model knows it by."""
        return function_name(self.tool.name, self.namespace.name if self.namespace else None)


def flatten(tools: Iterable[AnyTool]) -> Iterator[OfferedTool]:
    for tool in tools:
        if isinstance(tool, Namespace):
            yield from (OfferedTool(each, tool) for each in tool.tools)
        elif isinstance(tool, HostedTool):
            report_ignored("a hosted tool, such as web_search")
        else:
            yield OfferedTool(tool, None)


class Toolset:
    """The tools that the model is offered: the request's, and those that its items have added."""

    def __init__(self, tools: Iterable[AnyTool], added: Iterable[AnyTool], limits: Limits) -> None:
        self._limits = limits
        offered = list(flatten(tools))
        # A search may find a tool again, and the request's own definition is the newest.
        own_names = {each.name for each in offered}
        offered += {it.name: it for it in flatten(added) if it.name not in own_names}.values()
        check_limit("tools", len(offered), "items", limits, "max_tools")
        self._offered = [(each, each.tool.to_function()) for each in offered]
        self.by_name = {each.name: each for each in offered}

    def to_toolbox(self, choice: ToolChoice, *, is_parallel: bool) -> Toolbox | None:
        functions, last_namespace = [], None
        for offered, function in self._offered:
            description = function.description
            # A namespace's description can be long, so only its first tool has it.
            if (namespace := offered.namespace) and namespace is not last_namespace:
                description = "\n\n".join(filter(None, (namespace.description, description)))
            last_namespace = namespace
            renamed = {"name": offered.name, "description": description}
            functions.append(function.model_copy(update=renamed))
        return to_toolbox(functions, self._choice(choice), self._limits, is_parallel=is_parallel)

    def shown(self) -> list[Json]:
        """The response's `tools`: what the model was really offered."""
        tools: list[Json] = []
        last_namespace = None
        for offered, function in self._offered:
            if (namespace := offered.namespace) and namespace is not last_namespace:
                fields = namespace.model_dump(exclude={"tools"})
                tools.append({"type": "namespace", **fields, "tools": []})
            last_namespace = namespace
            (tools[-1]["tools"] if namespace else tools).append(offered.tool.shown(function))
        return tools

    def _choice(self, choice: ToolChoice) -> ToolChoice:
        match choice:
            case {"tools": list(allowed)} if isinstance(choice, dict):
                check_limit("tool_choice", len(allowed), "tools", self._limits, "max_tools")
                return choice | {"tools": [name for each in allowed for name in self._names(each)]}
            case {"type": str(kind)} if "allowed_tools" not in choice:
                if not (names := self._names(choice)):
                    message = f"this server cannot call a {kind[:40]!r} tool."
                    raise invalid_field(message, "tool_choice")
                is_one = kind != "namespace"
                return names[0] if is_one else {"mode": "required", "tools": names}
        return choice

    def _names(self, reference: Any) -> list[Any]:
        """The functions that a part of `tool_choice` stands for. A hosted tool stands for none."""
        match reference:
            case {"type": "namespace", "name": name}:
                inside = (it for it in self.by_name.values() if it.namespace)
                return [it.name for it in inside if it.namespace and it.namespace.name == name]
            case {"name": str(name), "namespace": str(namespace)}:
                return [{"name": function_name(name, namespace)}]
            case {"type": "function" | "custom", "name": str(name)} if name not in self.by_name:
                found = [it.name for it in self.by_name.values() if it.tool.name == name]
                return [{"name": found[0] if len(found) == 1 else name}]
            case {"type": "tool_search"} if SEARCH_NAME in self.by_name:
                return [{"name": SEARCH_NAME}]
            case {"type": str(kind)} if kind not in ("function", "custom"):
                return []
        return [reference]
