"""Admits a generation request, in the same way for every backend that is given token ids.

The request is validated, its defaults are filled in, and its prompt is tokenized. If it resumes an
answer that another replica began, that answer's tokens are replayed.
"""

import asyncio
import secrets
from dataclasses import dataclass

from wakeful_api.contract.errors import invalid_request
from wakeful_api.contract.generation import Finished, GenerateRequest, Started
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.processing.defaults import RequestDefaults
from wakeful_runtime.processing.input.preprocessor import InputPreprocessor, ProcessedPrompt

_MAX_ADAPTER_SCALE = 1000
# These can be large, so `Started` does not echo them.
_UNREPORTED_PARAMS = {"logit_bias", "text_bias", "bad_words"}


@dataclass(frozen=True, slots=True, eq=False)
class ProcessedRequest:
    request: GenerateRequest
    """The request with its defaults filled in."""
    prompt: ProcessedPrompt
    seed: int
    max_tokens: int
    """The most tokens that the answer may have, counting those in `request.produced`."""
    started: Started
    """The stream's first event."""

    async def replay(self) -> Finished | None:
        """Brings the output processor to the state that it had after `request.produced`.

        Returns the stream's last event if those tokens were already the whole answer.
        """
        return await asyncio.to_thread(self._replay) if self.request.produced else None

    def _replay(self) -> Finished | None:
        produced, output_processor = self.request.produced, self.prompt.output_processor
        for count, token in enumerate(produced, start=1):
            delta = output_processor.push(token, is_at_limit=count == self.max_tokens)
            if delta.reason:
                if count < len(produced):
                    raise invalid_request(f"The answer ended at token {count}.", "produced")
                return Finished(
                    reason=delta.reason,
                    stop=delta.stop,
                    completion_tokens=count,
                    reasoning_tokens=output_processor.reasoning_tokens,
                )
        return None


class InputProcessor:
    def __init__(self, preprocessor: InputPreprocessor, defaults: RequestDefaults) -> None:
        self._preprocessor = preprocessor
        self.tokenizer = preprocessor.tokenizer
        self._defaults = defaults

    async def process(self, request: GenerateRequest) -> ProcessedRequest:
        """Raises `RequestError` if the request cannot run."""
        self._validate(request)
        request = self._defaults.fill(request)
        if request.produced:
            # The prompt's logprobs precede the first token, so the client already has them.
            request = request.model_copy(update={"prompt_logprobs": None})
        sampling = request.sampling
        # 53 bits survive JSON in any language.
        seed = secrets.randbits(53) if sampling.seed is None else sampling.seed
        prompt = await self._preprocessor.prepare(request, seed=seed)
        max_tokens = self._preprocessor.context_length - len(prompt.tokens)
        if request.max_tokens is not None:
            max_tokens = min(max_tokens, request.max_tokens)
        if (count := len(request.produced)) > max_tokens:
            message = f"There are {count} tokens, and room for {max_tokens}."
            raise invalid_request(message, "produced")
        reported = sampling.model_fields_set - _UNREPORTED_PARAMS
        started = Started(
            prompt_tokens=len(prompt.tokens),
            seed=seed,
            sampling=SamplingParams(**{name: getattr(sampling, name) for name in reported}),
            is_truncated=prompt.is_truncated,
            reasoning_format=self._defaults.reasoning_format,
        )
        return ProcessedRequest(request, prompt, seed, max_tokens, started)

    def _validate(self, request: GenerateRequest) -> None:
        if not abs(request.adapter_scale) <= _MAX_ADAPTER_SCALE:  # NaN fails this too.
            message = f"It must be from -{_MAX_ADAPTER_SCALE} to {_MAX_ADAPTER_SCALE}."
            raise invalid_request(message, "adapter_scale")
        min_tokens, max_tokens = request.sampling.min_tokens, request.max_tokens
        if max_tokens is not None and min_tokens > max_tokens:
            message = f"It is {min_tokens}, but the answer may have at most {max_tokens}."
            raise invalid_request(message, "min_tokens")
        self._preprocessor.check_token_ids(request.produced, "produced")
        self._preprocessor.check_token_ids(request.sampling.logit_bias, "logit_bias")


def check_prompt_logprobs(num_prompt_tokens: int, num_alternatives: int, limits: Limits) -> None:
    if (count := num_prompt_tokens * (1 + num_alternatives)) > limits.max_prompt_logprobs:
        raise invalid_request(
            f"The prompt's {num_prompt_tokens} tokens and their alternatives make {count} log"
            f" probabilities, and WAKEFUL_MAX_PROMPT_LOGPROBS is {limits.max_prompt_logprobs}.",
            "prompt_logprobs",
        )
