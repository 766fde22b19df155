"""Makes a request into a sequence, off the engine's thread. All that can be refused is, here."""

import asyncio
import itertools
import secrets
from dataclasses import dataclass

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import Finished, GenerateRequest, Started
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.readers import Pooler, Scorer
from wakeful_runtime.engine.runner import ModelInfo
from wakeful_runtime.engine.sample.builder import LogitsPipelineBuilder
from wakeful_runtime.engine.sequence import Sequence
from wakeful_runtime.processing.defaults import RequestDefaults
from wakeful_runtime.processing.input.hf import HfPreprocessor
from wakeful_runtime.processing.output.processor import OutputProcessor

_LARGEST_ADAPTER_SCALE = 1000
_UNREPORTED = {"logit_bias", "text_bias", "bad_words"}


@dataclass(frozen=True, slots=True)
class AdmittedSequence:
    sequence: Sequence
    output_processor: OutputProcessor
    started: Started
    finished: Finished | None
    """If what another replica produced was the whole answer."""


class SequenceBuilder:
    def __init__(
        self, prompts: HfPreprocessor, info: ModelInfo, defaults: RequestDefaults, limits: Limits
    ) -> None:
        self._prompts = prompts
        self._info = info
        self._defaults = defaults
        self._limits = limits
        self._planner = LogitsPipelineBuilder(prompts.tokenizer, info, limits)
        self._ids = itertools.count()

    async def accept(self, request: GenerateRequest) -> AdmittedSequence:
        self._check(request)
        request = self._defaults.fill(request)
        sampling, context = request.sampling, self._prompts.context_length
        # Small enough to survive JSON in any language.
        seed = secrets.randbits(53) if sampling.seed is None else sampling.seed
        prompt = await self._prompts.prepare(request, seed=seed)
        length = len(prompt.tokens)
        most = context if request.max_tokens is None else request.max_tokens
        sequence = Sequence(
            id=next(self._ids),
            tokens=prompt.tokens,
            max_length=min(length + most, context),
            sampling=sampling,
            seed=seed,
            reader=self._scorer(request, length),
            steering=await self._planner.plan(sampling, prompt),
            alternatives=request.logprobs,
            scores_the_draw=request.odds_after_sampling,
            adapter=request.adapter,
            adapter_scale=request.adapter_scale,
            images=tuple(prompt.images),
        )
        started = Started(
            prompt_tokens=length,
            seed=seed,
            sampling=_reported(sampling),
            is_truncated=prompt.is_truncated,
        )
        finished = await self._resume(sequence, prompt.output_processor, request.produced)
        return AdmittedSequence(sequence, prompt.output_processor, started, finished)

    def accept_to_pool(self, tokens: list[int], adapter: str | None) -> Sequence:
        self._check_adapter(adapter)
        return Sequence(next(self._ids), tokens, len(tokens), reader=Pooler(), adapter=adapter)

    def _check(self, request: GenerateRequest) -> None:
        self._check_adapter(request.adapter)
        if not abs(request.adapter_scale) <= (largest := _LARGEST_ADAPTER_SCALE):
            raise _invalid(f"It must be from -{largest} to {largest}.", "adapter_scale")
        least, most = request.sampling.min_tokens, request.max_tokens
        if most is not None and least > most:
            raise _invalid(f"It is {least}, but the answer may have at most {most}.", "min_tokens")
        if (token := max(request.produced, default=0)) >= (size := self._info.vocab_size):
            raise _invalid(f"Token id {token} is not in the model's 0 to {size - 1}.", "produced")

    def _check_adapter(self, name: str | None) -> None:
        if name is not None and name not in self._info.adapters:
            known = ", ".join(self._info.adapters) or "none"
            message = f"There is no adapter {name[:200]!r}. The model has: {known}."
            raise RequestError(ErrorCode.MODEL_NOT_FOUND, message, field="adapter")

    def _scorer(self, request: GenerateRequest, length: int) -> Scorer | None:
        # The scores come before the first token, so whoever resumes has had them.
        if request.prompt_logprobs is None or request.produced:
            return None
        if self._info.is_encoder_decoder:
            message = "An encoder-decoder model does not predict its prompt's tokens."
            raise RequestError(ErrorCode.NOT_SUPPORTED, message, field="prompt_logprobs")
        count, most = length * (1 + request.prompt_logprobs), self._limits.max_prompt_logprobs
        if count > most:
            raise _invalid(
                f"The prompt's {length} tokens and their alternatives make {count} log"
                f" probabilities, and WAKEFUL_MAX_PROMPT_LOGPROBS is {most}.",
                "prompt_logprobs",
            )
        return Scorer(request.prompt_logprobs)

    async def _resume(
        self, sequence: Sequence, output_processor: OutputProcessor, produced: list[int]
    ) -> Finished | None:
        if not produced:
            return None
        if len(produced) > (room := sequence.max_length - sequence.prompt_length):
            raise _invalid(f"There are {len(produced)} tokens, and room for {room}.", "produced")
        if sequence.steering and sequence.steering.mirostat:
            # Its state follows from each token's chance, which only the model knows.
            sequence.dictated.extend(produced)
            return None
        return await asyncio.to_thread(_replay, sequence, output_processor, produced)


def _replay(
    sequence: Sequence, output_processor: OutputProcessor, produced: list[int]
) -> Finished | None:
    """The steering needs no replay: it reads the sequence's tokens."""
    for token in produced:
        sequence.tokens.append(token)
        release = output_processor.push(token, is_at_limit=sequence.is_at_limit)
        if release.reason:
            if sequence.generated < len(produced):
                raise _invalid(f"The answer ended at token {sequence.generated}.", "produced")
            reasoning = output_processor.reasoning_tokens
            return sequence.finished(
                release.reason, release.stop, reasoning_tokens=reasoning, now=0
            )
    return None


def _reported(sampling: SamplingParams) -> SamplingParams:
    names = sampling.model_fields_set - _UNREPORTED
    return SamplingParams(**{name: getattr(sampling, name) for name in names})


def _invalid(message: str, field: str) -> RequestError:
    return RequestError(ErrorCode.INVALID_REQUEST, message, field=field)
