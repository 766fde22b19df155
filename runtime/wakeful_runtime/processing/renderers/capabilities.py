"""Finds out in which formats a model reasons and calls tools, from its chat template alone.

Each answer is worked out when a chat first needs it, so that a wake pays for none of them.
"""

import logging
from functools import cached_property
from typing import TYPE_CHECKING, Any

from wakeful_runtime.processing.renderers.chat_template import ChatTemplate
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer
from wakeful_runtime.processing.tool_parsers import known
from wakeful_runtime.processing.tool_parsers.formats import (
    ReasoningFormat,
    TextFormat,
    ToolCallFormat,
)

if TYPE_CHECKING:
    from wakeful_runtime.processing.tool_parsers.learning import TemplateProbe

logger = logging.getLogger(__name__)


class TemplateCapabilities:
    def __init__(self, template: ChatTemplate, tokenizer: BaseTokenizer) -> None:
        self.template = template
        self._source, self._tokenizer = template.source or "", tokenizer

    @cached_property
    def lists_tools(self) -> bool:
        return self._probe.lists_tools()

    @cached_property
    def renders_calls(self) -> bool:
        return self._probe.renders_calls()

    @cached_property
    def renders_results(self) -> bool:
        return self._probe.renders_results()

    @cached_property
    def call_format(self) -> ToolCallFormat | None:
        """None if the model has no format of its own that we can read."""
        if "tool" not in self._source:
            return None
        if not self.renders_calls:
            return self._unrendered_call_format() if self.lists_tools else None
        if (fmt := self._probe.call_format(self.reasoning_format)) is None:
            logger.warning(
                "The chat template writes tool calls in a shape that Wakeful cannot read, so the"
                " model is asked for calls in a generic format."
            )
            return None
        return known.as_llama_writes(fmt, self._tokenizer.control_ids)

    @cached_property
    def reasoning_format(self) -> ReasoningFormat | None:
        for fmt in known.REASONING_FORMATS:
            if fmt.opener in self._source or fmt.closer in self._source:
                return fmt
        may_render = "reasoning" in self._source or "thinking" in self._source
        if may_render and (learned := self._probe.reasoning_format()):
            return learned
        tokens = self._tokenizer.control_ids
        return next((x for x in known.REASONING_FORMATS if x.closer in tokens), None)

    @cached_property
    def end_of_reasoning(self) -> str:
        """The closer, after a newline if the template puts one there."""
        closer = self.reasoning_format.closer if self.reasoning_format else ""
        has_newline = any(newline + closer in self._source for newline in ("\n", "\\n"))
        return "\n" * has_newline + closer

    @cached_property
    def text_format(self) -> TextFormat | None:
        return next((fmt for fmt in known.TEXT_FORMATS if fmt.openers[0] in self._source), None)

    def _unrendered_call_format(self) -> ToolCallFormat | None:
        for place in (self._source, self._tokenizer.added_ids):
            for text, fmt in known.UNRENDERED_CALL_FORMATS.items():
                if text in place:
                    return fmt
        return None

    @cached_property
    def _probe(self) -> "TemplateProbe":
        from wakeful_runtime.processing.tool_parsers.learning import TemplateProbe

        def render(messages: list[dict[str, Any]], tools: list[Any] | None) -> str:
            return self.template.try_render(messages, tools, add_generation_prompt=False)

        ids = self._tokenizer.eos_ids
        return TemplateProbe(
            render, [x for x, id_ in self._tokenizer.added_ids.items() if id_ in ids]
        )
