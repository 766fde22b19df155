"""Gives a request's thinking options the names and values that a chat template reads."""

from typing import Any

from wakeful_api.contract.errors import invalid_request
from wakeful_runtime.processing.renderers.template_traits import TemplateTraits
from wakeful_runtime.processing.thinking import SWITCHES, wants_thinking

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_COMMON_EFFORTS = ("low", "medium", "high")


def template_variables(
    options: dict[str, Any], source: str, traits: TemplateTraits
) -> dict[str, Any]:
    """What the request names itself is never changed, except for an effort that is unknown."""
    if reserved := options.keys() & {"messages", "tools"}:
        raise invalid_request(f"{min(reserved)} is the request's own to set.", "template_options")
    is_on = wants_thinking(options)
    derived: dict[str, Any] = {} if is_on is None else dict.fromkeys(SWITCHES, is_on)
    # Seed-OSS has no switch, and takes a budget of 0 for one.
    variables = derived | ({"thinking_budget": 0} if is_on is False else {}) | options
    if (effort := options.get("reasoning_effort")) in _EFFORTS and "reasoning_effort" in source:
        variables["reasoning_effort"] = _nearest_effort(effort, source, traits)
    return variables


def _nearest_effort(effort: str, source: str, traits: TemplateTraits) -> str:
    """gpt-oss prints any effort but was trained on three, and other templates refuse some."""
    rank = _EFFORTS.index(effort)
    for other in sorted(_EFFORTS, key=lambda x: (x == "none", abs(_EFFORTS.index(x) - rank))):
        for each in (effort, other):
            is_known = each in _COMMON_EFFORTS or f'"{each}"' in source or f"'{each}'" in source
            if is_known and traits.takes_options(reasoning_effort=each):
                return each
    return effort
