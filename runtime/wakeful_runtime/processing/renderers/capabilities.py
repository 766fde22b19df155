"""Finds out what a chat template supports for tools, by rendering a sample chat with it."""

import json
import logging
from functools import cached_property
from typing import Any

from wakeful_runtime.processing.renderers.chat_template import ChatTemplate
from wakeful_runtime.processing.tool_parsers.formats import NATIVE_FORMATS, ToolCallFormat
from wakeful_runtime.processing.tool_parsers.response_template import (
    ResponseTemplateParser,
    default_response_template,
    has_known_reasoning_only,
)

logger = logging.getLogger(__name__)

_NAME, _ID, _DESCRIPTION, _RESULT = "probe_tool", "probe0001", "Probes a template", "probed result"
_ARGUMENTS = {"place": "Oslo"}
_PARAMETERS = {
    "type": "object",
    "properties": {"place": {"type": "string", "description": "Where"}},
    "required": ["place"],
}
_FUNCTION = {"name": _NAME, "description": _DESCRIPTION, "parameters": _PARAMETERS}
_TOOLS = [{"type": "function", "function": _FUNCTION}]
_QUESTION = {"role": "user", "content": "Hello"}
_CALL = {"id": _ID, "type": "function", "function": {"name": _NAME, "arguments": _ARGUMENTS}}
_TOOL_MESSAGE = {"role": "tool", "name": _NAME, "tool_call_id": _ID, "content": _RESULT}


class TemplateCapabilities:
    def __init__(
        self, template: ChatTemplate, declared: dict[str, Any] | None, model_type: str | None
    ) -> None:
        self.template = template
        self._declared = declared
        self._model_type = model_type

    @cached_property
    def declared_response_template(self) -> dict[str, Any] | None:
        """The response template in the model's tokenizer config, if it is valid."""
        try:
            if self._declared:
                ResponseTemplateParser(self._declared, "", [], {})
        except ValueError as error:
            logger.warning("The model's response_template is not valid, and is unused: %s", error)
            return None
        return self._declared

    @cached_property
    def plain_response_template(self) -> dict[str, Any] | None:
        """The response template for an answer without calls, unless `FormatParser` will do.

        Reading a response template imports transformers, which a first chat would wait for.
        """
        if self._declared and has_known_reasoning_only(self._declared):
            return None
        return self.declared_response_template

    @cached_property
    def supports_calls(self) -> bool:
        """Whether the template renders earlier calls and their results."""
        return _ARGUMENTS["place"] in self._sample and _RESULT in self._sample

    @cached_property
    def supports_parallel_calls(self) -> bool:
        return self._render_sample(calls=2).count(_ARGUMENTS["place"]) >= 2

    @cached_property
    def call_format(self) -> ToolCallFormat | None:
        """The known format in which the template writes the sample's call, if any."""
        if not self._supports_tools:
            return None
        text = self._sample.replace(f"[CALL_ID]{_ID}", "")
        for fmt in NATIVE_FORMATS:
            opener = "" if fmt.opener_is_optional else fmt.opener
            call = f"{opener}{fmt.before_name}{_NAME}{fmt.before_arguments}"
            if call + json.dumps(_ARGUMENTS) in text:
                return fmt
        return None

    @cached_property
    def response_template(self) -> dict[str, Any] | None:
        """A response template with which transformers can parse this chat template's calls."""
        declared = self.declared_response_template
        if not self._supports_tools or (self.call_format and not declared):
            return None
        candidate = declared or default_response_template(self._model_type)
        if candidate is None:
            return None
        reply = self._sample[: self._sample.rindex(_RESULT)]
        reply = reply[reply.rindex(_QUESTION["content"]) :]
        calls = ResponseTemplateParser(candidate, "", _TOOLS, {}).push(reply, is_last=False).calls
        return candidate if calls and calls[0].name == _NAME else None

    @property
    def _supports_tools(self) -> bool:
        return self.supports_calls and _DESCRIPTION in self._sample

    @cached_property
    def _sample(self) -> str:
        return self._render_sample(calls=1)

    def _render_sample(self, calls: int) -> str:
        request: dict[str, Any] = {
            "role": "assistant",
            "content": "",
            "tool_calls": [_CALL] * calls,
        }
        return self.template.try_render([_QUESTION, request, *[_TOOL_MESSAGE] * calls], _TOOLS)
