"""The request body of the Responses API."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field

from wakeful_api.contract.chat import ChatMessage
from wakeful_api.contract.generation import Alternatives, GenerateRequest
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.sampling import MAX_INT32, TokenId
from wakeful_api.dialects import constraints
from wakeful_api.dialects.body import Body, Json, Strings, checked_stops, invalid_field
from wakeful_api.dialects.encoding import FieldNames
from wakeful_api.dialects.openai.chat import thinking_options
from wakeful_api.dialects.openai.generation import GenerationBody, InputBody
from wakeful_api.dialects.openai.messages import check_images, check_parts
from wakeful_api.dialects.openai.responses.items import Item, to_messages
from wakeful_api.dialects.openai.structured_output import StructuredOutputBody
from wakeful_api.dialects.openai.tools import Function, ToolChoice, to_toolbox
from wakeful_api.dialects.sampling import OpenAISamplingBody

STATELESS = "this server stores nothing, so send the whole conversation in `input`."
_STATEFUL = ("previous_response_id", "conversation", "prompt", "background")
_LOGPROBS = "message.output_text.logprobs"


def _as_items(value: object) -> object:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


class Text(Body):
    format: Json = {"type": "text"}


class Reasoning(Body):
    effort: str | None = None


class ResponseBody(InputBody, OpenAISamplingBody):
    refused = GenerationBody.refused | {
        "context_management": ([],),
        "moderation": (),
        "n": (1,),
    }
    ignored = GenerationBody.ignored | {
        "max_completion_tokens": (),
        "max_tokens": (),
        "max_tool_calls": (),
        "truncation": ("disabled",),
    }
    counted = OpenAISamplingBody.counted | {
        "input": "max_messages",
        "tools": "max_tools",
        "stop_token_ids": "max_stop_strings",
    }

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
    stop: Strings = []
    stop_token_ids: list[TokenId] = Field(default=[], fail_fast=True)
    ignore_eos: bool = False
    metadata: dict[str, str] = {}
    stream: bool = False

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
            **self.sampling_field_names(),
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
            sampling=self.to_sampling(),
            max_tokens=self.max_output_tokens and min(self.max_output_tokens, MAX_INT32),
            stop=checked_stops(self.stop, limits),
            stop_token_ids=self.stop_token_ids,
            ignore_eos=self.ignore_eos,
            constraint=constraints.from_format(self._format, "text.format", limits),
            adapter=adapter,
            cache_salt=self.cache_salt or None,
            logprobs=self.top_logprobs if self.top_logprobs or _LOGPROBS in self.include else None,
            **self._input_fields(),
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
