"""The request body of the Responses API, whose `input` items become a chat's messages."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag

from wakeful_api.contract.chat import ChatMessage, ToolCall
from wakeful_api.contract.generation import Alternatives, GenerateRequest
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.sampling import MAX_INT32
from wakeful_api.dialects import constraints
from wakeful_api.dialects.body import Body, Json, Strings, invalid_field
from wakeful_api.dialects.encoding import FieldNames
from wakeful_api.dialects.openai.chat import thinking_options
from wakeful_api.dialects.openai.generation import DecodingBody
from wakeful_api.dialects.openai.messages import Arguments, Content, check_images, check_parts
from wakeful_api.dialects.openai.structured_output import StructuredOutputBody
from wakeful_api.dialects.openai.tools import Function, ToolChoice, to_toolbox

STATELESS = "this server stores nothing, so send the whole conversation in `input`."
_STATEFUL = ("previous_response_id", "conversation", "prompt", "background")
_LOGPROBS = "message.output_text.logprobs"


class MessageItem(Body):
    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class CallItem(Body):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: Arguments = "{}"


class ResultItem(Body):
    type: Literal["function_call_output"]
    call_id: str
    output: Content


class ReasoningItem(Body):
    type: Literal["reasoning"]
    content: Content = ""
    summary: Content = ""


def _tag(item: Any) -> str:
    return f"<{item.get('type') or 'message'}>" if isinstance(item, dict) else "<message>"


Item = Annotated[
    Annotated[MessageItem, Tag("<message>")]
    | Annotated[CallItem, Tag("<function_call>")]
    | Annotated[ResultItem, Tag("<function_call_output>")]
    | Annotated[ReasoningItem, Tag("<reasoning>")],
    Discriminator(
        _tag,
        custom_error_type="item_type",
        custom_error_message=(
            "an item's type is message, function_call, function_call_output or reasoning. "
            "This server stores nothing, so it cannot look up a reference"
        ),
    ),
]


def to_messages(items: Sequence[Item]) -> list[ChatMessage]:
    """The reasoning, text and calls of one turn are items in a row, and become one message."""
    messages: list[ChatMessage] = []
    for item in items:
        message = _to_message(item)
        last = messages[-1] if messages else None
        if last and last.role == message.role == "assistant" and _continues(last, message):
            last.tool_calls.extend(message.tool_calls)
            messages[-1] = last.model_copy(update={"content": last.content or message.content})
        else:
            messages.append(message)
    return messages


def _continues(last: ChatMessage, message: ChatMessage) -> bool:
    return message.reasoning is None and not (last.content and message.content)


def _to_message(item: Item) -> ChatMessage:
    match item:
        case MessageItem():
            role = "system" if item.role == "developer" else item.role
            return ChatMessage(role=role, content=item.content)
        case CallItem():
            call = ToolCall(id=item.call_id, name=item.name, arguments=item.arguments)
            return ChatMessage(role="assistant", tool_calls=[call])
        case ResultItem():
            return ChatMessage(role="tool", content=item.output, tool_call_id=item.call_id)
        case ReasoningItem():
            text = item.content or item.summary
            return ChatMessage(role="assistant", reasoning=text if isinstance(text, str) else "")


def _as_items(value: object) -> object:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


class Text(Body):
    format: Json = {"type": "text"}


class Reasoning(Body):
    effort: str | None = None


class ResponseBody(DecodingBody):
    refused = DecodingBody.refused | {"context_management": ([],), "moderation": (), "n": (1,)}
    ignored = DecodingBody.ignored | {
        "max_completion_tokens": (),
        "max_tokens": (),
        "max_tool_calls": (),
        "truncation": ("disabled",),
    }
    counted = DecodingBody.counted | {"input": "max_messages", "tools": "max_tools"}

    input: Annotated[
        list[Item],
        Field(min_length=1, fail_fast=True),
        BeforeValidator(_as_items, json_schema_input_type=str | list[Item]),
    ]
    instructions: str | None = None
    max_output_tokens: int | None = Field(default=None, ge=1)
    tools: list[Function] = Field(default=[], fail_fast=True)
    tool_choice: ToolChoice = "auto"
    parallel_tool_calls: bool = True
    text: Text | None = None
    reasoning: Reasoning | None = None
    chat_template_kwargs: Json = {}
    include: Strings = []
    top_logprobs: Alternatives = 0
    metadata: dict[str, str] = {}

    @classmethod
    def parse(cls, document: Json, limits: Limits) -> Self:
        for field in _STATEFUL:
            if document.get(field):
                raise invalid_field(STATELESS, field)
        for field in StructuredOutputBody.model_fields:
            if document.get(field):
                raise invalid_field("on this route, a schema goes in text.format.", field)
        match document.get("text"):
            case dict(text) if text.keys() & {"type", "schema", "json_schema"}:
                raise invalid_field("a schema goes one level deeper, in text.format.", "text")
        check_parts(document, "input", limits)
        return super().parse(document, limits)

    @property
    def field_names(self) -> FieldNames:
        return {
            **super().field_names,
            "messages": "input",
            "prompt": "input",
            "toolbox": "tools",
            "constraint": "text.format",
            "max_tokens": "max_output_tokens",
            "template_options": "chat_template_kwargs",
        }

    def to_request(self, limits: Limits, adapter: str | None) -> GenerateRequest:
        messages = to_messages(self.input)
        if self.instructions:
            messages.insert(0, ChatMessage(role="system", content=self.instructions))
        check_images(messages, limits, "input")
        is_parallel = self.parallel_tool_calls
        return GenerateRequest(
            messages=messages,
            toolbox=to_toolbox(self.tools, self.tool_choice, limits, is_parallel=is_parallel),
            template_options=thinking_options(self._effort) | self.chat_template_kwargs,
            max_tokens=self.max_output_tokens and min(self.max_output_tokens, MAX_INT32),
            constraint=constraints.from_format(self._format, "text.format", limits),
            adapter=adapter,
            logprobs=self.top_logprobs if self.top_logprobs or _LOGPROBS in self.include else None,
            **self._input_fields(),
            **self._decoding_fields(limits),
        )

    def settings(self) -> Json:
        """The request's settings, which its response repeats."""
        tools = [each.model_dump(mode="json", exclude={"arguments"}) for each in self.tools]
        choice = self.tool_choice
        if isinstance(choice, str) and choice not in ("auto", "none", "required"):
            choice = {"type": "function", "name": choice}
        return {
            "instructions": self.instructions,
            "max_output_tokens": self.max_output_tokens,
            "metadata": self.metadata,
            "parallel_tool_calls": self.parallel_tool_calls,
            "previous_response_id": None,
            "reasoning": {"effort": self._effort, "summary": None},
            "store": False,
            "text": {"format": self._format},
            "tool_choice": choice,
            "tools": [{"type": "function"} | tool for tool in tools],
            "truncation": "disabled",
        }

    @property
    def _effort(self) -> str | None:
        return self.reasoning.effort if self.reasoning else None

    @property
    def _format(self) -> Json:
        return (self.text or Text()).format
