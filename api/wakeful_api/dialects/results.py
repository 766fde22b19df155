"""Folds the contract's events into whole answers."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field

from wakeful_api.contract.chat import ToolCall
from wakeful_api.contract.generation import (
    Event,
    Finished,
    PromptScored,
    Started,
    Token,
    TokenLogprobs,
)
from wakeful_api.dialects.fanout import IndexedEvent


@dataclass(slots=True)
class GenerationResult:
    """One generation, as far as it has come."""

    started: Started
    prompt_odds: list[TokenLogprobs] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)
    finished: Finished = field(init=False)
    """Unset until then."""

    def add(self, event: Event) -> None:
        if isinstance(event, Token):
            self.tokens.append(event)
        elif isinstance(event, Finished):
            self.finished = event
            if late := event.late_prompt_tokens:
                self.started = self.started.model_copy(update={"prompt_tokens": late})
                self.finished = event.model_copy(update={"late_prompt_tokens": None})
        elif isinstance(event, PromptScored):
            self.prompt_odds = event.tokens

    @property
    def text(self) -> str:
        return "".join([token.text for token in self.tokens])

    @property
    def reasoning(self) -> str:
        return "".join([token.reasoning for token in self.tokens if token.reasoning])

    @property
    def odds(self) -> list[TokenLogprobs]:
        return [token.odds for token in self.tokens if token.odds]

    @property
    def tool_calls(self) -> list[ToolCall]:
        heads: dict[int, tuple[str, str]] = {}
        arguments: dict[int, list[str]] = {}
        for token in self.tokens:
            for delta in token.tool_calls or ():
                heads.setdefault(delta.index, (delta.id or "", delta.name or ""))
                arguments.setdefault(delta.index, []).append(delta.arguments)
        return [
            ToolCall(id=call_id, name=name, arguments="".join(arguments[index]))
            for index, (call_id, name) in heads.items()
        ]

    @property
    def mean_logprob(self) -> float:
        logprobs = [odds.chosen.logprob or 0.0 for odds in self.odds]
        return sum(logprobs) / max(len(logprobs), 1)


async def collect(events: AsyncGenerator[IndexedEvent, None]) -> list[GenerationResult]:
    """Takes the events of `generate_all`, and gives the answers in the order of its requests."""
    answers: list[GenerationResult] = []
    async with aclosing(events):
        async for number, event in events:
            if isinstance(event, Started):
                answers.append(GenerationResult(event))
            else:
                answers[number].add(event)
    return answers


def best_first(answers: Iterable[GenerationResult]) -> list[GenerationResult]:
    """For `best_of`. Their requests must have asked for `logprobs`."""
    return sorted(answers, key=lambda answer: -answer.mean_logprob)
