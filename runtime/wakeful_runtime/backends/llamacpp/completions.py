"""Has llama-server draw an answer's tokens, a stretch at a time.

Each call is given the prompt and the answer so far, which the server still has in its cache. So a
call may end anywhere, and takes room in the KV cache only for its own stretch.
"""

import asyncio
import hashlib
import math
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing
from typing import Any

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import LEAST_LOGPROB, Candidate, TokenLogprobs
from wakeful_api.contract.limits import Limits
from wakeful_runtime.backends.llamacpp import sampling
from wakeful_runtime.backends.llamacpp.grammar.matcher import GbnfMatcher
from wakeful_runtime.backends.llamacpp.kv_budget import KvBudget
from wakeful_runtime.backends.llamacpp.tokenizer import GgufTokenizer
from wakeful_runtime.backends.servers.client import ServerClient
from wakeful_runtime.backends.servers.relay import Drawn, Draws, RequestState
from wakeful_runtime.processing.tool_parsers.formats import TAGS
from wakeful_runtime.server.backend import STOPPED

_WANTED = ["stop", "tokens", "tokens_predicted", "timings", "completion_probabilities"]
_STRETCH = 512
_GUESSES = 32
_LONGEST_GAP = 64
_MOST_OVERFLOWS = 4


class CacheFull(RequestError):
    """The server ends all its requests with this, when together they have filled the KV cache."""

    def __init__(self) -> None:
        message = "The KV cache is too small for it. Shorten it, or raise maxContext."
        super().__init__(ErrorCode.CONTEXT_LENGTH_EXCEEDED, message)


class LlamacppCompletions:
    def __init__(
        self,
        client: ServerClient,
        tokenizer: GgufTokenizer,
        room: KvBudget,
        limits: Limits,
        *,
        context_length: int,
        adapters: list[str],
        orders_samplers: bool,
    ) -> None:
        self._client, self._tokenizer, self._limits = client, tokenizer, limits
        self._context_length, self._adapters = context_length, adapters
        self._room = room
        self._order = {} if orders_samplers else {"samplers": sampling.SAMPLER_ORDER}
        self._partial: asyncio.Task[dict[bytes, int]] | None = None

    async def draw(self, job: RequestState) -> Draws:
        request = job.request
        fields = sampling.sampling_fields(request, self._context_length) | self._order
        fields |= _lora_field(self._adapters, request.adapter, request.adapter_scale)
        biases = await self._biases(job)
        has_begun, overflows = False, 0
        while job.room:
            length = len(job.prompt.tokens) + len(job.produced) + min(job.room, _STRETCH)
            try:
                async with (
                    self._room.taken(length + _GUESSES),
                    aclosing(self._call(job, fields, biases)) as draws,
                ):
                    async for drawn in draws:
                        if not has_begun:
                            has_begun = True
                            yield None
                        if drawn:
                            yield drawn
            except CacheFull:
                # The server takes up to a second to notice that a request was cancelled.
                if (overflows := overflows + 1) > _MOST_OVERFLOWS:
                    raise
                await asyncio.sleep(0.5)

    async def _biases(self, job: RequestState) -> dict[int, float]:
        given, tokenizer, biases = job.request.sampling, self._tokenizer, {}
        if given.logit_bias or given.text_bias or given.bad_words:
            biases = await asyncio.to_thread(sampling.logit_biases, given, tokenizer, self._limits)
        if isinstance(matcher := job.prompt.matcher, GbnfMatcher):
            # To the server's grammar a special token is its spelling, which the answer would lack.
            kept = matcher.rules.tokens | tokenizer.eos_ids
            specials = tokenizer.special_tokens.items()
            biases |= {
                x: sampling.BAN for x, it in specials if x not in kept if it.content not in TAGS
            }
        return biases

    async def _call(
        self, job: RequestState, fields: Mapping[str, Any], biases: dict[int, float]
    ) -> AsyncGenerator[Drawn | None, None]:
        """None is a sign of life."""
        body = await self._body(job, fields, biases)
        if job.prompt.matcher and "grammar" not in body:
            missing = 1
        else:
            missing, count, ends = 0, 0, self._tokenizer.eos_ids
            held: list[Drawn] = []
            streamed = body | {"stream": True, "return_progress": True}
            async with aclosing(self._client.stream("/completion", streamed)) as frames:
                async for frame in frames:
                    if progress := frame.get("prompt_progress"):
                        if len(job.produced) == len(job.request.produced):
                            job.cached_tokens = progress["cache"]
                        yield None
                        continue
                    missing, count = frame["tokens_predicted"] - count, frame["tokens_predicted"]
                    if frame["stop"]:
                        _note_guesses(job, frame)
                        break
                    if not (draws := await self._read(job, frame, missing)):
                        break
                    missing = 0
                    # The last frame comes at once, with what the call has cost.
                    if count >= body["n_predict"] or draws[-1][0] in ends:
                        held = draws
                        continue
                    for drawn in draws:
                        yield drawn
                else:
                    raise RequestError.from_problem(STOPPED)
            for drawn in held:
                yield drawn
        if missing:
            # Drawn anew, in a call that gives every id since it does not stream.
            body = await self._body(job, fields, biases)
            body |= {"n_predict": min(missing, body["n_predict"]), "return_tokens": True}
            reply = await self._client.call("/completion", body)
            scores = list(reply.get("completion_probabilities") or ())
            for token in reply["tokens"]:
                is_scored = scores and scores[0]["id"] == token
                yield token, self._odds(job, token, scores.pop(0) if is_scored else None)

    async def _body(
        self, job: RequestState, fields: Mapping[str, Any], biases: dict[int, float]
    ) -> dict[str, Any]:
        request, done, tokenizer = job.request, len(job.produced), self._tokenizer
        body = {
            **fields,
            "prompt": job.prompt.tokens + job.produced,
            "n_predict": min(job.room, _STRETCH),
            "seed": _seed(job.seed, done),
            "response_fields": _WANTED,
        }
        banned = set(tokenizer.eos_ids if request.ignore_eos else ())
        banned.difference_update(request.stop_token_ids)
        if done < (least := request.sampling.min_tokens):
            body["n_predict"] = min(job.room, _STRETCH, least - done)
            banned |= job.prompt.output_processor.eos_ids
        if isinstance(matcher := job.prompt.matcher, GbnfMatcher):
            if matcher.is_within_character:
                # No grammar can begin there, so a bias picks among the tokens that fit.
                partial = await self._partial_tokens()
                biases = dict.fromkeys(filter(matcher.allows, partial.values()), 1000.0)
                body["n_predict"] = 1
            else:
                body["grammar"] = matcher.rest()
        body["logit_bias"] = list((biases | dict.fromkeys(banned, sampling.BAN)).items())
        return body

    async def _read(self, job: RequestState, frame: dict[str, Any], count: int) -> list[Drawn]:
        """A token that ends within a character gets no frame, but its bytes are in the next."""
        last, scores = frame["tokens"][-1], frame.get("completion_probabilities")
        draws = [(last, self._odds(job, last, scores[-1] if scores else None))]
        if count == 1:
            return draws
        partial = await self._partial_tokens()
        text, end = frame["content"].encode(), self._tokenizer.text_bytes(last)
        if count > _LONGEST_GAP or not text.endswith(end) or "\ufffd" in frame["content"]:
            return []
        hidden = next(_spellings(text, 0, len(text) - len(end), count - 1, partial), None)
        return [*((x, self._odds(job, x, None)) for x in hidden), *draws] if hidden else []

    async def _partial_tokens(self) -> dict[bytes, int]:
        if self._partial is None:
            self._partial = asyncio.create_task(asyncio.to_thread(self._tokenizer.partial_tokens))
        return await asyncio.shield(self._partial)

    def _odds(
        self, job: RequestState, token: int, score: dict[str, Any] | None
    ) -> TokenLogprobs | None:
        if (count := job.request.logprobs) is None:
            return None
        if score is None:
            return TokenLogprobs(chosen=Candidate(**vars(self._tokenizer.piece(token))))
        top = score.get("top_logprobs") or score.get("top_probs") or []
        return TokenLogprobs(
            chosen=self._candidate(score), top=list(map(self._candidate, top[:count]))
        )

    def _candidate(self, score: dict[str, Any]) -> Candidate:
        logprob = math.log(score["prob"]) if score.get("prob") else score.get("logprob")
        logprob = LEAST_LOGPROB if logprob is None else max(logprob, LEAST_LOGPROB)
        return Candidate(**vars(self._tokenizer.piece(score["id"])), logprob=logprob)


def _lora_field(adapters: list[str], chosen: str | None, scale: float) -> dict[str, Any]:
    scales = [{"id": at, "scale": scale * (name == chosen)} for at, name in enumerate(adapters)]
    return {"lora": scales} if adapters else {}


def _spellings(
    text: bytes, start: int, end: int, count: int, tokens: Mapping[bytes, int]
) -> Iterator[list[int]]:
    """The ways to write that part in `count` tokens which each end within a character."""
    if not count:
        yield from [[]] if start == end else []
        return
    for cut in range(min(end - count + 1, len(text) - 1), start, -1):
        if text[cut] & 0xC0 == 0x80 and (token := tokens.get(text[start:cut])) is not None:
            yield from ([token, *rest] for rest in _spellings(text, cut, end, count - 1, tokens))


def _note_guesses(job: RequestState, frame: dict[str, Any]) -> None:
    timings = frame.get("timings") or {}
    job.guessed_tokens += timings.get("draft_n", 0)
    job.accepted_guesses += timings.get("draft_n_accepted", 0)


def _seed(seed: int, position: int) -> int:
    """The server's has 32 bits, and each call starts its draws afresh."""
    digest = hashlib.blake2b(b"%d %d" % (seed, position), digest_size=4).digest()
    return int.from_bytes(digest) >> 1
