"""Tokens' probabilities, in the shapes of chats, of completions and of vLLM's prompts."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

from wakeful_api.contract.generation import Candidate, TokenLogprobs
from wakeful_api.dialects.body import Json


def for_chat(tokens: Iterable[TokenLogprobs]) -> list[Json]:
    """Special tokens, such as the one that ends the turn, are no part of a message."""
    return [
        _entry(odds.chosen) | {"top_logprobs": [_entry(each) for each in odds.top]}
        for odds in tokens
        if not odds.chosen.is_special
    ]


def for_completion(
    tokens: Sequence[TokenLogprobs], offsets: Sequence[int], alternatives: int
) -> Json:
    return {
        "tokens": [_spelling(odds.chosen) for odds in tokens],
        "token_logprobs": [odds.chosen.logprob for odds in tokens],
        "top_logprobs": [_likeliest(odds, alternatives) for odds in tokens],
        "text_offset": offsets,
    }


def for_prompt(tokens: Iterable[TokenLogprobs], alternatives: int) -> list[Json | None]:
    return [None if odds.chosen.logprob is None else _by_id(odds, alternatives) for odds in tokens]


def offsets_from(start: int, tokens: Iterable[TokenLogprobs]) -> list[int]:
    """In characters: where each token begins, and then where the last one ends."""
    return list(accumulate((_width(odds.chosen) for odds in tokens), initial=start))


def offsets_in(prompt: str, tokens: Sequence[TokenLogprobs]) -> list[int]:
    """Counted back from its end: a tokenizer adds to a prompt's front, and truncation cuts it."""
    *starts, end = offsets_from(0, tokens)
    return [max(start + len(prompt) - end, 0) for start in starts]


def _entry(token: Candidate) -> Json:
    return {"token": _spelling(token), "logprob": token.logprob, "bytes": token.utf8}


def _likeliest(odds: TokenLogprobs, alternatives: int) -> Json | None:
    if odds.chosen.logprob is None:
        return None
    return {_spelling(each): each.logprob for each in (*odds.top[:alternatives], odds.chosen)}


def _by_id(odds: TokenLogprobs, alternatives: int) -> Json:
    ranks = {each.id: rank for rank, each in enumerate(odds.top, start=1)}
    return {
        str(it.id): {"logprob": it.logprob, "rank": ranks.get(it.id), "decoded_token": it.text}
        for it in (odds.chosen, *odds.top[:alternatives])
    }


def _spelling(token: Candidate) -> str:
    """Parts of characters are told apart, since a token's text is its key among the others."""
    if token.partial_bytes is None:
        return token.text
    return "bytes:" + "".join(f"\\x{byte:02x}" for byte in token.partial_bytes)


def _width(token: Candidate) -> int:
    """The characters that begin in it."""
    return sum(byte & 0xC0 != 0x80 for byte in token.utf8)
