"""Turns texts, and pairs of them, into tokens that fit. Safe to use from any thread."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress, islice

from tokenizers import Encoding

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.vectors import EmbedRequest, RerankRequest
from wakeful_runtime.processing.pooling.pipeline import PoolingPipeline
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer

_TEXTS_AT_ONCE = 32
_CHARACTERS_PER_TOKEN = 8
# Cutting a text within a word changes the tokens of that word, and of no other.
_TOKENS_AT_A_CUT = 128


@dataclass(frozen=True, slots=True)
class PoolingInput:
    ids: list[int]
    segments: list[int] | None = None
    """For a pair, which of the two each token is from."""
    prompt_length: int = 0


class PoolingInputProcessor:
    def __init__(
        self, tokenizer: HfTokenizer, pipeline: PoolingPipeline, *, vocab_size: int, max_length: int
    ) -> None:
        self._tokenizer = tokenizer
        self._pipeline = pipeline
        self._vocab_size = vocab_size
        self._max_length = max_length
        prompt = self._enough_of(pipeline.prompt, "inputs")
        ids = tokenizer.backend_tokenizer.encode(prompt).ids if prompt else []
        self._prompt_length = len(ids) - (bool(ids) and ids[-1] in tokenizer.special_tokens)

    def to_embed(self, request: EmbedRequest) -> list[PoolingInput]:
        texts = (self._pipeline.prompt + each for each in request.inputs if isinstance(each, str))
        encodings, encoded = self._encode(self._enough_of(text, "inputs") for text in texts), []
        for index, given in enumerate(request.inputs):
            if isinstance(given, str):
                encoding = next(encodings)
                tokens, length = self._fitted(encoding), len(encoding)
            else:
                tokens, length = PoolingInput(given[: self._max_length]), len(given)
            self._check(tokens, 0 if request.truncate else length, f"Input {index}", "inputs")
            encoded.append(tokens)
        return encoded

    def encode_pairs(self, request: RerankRequest) -> list[PoolingInput]:
        query = self._enough_of(self._pipeline.prompt + request.query, "query")
        pairs = ((query, self._enough_of(each, "documents")) for each in request.documents)
        encoded = []
        for index, encoding in enumerate(self._encode(pairs)):
            encoded.append(tokens := self._fitted(encoding))
            length = 0 if request.truncate else len(encoding)
            self._check(tokens, length, f"Document {index} with the query", "documents")
        return encoded

    def _encode(self, texts: Iterator[str | tuple[str, str]]) -> Iterator[Encoding]:
        """A few at a time, so that a refusal need not wait for the rest."""
        while some := list(islice(texts, _TEXTS_AT_ONCE)):
            yield from self._tokenizer.backend_tokenizer.encode_batch(some)

    def _fitted(self, encoding: Encoding) -> PoolingInput:
        """Cuts the end of the longer text, and keeps the tokens that were put around the texts.

        The tokenizer could, but only by a setting that would hold for all of its users.
        """
        if (excess := len(encoding) - self._max_length) <= 0:
            return PoolingInput(encoding.ids, encoding.type_ids, self._prompt_length)
        owners = encoding.sequence_ids
        first, second = owners.count(0), owners.count(1)
        room = max(first + second - excess, 0)
        shorter = min(first, second, room // 2)
        left = [room - shorter, shorter] if first > second else [shorter, room - shorter]
        is_kept = []
        for owner in owners:
            is_kept.append(owner is None or left[owner] > 0)
            if owner is not None:
                left[owner] -= 1
        ids, segments = (list(compress(x, is_kept)) for x in (encoding.ids, encoding.type_ids))
        return PoolingInput(ids, segments, self._prompt_length)

    def _enough_of(self, text: str, field: str) -> str:
        """All of it, or a beginning that is too long already. A book is never tokenized whole."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise _invalid("A text holds half of a surrogate pair.", field) from error
        text = text.lower() if self._pipeline.lowercases else text
        enough = self._max_length + _TOKENS_AT_A_CUT
        end = enough * _CHARACTERS_PER_TOKEN
        while end < len(text):
            if len(self._tokenizer.backend_tokenizer.encode_batch_fast([text[:end]])[0]) > enough:
                return text[:end]
            end *= 4
        return text

    def _check(self, tokens: PoolingInput, length: int, name: str, field: str) -> None:
        if length > self._max_length:
            raise RequestError(
                ErrorCode.CONTEXT_LENGTH_EXCEEDED,
                f"{name} has at least {length} tokens, and the model reads {self._max_length}."
                " Shorten it, set truncate to have it cut, or raise maxContext if it can be.",
                field=field,
            )
        if not tokens.ids:
            raise _invalid(f"{name} is empty.", field)
        if (largest := max(tokens.ids)) >= self._vocab_size:
            raise _invalid(
                f"{name} has token id {largest}, which is not in the model's 0 to"
                f" {self._vocab_size - 1}. If it comes from another tokenizer, send text.",
                field,
            )


def _invalid(message: str, field: str) -> RequestError:
    return RequestError(ErrorCode.INVALID_REQUEST, message, field=field)
