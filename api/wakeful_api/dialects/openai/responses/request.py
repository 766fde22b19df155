"""The request bodies of the Responses API, and their translation to the contract."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field

from wakeful_api.contract.chat import ChatMessage
from wakeful_api.contract.generation import Alternatives, GenerateRequest, Input
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.sampling import MAX_INT32
from wakeful_api.dialects import constraints
from wakeful_api.dialects.body import (
    Body,
    Json,
    Strings,
    check_limit,
    invalid_field,
    report_ignored,
)
from wakeful_api.dialects.encoding import FieldNames
from wakeful_api.dialects.openai.attachments import refuse_new_files, within_image_limit
from wakeful_api.dialects.openai.generation import DecodingBody, InputBody
from wakeful_api.dialects.openai.messages import check_parts
from wakeful_api.dialects.openai.responses.items import (
    ConfigurationItem,
    Item,
    Items,
    Reasoning,
    Text,
    ToolsItem,
    as_items,
    to_messages,
)
from wakeful_api.dialects.openai.responses.tools import Tools, Toolset, count_tools
from wakeful_api.dialects.openai.structured_output import StructuredOutputBody
from wakeful_api.dialects.openai.thinking import ThinkingBody
from wakeful_api.dialects.openai.tools import ToolChoice

_LOGPROBS = "message.output_text.logprobs"
_ENCRYPTED_REASONING = "reasoning.encrypted_content"
_ALTERNATIVES = {
    "background": "this server has no background responses. Stream the response, or use a job.",
    "conversation": "this server has no Conversations API. Use previous_response_id.",
    "prompt": "this server has no stored prompts. Send `instructions`.",
    **dict.fromkeys(
        StructuredOutputBody.model_fields, "on this route, a schema goes in text.format."
    ),
}


class ItemsBody(Body):
    counted = {"input": "max_messages"}

    input: Annotated[Items, BeforeValidator(as_items, json_schema_input_type=str | list[Item])] = []

    @classmethod
    def parse(cls, document: Json, limits: Limits) -> Self:
        check_parts(document, "input", limits)
        if isinstance(items := document.get("input"), list):
            objects = (each for each in items[: limits.max_messages] if isinstance(each, dict))
            count = sum(count_tools(each.get("tools")) for each in objects)
            check_limit("input", count, "tools", limits, "max_parts")
        return super().parse(document, limits)


class ResponseInputBody(ItemsBody, InputBody, ThinkingBody):
    """The fields that decide the prompt."""

    counted = ItemsBody.counted | {"tools": "max_tools"}

    instructions: str | None = None
    previous_response_id: str | None = None
    """A stored response, whose conversation comes before `input`. Its `instructions` do not."""
    tools: Tools = []
    tool_choice: ToolChoice = "auto"
    parallel_tool_calls: bool = True
    text: Text = Field(default_factory=Text)
    reasoning: Reasoning = Field(default_factory=Reasoning)
    truncation: Literal["auto", "disabled"] = "disabled"
    """`auto` drops the oldest turns of a conversation that is too long for the model."""
    chat_template_kwargs: Json = {}

    @classmethod
    def parse(cls, document: Json, limits: Limits) -> Self:
        for field, alternative in _ALTERNATIVES.items():
            if document.get(field):
                raise invalid_field(alternative, field)
        match document.get("text"):
            case dict(text) if text.keys() & {"type", "schema", "json_schema"}:
                raise invalid_field("a schema goes one level deeper, in text.format.", "text")
        check_limit("tools", count_tools(document.get("tools")), "items", limits, "max_tools")
        body = super().parse(document, limits)
        refuse_new_files(document, "input")
        if not (body.input or body.previous_response_id):
            raise invalid_field("at least 1 item is required.", "input")
        if body.text.verbosity != "medium":
            report_ignored("text.verbosity")
        if body.reasoning.context == "all_turns":
            report_ignored("reasoning.context")  # the chat template decides what it keeps
        return body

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

    def with_items(self, items: list[Item]) -> Self:
        """Returns the request for the whole conversation, with the settings that that changed."""
        reasoning, text = self.reasoning, self.text
        for item in items:
            if isinstance(item, ConfigurationItem):
                text = item.text or text
                if item.reasoning:
                    reasoning = reasoning.model_copy(update=item.reasoning.given("effort"))
        return self.model_copy(update={"input": items, "reasoning": reasoning, "text": text})

    def toolset(self, limits: Limits) -> Toolset:
        added = (tool for item in self.input if isinstance(item, ToolsItem) for tool in item.tools)
        return Toolset(self.tools, added, limits)

    def to_input(self, toolset: Toolset, limits: Limits) -> Input:
        messages = to_messages(self.input)
        if self.reasoning.context == "current_turn":
            messages = _without_past_reasoning(messages)
        if self.instructions:
            messages.insert(0, ChatMessage(role="system", content=self.instructions))
        if not messages:
            raise invalid_field("none of the items has anything for the model to read.", "input")
        return Input(
            messages=within_image_limit(messages, limits, "input"),
            toolbox=toolset.to_toolbox(self.tool_choice, is_parallel=self.parallel_tool_calls),
            template_options=self.thinking_options() | self.chat_template_kwargs,
            **self._input_fields(),
        )


def _without_past_reasoning(messages: list[ChatMessage]) -> list[ChatMessage]:
    turn = max((at for at, each in enumerate(messages) if each.role == "user"), default=0)
    past = [each.model_copy(update={"reasoning": None}) for each in messages[:turn]]
    kept = [it for it in past if it.role != "assistant" or it.content or it.tool_calls]
    return kept + messages[turn:]


class PromptCacheOptions(Body):
    prewarm: Literal[False] = False


class ResponseBody(ResponseInputBody, DecodingBody):
    refused = DecodingBody.refused | {"context_management": ([],), "moderation": (), "n": (1,)}
    ignored = {name: values for name, values in DecodingBody.ignored.items() if name != "store"}
    ignored |= {"reasoning_format": ("auto", "deepseek")}  # reasoning is always an item
    counted = DecodingBody.counted | ResponseInputBody.counted

    max_output_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = None
    max_tokens: int | None = None
    """This and `max_completion_tokens` are a chat's names for `max_output_tokens`."""
    store: bool = True
    """It has no effect on a server that stores nothing, whose responses say `store: false`."""
    include: Strings = []
    top_logprobs: Alternatives = 0
    metadata: dict[str, str] = {}
    prompt_cache_options: PromptCacheOptions | None = None

    @property
    def summary(self) -> str | None:
        summary = self.reasoning.summary or self.reasoning.generate_summary
        return None if summary == "none" else summary

    @property
    def encodes_reasoning(self) -> bool:
        return _ENCRYPTED_REASONING in self.include

    def to_request(
        self, toolset: Toolset, limits: Limits, adapter: str | None, *, is_forwarded: bool = False
    ) -> GenerateRequest:
        return GenerateRequest(
            **dict(self.to_input(toolset, limits)),
            **self._decoding_fields(limits),
            max_tokens=self._max_tokens,
            max_reasoning_tokens=self.max_reasoning_tokens(),
            constraint=constraints.from_format(self.text.format, "text.format", limits),
            adapter=adapter,
            logprobs=self.top_logprobs if self.top_logprobs or _LOGPROBS in self.include else None,
            extras=self._extras() if is_forwarded else None,
        )

    def settings(self, toolset: Toolset) -> Json:
        """The request's settings, as its response repeats them."""
        choice = self.tool_choice
        if isinstance(choice, str) and choice not in ("auto", "none", "required"):
            choice = {"type": "function", "name": choice}
        return {
            "instructions": self.instructions,
            "max_output_tokens": self._max_tokens,
            "metadata": self.metadata,
            "parallel_tool_calls": self.parallel_tool_calls,
            "previous_response_id": self.previous_response_id or None,
            "reasoning": {"effort": self.reasoning.effort, "summary": self.summary},
            "text": {"format": self.text.format},
            "tool_choice": choice,
            "tools": toolset.shown(),
            "truncation": self.truncation,
        }

    @property
    def _max_tokens(self) -> int | None:
        limit = self.max_output_tokens or self.max_completion_tokens or self.max_tokens or 0
        return min(limit, MAX_INT32) if limit > 0 else None

    def _extras(self) -> Json | None:
        """A constraint has no place for a schema's name and `strict`, which an API may need."""
        match self.text.format:
            case {"type": "json_schema", "name": str(), "schema": dict()}:
                named = {k: v for k, v in self.text.format.items() if k != "type" and v is not None}
                return {"response_format": {"type": "json_schema", "json_schema": named}}
        return None
