"""A prompt before it is tokenized, and how its answer is to be held and read."""

from dataclasses import dataclass, field

from wakeful_api.contract.chat import Image
from wakeful_runtime.processing.tool_parsers.formats import AllowedCalls, ReasoningFormat
from wakeful_runtime.processing.tool_parsers.parser import ToolCallParser


@dataclass(slots=True)
class RenderedPrompt:
    parts: list[str | int]
    """Any special token that a text spells is meant: a user's own have been masked."""
    source: str
    """The request's field."""
    adds_special_tokens: bool
    images: list[Image] = field(default_factory=list)
    """One for each placeholder token, in order."""

    starts_afresh: bool = False
    """The answer is a text of its own, and not the rest of the prompt's."""
    stops: list[str] = field(default_factory=list)
    more_eos_ids: frozenset[int] = frozenset()
    thinking: ReasoningFormat | None = None
    calls: AllowedCalls | None = None
    reader: ToolCallParser | None = None
