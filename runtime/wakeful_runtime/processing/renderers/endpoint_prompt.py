"""The endpoint's `prompt`: fixed messages around a request's input."""

import re
from collections.abc import Mapping, Sequence

from wakeful_api.contract.chat import ChatMessage
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import Input
from wakeful_api.contract.signature import Signature
from wakeful_api.resource.running import PromptMessage
from wakeful_runtime.processing.renderers.content import Content, join_contents

_NAME = r"[^\W\d][\w-]*"
_HOLE = re.compile(rf"\{{(\{{{_NAME}\}})\}}|\{{({_NAME})\}}")
"""An escaped one, or a real one."""


class EndpointPrompt:
    def __init__(self, fixed: Sequence[PromptMessage]) -> None:
        self._fixed = fixed
        self._holes = list(dict.fromkeys(hole for each in fixed for hole in _holes_in(each)))

    @property
    def signature(self) -> Signature | None:
        return Signature(columns=self._holes) if self._holes else None

    def apply(self, request: Input) -> Input:
        if request.columns and not self._holes:
            raise _invalid("The endpoint's prompt has no holes to fill.", "columns")
        if not self._fixed or request.infill:
            return request
        given, values = _as_chat(request), dict[str, Content](request.columns)
        asked = [at for at, message in enumerate(given) if message.role == "user"]
        before, after = list[ChatMessage](), given
        if len(self._holes) == 1 and self._holes[0] not in values and asked:
            before, (question, *after) = given[: asked[-1]], given[asked[-1] :]
            values[self._holes[0]] = question.content
        if missing := [hole for hole in self._holes if hole not in values]:
            raise _invalid(f"The endpoint's prompt needs a value for {missing[0]}.", "columns")
        filled = [ChatMessage(role=each.role, content=_fill(each, values)) for each in self._fixed]
        # The chat so far goes before the fixed message that asks, and after any examples.
        turns = (
            at for at, each in enumerate(self._fixed) if each.role != "system" and _holes_in(each)
        )
        at = next(turns, len(filled))
        messages = _with_one_system_message(filled[:at], [*before, *filled[at:], *after])
        is_begun = not after and messages[-1].role == "assistant"
        return request.model_copy(
            update={
                "prompt": None,
                "messages": messages,
                "continues_last_message": request.continues_last_message or is_begun,
            }
        )


def _holes_in(message: PromptMessage) -> list[str]:
    return [match[2] for match in _HOLE.finditer(message.content) if match[2]]


def _fill(message: PromptMessage, values: Mapping[str, Content]) -> Content:
    first, *rest = _HOLE.split(message.content)
    contents: list[Content] = [first]
    for escaped, hole, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        contents += [escaped or values[hole], text]
    return join_contents(contents)


def _as_chat(request: Input) -> list[ChatMessage]:
    if request.messages is not None:
        return request.messages
    parts = request.prompt if isinstance(request.prompt, list) else [request.prompt or ""]
    content = [part for part in parts if not isinstance(part, int)]
    if len(content) < len(parts):
        raise _invalid(
            "The endpoint wraps its input in fixed messages, so it must be text.", "prompt"
        )
    return [ChatMessage(role="user", content=join_contents([content]))] if any(content) else []


def _with_one_system_message(
    fixed: list[ChatMessage], rest: list[ChatMessage]
) -> list[ChatMessage]:
    """Many templates take a system message only at the very start."""
    if not (fixed and rest and rest[0].role == "system"):
        return fixed + rest
    if fixed[0].role != "system":
        return [rest[0], *fixed, *rest[1:]]
    content = join_contents([fixed[0].content, rest[0].content], "\n\n")
    return [ChatMessage(role="system", content=content), *fixed[1:], *rest[1:]]


def _invalid(message: str, field: str) -> RequestError:
    return RequestError(ErrorCode.INVALID_REQUEST, message, field=field)
