"""Maps each sampling field to a field of llama-server's /completion, or refuses it by name."""

import json
from typing import Any

from wakeful_api.contract.errors import ErrorCode, RequestError, invalid_request
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.backends.llamacpp.tokenizer import GgufTokenizer
from wakeful_runtime.processing.logit_bias import resolve_biases

BAN = -1e6
"""The bias of a banned token. With minus infinity, the server aborts if no token is left."""

# As on the built-in engine, the temperature comes before the filters. The others are off unless
# engineArgs turns them on.
SAMPLER_ORDER = [
    "penalties",
    "dry",
    "temperature",
    "top_n_sigma",
    "top_k",
    "top_p",
    "min_p",
    "typ_p",
    "xtc",
]

# The server parses its whole output again after each token, and fails the request at a byte that is
# not valid UTF-8, as when an output is resumed within a character. This parser reads nothing.
NO_PARSER = json.dumps({"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0})

_GREEDY_BELOW = 1e-5
_MAX_PENALTY = 1e4


def sampling_fields(request: GenerateRequest, context_length: int) -> dict[str, Any]:
    """Sets every field, since the server's own defaults are not neutral.

    The caller adds `seed`, `min_tokens` and the biases, which differ from one call to the next.
    """
    sampling = request.sampling
    if sampling.watermark:
        raise _not_supported("write a watermark", "watermark")
    if request.prompt_logprobs is not None:
        raise _not_supported("give the log probabilities of a prompt's tokens", "prompt_logprobs")
    is_greedy = sampling.temperature < _GREEDY_BELOW
    window = context_length if sampling.penalty_window is None else sampling.penalty_window
    return {
        "temperature": 0 if is_greedy else min(sampling.temperature, 1e30),
        "top_k": sampling.top_k,
        "top_p": sampling.top_p,
        "min_p": sampling.min_p,
        "typical_p": sampling.typical_p,
        "repeat_penalty": min(max(sampling.repetition_penalty, 1 / _MAX_PENALTY), _MAX_PENALTY),
        "frequency_penalty": _clamp(sampling.frequency_penalty, _MAX_PENALTY),
        "presence_penalty": _clamp(sampling.presence_penalty, _MAX_PENALTY),
        "repeat_last_n": min(window, context_length),
        "mirostat": 0 if is_greedy else sampling.mirostat,
        "mirostat_tau": min(sampling.mirostat_tau, 1e3),
        "mirostat_eta": min(sampling.mirostat_eta, 1e3),
        "n_probs": 0 if request.logprobs is None else max(request.logprobs, 1),
        "post_sampling_probs": request.odds_after_sampling,
        "chat_parser": NO_PARSER,
    }


def logit_biases(
    sampling: SamplingParams, tokenizer: GgufTokenizer, limits: Limits
) -> dict[int, float]:
    """Has the server tokenize the texts and waits for it, so call this in a thread."""
    biases, texts, sequences = resolve_biases(sampling, tokenizer, len(tokenizer), limits)
    if texts or any(len(ids) > 1 for ids in sequences):
        raise _not_supported("ban a text or a run of tokens, only single token ids", "bad_words")
    biases |= {token: BAN for [token] in sequences}
    if sum(bias <= BAN for bias in biases.values()) == len(tokenizer):
        raise invalid_request("Every token is banned.", "bad_words" if sequences else "logit_bias")
    return {token: _clamp(bias, -BAN) for token, bias in biases.items()}


def _clamp(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


def _not_supported(action: str, field: str) -> RequestError:
    message = f"llama.cpp cannot {action}. Leave it out, or use the built-in engine."
    return RequestError(ErrorCode.NOT_SUPPORTED, message, field=field)
