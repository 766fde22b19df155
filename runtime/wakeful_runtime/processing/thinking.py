"""Fills in the spec's template options and thinking budget, for every engine."""

from typing import Any, TypeVar

from wakeful_api.contract.generation import GenerateRequest, Input
from wakeful_api.contract.sampling import MAX_INT32

_Request = TypeVar("_Request", bound=Input)

SWITCHES = ("enable_thinking", "thinking")
"""The names under which templates take whether to reason."""


def wants_thinking(options: dict[str, Any]) -> bool | None:
    """Returns None if the template options leave it to the template."""
    by_effort = False if options.get("reasoning_effort") == "none" else None
    return next((x for x in map(options.get, SWITCHES) if isinstance(x, bool)), by_effort)


def with_template_defaults(request: _Request, defaults: dict[str, Any] | None) -> _Request:
    """A request that turns thinking on or off overrides the default, whatever name each uses."""
    if not defaults or request.messages is None:
        return request
    options = request.template_options
    if wants_thinking(options) is not None:
        defaults = {
            name: value
            for name, value in defaults.items()
            if name not in SWITCHES and (name, value) != ("reasoning_effort", "none")
        }
    return request.model_copy(update={"template_options": defaults | options})


def with_default_budget(request: GenerateRequest, default: int | None) -> GenerateRequest:
    """A request lifts the default with the largest budget there is, which stands for none."""
    asked = request.max_reasoning_tokens
    budget = default if asked is None else None if asked >= MAX_INT32 else asked
    return (
        request if budget == asked else request.model_copy(update={"max_reasoning_tokens": budget})
    )
