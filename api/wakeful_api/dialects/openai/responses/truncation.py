"""`truncation: "auto"`: drops a conversation's oldest turns until the model takes it."""

import math
from collections.abc import Iterator
from contextlib import aclosing
from typing import TypeVar

from wakeful_api.contract.backend import Backend
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import GenerateRequest, Input
from wakeful_api.dialects.encoding import FieldNames
from wakeful_api.dialects.fanout import IndexedEvents, generate_all

_InputT = TypeVar("_InputT", bound=Input)
# Large steps keep the time linear, and leave room for the answer.
_SHARE_DROPPED = 1 / 4


def shortened(request: _InputT) -> Iterator[_InputT]:
    """Yields the request, and then ever shorter ones.

    Each keeps the system messages, the last user message and the last turn, and no result loses
    its call.
    """
    yield request
    messages = request.messages or []
    asked = max((at for at, each in enumerate(messages) if each.role == "user"), default=-1)
    starts = [
        at
        for at, each in enumerate(messages)
        if each.role == "user" or (each.role == "assistant" and at > asked)
    ]
    while len(starts) > 1:
        starts = starts[math.ceil(len(starts) * _SHARE_DROPPED) :]
        kept = [
            each
            for at, each in enumerate(messages)
            if at >= starts[0] or at == asked or each.role == "system"
        ]
        yield request.model_copy(update={"messages": kept})


async def generate_fitting(
    backend: Backend, request: GenerateRequest, names: FieldNames
) -> IndexedEvents:
    for attempt in shortened(request):
        async with aclosing(generate_all(backend, [attempt], names)) as events:
            try:
                started = await anext(events)
            except RequestError as error:
                if error.problem.code is not ErrorCode.CONTEXT_LENGTH_EXCEEDED:
                    raise
                too_long = error
                continue
            yield started
            async for event in events:
                yield event
            return
    raise too_long
