"""Stored responses for `wakeful serve`: the gateway's store, on a database in memory."""

import asyncio
from functools import cached_property

from starlette.requests import Request

from wakeful_api.dialects.storage import ResponseStore, ResponseStores

_DEFAULT_MAX_BYTES = 256 * 2**20
"""Less than a gateway keeps on disk, since the model needs the memory."""


class ResponsesInMemory:
    """The first request that needs it imports SQLAlchemy, so that the start does not."""

    def __call__(self, request: Request) -> ResponseStore:
        return self._stores(request)

    @cached_property
    def _stores(self) -> ResponseStores:
        from wakeful_gateway.database.sqlite import SQLite
        from wakeful_gateway.responses.schema import RESPONSES_SCHEMA
        from wakeful_gateway.responses.service import ResponseService
        from wakeful_gateway.settings import ResponseRetention

        retention = ResponseRetention()
        if "max_stored_response_bytes" not in retention.model_fields_set:
            retention = ResponseRetention(max_stored_response_bytes=_DEFAULT_MAX_BYTES)
        service = ResponseService(SQLite(None, [RESPONSES_SCHEMA]), retention)
        self._sweeping = asyncio.create_task(service.run(), name="responses")
        return service.store_for
