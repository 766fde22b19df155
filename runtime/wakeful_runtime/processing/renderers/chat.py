"""Renders a chat with the model's template, and chooses the parser for the answer."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from wakeful_api.contract.chat import Image, Toolbox
from wakeful_api.contract.generation import Input
from wakeful_runtime.processing.renderers import tool_history, tools
from wakeful_runtime.processing.renderers.capabilities import TemplateCapabilities
from wakeful_runtime.processing.renderers.chat_template import ChatTemplate
from wakeful_runtime.processing.renderers.writer import ChatWriter, WrittenChat
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer
from wakeful_runtime.processing.tool_parsers import formats
from wakeful_runtime.processing.tool_parsers.formats import FALLBACK, AllowedCalls, ReasoningFormat
from wakeful_runtime.processing.tool_parsers.parser import FormatParser, TagToken, ToolCallParser
from wakeful_runtime.processing.tool_parsers.response_template import ResponseTemplateParser


@dataclass(slots=True)
class RenderedPrompt:
    """A prompt before it is tokenized, and how its answer is to be constrained and parsed."""

    parts: list[str | int]
    """Texts and token ids. Control tokens in the texts are real: the user's have been escaped."""
    source_field: str
    """The request's field that errors about this prompt name."""
    add_special_tokens: bool
    images: list[Image] = field(default_factory=list)
    """One for each placeholder token, in order."""
    starts_new_text: bool = False
    """Whether the answer is a text of its own, rather than a continuation of the prompt."""
    stops: list[str] = field(default_factory=list)
    extra_eos_ids: frozenset[int] = frozenset()
    reasoning: ReasoningFormat | None = None
    calls: AllowedCalls | None = None
    parser: ToolCallParser | None = None


class ChatRenderer:
    def __init__(
        self,
        tokenizer: BaseTokenizer,
        override: str | None,
        image_token: str,
        *,
        is_small: bool,
        inlines_images: bool = False,
    ) -> None:
        """A small model ignores instructions about tools, so it is also shown examples."""
        self._tokenizer = tokenizer
        self._is_small = is_small
        self.template = ChatTemplate(override or tokenizer.chat_template, tokenizer.named_tokens)
        tool_template = self.template
        if override:
            self.template.check()
        elif tokenizer.tool_template:
            tool_template = ChatTemplate(tokenizer.tool_template, tokenizer.named_tokens)
        self._writers = {
            each: ChatWriter(each, tokenizer, image_token, inlines_images=inlines_images)
            for each in (self.template, tool_template)
        }
        declared = None if override else tokenizer.response_template
        self._capabilities = TemplateCapabilities(tool_template, declared, tokenizer.model_type)

    def render(
        self, request: Input, toolbox: Toolbox | None, *, is_constrained: bool
    ) -> RenderedPrompt:
        """`toolbox` is the request's, or None if no call can be made."""
        messages, capabilities = request.messages or [], self._capabilities
        template, response_template = self.template, capabilities.plain_response_template
        template_tools, calls, is_native = None, None, True
        if toolbox:
            call_format = capabilities.call_format
            is_free = toolbox.choice == "auto" and not toolbox.only and not is_constrained
            # No grammar can enforce a format that only transformers' parser knows.
            is_native = bool(call_format or (is_free and capabilities.response_template))
            response_template = capabilities.response_template if is_native else None
            if call_format or not is_native:
                calls = tools.allowed_calls(toolbox, call_format or FALLBACK)
        has_calls = any(message.tool_calls or message.role == "tool" for message in messages)
        opens_turn = request.add_generation_prompt and not request.continues_last_message
        if has_calls:
            messages = tool_history.with_paired_results(messages, may_end_open=not opens_turn)
            if not (is_native and capabilities.supports_calls):
                messages = tool_history.as_plain_text(messages)
            else:
                template = capabilities.template
        if toolbox and is_native:
            template, template_tools = capabilities.template, tools.for_template(toolbox)
        elif toolbox:
            is_auto = toolbox.choice == "auto"
            messages = tools.with_tool_prompt(
                messages,
                toolbox,
                # Under a constraint, only the opener tells a call from an answer in JSON. Earlier
                # calls are shown without it, or a small model would repeat them and never answer.
                opener=FALLBACK.opener if is_constrained and is_auto else "",
                supports_system=template.supports_system,
                # If it sees examples as well as its own call, a small model keeps on calling.
                with_examples=self._is_small and is_auto and not has_calls,
            )
        writer = self._writers[template]
        written = writer.write(messages, template_tools, request, self._reasoning)
        text, reasoning = written.text, self._reasoning_after(written, request, is_constrained)
        parser: ToolCallParser | None = None
        if response_template and not is_constrained:
            special = {id_: token.content for id_, token in self._tokenizer.special_tokens.items()}
            is_parallel = bool(toolbox and toolbox.is_parallel)
            parser = ResponseTemplateParser(
                response_template, text, template_tools or [], special, is_parallel=is_parallel
            )
        elif reasoning or calls:
            is_text_free = not is_constrained and not (calls and calls.is_required)
            parser = FormatParser(reasoning, calls, self._tags, is_text_free=is_text_free)
        return RenderedPrompt(
            [text],
            source_field="messages",
            # A model's own template writes the special tokens itself.
            add_special_tokens=template.is_fallback and request.add_special_tokens,
            images=written.images,
            starts_new_text=not request.continues_last_message,
            stops=[] if is_constrained else [*template.stops, *writer.end_of_turn.stops],
            extra_eos_ids=writer.end_of_turn.ids,
            reasoning=reasoning,
            calls=calls,
            parser=parser,
        )

    def _reasoning_after(
        self, written: WrittenChat, request: Input, is_constrained: bool
    ) -> ReasoningFormat | None:
        """Returns the format in which the model may reason after this prompt, if it may."""
        if (reasoning := self._reasoning) is None:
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
        # Under a constraint, an opener that is not a token could be the start of the answer itself.
        is_token = any(reasoning.opener.startswith(tag.text) for tag in self._tags)
        is_ruled_out = tail.endswith(reasoning.closer) or (is_constrained and not is_token)
        return None if is_ruled_out else reasoning

    @cached_property
    def _reasoning(self) -> ReasoningFormat | None:
        known = (self.template.source or "") + "".join(tag.text for tag in self._tags)
        candidates = formats.REASONING_FORMATS
        return next((fmt for fmt in candidates if fmt.opener in known or fmt.closer in known), None)

    @cached_property
    def _tags(self) -> list[TagToken]:
        return [
            TagToken(id_, text, output_text="" if id_ in self._tokenizer.special_tokens else text)
            for text, id_ in self._tokenizer.control_ids.items()
            if text in formats.TAGS
        ]
