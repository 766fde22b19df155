"""Collects the contract's events into whole results, for responses that are not streamed."""

from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from wakeful_api.contract.chat import ToolCall
from wakeful_api.contract.generation import (
    Event,
    Finished,
    PromptScored,
    Started,
    Token,
    TokenLogprobs,
)
from wakeful_api.dialects.fanout import IndexedEvents


@dataclass(slots=True)
class GenerationResult:
    """The events of one generation so far."""

    started: Started
    prompt_logprobs: list[TokenLogprobs] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)
    finished: Finished = field(init=False)
    """Unset until the `Finished` event has been added."""

    def add(self, event: Event) -> None:
        if isinstance(event, Token):
            self.tokens.append(event)
        elif isinstance(event, Finished):
            self.finished = event
            if late := event.late_prompt_tokens:
                self.started = self.started.model_copy(update={"prompt_tokens": late})
                self.finished = event.model_copy(update={"late_prompt_tokens": None})
        elif isinstance(event, PromptScored):
            self.prompt_logprobs = event.tokens

    @property
    def text(self) -> str:
        return "".join([token.text for token in self.tokens])

    @property
    def reasoning(self) -> str:
        return "".join([token.reasoning for token in self.tokens if token.reasoning])

    @property
    def is_refusal(self) -> bool:
        return any(token.is_refusal for token in self.tokens)

    @property
    def extras(self) -> dict[str, Any]:
        """An external API's other fields on the message. Lists are joined."""
        merged: dict[str, Any] = {}
        for token in self.tokens:
            for name, value in (token.extras or {}).items():
                if isinstance(value, list) and isinstance(merged.get(name), list):
                    merged[name] += value
                else:
                    merged[name] = list(value) if isinstance(value, list) else value
        return merged

    @property
    def logprobs(self) -> list[TokenLogprobs]:
        return [token.odds for token in self.tokens if token.odds]

    @property
    def tool_calls(self) -> list[ToolCall]:
        ids_and_names: dict[int, tuple[str, str]] = {}
        arguments: dict[int, list[str]] = {}
        extras: dict[int, dict[str, Any]] = {}
        for token in self.tokens:
            for delta in token.tool_calls or ():
                ids_and_names.setdefault(delta.index, (delta.id or "", delta.name or ""))
                arguments.setdefault(delta.index, []).append(delta.arguments)
                extras.setdefault(delta.index, {}).update(delta.extras or {})
        return [
            ToolCall(
                id=call_id,
                name=name,
                arguments="".join(arguments[index]),
                extras=extras[index] or None,
            )
            for index, (call_id, name) in ids_and_names.items()
        ]

    @property
    def mean_logprob(self) -> float:
        logprobs = [each.chosen.logprob or 0.0 for each in self.logprobs]
        return sum(logprobs) / max(len(logprobs), 1)


async def collect(events: IndexedEvents) -> list[GenerationResult]:
    """Takes the events of `generate_all`, and returns the results in the order of its requests."""
    results: list[GenerationResult] = []
    async with aclosing(events):
        async for index, event in events:
            if isinstance(event, Started):
                results.append(GenerationResult(event))
            else:
                results[index].add(event)
    return results


def best_first(results: Iterable[GenerationResult]) -> list[GenerationResult]:
    """Sorts by mean log probability, for `best_of`. The requests must have asked for `logprobs`."""
    return sorted(results, key=lambda result: -result.mean_logprob)
