"""From a request's sampling to the fields of llama-server's /completion, or a refusal."""

import json
from collections import defaultdict
from typing import Any

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.backends.llamacpp.tokenizer import GgufTokenizer

BAN = -1e6
"""Not minus infinity: the server aborts if that and a grammar together leave it no token."""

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

# The server reads its whole answer again after each token, and fails the request at a byte that is
# no UTF-8, such as the first of an answer resumed within a character. This parser reads nothing.
NO_PARSER = json.dumps({"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0})

_GREEDY_BELOW = 1e-5
_MOST_PENALTY = 1e4


def sampling_fields(request: GenerateRequest, context_length: int) -> dict[str, Any]:
    """Every setting is given, since the server's own defaults are not neutral."""
    sampling = request.sampling
    if sampling.watermark:
        raise _cannot("write a watermark", "watermark")
    if request.prompt_logprobs is not None:
        raise _cannot("give the log probabilities of a prompt's tokens", "prompt_logprobs")
    is_greedy = sampling.temperature < _GREEDY_BELOW
    window = context_length if sampling.penalty_window is None else sampling.penalty_window
    return {
        "temperature": 0 if is_greedy else min(sampling.temperature, 1e30),
        "top_k": sampling.top_k,
        "top_p": sampling.top_p,
        "min_p": sampling.min_p,
        "typical_p": sampling.typical_p,
        "repeat_penalty": min(max(sampling.repetition_penalty, 1 / _MOST_PENALTY), _MOST_PENALTY),
        "frequency_penalty": _within(sampling.frequency_penalty, _MOST_PENALTY),
        "presence_penalty": _within(sampling.presence_penalty, _MOST_PENALTY),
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
    """It has the server tokenize, and so is for a thread."""
    amounts = defaultdict(float, sampling.logit_bias)
    for field, entries in [("text_bias", sampling.text_bias), ("bad_words", sampling.bad_words)]:
        if len(entries) > (most := limits.max_bad_words):
            message = f"There are {len(entries)} entries, and WAKEFUL_MAX_BAD_WORDS is {most}."
            raise _invalid(message, field)
        if not all(0 < len(each) <= limits.max_stop_length for each in entries):
            raise _invalid("An entry is empty, or over WAKEFUL_MAX_STOP_LENGTH.", field)
    for text, amount in sampling.text_bias.items():
        for token in set(tokenizer.encode(text)):
            amounts[token] += amount
    for word in sampling.bad_words:
        if isinstance(word, str) or len(word) > 1:
            raise _cannot("ban a text or a run of tokens, only single token ids", "bad_words")
        if word[0] >= (size := len(tokenizer)):
            raise _invalid(
                f"Token id {word[0]} is not in the model's 0 to {size - 1}.", "bad_words"
            )
        amounts[word[0]] = BAN
    if sum(amount <= BAN for amount in amounts.values()) == len(tokenizer):
        raise _invalid(
            "Every token is banned.", "bad_words" if sampling.bad_words else "logit_bias"
        )
    return {token: _within(amount, -BAN) for token, amount in amounts.items()}


def _within(value: float, most: float) -> float:
    return min(max(value, -most), most)


def _cannot(deed: str, field: str) -> RequestError:
    message = f"llama.cpp cannot {deed}. Leave it out, or use the built-in engine."
    return RequestError(ErrorCode.NOT_SUPPORTED, message, field=field)


def _invalid(message: str, field: str) -> RequestError:
    return RequestError(ErrorCode.INVALID_REQUEST, message, field=field)
