"""Applies the endpoint's `prompt`: fixed messages whose `{variables}` the request fills in."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain

from wakeful_api.contract.chat import ChatMessage
from wakeful_api.contract.errors import invalid_request
from wakeful_api.contract.generation import Input
from wakeful_api.contract.signature import Signature
from wakeful_api.resource.running import PromptMessage
from wakeful_runtime.processing.renderers.content import Content, join_contents

_NAME = r"[^\W\d][\w-]*"
_VARIABLE = re.compile(rf"\{{(\{{{_NAME}\}})\}}|\{{({_NAME})\}}")
"""Matches `{{name}}`, which is an escape, or the variable `{name}`."""


class EndpointPrompt:
    def __init__(self, fixed: Sequence[PromptMessage]) -> None:
        self._fixed = fixed
        self._variables = list(dict.fromkeys(chain.from_iterable(map(_variables_in, fixed))))

    @property
    def signature(self) -> Signature | None:
        return Signature(columns=self._variables) if self._variables else None

    def apply(self, request: Input) -> Input:
        if request.columns and not self._variables:
            raise invalid_request("The endpoint's prompt has no placeholders to fill.", "columns")
        if not self._fixed or request.infill:
            return request
        given, values = _as_chat(request), dict[str, Content](request.columns)
        user_indexes = [index for index, message in enumerate(given) if message.role == "user"]
        before, after = list[ChatMessage](), given
        if len(self._variables) == 1 and self._variables[0] not in values and user_indexes:
            before, (question, *after) = given[: user_indexes[-1]], given[user_indexes[-1] :]
            values[self._variables[0]] = question.content
        if missing := [name for name in self._variables if name not in values]:
            message = f"The endpoint's prompt needs a value for {missing[0]}."
            raise invalid_request(message, "columns")
        filled = [ChatMessage(role=each.role, content=_fill(each, values)) for each in self._fixed]
        # The chat's history goes after any fixed examples, and before the fixed question.
        is_question = [each.role != "system" and bool(_variables_in(each)) for each in self._fixed]
        split = is_question.index(True) if any(is_question) else len(filled)
        messages = _with_one_system_message(filled[:split], [*before, *filled[split:], *after])
        is_prefilled = not after and messages[-1].role == "assistant"
        continues = request.continues_last_message or is_prefilled
        update = {"prompt": None, "messages": messages, "continues_last_message": continues}
        return request.model_copy(update=update)


def _variables_in(message: PromptMessage) -> list[str]:
    return [match[2] for match in _VARIABLE.finditer(message.content) if match[2]]


def _fill(message: PromptMessage, values: Mapping[str, Content]) -> Content:
    first, *rest = _VARIABLE.split(message.content)
    contents: list[Content] = [first]
    for escaped, name, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        contents += [escaped or values[name], text]
    return join_contents(contents)


def _as_chat(request: Input) -> list[ChatMessage]:
    if request.messages is not None:
        return request.messages
    parts = request.prompt if isinstance(request.prompt, list) else [request.prompt or ""]
    content = [part for part in parts if not isinstance(part, int)]
    if len(content) < len(parts):
        cause = "The endpoint wraps its input in fixed messages, so it must be text."
        raise invalid_request(cause, "prompt")
    return [ChatMessage(role="user", content=join_contents([content]))] if any(content) else []


def _with_one_system_message(
    fixed: list[ChatMessage], rest: list[ChatMessage]
) -> list[ChatMessage]:
    """Many templates accept a system message only as the first message."""
    if not (fixed and rest and rest[0].role == "system"):
        return fixed + rest
    if fixed[0].role != "system":
        return [rest[0], *fixed, *rest[1:]]
    content = join_contents([fixed[0].content, rest[0].content], "\n\n")
    return [ChatMessage(role="system", content=content), *fixed[1:], *rest[1:]]
