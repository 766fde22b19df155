"""Reads an answer with transformers' parser, for a model that declares a `response_template`.

That parser knows a call only once it is closed, so the arguments come in one piece.
"""

import json
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from wakeful_api.contract.generation import ToolCallDelta
from wakeful_runtime.processing.tool_parsers.parser import ParsedDelta

_THINKING_FIELDS = ("reasoning_content", "reasoning", "thinking")
# Asking transformers imports torch, which these run without. It knows nothing more about them.
_PLAIN_TYPES = ("llama", "mistral", "qwen2", "qwen3")


def known_to_transformers(model_type: str | None) -> dict[str, Any] | None:
    """The response template that its server uses for a model that declares none."""
    if model_type in (None, *_PLAIN_TYPES):
        return None
    try:
        from transformers.cli.serving.utils import get_response_template
    except ImportError:  # It is no public part of transformers.
        return None
    config: Any = SimpleNamespace(model_type=model_type)
    return get_response_template(None, config)


class ResponseTemplateParser:
    def __init__(
        self,
        template: dict[str, Any],
        prompt: str,
        tools: list[Any],
        specials: Mapping[int, str],
        *,
        is_parallel: bool = True,
    ) -> None:
        from transformers.utils.chat_parsing import ResponseParser

        self.marks = specials
        self._specials = frozenset(specials.values())
        self._parser: ResponseParser | None = ResponseParser(template, prompt, tools=tools)
        self._most_calls = 0 if not tools else 2**31 if is_parallel else 1
        self._call_count = 0
        self._unparsed = ""
        self._has_said = self.is_thinking = False
        self._apply(self._parser.initial_events, ParsedDelta())

    def push(self, text: str, *, is_last: bool) -> ParsedDelta:
        reading = ParsedDelta()
        if self._parser is None:
            return ParsedDelta("" if text in self._specials else text)
        try:
            self._apply(self._parser.feed(text), reading)
            if is_last:
                self._apply(self._parser.finalize()[1], reading)
        except (ValueError, LookupError, TypeError):
            # The model wrote a call that is none, or was cut short. What it wrote is then text.
            self._parser, self.is_thinking = None, False
            reading.text += self._unparsed
        return reading

    def _apply(self, events: list[dict[str, Any]], reading: ParsedDelta) -> None:
        for event in events:
            kind, field, text = event["type"], event["field"], event.get("text", "")
            self.is_thinking = field in _THINKING_FIELDS and kind != "region_close"
            if field == "tool_calls":
                if kind == "region_close":
                    self._call(event["value"], reading)
                self._unparsed = self._unparsed + text if text else ""
            elif text in self._specials:
                continue
            elif field in _THINKING_FIELDS:
                reading.reasoning += text
            elif field == "content":
                reading.text += text if self._has_said else text.lstrip()
                self._has_said |= bool(text.strip())

    def _call(self, value: Any, reading: ParsedDelta) -> None:
        for call in value if isinstance(value, list) else [value]:
            function = call["function"] if "function" in call else call  # noqa: SIM401
            name, arguments = str(function["name"]), function.get("arguments") or {}
            if not isinstance(arguments, str):
                arguments = json.dumps(arguments, ensure_ascii=False)
            if (index := self._call_count) < self._most_calls:
                reading.calls.append(ToolCallDelta(index=index, name=name))
                reading.calls.append(ToolCallDelta(index=index, arguments=arguments))
                self._call_count += 1
