"""Token ids to and from vLLM's /v1/completions. Its text is never read."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import LEAST_LOGPROB, Candidate, PromptScored, TokenLogprobs
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.backends.servers.client import ServerClient
from wakeful_runtime.backends.servers.relay import Drawn, Draws, RequestState
from wakeful_runtime.backends.vllm.arguments import served_name
from wakeful_runtime.backends.vllm.grammars import next_token_grammar, whole_grammar
from wakeful_runtime.backends.vllm.sampling import sampling_fields
from wakeful_runtime.processing.structured_output.guidance.compiler import GuidanceMatcher
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer

_PATH = "/v1/completions"
_TOKEN_PREFIX = "token_id:"


class VllmCompletions:
    def __init__(
        self,
        client: ServerClient,
        settings: RuntimeSettings,
        tokenizer: BaseTokenizer,
        limits: Limits,
    ) -> None:
        self._client, self._settings = client, settings
        self._tokenizer, self._limits = tokenizer, limits

    async def draw(self, job: RequestState) -> Draws:
        """vLLM sends its 200 before it has checked a request, so only a token shows it accepted."""
        sampling = job.request.sampling
        if sampling.text_bias or sampling.bad_words:
            fields = await asyncio.to_thread(sampling_fields, job, self._tokenizer)
        else:
            fields = sampling_fields(job, self._tokenizer)
        job.begun_at = time.perf_counter()
        scored = await self._score_prompt(job)
        async with aclosing(self._tokens(job, fields)) as tokens:
            first = await anext(tokens, None) if job.room else None
            yield None
            if scored:
                yield scored
            if first:
                yield first
                async for drawn in tokens:
                    yield drawn

    def _tokens(self, job: RequestState, fields: dict[str, Any]) -> AsyncGenerator[Drawn, None]:
        if isinstance(matcher := job.prompt.matcher, GuidanceMatcher):
            return self._guided(job, fields, matcher)
        return self._stream(job, fields)

    async def _guided(
        self, job: RequestState, fields: dict[str, Any], matcher: GuidanceMatcher
    ) -> AsyncGenerator[Drawn, None]:
        """Asks again wherever vLLM strays from the grammar, or stops before its end."""
        is_whole = not job.produced
        while job.room:
            ends, before = job.prompt.output_processor.eos_ids, len(job.produced)
            grammar = whole_grammar(matcher, ends) if is_whole else next_token_grammar(matcher)
            bound = fields | {"structured_outputs": {"grammar": grammar}}
            async with aclosing(self._stream(job, bound)) as tokens:
                async for drawn in tokens:
                    if not matcher.allows(drawn[0]):
                        break
                    yield drawn
                else:
                    if len(job.produced) == before:
                        return  # it has given the request up, as when it is stopped
            if not is_whole and len(job.produced) == before:
                raise RequestError(
                    ErrorCode.INVALID_REQUEST,
                    "vLLM drew no token that the grammar allows. Do the other settings ban them?",
                    field="constraint" if job.request.constraint else "toolbox",
                )
            is_whole = False

    async def _stream(
        self, job: RequestState, fields: dict[str, Any]
    ) -> AsyncGenerator[Drawn, None]:
        request = job.request
        least = request.sampling.min_tokens - len(job.produced)
        body = fields | {
            "model": served_name(self._settings, request.adapter),
            "prompt": job.prompt.tokens + job.produced,
            "max_tokens": job.room,
            "min_tokens": min(max(least, 0), job.room),
            "logprobs": request.logprobs,
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        last: list[Drawn] = []
        async with aclosing(self._client.stream(_PATH, body)) as events:
            async for event in events:
                if details := (event.get("usage") or {}).get("prompt_tokens_details"):
                    job.cached_tokens = details.get("cached_tokens") or 0
                if guesses := (event.get("metrics") or {}).get("speculative_decoding"):
                    job.guessed_tokens += guesses.get("num_draft_tokens", 0)
                    job.accepted_guesses += guesses.get("num_accepted_draft_tokens", 0)
                for choice in event["choices"]:
                    last = self._read(choice, request.logprobs)
                    # Whoever has the last token asks for no more, and the usage comes after it.
                    while last and not choice.get("finish_reason"):
                        yield last.pop(0)
        for drawn in last:
            yield drawn

    def _read(self, choice: dict[str, Any], alternatives: int | None) -> list[Drawn]:
        tokens = choice.get("token_ids") or []
        if alternatives is None or not tokens:
            return [(token, None) for token in tokens]
        by_token = (
            {int(name.removeprefix(_TOKEN_PREFIX)): logprob for name, logprob in top.items()}
            for top in choice["logprobs"]["top_logprobs"]
        )
        return [
            (token, self._odds(token, logprobs, alternatives))
            for token, logprobs in zip(tokens, by_token, strict=True)
        ]

    async def _score_prompt(self, job: RequestState) -> PromptScored | None:
        """By a call of its own, since a stream does not have these."""
        if (alternatives := job.request.prompt_logprobs) is None:
            return None
        tokens = job.prompt.tokens
        count, most = len(tokens) * (1 + alternatives), self._limits.max_prompt_logprobs
        if count > most:
            raise RequestError(
                ErrorCode.INVALID_REQUEST,
                f"The prompt's {len(tokens)} tokens and their alternatives make {count} log"
                f" probabilities, and WAKEFUL_MAX_PROMPT_LOGPROBS is {most}.",
                field="prompt_logprobs",
            )
        scores = [TokenLogprobs(chosen=self._candidate(tokens[0], None))]
        if len(tokens) == 1:
            return PromptScored(tokens=scores)
        model = served_name(self._settings, job.request.adapter)
        body = {"model": model, "prompt": tokens, "max_tokens": 1, "prompt_logprobs": alternatives}
        (choice,) = (await self._client.call(_PATH, body))["choices"]

        def read() -> PromptScored:
            for token, top in zip(tokens[1:], choice["prompt_logprobs"][1:], strict=True):
                logprobs = {int(id_): each["logprob"] for id_, each in top.items()}
                scores.append(self._odds(token, logprobs, alternatives))
            return PromptScored(tokens=scores)

        return await asyncio.to_thread(read)

    def _odds(self, token: int, logprobs: Mapping[int, float], alternatives: int) -> TokenLogprobs:
        """`logprobs` has the likeliest tokens, and always the chosen one."""
        likeliest = sorted(logprobs, key=lambda each: -logprobs[each])[:alternatives]
        top = [self._candidate(each, logprobs[each]) for each in likeliest]
        return TokenLogprobs(chosen=self._candidate(token, logprobs[token]), top=top)

    def _candidate(self, token: int, logprob: float | None) -> Candidate:
        bounded = None if logprob is None else max(logprob, LEAST_LOGPROB)
        return Candidate(**vars(self._tokenizer.piece(token)), logprob=bounded)
