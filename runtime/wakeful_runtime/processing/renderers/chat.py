"""Renders a chat with the model's template, and chooses the parser for the answer."""

from dataclasses import dataclass, field

from wakeful_api.contract.chat import ChatMessage, Image, Toolbox
from wakeful_api.contract.generation import Input
from wakeful_runtime.processing.renderers import tool_history, tools
from wakeful_runtime.processing.renderers.answer import AnswerPlanner
from wakeful_runtime.processing.renderers.capabilities import TemplateCapabilities
from wakeful_runtime.processing.renderers.chat_template import ChatTemplate
from wakeful_runtime.processing.renderers.content import join_contents
from wakeful_runtime.processing.renderers.inserts import Inserts
from wakeful_runtime.processing.renderers.writer import ChatWriter
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer
from wakeful_runtime.processing.tool_parsers.budget import ReasoningBudget
from wakeful_runtime.processing.tool_parsers.formats import AnswerFormat
from wakeful_runtime.processing.tool_parsers.known import FALLBACK
from wakeful_runtime.processing.tool_parsers.parser import AnswerParser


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
    answer: AnswerFormat = field(default_factory=AnswerFormat)
    parser: AnswerParser | None = None
    budget: ReasoningBudget | None = None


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
        self._capabilities = {each: TemplateCapabilities(each, tokenizer) for each in self._writers}
        self._planners = {
            each: AnswerPlanner(self._capabilities[each], tokenizer) for each in self._writers
        }
        self._for_tools = self._capabilities[tool_template]

    @property
    def tool_format(self) -> str:
        """The name of the format in which the model calls tools. It is learned on first use."""
        return (self._for_tools.call_format or FALLBACK).name

    def render(
        self, request: Input, toolbox: Toolbox | None, *, is_constrained: bool
    ) -> RenderedPrompt:
        """`toolbox` is the request's, or None if no call can be made."""
        messages, inserts = request.messages or [], Inserts()
        template, template_tools, calls = self.template, None, None
        has_calls = any(message.tool_calls or message.role == "tool" for message in messages)
        own_format = self._for_tools.call_format if toolbox or has_calls else None
        is_native = bool(
            own_format or (has_calls and not toolbox and self._for_tools.renders_calls)
        )
        if is_native:
            template = self._for_tools.template
        if has_calls:
            opens_turn = request.add_generation_prompt and not request.continues_last_message
            messages = tool_history.with_paired_results(messages, may_end_open=not opens_turn)
            if is_native and not self._for_tools.renders_calls:
                messages = [self._with_calls_written(message, inserts) for message in messages]
            if not (is_native and self._for_tools.renders_results):
                messages = tool_history.as_plain_text(messages)
        if toolbox:
            calls = tools.allowed_calls(toolbox, own_format or FALLBACK)
            if own_format and self._for_tools.lists_tools:
                template_tools = tools.for_template(toolbox)
            else:
                is_auto = toolbox.choice == "auto"
                example = calls.format.write([tools.EXAMPLE_CALL])
                # Under a constraint, only the opener tells a call from an answer in JSON. Earlier
                # calls are shown without it, or a small model would repeat them and never answer.
                opener = FALLBACK.openers[0] if is_constrained and is_auto else ""
                messages = tools.with_tool_prompt(
                    messages,
                    toolbox,
                    example=inserts.placeholder(example) if own_format else opener + example,
                    # If it sees examples as well as its own call, a small model keeps on calling.
                    with_examples=self._is_small and is_auto and not (has_calls or own_format),
                )
        writer, planner = self._writers[template], self._planners[template]
        reasoning = self._capabilities[template].reasoning_format
        written = writer.write(messages, template_tools, request, reasoning)
        answer = planner.format_after(written, request, calls, is_constrained=is_constrained)
        return RenderedPrompt(
            [inserts.fill(written.text)],
            source_field="messages",
            # A model's own template writes the special tokens itself.
            add_special_tokens=template.is_fallback and request.add_special_tokens,
            images=written.images,
            starts_new_text=not request.continues_last_message,
            stops=[] if is_constrained else [*template.stops, *writer.end_of_turn.stops],
            extra_eos_ids=writer.end_of_turn.ids,
            answer=answer,
            parser=planner.parser(answer, is_constrained=is_constrained),
            budget=planner.budget(answer, request),
        )

    def _with_calls_written(self, message: ChatMessage, inserts: Inserts) -> ChatMessage:
        """Some templates render no calls, and expect them in the text as the model wrote them."""
        if not (message.tool_calls and (fmt := self._for_tools.call_format)):
            return message
        calls = ((call.name, call.arguments) for call in message.tool_calls)
        text = inserts.placeholder(fmt.write(calls, self._tokenizer.escaper.escape))
        content = join_contents([message.content, text])
        return message.model_copy(update={"content": content, "tool_calls": []})
