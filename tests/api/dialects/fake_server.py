"""A fake catalog and backend for the dialects to be mounted on."""

import asyncio

from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import Finished, Started, Token
from wakeful_api.contract.tokens import Detokenized, PlacedPiece, Tokenized
from wakeful_api.contract.vectors import Embeddings, Ranking
from wakeful_api.dialects.catalog import ServedModel, api_key
from wakeful_api.resource.status import LoadedModel

NAME = "org/model"


class Server:
    """A catalog of one model, whose backend plays `script` and remembers what it was asked.

    Outside of `generate`, its tokens are characters, and it raises `refusal` if there is one.
    """

    def __init__(self):
        self.keys, self.requests = [], []
        self.open = 0
        self.script = self.speak
        self.pieces = ["Hel", "", "lo"]
        self.refusal = self.unhealthy_cause = None
        self.info_fields = {}
        """Fields of its `Info`."""

    def admit(self, request):
        self.keys.append(api_key(request))
        return self

    def unhealthy_reason(self, request):
        return self.unhealthy_cause

    def models(self):
        adapters = self.info_fields.get("adapters", [])
        return [
            ServedModel(NAME, self, 1),
            *(ServedModel(f"{NAME}:{it}", self, 1, it) for it in adapters),
        ]

    def find(self, name):
        for model in self.models():
            if name in (None, model.name):
                return model
        raise RequestError(ErrorCode.MODEL_NOT_FOUND, "No such model.", field="model")

    def _take(self, request):
        self.requests.append(request)
        if self.refusal:
            raise self.refusal

    async def info(self):
        model = LoadedModel(
            name=NAME, dtype="float32", original_weight_bytes=8, weight_bytes=8, context_length=100
        )
        return Info(
            **{"engine": "builtin", "model": model, "capacity": 4, "is_batched": True}
            | self.info_fields
        )

    async def embed(self, request):
        self._take(request)
        vectors = [[len(each), 0.5, -0.25][: request.dimensions] for each in request.inputs]
        return Embeddings(vectors=vectors, prompt_tokens=sum(map(len, request.inputs)))

    async def rerank(self, request):
        self._take(request)
        scores = [each.count(request.query) / 4 for each in request.documents]
        return Ranking(scores=scores, prompt_tokens=sum(map(len, request.documents)))

    async def tokenize(self, request):
        self._take(request)
        turns = [f"{each.role}:{each.content}" for each in request.messages or ()]
        text, tokens, start = request.prompt or "|".join(turns), [], 0
        text = "".join(chr(part) if isinstance(part, int) else part for part in text)
        for character in text:
            end = start + len(character.encode())
            tokens.append(PlacedPiece(id=ord(character), text=character, start=start, end=end))
            start = end
        return Tokenized(text=text, tokens=tokens)

    async def detokenize(self, request):
        self._take(request)
        return Detokenized(text="".join(chr(token % 0xD800) for token in request.tokens))

    async def generate(self, request):
        self._take(request)
        self.open += 1
        try:
            async for event in self.script(request):
                yield event
        finally:
            self.open -= 1

    async def speak(self, request):
        yield Started(prompt_tokens=5, seed=1)
        pieces = self.pieces[: request.max_tokens]
        for index, text in enumerate(pieces):
            await asyncio.sleep(0)
            yield Token(index=index, id=index, text=text)
        reason = "eos" if pieces == self.pieces else "length"
        yield Finished(reason=reason, completion_tokens=len(pieces), cached_tokens=2)

    async def call(self, path, method="POST", **options):
        async with self.http.request(method, self.url + path, **options) as response:
            response.body = await response.text()
            if response.content_type == "application/json":
                response.data = await response.json()
            return response
