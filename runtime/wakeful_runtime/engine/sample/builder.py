"""Builds a request's `LogitsPipeline` from its sampling parameters, or refuses them."""

import asyncio
import math
from concurrent.futures import Future
from functools import cached_property

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from wakeful_api.contract.errors import invalid_request
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.sample.filters import GREEDY_BELOW
from wakeful_runtime.engine.sample.logits_processors import (
    BadTokenSequencesProcessor,
    BadWordsProcessor,
    LogitBiasProcessor,
    LogitsProcessor,
    PenaltiesProcessor,
    TokenBytesIndex,
)
from wakeful_runtime.engine.sample.mirostat import Mirostat
from wakeful_runtime.engine.sample.pipeline import LogitsPipeline
from wakeful_runtime.engine.sample.watermark import WatermarkProcessor
from wakeful_runtime.processing.input.preprocessor import ModelTraits, ProcessedPrompt
from wakeful_runtime.processing.logit_bias import check_token_ids, has_biases, resolve_biases
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer
from wakeful_runtime.utils.background import in_background
from wakeful_runtime.utils.errors import invalid_spec

_MAX_MAGNITUDE = 1e15
"""The limit on a bias or a penalty, which keeps their sum from overflowing a float32."""


class _Secrets(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WAKEFUL_", env_ignore_empty=True)

    watermark_key: int = Field(default=15485863, gt=0, lt=2**63)
    """The default is the key that transformers uses by default."""


class LogitsPipelineBuilder:
    def __init__(self, tokenizer: HfTokenizer, info: ModelTraits, limits: Limits) -> None:
        self._tokenizer = tokenizer
        self._info = info
        self._limits = limits
        try:
            self._watermark_key = _Secrets().watermark_key
        except ValidationError:
            message = "WAKEFUL_WATERMARK_KEY must be a whole number from 1 to 2**63 - 1."
            raise invalid_spec(message) from None

    async def build(
        self, sampling: SamplingParams, prompt: ProcessedPrompt
    ) -> LogitsPipeline | None:
        """Runs on the event loop. Returns None if the logits are to stay as they are."""
        length = len(prompt.tokens)
        processors: list[LogitsProcessor] = []
        ban_field = None
        if has_biases(sampling):
            processors, ban_field = await asyncio.to_thread(self._biases_and_bans, sampling, length)
        if _has_penalties(sampling):
            # An encoder's input is not part of the text that is being generated.
            first = length if self._info.is_encoder_decoder else 0
            processors.append(PenaltiesProcessor(sampling, first=first, prompt_length=length))
        if sampling.watermark:
            processors.append(await asyncio.wrap_future(self._watermark))
        is_mirostat = sampling.mirostat and sampling.temperature >= GREEDY_BELOW
        is_constrained = prompt.output_processor.is_constrained
        if not (processors or is_mirostat or sampling.min_tokens or is_constrained):
            return None
        return LogitsPipeline(
            processors,
            min_length=length + sampling.min_tokens if sampling.min_tokens else 0,
            mirostat=Mirostat(sampling) if is_mirostat else None,
            ban_field=ban_field,
        )

    @cached_property
    def _watermark(self) -> Future[WatermarkProcessor]:
        size = self._info.vocab_size
        return in_background("watermark", lambda: WatermarkProcessor(size, self._watermark_key))

    @cached_property
    def _token_index(self) -> TokenBytesIndex:
        tokenizer = self._tokenizer
        decoded = tokenizer.vocab_bytes(self._info.vocab_size)
        # A special token adds nothing to the output's text.
        return TokenBytesIndex([each * tokenizer.has_text(id_) for id_, each in enumerate(decoded)])

    def _biases_and_bans(
        self, sampling: SamplingParams, prompt_length: int
    ) -> tuple[list[LogitsProcessor], str | None]:
        """Also returns the request field that bans tokens, if one does."""
        vocab_size = self._info.vocab_size
        biases, texts, sequences = resolve_biases(
            sampling, self._tokenizer, vocab_size, self._limits
        )
        for name, given in (("logit_bias", sampling.logit_bias), ("text_bias", biases)):
            if max(given.values(), default=0) > _MAX_MAGNITUDE:
                raise invalid_request(f"A bias may be at most {_MAX_MAGNITUDE:g}.", name)
        banned = {token for token, bias in biases.items() if bias < -_MAX_MAGNITUDE}
        biases |= dict.fromkeys(banned, -math.inf)
        field = "bad_words" if sampling.bad_words else "logit_bias" if banned else None
        processors: list[LogitsProcessor] = [LogitBiasProcessor(biases)] if biases else []
        specials = {token.content: id_ for id_, token in self._tokenizer.special_tokens.items()}
        sequences += [[specials[text]] for text in texts if text in specials]
        if sequences:
            check_token_ids(map(max, sequences), vocab_size, "bad_words")
            processors.append(BadTokenSequencesProcessor(sequences))
            banned.update(ids[0] for ids in sequences if len(ids) == 1)
        if texts:
            words = {text.encode() for text in texts}
            bad_words = BadWordsProcessor(words, self._token_index, prompt_length=prompt_length)
            processors.append(bad_words)
            banned.update(bad_words.always_banned.tolist())
        if len(banned) == vocab_size:
            raise invalid_request("Every token is banned.", field)
        return processors, field


def _has_penalties(sampling: SamplingParams) -> bool:
    """Raises `RequestError` if a penalty is out of range."""
    for name, lowest in (
        ("repetition_penalty", 1 / _MAX_MAGNITUDE),
        ("frequency_penalty", -_MAX_MAGNITUDE),
        ("presence_penalty", -_MAX_MAGNITUDE),
    ):
        if not lowest <= getattr(sampling, name) <= _MAX_MAGNITUDE:
            raise invalid_request(f"It must be from {lowest:g} to {_MAX_MAGNITUDE:g}.", name)
    penalties = sampling.repetition_penalty, sampling.frequency_penalty, sampling.presence_penalty
    return penalties != (1, 0, 0) and sampling.penalty_window != 0
