"""Shares out the KV cache. If it fills up, llama-server fails all its requests, or aborts."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class KvBudget:
    def __init__(self, tokens: int) -> None:
        self._whole = self._free = tokens
        self._turn = asyncio.Lock()
        self._has_grown = asyncio.Event()

    @asynccontextmanager
    async def taken(self, tokens: int) -> AsyncIterator[None]:
        """Waits in the order of arrival, so that small ones cannot starve a large one."""
        tokens = min(tokens, self._whole)
        async with self._turn:
            while self._free < tokens:
                self._has_grown.clear()
                await self._has_grown.wait()
            self._free -= tokens
        try:
            yield
        finally:
            self._free += tokens
            self._has_grown.set()
