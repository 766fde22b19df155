"""A job on a model.

Each event is noted in the store together with the chunks that it makes. The next attempt replays
the notes through the same fold in silence, and asks a replica only for the tokens after them.
"""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from pydantic import Field, TypeAdapter

from wakeful_api.contract.base import Message
from wakeful_api.contract.generation import (
    Event,
    Finished,
    FinishReason,
    GenerateRequest,
    Started,
    Token,
)
from wakeful_api.contract.tokens import DetokenizeRequest
from wakeful_api.dialects.body import Json
from wakeful_api.dialects.catalog import ServedModel
from wakeful_api.dialects.encoding import to_json
from wakeful_api.dialects.fanout import IndexedEvent, generate_all
from wakeful_api.dialects.openai.chat import ChatBody
from wakeful_api.dialects.openai.chat_response import ChatResponseBuilder, FunctionsResponseBuilder
from wakeful_api.dialects.openai.completion_response import CompletionResponseBuilder
from wakeful_api.dialects.openai.completions import EngineCompletionBody
from wakeful_api.dialects.results import GenerationResult
from wakeful_gateway.jobs.inputs import Generation, Order, Vectors
from wakeful_gateway.jobs.store.leases import Claim
from wakeful_gateway.jobs.worker.output import Journal
from wakeful_gateway.proxy.request import Commission

_read_event = TypeAdapter[Event](Annotated[Event, Field(discriminator="type")]).validate_json
_FINISH_REASONS = {FinishReason.LENGTH: "length", FinishReason.TOOL_CALLS: "tool_calls"}


class Bookmark(Message):
    """Where the tokens in the notes came from."""

    endpoint: str | None = None
    fingerprint: str | None = None


ANYWHERE = "{}"
"""The bookmark of a model's job that has no tokens yet."""


async def run_model(
    order: Order, model: ServedModel, claim: Claim, journal: Journal, commission: Commission
) -> object:
    """Gives the job's output."""
    if isinstance(order, Vectors):
        journal.bookmark = ANYWHERE
        journal.begin()
        return json.loads(bytes((await order.body.answer(model)).body))
    run = _Run(order, model, claim, journal, commission)
    return await (run.as_openai() if order.is_openai else run.as_worker())


class _Run:
    def __init__(
        self,
        order: Generation,
        model: ServedModel,
        claim: Claim,
        journal: Journal,
        commission: Commission,
    ) -> None:
        self._order = order
        self._model = model
        self._claim = claim
        self._journal = journal
        self._commission = commission
        self._answers: dict[int, GenerationResult] = {}
        self._finished: set[int] = set()
        self._is_live = False
        self._usage = {"input": 0, "output": 0}

    async def as_worker(self) -> list[Json]:
        """A chunk for each token, and at the end one batch with each choice's whole text."""
        choices = range(len(self._order.plan.requests))
        async with aclosing(self._events()) as events:
            async for number, event in events:
                if self._is_live and (said := self._said(event)):
                    listed = [said if each == number else {"tokens": []} for each in choices]
                    self._journal.chunk({"choices": listed, "usage": self._usage})
        whole = [self._whole(self._answers[number]) for number in choices]
        return [{"choices": whole, "usage": self._usage}]

    async def as_openai(self) -> list[object]:
        """The reply as one chunk, or its server-sent events as text."""
        body, name = self._order.body, self._model.name
        reply: ChatResponseBuilder | CompletionResponseBuilder
        if isinstance(body, ChatBody):
            reply = (FunctionsResponseBuilder if body.functions else ChatResponseBuilder)(
                name, body
            )
        else:
            assert isinstance(body, EngineCompletionBody)
            is_shown = body.echo or body.logprobs is not None
            prompts = [await self._text_of(prompt) for prompt in body.prompt if is_shown]
            reply = CompletionResponseBuilder(name, body, prompts)
        reply.identify(self._claim.id)
        if not body.stream:
            whole = json.loads(bytes((await reply.respond(self._events())).body))
            self._journal.chunk(whole)
            return [whole]
        texts: list[object] = []
        async with aclosing(reply.stream(self._events())) as stream:
            async for data in stream:
                if data:
                    texts.append(data.decode())
                    if self._is_live:
                        self._journal.chunk(texts[-1])
        return texts

    async def _events(self) -> AsyncGenerator[IndexedEvent, None]:
        """All of the job's, from its first attempt on."""
        journal, plan = self._journal, self._order.plan
        for note in self._claim.notes:
            head, _, line = note.partition(" ")
            yield self._heard(int(head), _read_event(line))
        self._is_live = True
        left = [number for number in range(len(plan.requests)) if number not in self._finished]
        if not left:
            journal.begin()
            return
        rests = [self._rest(number) for number in left]
        async with aclosing(generate_all(self._model.backend, rests, plan.field_names)) as events:
            async for position, event in events:
                number = left[position]
                await journal.room()
                journal.begin()
                if type(event) is not Token or event.index == 0:
                    journal.bookmark = self._bookmark()
                if not (isinstance(event, Started) and number in self._answers):
                    journal.note(
                        f"{number} {event.model_dump_json(exclude_none=True, ensure_ascii=True)}"
                    )
                    yield self._heard(number, event)

    def _heard(self, number: int, event: Event) -> IndexedEvent:
        if isinstance(event, Started):
            self._answers[number] = GenerationResult(event)
            is_first = number % self._order.body.candidates == 0
            self._usage["input"] += event.prompt_tokens if is_first else 0
        else:
            (answer := self._answers[number]).add(event)
            self._usage["output"] += isinstance(event, Token)
            if isinstance(event, Finished):
                self._finished.add(number)
                if event.late_prompt_tokens is not None:  # an outside API counts only at the end
                    self._usage["input"] = event.late_prompt_tokens
                    self._usage["output"] += event.completion_tokens - len(answer.tokens)
        return number, event

    def _rest(self, number: int) -> GenerateRequest:
        request = self._order.plan.requests[number]
        if not (answer := self._answers.get(number)):
            return request
        changes = {
            "sampling": request.sampling.model_copy(update={"seed": answer.started.seed}),
            "produced": [token.id for token in answer.tokens],
            "prompt_logprobs": None if answer.prompt_logprobs else request.prompt_logprobs,
        }
        return request.model_copy(update=changes)

    def _bookmark(self) -> str | None:
        endpoint, fingerprint = self._commission.source or (None, "")
        bookmark = Bookmark(endpoint=endpoint, fingerprint=fingerprint)
        return to_json(dict(bookmark)) if fingerprint else None

    def _said(self, event: Event) -> Json | None:
        if isinstance(event, Finished):
            return {"tokens": [kept]} if (kept := self._kept_stop(event)) else None
        if not isinstance(event, Token):
            return None
        said: Json = {"tokens": [event.text] if event.text else []}
        said |= event.model_dump(include={"reasoning", "tool_calls"}, exclude_none=True)
        return said if any(said.values()) else None

    def _whole(self, answer: GenerationResult) -> Json:
        extras = {"reasoning": answer.reasoning, "tool_calls": list(map(dict, answer.tool_calls))}
        return {
            "tokens": [answer.text + self._kept_stop(answer.finished)],
            "finish_reason": _FINISH_REASONS.get(answer.finished.reason, "stop"),
            **{name: value for name, value in extras.items() if value},
        }

    def _kept_stop(self, finished: Finished) -> str:
        return finished.stop or "" if self._order.body.include_stop_str_in_output else ""

    async def _text_of(self, prompt: str | list[int]) -> str:
        if isinstance(prompt, str):
            return prompt
        return (await self._model.backend.detokenize(DetokenizeRequest(tokens=prompt))).text
