"""Writes a chat as the model's template wants it, with its tools and pictures."""

import json
import secrets
from dataclasses import replace
from functools import cached_property
from typing import Any

from wakeful_api.contract.chat import ChatMessage, Image, Toolbox, ToolCall
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import Input
from wakeful_runtime.processing.renderers import tool_history as history
from wakeful_runtime.processing.renderers.capabilities import TemplateCapabilities
from wakeful_runtime.processing.renderers.chat_template import ChatTemplate, Turn
from wakeful_runtime.processing.renderers.content import join_contents, parts_of
from wakeful_runtime.processing.renderers.rendered import RenderedPrompt
from wakeful_runtime.processing.renderers.tools import callable_tools, calls_of, described
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer
from wakeful_runtime.processing.tokenizer.escaping import TokenEscaper
from wakeful_runtime.processing.tool_parsers.formats import (
    FALLBACK,
    REASONING_FORMATS,
    TAGS,
    ReasoningFormat,
)
from wakeful_runtime.processing.tool_parsers.parser import FormatParser, TagToken
from wakeful_runtime.processing.tool_parsers.response_template import ResponseTemplateParser

_END_OF_MESSAGE = secrets.token_hex(8)


class ChatRenderer:
    def __init__(
        self,
        tokenizer: BaseTokenizer,
        markers: TokenEscaper,
        override: str | None,
        placeholder: str,
        *,
        is_small: bool,
    ) -> None:
        """`placeholder` stands for a picture. A small model heeds examples, and no instructions."""
        self._is_small = is_small
        self._tokenizer = tokenizer
        self._markers = markers
        self._placeholder = placeholder
        self.template = ChatTemplate(override or tokenizer.chat_template, tokenizer.named_tokens)
        for_tools = self.template
        if override:
            self.template.check()
        elif tokenizer.tool_template:
            for_tools = ChatTemplate(tokenizer.tool_template, tokenizer.named_tokens)
        declared = None if override else tokenizer.response_template
        self._habits = TemplateCapabilities(for_tools, declared, tokenizer.model_type)

    def write(
        self, request: Input, toolbox: Toolbox | None, *, is_constrained: bool
    ) -> RenderedPrompt:
        """`toolbox` is the request's, if a call can be made."""
        messages, habits = request.messages or [], self._habits
        template, tools, calls, declared = self.template, None, None, habits.declared
        is_native = True
        if toolbox:
            is_free = toolbox.choice == "auto" and not toolbox.only and not is_constrained
            # A format that only transformers' parser knows cannot be enforced.
            is_native = bool(habits.syntax or (is_free and habits.response_template))
            declared = habits.response_template if is_native else None
            if habits.syntax or not is_native:
                calls = calls_of(toolbox, habits.syntax or FALLBACK)
        has_calls = any(message.tool_calls or message.role == "tool" for message in messages)
        if has_calls:
            messages = history.with_tool_names(messages)
            if not (is_native and habits.shows_calls):
                messages = history.in_plain_words(messages)
            else:
                template = habits.template
                if not habits.shows_parallel_calls:
                    messages = history.one_call_a_turn(messages)
        if toolbox and is_native:
            template, tools = habits.template, described(toolbox)
        elif toolbox:
            # Beside a constraint, only its opener tells a call from an answer in JSON. Earlier
            # calls go without, or a small model would repeat them and never answer.
            opener = FALLBACK.opener if is_constrained and toolbox.choice == "auto" else ""
            messages = history.introduce(
                messages,
                callable_tools(toolbox),
                toolbox.instructions,
                opener,
                takes_system=template.takes_system,
                # Shown examples beside its own call, it would call again and again.
                with_examples=self._is_small and toolbox.choice == "auto" and not has_calls,
            )
        text = self._render(template, messages, tools, request)
        draft = RenderedPrompt(
            [text],
            "messages",
            # A model's own template writes its own special tokens.
            adds_special_tokens=template.is_plain and request.add_special_tokens,
            images=[part for each in messages for part in _images_in(each)],
            starts_afresh=not request.continues_last_message,
            stops=[] if is_constrained else template.stops,
            thinking=self._thinking_after(text, request, is_constrained),
            calls=calls,
        )
        if declared and not is_constrained:
            specials = {id_: each.content for id_, each in self._tokenizer.special_tokens.items()}
            is_parallel = bool(toolbox and toolbox.is_parallel)
            draft.reader = ResponseTemplateParser(
                declared, text, tools or [], specials, is_parallel=is_parallel
            )
        elif draft.thinking or calls:
            is_text_free = not is_constrained and not (calls and calls.is_required)
            draft.reader = FormatParser(
                draft.thinking, calls, self._tags, is_text_free=is_text_free
            )
        return draft

    def _render(
        self,
        template: ChatTemplate,
        messages: list[ChatMessage],
        tools: list[dict[str, Any]] | None,
        request: Input,
    ) -> str:
        if taken := request.template_options.keys() & {"messages", "tools"}:
            raise _invalid(f"{min(taken)} is the request's own to set.", "template_options")
        variables = self._markers.mask_all({"tools": tools} | request.template_options)
        as_parts = template.needs_parts or (any(map(_images_in, messages)) and template.takes_parts)
        if not request.continues_last_message:
            return template.render([self._turn(each, as_parts) for each in messages], variables)
        *earlier, last = messages
        last = last.model_copy(update={"content": join_contents([last.content, _END_OF_MESSAGE])})
        turns = [self._turn(each, as_parts) for each in (*earlier, last)]
        text = template.render(turns, variables | {"add_generation_prompt": False})
        if _END_OF_MESSAGE not in text:
            cause = "The model's chat template leaves out the text of the last message."
            raise _invalid(cause, "continues_last_message")
        return text[: text.rindex(_END_OF_MESSAGE)]

    def _turn(self, message: ChatMessage, as_parts: bool) -> Turn:
        mask = self._markers.mask
        # Templates look for these in an earlier answer, to drop the thinking between them.
        thinking = self._thinking if message.role == "assistant" else None
        kept = (thinking.opener, thinking.closer) if thinking else ()
        parts = parts_of(join_contents([message.content]))
        turn: Turn = {"role": message.role}
        if as_parts:
            turn["content"] = [
                {"type": "text", "text": mask(part, kept)}
                if isinstance(part, str)
                else {"type": "image"}
                for part in parts
            ]
        else:
            turn["content"] = "".join(
                mask(part, kept) if isinstance(part, str) else self._placeholder for part in parts
            )
        if message.name:
            turn["name"] = mask(message.name)
        if message.reasoning:
            turn |= dict.fromkeys(("reasoning_content", "thinking"), mask(message.reasoning))
        if message.tool_calls:
            turn["tool_calls"] = [self._call(each) for each in message.tool_calls]
        if message.role == "tool":
            turn["tool_call_id"] = self._call_id(message.tool_call_id or "")
        return turn

    def _call(self, call: ToolCall) -> dict[str, Any]:
        try:
            arguments = self._markers.mask_all(json.loads(call.arguments or "{}"))
        except (ValueError, RecursionError):  # An answer that was cut short, perhaps.
            arguments = self._markers.mask(call.arguments)
        function = {"name": self._markers.mask(call.name), "arguments": arguments}
        return {"id": self._call_id(call.id), "type": "function", "function": function}

    def _call_id(self, call_id: str) -> str:
        syntax = self._habits.syntax
        is_short = syntax and syntax.has_short_ids
        return history.short_id(call_id) if is_short else self._markers.mask(call_id)

    def _thinking_after(
        self, text: str, request: Input, is_constrained: bool
    ) -> ReasoningFormat | None:
        if (thinking := self._thinking) is None:
            return None
        tail = text[-256:].rstrip()
        if request.continues_last_message and request.messages:
            tail = str(request.messages[-1].content).strip() or tail
            is_open = tail.rfind(thinking.opener) > tail.rfind(thinking.closer)
            return replace(thinking, has_begun=True) if is_open else None
        if tail.endswith(thinking.opener):
            return replace(thinking, has_begun=True)
        # Under a constraint, an opener that is no token might be the start of the answer itself.
        is_token = any(thinking.opener.startswith(tag.spelling) for tag in self._tags)
        return (
            None
            if tail.endswith(thinking.closer) or (is_constrained and not is_token)
            else thinking
        )

    @cached_property
    def _thinking(self) -> ReasoningFormat | None:
        known = (self.template.source or "") + "".join(tag.spelling for tag in self._tags)
        return next(
            (each for each in REASONING_FORMATS if each.opener in known or each.closer in known),
            None,
        )

    @cached_property
    def _tags(self) -> list[TagToken]:
        control_tokens = self._tokenizer.control_tokens.items()
        return [
            TagToken(id_, each.content, each.special)
            for id_, each in control_tokens
            if each.content in TAGS
        ]


def _images_in(message: ChatMessage) -> list[Image]:
    return [part for part in parts_of(message.content) if isinstance(part, Image)]


def _invalid(message: str, field: str) -> RequestError:
    return RequestError(ErrorCode.INVALID_REQUEST, message, field=field)
