"""Works out the format of the answer to one prompt, and builds its parser and its budget."""

from dataclasses import replace
from functools import lru_cache, partial

from wakeful_api.contract.generation import GenerateRequest, Input
from wakeful_runtime.processing.renderers.capabilities import TemplateCapabilities
from wakeful_runtime.processing.renderers.writer import WrittenChat
from wakeful_runtime.processing.thinking import wants_thinking
from wakeful_runtime.processing.tokenizer.base import SEPARATOR, BaseTokenizer
from wakeful_runtime.processing.tool_parsers.arguments import TypesOf
from wakeful_runtime.processing.tool_parsers.budget import ReasoningBudget
from wakeful_runtime.processing.tool_parsers.formats import (
    AllowedCalls,
    AnswerFormat,
    ReasoningFormat,
    ToolSchema,
    split_at_tokens,
)
from wakeful_runtime.processing.tool_parsers.parser import AnswerParser
from wakeful_runtime.processing.tool_parsers.stream import TagToken


class AnswerPlanner:
    def __init__(self, capabilities: TemplateCapabilities, tokenizer: BaseTokenizer) -> None:
        self._capabilities, self._tokenizer = capabilities, tokenizer
        # A model has only a few sets of markers.
        self._tags = lru_cache(None)(self._find_tags)
        self._token_ids = lru_cache(None)(self._encode_marker)

    def format_after(
        self,
        written: WrittenChat,
        request: Input,
        calls: AllowedCalls | None,
        *,
        is_constrained: bool,
    ) -> AnswerFormat:
        reasoning, text = self._reasoning_after(written, request), self._capabilities.text_format
        # Under a constraint, an opener that is not a token could be the start of the answer itself.
        if is_constrained and reasoning and not (reasoning.is_open or text):
            reasoning = reasoning if self._tags((reasoning.opener,)) else None
        if text and request.continues_last_message:
            text = replace(text, is_open=not (reasoning and reasoning.is_open))
        return AnswerFormat(reasoning, text, calls)

    def parser(self, answer: AnswerFormat, *, is_constrained: bool) -> AnswerParser | None:
        """Returns None if the answer is only text."""
        if not (markers := answer.markers):
            return None
        return AnswerParser(answer, self._tags(markers), _types_of, is_constrained=is_constrained)

    def budget(self, answer: AnswerFormat, request: Input) -> ReasoningBudget | None:
        """It may tokenize, and so must run where the prompt is tokenized."""
        if not (answer.reasoning and isinstance(request, GenerateRequest)):
            return None
        max_tokens = request.max_reasoning_tokens
        if wants_thinking(request.template_options) is False:
            max_tokens = 0  # The template has no switch, or the prompt would rule reasoning out.
        if max_tokens is None:
            return None
        closing = last_closing = self._capabilities.end_of_reasoning
        if answer.calls and answer.text and answer.calls.is_required:
            last_closing += answer.calls.format.openers[-1]
        elif answer.text:
            last_closing += answer.text.openers[0]
        # A model that may still call a tool has to be left that choice.
        first, later = map(
            self._token_ids, (closing if answer.calls else last_closing, last_closing)
        )
        return ReasoningBudget(max_tokens, first, later, self._tokenizer.bytes_of)

    def _reasoning_after(self, written: WrittenChat, request: Input) -> ReasoningFormat | None:
        """Returns the format in which the model may reason after this prompt, if it may."""
        if (reasoning := self._capabilities.reasoning_format) is None:
            return None
        if written.is_in_reasoning:
            return replace(reasoning, is_open=True)
        tail = written.text[-256:].rstrip()
        if request.continues_last_message and request.messages:
            tail = str(request.messages[-1].content).strip() or tail
            is_open = tail.rfind(reasoning.opener) > tail.rfind(reasoning.closer)
            return replace(reasoning, is_open=True) if is_open else None
        if tail.endswith(reasoning.opener):
            return replace(reasoning, is_open=True)
        # Harmony's closer is also the start of each of its turns.
        is_closed = tail.endswith(reasoning.closer) and not self._capabilities.text_format
        return None if is_closed else reasoning

    def _find_tags(self, markers: tuple[str, ...]) -> list[TagToken]:
        special, all_text = self._tokenizer.special_tokens, "\0".join(markers)
        return [
            TagToken(id_, text, output_text="" if id_ in special else text)
            for text, id_ in self._tokenizer.control_ids.items()
            if text in all_text
        ]

    def _encode_marker(self, marker: str) -> tuple[int, ...]:
        ids, encode = self._tokenizer.control_ids, self._tokenizer.encode
        tokens: list[int] = []
        for part in split_at_tokens(marker, ids):
            tokens += (
                [ids[part]] if part in ids else encode(SEPARATOR + part)[len(encode(SEPARATOR)) :]
            )
        return tuple(tokens)


def _types_of(tool: ToolSchema) -> TypesOf:
    # Imported on first use, so that a wake does not load the grammars' code.
    from wakeful_runtime.processing.structured_output.arguments import argument_types

    return partial(argument_types, tool)
