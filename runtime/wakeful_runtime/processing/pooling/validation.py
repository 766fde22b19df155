"""Checks the inputs to embed or rerank. The llama.cpp backend uses it too, without NumPy."""

from wakeful_api.contract.errors import ErrorCode, RequestError, invalid_request


def check_length(length: int, max_length: int, name: str, field: str) -> None:
    if length > max_length:
        raise RequestError(
            ErrorCode.CONTEXT_LENGTH_EXCEEDED,
            f"{name} has at least {length} tokens, and the model reads {max_length}."
            " Shorten it, set truncate to have it cut, or raise maxContext if it can be.",
            field=field,
        )


def check_ids(ids: list[int], vocab_size: int, name: str, field: str) -> None:
    if not ids:
        raise invalid_request(f"{name} is empty.", field)
    if (largest := max(ids)) >= vocab_size:
        raise invalid_request(
            f"{name} has token id {largest}, which is not in the model's 0 to {vocab_size - 1}."
            " If it comes from another tokenizer, send text.",
            field,
        )
