"""Rations the KV cache. If it fills up, llama-server fails all its requests, or aborts."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from wakeful_api.contract.errors import ErrorCode, RequestError


class KvCacheFull(RequestError):
    def __init__(self) -> None:
        message = "The KV cache is too small for it. Shorten it, or raise maxContext."
        super().__init__(ErrorCode.CONTEXT_LENGTH_EXCEEDED, message)


class KvBudget:
    def __init__(self, tokens: int) -> None:
        self._total = self.free = tokens
        self._queue = asyncio.Lock()
        self._released = asyncio.Event()

    @asynccontextmanager
    async def reserve(self, tokens: int) -> AsyncIterator[None]:
        """Serves callers in order of arrival, so that small requests cannot starve a large one."""
        tokens = min(tokens, self._total)
        async with self._queue:
            while self.free < tokens:
                self._released.clear()
                await self._released.wait()
            self.free -= tokens
        try:
            yield
        finally:
            self.free += tokens
            self._released.set()
