"""Validates a request's `logit_bias`, `text_bias` and `bad_words`, for every backend."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from wakeful_api.contract.errors import invalid_request
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer, check_utf8


def has_biases(sampling: SamplingParams) -> bool:
    return bool(sampling.logit_bias or sampling.text_bias or sampling.bad_words)


def resolve_biases(
    sampling: SamplingParams, tokenizer: BaseTokenizer, vocab_size: int, limits: Limits
) -> tuple[dict[int, float], list[str], list[list[int]]]:
    """Returns each token id's total bias, the bad words that are text, and those that are ids.

    Raises a `RequestError` that names the bad field. It tokenizes, so call it in a thread.
    """
    check_token_ids(sampling.logit_bias, vocab_size, "logit_bias")
    _check_entries(sampling.text_bias, limits, "text_bias")
    _check_entries(sampling.bad_words, limits, "bad_words")
    biases = defaultdict(float, sampling.logit_bias)
    for text, bias in sampling.text_bias.items():
        tokens = set(tokenizer.encode(text))
        check_token_ids(tokens, vocab_size, "text_bias")
        for token in tokens:
            biases[token] += bias
    texts = [word for word in sampling.bad_words if isinstance(word, str)]
    sequences = [word for word in sampling.bad_words if isinstance(word, list)]
    check_token_ids((token for each in sequences for token in each), vocab_size, "bad_words")
    return biases, texts, sequences


def check_token_ids(tokens: Iterable[int], vocab_size: int, field: str) -> None:
    ids = list(tokens)
    for token in (min(ids, default=0), max(ids, default=0)):
        if not 0 <= token < vocab_size:
            message = f"Token id {token} is not in the model's 0 to {vocab_size - 1}."
            raise invalid_request(message, field)


def _check_entries(entries: Collection[str | list[int]], limits: Limits, field: str) -> None:
    if len(entries) > (limit := limits.max_bad_words):
        message = f"There are {len(entries)} entries, and WAKEFUL_MAX_BAD_WORDS is {limit}."
        raise invalid_request(message, field)
    if (length := max(map(len, entries), default=0)) > (limit := limits.max_stop_length):
        message = f"An entry is {length} long, and WAKEFUL_MAX_STOP_LENGTH is {limit}."
        raise invalid_request(message, field)
    if not all(entries):
        raise invalid_request("An entry is empty.", field)
    check_utf8("".join(each for each in entries if isinstance(each, str)), field)
