"""The request body of /v1/chat/completions."""

from typing import Self

from pydantic import Field

from wakeful_api.contract.chat import Toolbox
from wakeful_api.contract.generation import Alternatives, Input
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.sampling import MAX_INT32
from wakeful_api.dialects.body import Json, invalid_field
from wakeful_api.dialects.encoding import FieldNames
from wakeful_api.dialects.openai.generation import GenerationBody, InputBody
from wakeful_api.dialects.openai.messages import MessageBody, check_images, check_parts, to_messages
from wakeful_api.dialects.openai.tools import ChatTool, Function, ToolChoice, to_toolbox


def thinking_options(effort: str | None) -> Json:
    """Sets both variables, since some chat templates read one and some the other."""
    if effort is None:
        return {}
    return {"reasoning_effort": effort, "enable_thinking": effort != "none"}


class ChatInputBody(InputBody):
    """The fields of a chat request that decide its prompt."""

    refused = {
        "chat_template": ("",),
        "mm_processor_kwargs": ({},),
        "web_search_options": (),
    }
    counted = {
        "messages": "max_messages",
        "tools": "max_tools",
        "functions": "max_tools",
    }

    messages: list[MessageBody] = Field(fail_fast=True)
    tools: list[ChatTool] = Field(default=[], fail_fast=True)
    tool_choice: ToolChoice = "auto"
    parallel_tool_calls: bool = True
    tool_prompt: str | None = None
    functions: list[Function] = Field(default=[], fail_fast=True)
    function_call: ToolChoice = "auto"
    reasoning_effort: str | None = None
    chat_template_kwargs: Json = {}
    documents: list[Json] | None = None
    continue_final_message: bool = False
    add_generation_prompt: bool = True

    @classmethod
    def parse(cls, document: Json, limits: Limits) -> Self:
        check_parts(document, "messages", limits)
        return super().parse(document, limits)

    @property
    def field_names(self) -> FieldNames:
        return {
            **super().field_names,
            "prompt": "messages",
            "toolbox": "functions" if self.functions else "tools",
            "template_options": "chat_template_kwargs",
            "continues_last_message": "continue_final_message",
        }

    def to_input(self, limits: Limits) -> Input:
        if not self.messages and not self.columns:
            raise invalid_field("a chat needs at least 1 message.", "messages")
        if not self.add_generation_prompt and not self.continue_final_message:
            message = "it can be false only together with continue_final_message."
            raise invalid_field(message, "add_generation_prompt")
        messages = to_messages(self.messages)
        check_images(messages, limits, "messages")
        options = thinking_options(self.reasoning_effort) | self.given("documents")
        return Input(
            messages=messages,
            toolbox=self._toolbox(limits),
            continues_last_message=self.continue_final_message,
            template_options=options | self.chat_template_kwargs,
            **self._input_fields(),
        )

    def _toolbox(self, limits: Limits) -> Toolbox | None:
        if self.tools and self.functions:
            raise invalid_field(
                "they are the old form of tools. Send one or the other.", "functions"
            )
        if self.functions or (not self.tools and self.function_call != "auto"):
            fields = ("functions", "function_call")
            return to_toolbox(
                self.functions, self.function_call, limits, is_parallel=False, fields=fields
            )
        return to_toolbox(
            [tool.function for tool in self.tools],
            self.tool_choice,
            limits,
            is_parallel=self.parallel_tool_calls,
            instructions=self.tool_prompt,
        )


class ChatBody(ChatInputBody, GenerationBody):
    refused = {
        **GenerationBody.refused,
        **ChatInputBody.refused,
        "audio": (),
        "echo": (False,),
        "modalities": (["text"],),
        "moderation": (),
        "text": (),
    }
    ignored = GenerationBody.ignored | {
        "prediction": (),
        "reasoning_format": ("auto", "deepseek"),
        "verbosity": ("medium",),
    }
    counted = GenerationBody.counted | ChatInputBody.counted

    max_completion_tokens: int | None = Field(default=None, ge=1)
    logprobs: bool | None = None
    top_logprobs: Alternatives = 0

    @property
    def alternatives(self) -> int | None:
        return self.top_logprobs if self.logprobs or self.top_logprobs else None

    def _inputs(self, limits: Limits) -> list[Input]:
        return [self.to_input(limits)]

    def _request_fields(self) -> Json:
        if self.max_completion_tokens:
            return super()._request_fields() | {
                "max_tokens": min(self.max_completion_tokens, MAX_INT32)
            }
        if self.max_tokens == 0:
            raise invalid_field("an answer needs at least 1 token.", "max_tokens")
        return super()._request_fields()
