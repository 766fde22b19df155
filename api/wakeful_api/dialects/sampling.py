"""The sampling fields of OpenAI's, TGI's, llama.cpp's and vLLM's chat routes together."""

import math
from contextlib import suppress
from functools import partial
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field

from wakeful_api.contract.sampling import MAX_INT32, SamplingParams, Share
from wakeful_api.dialects.body import Body, Json, Neutral, Strings

LLAMACPP_SAMPLERS: dict[str, Neutral] = {
    "dry_allowed_length": (2,),
    "dry_base": (1.75,),
    "dry_multiplier": (0,),
    "dry_penalty_last_n": (-1, 0),
    "dry_sequence_breakers": ([],),
    "dynatemp_exponent": (1,),
    "dynatemp_range": (0,),
    "min_keep": (0, 1),
    "penalize_nl": (True,),
    "samplers": (),
    "tfs_z": (1,),
    "top_n_sigma": (-1, 0),
    "xtc_probability": (0,),
    "xtc_threshold": (0.1,),
}
"""Those that the engine lacks, for a body's `ignored`."""

_RANDOM_SEED = -1
_BIAS_FORM = 'expected {"token id": bias} or [[token id or text, bias]]'


def biases(value: object, *, keys_may_be_text: bool = True) -> Json:
    """Fields of a `SamplingParams`, from an object or from pairs. A bias of `false` is a ban."""
    if isinstance(value, dict):
        value = [[_key(key, keys_may_be_text), bias] for key, bias in value.items()]
    if not isinstance(value, list):
        raise ValueError(_BIAS_FORM)
    fields: Json = {}
    for pair in value:
        match pair:
            case [int(token), _] if not 0 <= token <= MAX_INT32:
                raise ValueError(f"token ids are from 0 to {MAX_INT32}")
            case [int() | str(), None] | ["", _]:
                pass
            case [int() | str() as token, bias] if bias is False or bias == -math.inf:
                banned = token if isinstance(token, str) else [int(token)]
                fields.setdefault("bad_words", []).append(banned)
            case [int(token), bias]:
                fields.setdefault("logit_bias", {})[int(token)] = _number(bias)
            case [str(text), bias]:
                fields.setdefault("text_bias", {})[text] = _number(bias)
            case _:
                raise ValueError(_BIAS_FORM)
    return fields


def _key(key: str, may_be_text: bool) -> int | str:
    with suppress(ValueError):
        return int(key)
    if not may_be_text:
        raise ValueError(f"{key[:40]!r} is not a token id")
    return key


def _number(bias: object) -> float:
    if isinstance(bias, int | float | str):
        with suppress(ValueError, OverflowError):
            if math.isfinite(number := float(bias)):
                return number
    raise ValueError("a bias is a finite number, or false for a ban")


_BiasesAsSent = dict[str, float | bool] | list[tuple[int | str, float | bool]]
Biases = Annotated[Json, BeforeValidator(biases, json_schema_input_type=_BiasesAsSent)]
_IdBiases = Annotated[
    Json,
    BeforeValidator(partial(biases, keys_may_be_text=False), json_schema_input_type=_BiasesAsSent),
]
_Penalty = Annotated[float, Field(ge=-2, le=2)]


class SamplingBody(Body):
    """What is left out comes from the endpoint's `defaults`, and then from the model's own."""

    counted: ClassVar[dict[str, str]] = {"logit_bias": "max_biases", "bad_words": "max_bad_words"}

    temperature: float | None = Field(default=None, ge=0)
    top_k: int | None = Field(default=None, ge=-1)
    """Servers differ on whether 0 or -1 turns it off, so both do."""
    top_p: Share | None = None
    min_p: Share | None = None
    typical_p: Share | None = None
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**64)
    repetition_penalty: float | None = Field(default=None, gt=0)
    repeat_penalty: float | None = Field(default=None, gt=0)
    repeat_last_n: int | None = Field(default=None, ge=-1, le=MAX_INT32)
    frequency_penalty: _Penalty | None = None
    presence_penalty: _Penalty | None = None
    mirostat: Annotated[int, Field(ge=0, le=2)] | None = None
    mirostat_tau: float | None = Field(default=None, ge=0)
    mirostat_eta: float | None = Field(default=None, ge=0)
    logit_bias: _IdBiases = {}
    bad_words: Strings = []
    min_tokens: int | None = Field(default=None, ge=0, le=MAX_INT32)
    watermark: bool | None = None

    def to_sampling(self) -> SamplingParams:
        fields = self.given(repetition_penalty="repeat_penalty") | self.given(*_AS_THEY_ARE)
        fields |= self.logit_bias
        if self.top_k is not None:
            fields["top_k"] = min(max(self.top_k, 0), MAX_INT32)
        if self.seed not in (None, _RANDOM_SEED):
            fields["seed"] = self.seed
        if (window := self.repeat_last_n) is not None:
            fields["penalty_window"] = MAX_INT32 if window < 0 else window
        if words := [word for word in self.bad_words if word]:
            fields["bad_words"] = [*words, *fields.get("bad_words", ())]
        return SamplingParams(**fields)


_AS_THEY_ARE = (
    *("temperature", "top_p", "min_p", "typical_p", "min_tokens", "watermark"),
    *("repetition_penalty", "frequency_penalty", "presence_penalty"),
    *("mirostat", "mirostat_tau", "mirostat_eta"),
)
