"""What a chat template knows of tools, found by trying it on a small chat."""

import json
import logging
from functools import cached_property
from typing import Any

from wakeful_runtime.processing.renderers.chat_template import ChatTemplate, Turn
from wakeful_runtime.processing.tool_parsers.formats import NATIVE_FORMATS, ToolCallFormat
from wakeful_runtime.processing.tool_parsers.response_template import (
    ResponseTemplateParser,
    known_to_transformers,
)

logger = logging.getLogger(__name__)

_NAME, _ID, _PURPOSE, _RESULT = "probe_tool", "probe0001", "Probes a template", "probed result"
_ARGUMENTS = {"place": "Oslo"}
_PARAMETERS = {
    "type": "object",
    "properties": {"place": {"type": "string", "description": "Where"}},
    "required": ["place"],
}
_TOOLS = [
    {
        "type": "function",
        "function": {"name": _NAME, "description": _PURPOSE, "parameters": _PARAMETERS},
    }
]
_QUESTION: Turn = {"role": "user", "content": "Hello"}
_CALL = {"id": _ID, "type": "function", "function": {"name": _NAME, "arguments": _ARGUMENTS}}
_ANSWER: Turn = {"role": "tool", "name": _NAME, "tool_call_id": _ID, "content": _RESULT}


class TemplateCapabilities:
    def __init__(
        self, template: ChatTemplate, declared: dict[str, Any] | None, model_type: str | None
    ) -> None:
        self.template = template
        self._declared = declared
        self._model_type = model_type

    @cached_property
    def declared(self) -> dict[str, Any] | None:
        """The model's own response template."""
        try:
            if self._declared:
                ResponseTemplateParser(self._declared, "", [], {})
        except ValueError as error:
            logger.warning("The model's response_template is not valid, and is unused: %s", error)
            return None
        return self._declared

    @cached_property
    def shows_calls(self) -> bool:
        """And their results."""
        return _ARGUMENTS["place"] in self._round_trip and _RESULT in self._round_trip

    @cached_property
    def shows_parallel_calls(self) -> bool:
        return self._try(calls=2).count(_ARGUMENTS["place"]) >= 2

    @cached_property
    def syntax(self) -> ToolCallFormat | None:
        if not self._knows_tools:
            return None
        text = self._round_trip.replace(f"[CALL_ID]{_ID}", "")
        for syntax in NATIVE_FORMATS:
            opener = "" if syntax.may_be_bare else syntax.opener
            call = f"{opener}{syntax.before_name}{_NAME}{syntax.before_arguments}"
            if call + json.dumps(_ARGUMENTS) in text:
                return syntax
        return None

    @cached_property
    def response_template(self) -> dict[str, Any] | None:
        """One with which transformers' parser can read the calls that this template writes."""
        if not self._knows_tools or (self.syntax and not self.declared):
            return None
        candidate = self.declared or known_to_transformers(self._model_type)
        if candidate is None:
            return None
        reply = self._round_trip[: self._round_trip.rindex(_RESULT)]
        reply = reply[reply.rindex(_QUESTION["content"]) :]
        calls = ResponseTemplateParser(candidate, "", _TOOLS, {}).push(reply, is_last=False).calls
        return candidate if calls and calls[0].name == _NAME else None

    @property
    def _knows_tools(self) -> bool:
        return self.shows_calls and _PURPOSE in self._round_trip

    @cached_property
    def _round_trip(self) -> str:
        return self._try(calls=1)

    def _try(self, calls: int) -> str:
        request = {"role": "assistant", "content": "", "tool_calls": [_CALL] * calls}
        return self.template.attempt([_QUESTION, request, *[_ANSWER] * calls], _TOOLS)
