"""MLflow's templates, which are written for `str.format`. A value is never read as one."""

from collections.abc import Iterator, Mapping
from string import Formatter
from typing import Any

from wakeful_api.contract.chat import ChatMessage, Image
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import GenerateRequest
from wakeful_runtime.processing.renderers.content import Content, join_contents

_FORMATTER = Formatter()


class PromptTemplate:
    """Its constructor raises `ValueError` or `TypeError` for a text that is no template."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.columns = list(dict.fromkeys(_holes(text))) or ["prompt"]
        _fill(text, dict.fromkeys(self.columns, ""))

    def apply(self, request: GenerateRequest) -> GenerateRequest:
        """A chat, or a prompt of token ids, is left as it is."""
        text = request.prompt if isinstance(request.prompt, str) and not request.infill else None
        if text is None and (request.messages or not request.columns):
            return request
        prompt = _fill(self._text, _values(self.columns, request, text))
        return request.model_copy(update={"prompt": prompt, "messages": None, "columns": {}})


class ChatTemplate:
    """Its constructor raises `ValueError`, `TypeError` or `LookupError` likewise."""

    def __init__(self, messages: list[dict[str, Any]]) -> None:
        self._is_empty = not messages
        if not any(_holes(messages)):
            messages = [*messages, {"role": "user", "content": "{content}"}]
        self._messages = messages
        self.columns = list(dict.fromkeys(_holes(messages)))
        self._filled(dict.fromkeys(self.columns, "user"))
        asking = (
            at for at, it in enumerate(messages) if it["role"] != "system" and any(_holes(it))
        )
        self._question_at = next(asking, len(messages))

    def apply(self, request: GenerateRequest) -> GenerateRequest:
        """A chat's last question fills a lone hole, and its earlier turns go before that."""
        if self._is_empty and not request.columns:
            return request
        if isinstance(request.prompt, list) or request.infill:
            message = "this model wraps its input in messages, so it must be plain text."
            raise RequestError(ErrorCode.NOT_SUPPORTED, message, field="prompt")
        question: Content | None = request.prompt
        before, after = list[ChatMessage](), request.messages or []
        asked = [at for at, message in enumerate(after) if message.role == "user"]
        if asked and self.columns[0] not in request.columns:
            before, question, after = (
                after[: asked[-1]],
                after[asked[-1]].content,
                after[asked[-1] + 1 :],
            )
        try:
            filled = self._filled(_values(self.columns, request, question))
        except ValueError:
            message = "a value does not suit its place in the model's messages."
            raise RequestError(ErrorCode.INVALID_REQUEST, message, field="columns") from None
        messages = [*filled[: self._question_at], *before, *filled[self._question_at :], *after]
        return request.model_copy(update={"prompt": None, "messages": messages, "columns": {}})

    def _filled(self, values: Mapping[str, Content]) -> list[ChatMessage]:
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
        raise RequestError(ErrorCode.INVALID_REQUEST, message, field="columns")
    return values


def _holes(template: object) -> Iterator[str]:
    if isinstance(template, str):
        yield from (name for _, name, _, _ in _FORMATTER.parse(template) if name is not None)
    elif isinstance(template, dict | list):
        for each in template.values() if isinstance(template, dict) else template:
            yield from _holes(each)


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
