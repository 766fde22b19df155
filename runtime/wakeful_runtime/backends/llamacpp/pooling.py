"""The contract's `embed` and `rerank`, over llama-server."""

import asyncio
import math
from typing import Any

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.vectors import Embeddings, EmbedRequest, Ranking, RerankRequest
from wakeful_runtime.backends.llamacpp.tokenizer import GgufTokenizer
from wakeful_runtime.backends.servers.client import ServerClient

_CHARACTERS_PER_TOKEN = 64
"""So much of a text is surely too long already. A book is never tokenized whole."""
_AROUND_A_PAIR = 4


class LlamacppPooling:
    def __init__(
        self,
        client: ServerClient,
        tokenizer: GgufTokenizer,
        limits: Limits,
        *,
        longest: int,
        rank_template: str,
    ) -> None:
        self._client, self._tokenizer = client, tokenizer
        self._limits, self._longest, self._rank_template = limits, longest, rank_template

    async def embed(self, request: EmbedRequest) -> Embeddings:
        self._check_count(len(request.inputs), "inputs")
        if request.adapter is not None:
            message = "llama.cpp applies no adapter to embeddings. Leave it out."
            raise RequestError(ErrorCode.NOT_SUPPORTED, message, field="adapter")
        inputs = await asyncio.to_thread(self._to_embed, request)
        body = {"content": inputs, "embd_normalize": -1}
        rows = await self._client.call("/embeddings", body)
        vectors = [_finite(row["embedding"][0]) for row in sorted(rows, key=_index)]
        if (request.dimensions or 0) > len(vectors[0]):
            raise _invalid(
                f"The model's vectors have only {len(vectors[0])} dimensions.", "dimensions"
            )
        vectors = [each[: request.dimensions] for each in vectors]
        if request.normalize is not False:
            lengths = (max(math.hypot(*each), 1e-12) for each in vectors)
            vectors = [[x / n for x in each] for each, n in zip(vectors, lengths, strict=True)]
        return Embeddings.model_construct(vectors=vectors, prompt_tokens=sum(map(len, inputs)))

    async def rerank(self, request: RerankRequest) -> Ranking:
        self._check_count(len(request.documents), "documents")
        reply = await self._client.call("/rerank", await asyncio.to_thread(self._to_rank, request))
        scores = _finite([each["relevance_score"] for each in sorted(reply["results"], key=_index)])
        # A model with a template answers yes or no, and its score is a chance already.
        if request.squashes is False and self._rank_template:
            scores = [math.log(max(each, 1e-30) / max(1 - each, 1e-30)) for each in scores]
        elif request.squashes is not False and not self._rank_template:
            scores = [(1 + math.tanh(each / 2)) / 2 for each in scores]
        return Ranking(scores=scores, prompt_tokens=reply["usage"]["prompt_tokens"])

    def _to_embed(self, request: EmbedRequest) -> list[list[int]]:
        inputs, size = [], len(self._tokenizer)
        for index, given in enumerate(request.inputs):
            before, after = (
                self._tokenizer.added_special_ids if isinstance(given, str) else ([], [])
            )
            own = self._tokens(given) if isinstance(given, str) else given
            added = len(before) + len(after)
            if not request.truncate:
                self._check_length(len(own) + added, f"Input {index}", "inputs")
            inputs.append(tokens := before + own[: self._longest - added] + after)
            if not tokens:
                raise _invalid(f"Input {index} is empty.", "inputs")
            if max(tokens) >= size:
                raise _invalid(
                    f"Input {index} has token id {max(tokens)}, which is not in the model's 0 to"
                    f" {size - 1}. If it comes from another tokenizer, send text.",
                    "inputs",
                )
        return inputs

    def _to_rank(self, request: RerankRequest) -> dict[str, Any]:
        added = _AROUND_A_PAIR + len(self._tokens(self._rank_template))
        query, asked, room = request.query, self._tokens(request.query), self._longest - added
        if request.truncate and len(asked) > room // 2:
            query = self._tokenizer.decode(asked := asked[: room // 2])
        documents = []
        for index, document in enumerate(request.documents):
            length = len(asked) + len(own := self._tokens(document))
            if request.truncate and length > room:
                # Tokenized again, the cut word may take one more.
                document = self._tokenizer.decode(own[: max(room - len(asked) - 2, 0)])
            else:
                self._check_length(length + added, f"Document {index} with the query", "documents")
            documents.append(document)
        return {"query": query, "documents": documents}

    def _tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(text[: self._longest * _CHARACTERS_PER_TOKEN])

    def _check_length(self, length: int, name: str, field: str) -> None:
        if length > self._longest:
            raise RequestError(
                ErrorCode.CONTEXT_LENGTH_EXCEEDED,
                f"{name} has at least {length} tokens, and the model reads {self._longest}."
                " Shorten it, set truncate to have it cut, or raise maxContext if it can be.",
                field=field,
            )

    def _check_count(self, count: int, field: str) -> None:
        if count > (most := self._limits.max_inputs):
            message = f"There are {count}, and one request may have {most} (WAKEFUL_MAX_INPUTS)."
            raise _invalid(message, field)


def _index(row: dict[str, Any]) -> int:
    return int(row["index"])


def _finite(values: list[float | None]) -> list[float]:
    """The server writes null for what is not."""
    if len(finite := [each for each in values if each is not None]) < len(values):
        raise RequestError(ErrorCode.INTERNAL, "The model's output is not finite.")
    return finite


def _invalid(message: str, field: str) -> RequestError:
    return RequestError(ErrorCode.INVALID_REQUEST, message, field=field)
