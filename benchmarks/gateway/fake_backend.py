"""Replicas with no model. A word is a token, and the engine's own cache accounts for prefixes."""

import asyncio
import zlib
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from typing import Any, cast

from starlette.requests import Request

from benchmarks.gateway.processes import HOST
from wakeful_api.contract.backend import Backend, Info
from wakeful_api.contract.generation import (
    Event,
    Finished,
    FinishReason,
    GenerateRequest,
    Started,
    Token,
)
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import ReplicaState, Stage
from wakeful_api.contract.signing import Verifier
from wakeful_api.dialects import app as dialects
from wakeful_api.dialects.catalog import ServedModel
from wakeful_api.http.server import bind, serve_app
from wakeful_api.resource.status import LoadedModel
from wakeful_runtime.engine.kv_cache.manager import KVCacheManager, SequenceBlocks
from wakeful_runtime.server import routes
from wakeful_runtime.server.backend import BaseBackend
from wakeful_runtime.server.startup_timer import StartupTimer

_BLOCK_TOKENS = 16
_MODEL = LoadedModel(
    name="fake", dtype="none", original_weight_bytes=0, weight_bytes=0, context_length=2**15
)
_INFO = Info(engine="fake", model=_MODEL, capacity=4096, is_batched=True, fingerprint="none")


class FakeBackend:
    """A first token comes at once. Then, as in an engine, each step gives every stream one."""

    has_crashed = False
    state = ReplicaState(stage=Stage.READY, info=_INFO)
    embed = rerank = tokenize = detokenize = run_job = None

    def __init__(self) -> None:
        self.startup_timer = StartupTimer()
        self._cache = KVCacheManager(2**20, _BLOCK_TOKENS)
        self._stepped = asyncio.Event()

    def is_hung(self) -> bool:
        return False

    async def run(self, step_s: float) -> None:
        while True:
            await asyncio.sleep(step_s)
            self._stepped.set()
            self._stepped.clear()

    async def generate(self, request: GenerateRequest) -> AsyncGenerator[Event, None]:
        text = request.prompt or " ".join(str(each.content) for each in request.messages or ())
        tokens, table = [_id(word) for word in str(text).split()], SequenceBlocks()
        cached = self._cache.match_prefix(table, tokens)
        yield Started(prompt_tokens=len(tokens), seed=0)
        count = request.max_tokens or 1
        for index in range(count):
            if index:
                await self._stepped.wait()
            word = f" w{(tokens[-1] + index) % 9973}"
            tokens.append(_id(word))
            yield Token(index=index, id=tokens[-1], text=word)
        self._cache.allocate(table, len(tokens))
        self._cache.commit(table, tokens, len(tokens) - 1)
        self._cache.free(table)
        yield Finished(reason=FinishReason.LENGTH, completion_tokens=count, cached_tokens=cached)


class _Direct:
    """A `ModelCatalog` of one model, like that of `wakeful serve`."""

    def __init__(self, backend: FakeBackend) -> None:
        self._model = ServedModel("chat", cast(Backend, backend), 0)

    def admit(self, request: Request) -> "_Direct":
        return self

    def unhealthy_reason(self, request: Request) -> None:
        return None

    def models(self) -> list[ServedModel]:
        return [self._model]

    def find(self, name: str | None) -> ServedModel:
        return self._model


async def serve(
    stack: AsyncExitStack, public_key: str, uids: list[str], step_s: float
) -> list[dict[str, Any]]:
    """For each replica, the port of its contract and a port where clients can ask it directly."""
    served = []
    for uid in uids:
        backend = FakeBackend()
        stack.callback(asyncio.create_task(backend.run(step_s)).cancel)
        apps = (
            routes.create_app(cast(BaseBackend, backend), Verifier(public_key, uid), Limits()),
            dialects.create_app(_Direct(backend), local_only=True),
        )
        port, direct = [await stack.enter_async_context(serve_app(a, bind(HOST, 0))) for a in apps]
        served.append({"uid": uid, "port": port, "url": f"http://{HOST}:{direct}"})
    return served


def _id(word: str) -> int:
    return zlib.crc32(word.strip().encode()) >> 1
