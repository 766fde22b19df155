"""Renders a chat with the model's template, and chooses the parser for the answer."""

import json
import secrets
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from wakeful_api.contract.chat import ChatMessage, Image, Toolbox, ToolCall
from wakeful_api.contract.errors import invalid_request
from wakeful_api.contract.generation import Input
from wakeful_runtime.processing.renderers import tool_history, tools
from wakeful_runtime.processing.renderers.capabilities import TemplateCapabilities
from wakeful_runtime.processing.renderers.chat_template import ChatTemplate, TemplateMessage
from wakeful_runtime.processing.renderers.content import images_in, join_contents, parts_of
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer
from wakeful_runtime.processing.tool_parsers import formats
from wakeful_runtime.processing.tool_parsers.formats import FALLBACK, AllowedCalls, ReasoningFormat
from wakeful_runtime.processing.tool_parsers.parser import FormatParser, TagToken, ToolCallParser
from wakeful_runtime.processing.tool_parsers.response_template import ResponseTemplateParser

_END_OF_MESSAGE = secrets.token_hex(8)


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
        self, tokenizer: BaseTokenizer, override: str | None, image_token: str, *, is_small: bool
    ) -> None:
        """A small model ignores instructions about tools, so it is also shown examples."""
        self._tokenizer, self._escaper = tokenizer, tokenizer.escaper
        self._image_token = image_token
        self._is_small = is_small
        self.template = ChatTemplate(override or tokenizer.chat_template, tokenizer.named_tokens)
        tool_template = self.template
        if override:
            self.template.check()
        elif tokenizer.tool_template:
            tool_template = ChatTemplate(tokenizer.tool_template, tokenizer.named_tokens)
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
        if has_calls:
            messages = tool_history.with_tool_names(messages)
            if not (is_native and capabilities.supports_calls):
                messages = tool_history.as_plain_text(messages)
            else:
                template = capabilities.template
                if not capabilities.supports_parallel_calls:
                    messages = tool_history.one_call_per_turn(messages)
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
        text = self._apply_template(template, messages, template_tools, request)
        reasoning = self._reasoning_after(text, request, is_constrained)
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
            images=[image for message in messages for image in images_in(message.content)],
            starts_new_text=not request.continues_last_message,
            stops=[] if is_constrained else template.stops,
            reasoning=reasoning,
            calls=calls,
            parser=parser,
        )

    def _apply_template(
        self,
        template: ChatTemplate,
        messages: list[ChatMessage],
        template_tools: list[dict[str, Any]] | None,
        request: Input,
    ) -> str:
        if reserved := request.template_options.keys() & {"messages", "tools"}:
            cause = f"{min(reserved)} is the request's own to set."
            raise invalid_request(cause, "template_options")
        variables = self._escaper.escape_json({"tools": template_tools} | request.template_options)
        has_images = any(images_in(message.content) for message in messages)
        as_parts = template.requires_parts or (has_images and template.supports_parts)
        if not request.continues_last_message:
            return template.render([self._convert(each, as_parts) for each in messages], variables)
        # A marker after the last message shows where to cut off the end of its turn.
        *earlier, last = messages
        last = last.model_copy(update={"content": join_contents([last.content, _END_OF_MESSAGE])})
        converted = [self._convert(each, as_parts) for each in (*earlier, last)]
        text = template.render(converted, variables | {"add_generation_prompt": False})
        if _END_OF_MESSAGE not in text:
            cause = "The model's chat template leaves out the text of the last message."
            raise invalid_request(cause, "continues_last_message")
        return text[: text.rindex(_END_OF_MESSAGE)]

    def _convert(self, message: ChatMessage, as_parts: bool) -> TemplateMessage:
        escape = self._escaper.escape
        # Templates look for these tags in earlier answers, to drop the reasoning between them.
        reasoning = self._reasoning if message.role == "assistant" else None
        keep = (reasoning.opener, reasoning.closer) if reasoning else ()
        texts = [  # None stands for an image.
            escape(part, keep) if isinstance(part, str) else None
            for part in parts_of(join_contents([message.content]))
        ]
        converted: TemplateMessage = {"role": message.role}
        if as_parts:
            converted["content"] = [
                {"type": "image"} if text is None else {"type": "text", "text": text}
                for text in texts
            ]
        else:
            converted["content"] = "".join(self._image_token if x is None else x for x in texts)
        if message.name:
            converted["name"] = escape(message.name)
        if message.reasoning:
            converted |= dict.fromkeys(("reasoning_content", "thinking"), escape(message.reasoning))
        if message.tool_calls:
            converted["tool_calls"] = [self._convert_call(call) for call in message.tool_calls]
        if message.role == "tool":
            converted["tool_call_id"] = self._call_id(message.tool_call_id or "")
        return converted

    def _convert_call(self, call: ToolCall) -> dict[str, Any]:
        try:
            arguments = self._escaper.escape_json(json.loads(call.arguments or "{}"))
        except (ValueError, RecursionError):  # The answer that made the call may have been cut.
            arguments = self._escaper.escape(call.arguments)
        function = {"name": self._escaper.escape(call.name), "arguments": arguments}
        return {"id": self._call_id(call.id), "type": "function", "function": function}

    def _call_id(self, call_id: str) -> str:
        call_format = self._capabilities.call_format
        is_short = call_format and call_format.has_short_ids
        return tool_history.short_id(call_id) if is_short else self._escaper.escape(call_id)

    def _reasoning_after(
        self, text: str, request: Input, is_constrained: bool
    ) -> ReasoningFormat | None:
        """Returns the format in which the model may reason after this prompt, if it may."""
        if (reasoning := self._reasoning) is None:
            return None
        tail = text[-256:].rstrip()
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
