"""Fills MLflow's `str.format` templates. A value is never itself read as a template."""

from collections.abc import Iterator, Mapping
from string import Formatter
from typing import Any

from wakeful_api.contract.chat import ChatMessage, Image
from wakeful_api.contract.errors import ErrorCode, RequestError, invalid_request
from wakeful_api.contract.generation import GenerateRequest
from wakeful_runtime.processing.renderers.content import Content, join_contents

_FORMATTER = Formatter()


class PromptTemplate:
    """The constructor raises `ValueError` or `TypeError` for an invalid template."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.columns = list(dict.fromkeys(_field_names(text))) or ["prompt"]
        _fill(text, dict.fromkeys(self.columns, ""))

    def apply(self, request: GenerateRequest) -> GenerateRequest:
        """A chat, or a prompt of token ids, is left as it is."""
        text = request.prompt if isinstance(request.prompt, str) and not request.infill else None
        if text is None and (request.messages or not request.columns):
            return request
        prompt = _fill(self._text, _values(self.columns, request, text))
        return request.model_copy(update={"prompt": prompt, "messages": None, "columns": {}})


class ChatTemplate:
    """The constructor raises `ValueError`, `TypeError` or `LookupError` for an invalid template."""

    def __init__(self, messages: list[dict[str, Any]]) -> None:
        self._is_empty = not messages
        if not any(_field_names(messages)):
            messages = [*messages, {"role": "user", "content": "{content}"}]
        self._messages = messages
        self.columns = list(dict.fromkeys(_field_names(messages)))
        self._render(dict.fromkeys(self.columns, "user"))
        has_field = [each["role"] != "system" and any(_field_names(each)) for each in messages]
        self._question_index = has_field.index(True) if any(has_field) else len(messages)

    def apply(self, request: GenerateRequest) -> GenerateRequest:
        """A chat's last user message fills a single field, and its earlier turns precede that."""
        if self._is_empty and not request.columns:
            return request
        if isinstance(request.prompt, list) or request.infill:
            message = "this model wraps its input in messages, so it must be plain text."
            raise RequestError(ErrorCode.NOT_SUPPORTED, message, field="prompt")
        question: Content | None = request.prompt
        before, after = list[ChatMessage](), request.messages or []
        user_turns = [index for index, message in enumerate(after) if message.role == "user"]
        if user_turns and self.columns[0] not in request.columns:
            last = user_turns[-1]
            before, question, after = after[:last], after[last].content, after[last + 1 :]
        try:
            filled = self._render(_values(self.columns, request, question))
        except ValueError:
            message = "a value does not suit its place in the model's messages."
            raise invalid_request(message, "columns") from None
        split = self._question_index
        messages = [*filled[:split], *before, *filled[split:], *after]
        return request.model_copy(update={"prompt": None, "messages": messages, "columns": {}})

    def _render(self, values: Mapping[str, Content]) -> list[ChatMessage]:
        messages = []
        for each in self._messages:
            role = _fill(each["role"], values)
            fields = {"role": "system" if role == "developer" else role}
            messages.append(ChatMessage(**fields, content=_content(each["content"], values)))
        return messages


def _values(
    columns: list[str], request: GenerateRequest, text: Content | None
) -> dict[str, Content]:
    values = dict[str, Content](request.columns)
    if len(columns) == 1 and text is not None:
        values.setdefault(columns[0], text)
    if missing := [name for name in columns if name not in values]:
        message = f"The model's template needs a value for {missing[0]}."
        raise invalid_request(message, "columns")
    return values


def _field_names(template: object) -> Iterator[str]:
    if isinstance(template, str):
        yield from (name for _, name, _, _ in _FORMATTER.parse(template) if name is not None)
    elif isinstance(template, dict | list):
        for each in template.values() if isinstance(template, dict) else template:
            yield from _field_names(each)


def _content(template: str | list[dict[str, Any]], values: Mapping[str, Content]) -> Content:
    if isinstance(template, str):
        return _fill(template, values)
    parts: list[Content] = []
    for part in template:
        if part["type"] == "image_url":
            image = part["image_url"]
            url = _fill(image["url"], values)
            parts.append([Image(url=url, is_coarse=image.get("detail") == "low")])
        else:
            parts.append(_fill(part["text"], values))
    return join_contents(parts, "\n")


def _fill(template: str, values: Mapping[str, Content]) -> Content:
    pieces: list[Content] = []
    for text, name, spec, conversion in _FORMATTER.parse(template):
        value = "" if name is None else values[name]
        if isinstance(value, str):
            value = format(_FORMATTER.convert_field(value, conversion), spec or "")
        pieces += [text, value]
    return join_contents(pieces)
