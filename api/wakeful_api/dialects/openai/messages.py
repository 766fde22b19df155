"""A chat's messages, with their images, tool calls and tool results."""

import json
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from wakeful_api.contract.chat import ChatMessage, Image, ToolCall
from wakeful_api.contract.limits import Limits
from wakeful_api.dialects.body import Body, Json, check_limit

_IMAGE_PARTS = ("image_url", "input_image", "image")
_LISTS_OF_PARTS = ("content", "tool_calls", "output", "summary")


def _content(content: object) -> str | list[str | Image]:
    if isinstance(content, str):
        return content
    if isinstance(content, dict):
        content = [content]
    if not isinstance(content, list):
        raise ValueError("expected a string or a list of parts")
    return join_parts(map(_part, content))


def join_parts(content: Iterable[str | Image]) -> str | list[str | Image]:
    """Texts that follow each other become lines of one. Without an image, that is all there is."""
    parts: list[str | Image] = []
    for is_text, run in groupby(content, key=lambda part: isinstance(part, str)):
        group = list(run)
        parts += ["\n".join(map(str, group))] if is_text else group
    return parts if any(isinstance(part, Image) for part in parts) else "".join(map(str, parts))


def _part(part: object) -> str | Image:
    match part:
        case dict() if part.get("type") in _IMAGE_PARTS:
            return _image(part)
        case str(text) | {"text": str(text)} | {"refusal": str(text)}:
            return text
        case {"type": str(kind)} if not kind.endswith("text"):
            raise ValueError(f"only text and image parts are supported, not {kind[:40]!r}")
    raise ValueError('a part must look like {"type": "text", "text": "..."}')


def _image(part: Json) -> Image:
    match part:
        case {"image_url": dict(inner)}:
            return _image(inner)
        case {"image_url": str(url)} | {"url": str(url)} | {"image": str(url)}:
            return Image(url=url, is_coarse=part.get("detail") == "low")
    raise ValueError("an image needs an image_url: a data: URL, or an http or https one")


def _as_json_text(value: object) -> object:
    """TGI sent arguments as an object, and its clients send them back so."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value


Content = Annotated[
    str | list[str | Image], PlainValidator(_content, json_schema_input_type=str | list[Json])
]
Arguments = Annotated[str, BeforeValidator(_as_json_text)]


class FunctionCall(Body):
    name: str
    arguments: Arguments = "{}"


class ToolCallBody(Body):
    model_config = Body.model_config | {"coerce_numbers_to_str": True}

    id: str = ""
    function: FunctionCall


class MessageBody(Body):
    model_config = Body.model_config | {"coerce_numbers_to_str": True}

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Content = ""
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCallBody] = Field(default=[], fail_fast=True)
    function_call: FunctionCall | None = None
    tool_call_id: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_loosely(cls, fields: Any) -> Any:
        match fields:
            case {"role": "tool" | "function", "content": dict(result)}:
                return fields | {"content": _as_json_text(result)}
            case {"reasoning": str(reasoning)} if not fields.get("reasoning_content"):
                return fields | {"reasoning_content": reasoning}
        return fields

    @model_validator(mode="after")
    def _fits_its_role(self) -> Self:
        if self.role in ("system", "developer", "user") and "content" not in self.model_fields_set:
            raise ValueError(f"a {self.role} message needs content")
        if self.role != "assistant" and (self.tool_calls or self.function_call):
            raise ValueError("only an assistant message can have tool calls")
        return self

    def calls(self, position: int) -> list[ToolCall]:
        """The old `function_call` has no id, and templates need one."""
        calls = [(call.id, call.function) for call in self.tool_calls]
        if self.function_call and not calls:
            calls = [("", self.function_call)]
        return [
            ToolCall(id=call_id or f"call_{position}_{at}", name=it.name, arguments=it.arguments)
            for at, (call_id, it) in enumerate(calls)
        ]


_ROLES = {"developer": "system", "function": "tool"}


def to_messages(bodies: Sequence[MessageBody]) -> list[ChatMessage]:
    """A tool result with no `tool_call_id` belongs to the first call that has no result yet."""
    messages: list[ChatMessage] = []
    open_calls: dict[str, None] = {}
    for position, body in enumerate(bodies):
        role, calls, answered = _ROLES.get(body.role, body.role), body.calls(position), None
        if role == "tool":
            answered = body.tool_call_id or next(iter(open_calls), None)
            open_calls.pop(answered or "", None)
        elif calls:
            open_calls = dict.fromkeys(call.id for call in calls)
        message = ChatMessage(
            role=role,
            content=body.content,
            name=body.name,
            reasoning=body.reasoning_content,
            tool_calls=calls,
            tool_call_id=answered,
        )
        messages.append(message)
    return messages


def check_parts(document: Json, field: str, limits: Limits) -> None:
    """Limits the lists inside the messages before validation, as `Body.counted` does for fields."""
    if isinstance(messages := document.get(field), list):
        objects = [each for each in messages[: limits.max_messages] if isinstance(each, dict)]
        values = [each.get(key) for each in objects for key in _LISTS_OF_PARTS]
        count = sum(len(value) for value in values if isinstance(value, list))
        check_limit(field, count, "parts and calls", limits, "max_parts")


def check_images(messages: Sequence[ChatMessage], limits: Limits, field: str) -> None:
    mixed = [message.content for message in messages if isinstance(message.content, list)]
    count = sum(isinstance(part, Image) for parts in mixed for part in parts)
    check_limit(field, count, "images", limits, "max_images")
