"""What the replies to chats and completions share: the envelope, the usage and the stream."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from starlette.responses import Response

from wakeful_api.contract.generation import Finished, FinishReason, Started, Token, TokenLogprobs
from wakeful_api.dialects.body import Json
from wakeful_api.dialects.encoding import HOLE, EventTemplate, json_response, sse, stream_response
from wakeful_api.dialects.fanout import IndexedEvent
from wakeful_api.dialects.openai.errors import error_event
from wakeful_api.dialects.openai.generation import GenerationBody
from wakeful_api.dialects.results import GenerationResult, best_first, collect

_Body = TypeVar("_Body", bound=GenerationBody)
_FINISH_REASONS = {
    FinishReason.LENGTH: "length",
    FinishReason.TOOL_CALLS: "tool_calls",
    FinishReason.FILTERED: "content_filter",
}


@dataclass(slots=True)
class _Usage:
    """A prompt counts once, however many choices answer it."""

    choices_per_prompt: int
    prompt: int = 0
    cached: int = 0
    completion: int = 0
    reasoning: int = 0

    def add(self, index: int, event: Started | Finished) -> None:
        counts_prompt = index % self.choices_per_prompt == 0
        if isinstance(event, Started):
            self.prompt += event.prompt_tokens if counts_prompt else 0
        else:
            self.prompt += event.late_prompt_tokens or 0 if counts_prompt else 0
            self.cached += event.cached_tokens if counts_prompt else 0
            self.completion += event.completion_tokens
            self.reasoning += event.reasoning_tokens

    def to_json(self) -> Json:
        return {
            "prompt_tokens": self.prompt,
            "completion_tokens": self.completion,
            "total_tokens": self.prompt + self.completion,
            "prompt_tokens_details": {"cached_tokens": self.cached},
            "completion_tokens_details": {"reasoning_tokens": self.reasoning},
        }


class ResponseBuilder(ABC, Generic[_Body]):
    """The reply to one request. A subclass gives what goes inside a choice."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, model: str, body: _Body) -> None:
        self._body = body
        self._head = {
            "id": f"{self.id_prefix}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model,
            "system_fingerprint": "wakeful",
        }

    @abstractmethod
    def _whole_choice(self, index: int, answer: GenerationResult) -> Json: ...

    @abstractmethod
    def _opening(self, index: int) -> bytes:
        """What a streamed choice says before its tokens."""

    @abstractmethod
    def _text(self, text: str) -> Json: ...

    @abstractmethod
    def _rich_token(self, index: int, token: Token) -> bytes:
        """For one that has more than text."""

    def _scored_prompt(self, index: int, tokens: list[TokenLogprobs]) -> bytes:
        return b""

    def _beside_choices(self, answers: list[GenerationResult]) -> Json:
        return {}

    def _ending(self, usage: Json) -> bytes:
        options = self._body.stream_options
        counts = self._document(self.chunk_object, []) | {"usage": usage}
        return (sse(counts) if options and options.include_usage else b"") + b"data: [DONE]\n\n"

    def _finish_reason(self, finished: Finished) -> str:
        return _FINISH_REASONS.get(finished.reason, "stop")

    def _kept_stop(self, finished: Finished) -> str:
        return finished.stop or "" if self._body.include_stop_str_in_output else ""

    def identify(self, suffix: str) -> None:
        """For a reply that must have the same id when another process goes on with it."""
        self._head["id"] = f"{self.id_prefix}-{suffix}"

    async def of(self, events: AsyncGenerator[IndexedEvent, None]) -> Response:
        if self._body.stream:
            return stream_response(self.stream(events), error_event)
        return json_response(self._whole(await collect(events)))

    def _whole(self, answers: list[GenerationResult]) -> Json:
        wanted, candidates = self._body.n, self._body.candidates
        usage = _Usage(candidates)
        for number, answer in enumerate(answers):
            usage.add(number, answer.started)
            usage.add(number, answer.finished)
        if candidates > wanted:
            groups = [answers[at : at + candidates] for at in range(0, len(answers), candidates)]
            answers = [answer for group in groups for answer in best_first(group)[:wanted]]
        choices = [
            _choice(index, self._whole_choice(index, answer), self._finish_reason(answer.finished))
            for index, answer in enumerate(answers)
        ]
        document = self._document(self.whole_object, choices)
        return document | self._beside_choices(answers) | {"usage": usage.to_json()}

    async def stream(
        self, events: AsyncGenerator[IndexedEvent, None]
    ) -> AsyncGenerator[bytes, None]:
        usage = _Usage(self._body.n)
        frames: list[EventTemplate] = []
        async with aclosing(events):
            async for index, event in events:
                if isinstance(event, Token):
                    if event.odds or event.reasoning or event.tool_calls:
                        yield self._rich_token(index, event)
                    elif event.text:
                        yield frames[index].around(event.text)
                elif isinstance(event, Started):
                    usage.add(index, event)
                    choice = _choice(index, self._text(HOLE), None)
                    frames.append(EventTemplate(self._document(self.chunk_object, [choice])))
                    yield self._opening(index)
                elif isinstance(event, Finished):
                    usage.add(index, event)
                    last_words = self._text(self._kept_stop(event))
                    yield self._chunk(index, last_words, self._finish_reason(event))
                else:
                    yield self._scored_prompt(index, event.tokens)
        yield self._ending(usage.to_json())

    def _chunk(self, index: int, content: Json, finish_reason: str | None = None) -> bytes:
        return sse(self._document(self.chunk_object, [_choice(index, content, finish_reason)]))

    def _document(self, kind: str, choices: list[Json]) -> Json:
        return {"object": kind, **self._head, "choices": choices}


def _choice(index: int, content: Json, finish_reason: str | None) -> Json:
    return {"index": index, "logprobs": None, **content, "finish_reason": finish_reason}
