"""Parses an answer with transformers' parser, for a model that has a `response_template`.

That parser reports a call only once it is closed, so the arguments arrive in one piece.
"""

import json
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from wakeful_api.contract.generation import ToolCallDelta
from wakeful_runtime.processing.tool_parsers.formats import REASONING_FORMATS, ReasoningFormat
from wakeful_runtime.processing.tool_parsers.parser import ParsedDelta

_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
# These run without torch, which asking would import. transformers knows no new format for them.
_TORCHLESS_TYPES = (
    *("gemma3", "gemma3_text", "glm4_moe", "gpt_oss", "lfm2", "lfm2_moe", "llama", "phi3"),
    *("ministral3", "mistral", "mistral3", "mixtral"),
    *("qwen2", "qwen2_5_vl", "qwen3", "qwen3_moe", "qwen3_next", "qwen3_vl", "qwen3_vl_moe"),
)


def default_response_template(model_type: str | None) -> dict[str, Any] | None:
    """Returns the template that `transformers serve` uses for a model that declares none."""
    if model_type in (None, *_TORCHLESS_TYPES):
        return None
    try:
        from transformers.cli.serving.utils import get_response_template
    except ImportError:  # The function is not part of transformers' public API.
        return None
    config: Any = SimpleNamespace(model_type=model_type)
    return get_response_template(None, config)


def has_known_reasoning_only(template: dict[str, Any]) -> bool:
    """Whether, calls aside, it describes plain text after reasoning in a format that we parse."""
    match template:
        case {"fields": {"content": dict(content), **others}}:
            is_text = content.keys() <= {"close", "content"}
            fields = [field for name, field in others.items() if name != "tool_calls"]
        case _:
            return False
    match fields:
        case [{"open": str(opener), "close": str(closer)}]:
            return is_text and ReasoningFormat(opener.strip(), closer) in REASONING_FORMATS
    return False


class ResponseTemplateParser:
    def __init__(
        self,
        template: dict[str, Any],
        prompt: str,
        tools: list[Any],
        special_tokens: Mapping[int, str],
        *,
        is_parallel: bool = True,
    ) -> None:
        from transformers.utils.chat_parsing import ResponseParser

        self.token_markers = special_tokens
        self._special_texts = frozenset(special_tokens.values())
        self._parser: ResponseParser | None = ResponseParser(template, prompt, tools=tools)
        self._max_calls = 0 if not tools else 2**31 if is_parallel else 1
        self._call_count = 0
        self._unparsed = ""
        self._has_content = self.is_reasoning = False
        self._apply(self._parser.initial_events, ParsedDelta())

    def push(self, text: str, *, is_last: bool) -> ParsedDelta:
        delta = ParsedDelta()
        if self._parser is None:
            return ParsedDelta("" if text in self._special_texts else text)
        try:
            self._apply(self._parser.feed(text), delta)
            if is_last:
                self._apply(self._parser.finalize()[1], delta)
        except (ValueError, LookupError, TypeError):
            # The call is malformed or was cut short, so what the model wrote is returned as text.
            self._parser, self.is_reasoning = None, False
            delta.text += self._unparsed
        return delta

    def _apply(self, events: list[dict[str, Any]], delta: ParsedDelta) -> None:
        for event in events:
            kind, field, text = event["type"], event["field"], event.get("text", "")
            self.is_reasoning = field in _REASONING_FIELDS and kind != "region_close"
            if field == "tool_calls":
                if kind == "region_close":
                    self._add_calls(event["value"], delta)
                self._unparsed = self._unparsed + text if text else ""
            elif text in self._special_texts:
                continue
            elif field in _REASONING_FIELDS:
                delta.reasoning += text
            elif field == "content":
                delta.text += text if self._has_content else text.lstrip()
                self._has_content |= bool(text.strip())

    def _add_calls(self, value: Any, delta: ParsedDelta) -> None:
        for call in value if isinstance(value, list) else [value]:
            function = call["function"] if "function" in call else call  # noqa: SIM401
            name, arguments = str(function["name"]), function.get("arguments") or {}
            if not isinstance(arguments, str):
                arguments = json.dumps(arguments, ensure_ascii=False)
            if (index := self._call_count) < self._max_calls:
                delta.calls.append(ToolCallDelta(index=index, name=name))
                delta.calls.append(ToolCallDelta(index=index, arguments=arguments))
                self._call_count += 1
