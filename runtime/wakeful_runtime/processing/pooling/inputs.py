"""Tokenizes texts and query-document pairs so that they fit the model. It is thread-safe."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress, count, islice

from tokenizers import Encoding

from wakeful_api.contract.vectors import EmbedRequest, RerankRequest
from wakeful_runtime.processing.pooling.pipeline import PoolingPipeline
from wakeful_runtime.processing.pooling.validation import check_ids, check_length
from wakeful_runtime.processing.tokenizer.base import check_utf8
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer

_BATCH_SIZE = 32
_CHARACTERS_PER_TOKEN = 8
# Cutting a text within a word changes the tokens of that word, and of no other.
_TOKENS_PER_CUT = 128


@dataclass(frozen=True, slots=True)
class PoolingInput:
    ids: list[int]
    token_type_ids: list[int] | None = None
    """For a pair, which of the two texts each token is from."""
    prompt_length: int = 0


class PoolingInputProcessor:
    def __init__(
        self, tokenizer: HfTokenizer, pipeline: PoolingPipeline, *, vocab_size: int, max_length: int
    ) -> None:
        self._tokenizer = tokenizer
        self._pipeline = pipeline
        self._vocab_size = vocab_size
        self._max_length = max_length
        prompt = self._bounded(pipeline.prompt, "inputs")
        ids = tokenizer.backend_tokenizer.encode(prompt).ids if prompt else []
        self._prompt_length = len(ids) - (bool(ids) and ids[-1] in tokenizer.special_tokens)

    def encode_inputs(self, request: EmbedRequest) -> list[PoolingInput]:
        texts = (self._pipeline.prompt + each for each in request.inputs if isinstance(each, str))
        encodings, encoded = self._encode(self._bounded(text, "inputs") for text in texts), []
        for index, given in enumerate(request.inputs):
            if isinstance(given, str):
                encoding = next(encodings)
                tokens, length = self._truncate(encoding), len(encoding)
            else:
                tokens, length = PoolingInput(given[: self._max_length]), len(given)
            self._check(tokens, 0 if request.truncate else length, f"Input {index}", "inputs")
            encoded.append(tokens)
        return encoded

    def encode_pairs(self, request: RerankRequest) -> list[PoolingInput]:
        query = self._bounded(self._pipeline.prompt + request.query, "query")
        pairs = ((query, self._bounded(each, "documents")) for each in request.documents)
        encoded = []
        for index, encoding in enumerate(self._encode(pairs)):
            encoded.append(tokens := self._truncate(encoding))
            length = 0 if request.truncate else len(encoding)
            self._check(tokens, length, f"Document {index} with the query", "documents")
        return encoded

    def _encode(self, texts: Iterator[str | tuple[str, str]]) -> Iterator[Encoding]:
        """Encodes in small batches, so that a bad input is refused without encoding the rest."""
        while batch := list(islice(texts, _BATCH_SIZE)):
            yield from self._tokenizer.backend_tokenizer.encode_batch(batch)

    def _truncate(self, encoding: Encoding) -> PoolingInput:
        """Truncates the longer text first, and keeps the special tokens around the texts.

        The tokenizer can do this too, but only through a setting that affects all of its users.
        """
        if (excess := len(encoding) - self._max_length) <= 0:
            return PoolingInput(encoding.ids, encoding.type_ids, self._prompt_length)
        sequence_ids = encoding.sequence_ids  # 0 or 1 for a text's token, None for a special one.
        first, second = sequence_ids.count(0), sequence_ids.count(1)
        budget = max(first + second - excess, 0)
        shorter = min(first, second, budget // 2)
        quotas = [budget - shorter, shorter] if first > second else [shorter, budget - shorter]
        positions = [count(), count()]
        is_kept = [text is None or next(positions[text]) < quotas[text] for text in sequence_ids]
        ids, type_ids = (list(compress(x, is_kept)) for x in (encoding.ids, encoding.type_ids))
        return PoolingInput(ids, type_ids, self._prompt_length)

    def _bounded(self, text: str, field: str) -> str:
        """Returns the text, or a prefix that is already too long, to avoid tokenizing a book."""
        check_utf8(text, field)
        text = text.lower() if self._pipeline.lowercases else text
        enough = self._max_length + _TOKENS_PER_CUT
        end = enough * _CHARACTERS_PER_TOKEN
        while end < len(text):
            if len(self._tokenizer.backend_tokenizer.encode_batch_fast([text[:end]])[0]) > enough:
                return text[:end]
            end *= 4
        return text

    def _check(self, tokens: PoolingInput, length: int, name: str, field: str) -> None:
        check_length(length, self._max_length, name, field)
        check_ids(tokens.ids, self._vocab_size, name, field)
