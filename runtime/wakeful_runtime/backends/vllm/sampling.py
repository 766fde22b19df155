"""Maps each sampling field to a field of vLLM's /v1/completions, or refuses it by name."""

from typing import Any

from wakeful_api.contract.errors import ErrorCode, RequestError, invalid_request
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.backends.servers.generation import RequestState
from wakeful_runtime.processing.logit_bias import resolve_biases
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer

_MAX_MAGNITUDES = {"temperature": 2, "frequency_penalty": 2, "presence_penalty": 2}
_MAX_BIAS = 100
# Only vLLM's workers check this limit, and an error there fails more than the one request.
_MAX_BIASED_TOKENS = 1024
_MAX_BAD_WORDS = 128
_PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty")
_NEUTRAL = SamplingParams.model_construct()


def sampling_fields(
    state: RequestState, tokenizer: BaseTokenizer, vocab_size: int, limits: Limits
) -> dict[str, Any]:
    """Sets every field, so that none of vLLM's defaults applies. The caller adds `min_tokens`."""
    _refuse_unsupported(state)
    sampling = state.request.sampling
    return {
        # Both mean greedy, and vLLM refuses a top_p of 0.
        "temperature": 0 if sampling.top_k == 1 or not sampling.top_p else sampling.temperature,
        "top_k": sampling.top_k,
        "top_p": sampling.top_p or 1.0,
        "min_p": sampling.min_p,
        # One request with a seed takes the whole batch off vLLM's fused sampler.
        "seed": state.seed % 2**63 if state.needs_seed else None,
        **_penalties(sampling),
        **_biases_and_bad_words(sampling, tokenizer, vocab_size, limits),
        # The output processor decides which tokens end the output, and `min_tokens` bans those.
        "ignore_eos": True,
        "stop_token_ids": sorted(state.prompt.output_processor.eos_ids),
    }


def _penalties(sampling: SamplingParams) -> dict[str, float]:
    source = _NEUTRAL if sampling.penalty_window == 0 else sampling
    return {name: getattr(source, name) for name in _PENALTIES}


def _biases_and_bad_words(
    sampling: SamplingParams, tokenizer: BaseTokenizer, vocab_size: int, limits: Limits
) -> dict[str, Any]:
    biases, words, sequences = resolve_biases(sampling, tokenizer, vocab_size, limits)
    # vLLM takes bad words only as text.
    biases |= {ids[0]: -_MAX_BIAS for ids in sequences if len(ids) == 1}
    words += [tokenizer.decode(ids) for ids in sequences if len(ids) > 1]
    if len(words) > _MAX_BAD_WORDS:
        message = f"There are {len(words)}, and vLLM takes {_MAX_BAD_WORDS}."
        raise invalid_request(message, "bad_words")
    if len(biases) > _MAX_BIASED_TOKENS:
        message = f"It names {len(biases)} tokens, and vLLM takes {_MAX_BIASED_TOKENS}."
        raise invalid_request(message, "logit_bias")
    clamped = {str(token): min(max(bias, -_MAX_BIAS), _MAX_BIAS) for token, bias in biases.items()}
    return {"logit_bias": clamped or None, "bad_words": words}


def _refuse_unsupported(state: RequestState) -> None:
    request, sampling = state.request, state.request.sampling
    # vLLM's penalties span the whole sequence. That may stand in for a dialect's default window,
    # but not for one that the caller chose.
    is_chosen = sampling.penalty_window not in (None, 0, request.dialect_sampling.penalty_window)
    is_short = (sampling.penalty_window or 0) < state.max_length
    has_penalty = _penalties(sampling) != _penalties(_NEUTRAL)
    wants_processed_logprobs = request.odds_after_sampling and request.logprobs is not None
    for field, is_set, feature in (
        ("typical_p", sampling.typical_p < 1, "typical sampling"),
        ("mirostat", sampling.mirostat, "Mirostat"),
        ("watermark", sampling.watermark, "such watermark"),
        ("penalty_window", has_penalty and is_chosen and is_short, "window for its penalties"),
        ("adapter_scale", request.adapter and request.adapter_scale != 1, "scale for an adapter"),
        ("odds_after_sampling", wants_processed_logprobs, "probabilities after sampling"),
    ):
        if is_set:
            message = f"This endpoint runs on vLLM, which has no {feature}."
            raise RequestError(ErrorCode.NOT_SUPPORTED, message, field=field)
    for field, limit in _MAX_MAGNITUDES.items():
        if not abs(getattr(sampling, field)) <= limit:
            raise invalid_request(f"vLLM takes none that is further than {limit} from 0.", field)
