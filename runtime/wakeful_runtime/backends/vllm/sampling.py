"""A request's sampling settings as fields of vLLM's completions, or why it has none for them."""

from collections import defaultdict
from typing import Any

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.backends.servers.relay import RequestState
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer

_HOTTEST = 2
_LARGEST_PENALTY = 2
_LARGEST_BIAS = 100
# Only its workers check this one, and an error there is not the request's alone.
_MOST_BIASES = 1024
_MOST_BAD_WORDS = 128


def sampling_fields(job: RequestState, tokenizer: BaseTokenizer) -> dict[str, Any]:
    """All of them are given, so that none of vLLM's defaults applies."""
    _check(job)
    sampling = job.request.sampling
    fields = {
        "temperature": sampling.temperature,
        # It refuses a top_p of 0, which keeps the best token.
        "top_k": sampling.top_k if sampling.top_p else 1,
        "top_p": sampling.top_p or 1.0,
        "min_p": sampling.min_p,
        "seed": job.seed % 2**63,
        **_penalties(sampling),
        # Which tokens end an answer is ours to say, and `min_tokens` bans those.
        "ignore_eos": True,
        "stop_token_ids": sorted(job.prompt.output_processor.eos_ids),
    }
    return fields | _biases_and_bans(sampling, tokenizer)


def _penalties(sampling: SamplingParams) -> dict[str, float]:
    names = ("repetition_penalty", "frequency_penalty", "presence_penalty")
    source = SamplingParams() if sampling.penalty_window == 0 else sampling
    return {name: getattr(source, name) for name in names}


def _biases_and_bans(sampling: SamplingParams, tokenizer: BaseTokenizer) -> dict[str, Any]:
    amounts = defaultdict(float, sampling.logit_bias)
    for text, amount in sampling.text_bias.items():
        for token in set(tokenizer.encode(_whole(text, "text_bias"))):
            amounts[token] += amount
    words = []
    for word in sampling.bad_words:
        if not word:
            raise _invalid("An entry is empty.", "bad_words")
        if isinstance(word, str):
            words.append(_whole(word, "bad_words"))
        elif len(word) == 1:
            amounts[word[0]] = -_LARGEST_BIAS
        else:  # vLLM takes only text
            words.append(tokenizer.decode(word))
    if len(words) > _MOST_BAD_WORDS:
        raise _invalid(f"There are {len(words)}, and vLLM takes {_MOST_BAD_WORDS}.", "bad_words")
    if len(amounts) > _MOST_BIASES:
        message = f"It names {len(amounts)} tokens, and vLLM takes {_MOST_BIASES}."
        raise _invalid(message, "logit_bias")
    biases = {str(t): min(max(each, -_LARGEST_BIAS), _LARGEST_BIAS) for t, each in amounts.items()}
    return {"logit_bias": biases or None, "bad_words": words}


def _check(job: RequestState) -> None:
    request, sampling = job.request, job.request.sampling
    # A dialect's own default is no wish of the caller's, and yields to vLLM's whole sequence.
    is_chosen = sampling.penalty_window not in (None, 0, request.dialect_sampling.penalty_window)
    is_short = (sampling.penalty_window or 0) < len(job.prompt.tokens) + job.most
    has_penalty = _penalties(sampling) != _penalties(SamplingParams())
    for field, is_asked_for, what in (
        ("typical_p", sampling.typical_p < 1, "typical sampling"),
        ("mirostat", sampling.mirostat, "Mirostat"),
        ("watermark", sampling.watermark, "such watermark"),
        ("penalty_window", has_penalty and is_chosen and is_short, "window for its penalties"),
        ("adapter_scale", request.adapter and request.adapter_scale != 1, "scale for an adapter"),
        (
            "odds_after_sampling",
            request.odds_after_sampling and request.logprobs is not None,
            "probabilities of the draw",
        ),
    ):
        if is_asked_for:
            message = f"This endpoint runs on vLLM, which has no {what}."
            raise RequestError(ErrorCode.NOT_SUPPORTED, message, field=field)
    for field, largest in (
        ("temperature", _HOTTEST),
        ("frequency_penalty", _LARGEST_PENALTY),
        ("presence_penalty", _LARGEST_PENALTY),
    ):
        if not abs(getattr(sampling, field)) <= largest:
            raise _invalid(f"vLLM takes none that is further than {largest} from 0.", field)


def _whole(text: str, field: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise _invalid("A text holds half of a surrogate pair.", field) from None
    return text


def _invalid(message: str, field: str) -> RequestError:
    return RequestError(ErrorCode.INVALID_REQUEST, message, field=field)
