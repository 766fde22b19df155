"""The fields by which a chat controls reasoning. Each server has named them differently."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from wakeful_api.contract.sampling import MAX_INT32
from wakeful_api.dialects.body import Body, Json
from wakeful_api.resource.running import ReasoningOutput

_GROQ_FORMATS = {"parsed": "deepseek", "raw": "none"}

Budget = Annotated[int, Field(ge=-1)]
"""-1 is no limit."""


def thinking_options(effort: str | None) -> Json:
    """Sets both variables, since some chat templates read one and some the other."""
    if effort is None:
        return {}
    return {"reasoning_effort": effort, "enable_thinking": effort != "none"}


class ReasoningBody(Body):
    """OpenRouter's."""

    effort: str | None = None
    enabled: bool | None = None
    max_tokens: Budget | None = None


class _Thinking(Body):
    """Anthropic's, which DeepSeek, Z.ai, Moonshot and LiteLLM take in a chat."""

    type: Literal["enabled", "disabled", "adaptive", "auto"] = "auto"
    budget_tokens: Budget | None = None


def _as_reasoning(value: object) -> object:
    return {"enabled": value} if isinstance(value, bool) else value


def _as_thinking(value: object) -> object:
    return {"type": "enabled" if value else "disabled"} if isinstance(value, bool) else value


def _as_format(value: object) -> object:
    return _GROQ_FORMATS.get(value, value) if isinstance(value, str) else value


class VendorThinkingBody(Body):
    """The fields that OpenAI lacks. An external API is given them as they were sent."""

    reasoning: Annotated[ReasoningBody, BeforeValidator(_as_reasoning)] = Field(
        default_factory=ReasoningBody
    )
    thinking: Annotated[_Thinking, BeforeValidator(_as_thinking)] = Field(default_factory=_Thinking)
    enable_thinking: bool | None = None
    think: bool | str | None = None
    """Ollama's: a switch, or an effort."""
    thinking_token_budget: Budget | None = None
    thinking_budget_tokens: Budget | None = None
    reasoning_budget_tokens: Budget | None = None
    thinking_budget: Budget | None = None
    reasoning_format: Annotated[ReasoningOutput, BeforeValidator(_as_format)] | None = None


class ThinkingBody(VendorThinkingBody):
    reasoning_effort: str | None = None

    def thinking_options(self) -> Json:
        think = self.think
        effort = self.reasoning_effort or self.reasoning.effort
        options = thinking_options(effort or (think if isinstance(think, str) else None))
        by_type = {"enabled": True, "disabled": False}.get(self.thinking.type)
        switches = (self.enable_thinking, by_type, self.reasoning.enabled, think)
        is_on = next((each for each in switches if isinstance(each, bool)), None)
        return options if is_on is None else options | {"enable_thinking": is_on}

    def max_reasoning_tokens(self) -> int | None:
        budgets = (
            self.thinking_token_budget,
            self.thinking_budget_tokens,
            self.reasoning_budget_tokens,
            self.thinking_budget,
            self.thinking.budget_tokens,
            self.reasoning.max_tokens,
        )
        budget = next((each for each in budgets if each is not None), None)
        return budget if budget is None or 0 <= budget <= MAX_INT32 else MAX_INT32
