"""Turns a request's settings into its steering, or refuses them. It runs on the event loop."""

import asyncio
import math
from collections import defaultdict
from concurrent.futures import Future
from functools import cached_property

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from wakeful_api.contract.errors import ErrorCode, FatalError, RequestError
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.sampling import SamplingParams
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.engine.runner import ModelInfo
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
from wakeful_runtime.processing.input.hf import ProcessedPrompt
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer
from wakeful_runtime.processing.tokenizer.token_bytes import token_bytes
from wakeful_runtime.utils.background import in_background

_LARGEST = 1e15
"""Of a bias or a penalty. Together they then cannot overflow a float32."""
_SPELLED_AT_ONCE = 1024


class _Secrets(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WAKEFUL_", env_ignore_empty=True)

    watermark_key: int = Field(default=15485863, gt=0, lt=2**63)
    """The default is transformers' own."""


class LogitsPipelineBuilder:
    def __init__(self, tokenizer: HfTokenizer, info: ModelInfo, limits: Limits) -> None:
        self._tokenizer = tokenizer
        self._info = info
        self._limits = limits
        try:
            self._watermark_key = _Secrets().watermark_key
        except ValidationError:
            message = "WAKEFUL_WATERMARK_KEY must be a whole number from 1 to 2**63 - 1."
            raise FatalError(FailureReason.INVALID_SPEC, message) from None

    async def build(
        self, sampling: SamplingParams, prompt: ProcessedPrompt
    ) -> LogitsPipeline | None:
        """None if the logits are to stay as they are."""
        length = len(prompt.tokens)
        rules: list[LogitsProcessor] = []
        bans_by = None
        if sampling.logit_bias or sampling.text_bias or sampling.bad_words:
            rules, bans_by = await asyncio.to_thread(self._biases_and_bans, sampling, length)
        if _has_penalties(sampling):
            # An encoder's input is no part of the text that is being written.
            first = length if self._info.is_encoder_decoder else 0
            rules.append(PenaltiesProcessor(sampling, first=first, prompt_length=length))
        if sampling.watermark:
            rules.append(await asyncio.wrap_future(self._watermark))
        is_mirostat = sampling.mirostat and sampling.temperature >= GREEDY_BELOW
        if not (
            rules or is_mirostat or sampling.min_tokens or prompt.output_processor.is_constrained
        ):
            return None
        return LogitsPipeline(
            rules,
            min_length=length + sampling.min_tokens if sampling.min_tokens else 0,
            mirostat=Mirostat(sampling) if is_mirostat else None,
            bans_by=bans_by,
        )

    plan = build

    @cached_property
    def _watermark(self) -> Future[WatermarkProcessor]:
        size = self._info.vocab_size
        return in_background("watermark", lambda: WatermarkProcessor(size, self._watermark_key))

    @cached_property
    def _spellings(self) -> TokenBytesIndex:
        tokenizer, ids = self._tokenizer, range(self._info.vocab_size)
        spellings: list[bytes] = []
        for first in ids[::_SPELLED_AT_ONCE]:
            some = ids[first : first + _SPELLED_AT_ONCE]
            spellings += token_bytes(tokenizer.backend_tokenizer, some, tokenizer.context_ids)
        # A special token adds nothing to the answer's text.
        return TokenBytesIndex(
            [each * tokenizer.has_text(id_) for id_, each in enumerate(spellings)]
        )

    def _biases_and_bans(
        self, sampling: SamplingParams, length: int
    ) -> tuple[list[LogitsProcessor], str | None]:
        amounts = self._amounts(sampling)
        rules: list[LogitsProcessor] = [LogitBiasProcessor(amounts)] if amounts else []
        banned = {token for token, amount in amounts.items() if amount == -math.inf}
        field = "logit_bias" if banned else None
        if sampling.bad_words:
            field = "bad_words"
            texts, runs = self._bad_words(sampling.bad_words)
            if runs:
                rules.append(BadTokenSequencesProcessor(runs))
                banned.update(run[0] for run in runs if len(run) == 1)
            if texts:
                rules.append(
                    rule := BadWordsProcessor(texts, self._spellings, prompt_length=length)
                )
                banned.update(rule.always_banned.tolist())
        if len(banned) == self._info.vocab_size:
            raise _invalid("Every token is banned.", field)
        return rules, field

    def _amounts(self, sampling: SamplingParams) -> dict[int, float]:
        self._check_ids(list(sampling.logit_bias), "logit_bias")
        self._check_sizes(list(sampling.text_bias), "text_bias")
        amounts = defaultdict(float, sampling.logit_bias)
        if max(amounts.values(), default=0) > _LARGEST:
            raise _invalid(f"A bias may be at most {_LARGEST:g}.", "logit_bias")
        for text, amount in sampling.text_bias.items():
            _utf8(text, "text_bias")
            tokens = list({*self._tokenizer.encode(text)})
            self._check_ids(tokens, "text_bias")
            for token in tokens:
                amounts[token] += amount
                if amounts[token] > _LARGEST:
                    raise _invalid(f"A bias may be at most {_LARGEST:g}.", "text_bias")
        return {token: each if each >= -_LARGEST else -math.inf for token, each in amounts.items()}

    def _bad_words(self, words: list[str | list[int]]) -> tuple[set[bytes], list[list[int]]]:
        self._check_sizes(words, "bad_words")
        if not all(words):
            raise _invalid("An entry is empty.", "bad_words")
        specials = {token.content: id_ for id_, token in self._tokenizer.special_tokens.items()}
        texts, runs = set(), []
        for word in words:
            if isinstance(word, list):
                runs.append(word)
            else:
                texts.add(_utf8(word, "bad_words"))
                runs += [[specials[word]]] if word in specials else []
        self._check_ids([token for run in runs for token in run], "bad_words")
        return texts, runs

    def _check_ids(self, tokens: list[int], field: str) -> None:
        if (token := max(tokens, default=0)) >= (size := self._info.vocab_size):
            raise _invalid(f"Token id {token} is not in the model's 0 to {size - 1}.", field)

    def _check_sizes(self, entries: list[str] | list[str | list[int]], field: str) -> None:
        most, longest = self._limits.max_bad_words, self._limits.max_stop_length
        if len(entries) > most:
            message = f"There are {len(entries)} entries, and WAKEFUL_MAX_BAD_WORDS is {most}."
            raise _invalid(message, field)
        if (length := max(map(len, entries), default=0)) > longest:
            message = f"An entry is {length} long, and WAKEFUL_MAX_STOP_LENGTH is {longest}."
            raise _invalid(message, field)


def _has_penalties(sampling: SamplingParams) -> bool:
    if not 1 / _LARGEST <= sampling.repetition_penalty <= _LARGEST:
        raise _invalid(f"It must be from {1 / _LARGEST:g} to {_LARGEST:g}.", "repetition_penalty")
    for name in ("frequency_penalty", "presence_penalty"):
        if abs(getattr(sampling, name)) > _LARGEST:
            raise _invalid(f"It must be from {-_LARGEST:g} to {_LARGEST:g}.", name)
    penalties = sampling.repetition_penalty, sampling.frequency_penalty, sampling.presence_penalty
    return penalties != (1, 0, 0) and sampling.penalty_window != 0


def _utf8(text: str, field: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise _invalid("A text holds half of a surrogate pair.", field) from None


def _invalid(message: str, field: str | None) -> RequestError:
    return RequestError(ErrorCode.INVALID_REQUEST, message, field=field)
