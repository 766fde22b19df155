"""A Kubernetes client that is connected to a test's own handler."""

import asyncio
from contextlib import asynccontextmanager

from aiohttp.test_utils import RawTestServer
from kubernetes.aio import client

from wakeful_api.kube import Kube


@asynccontextmanager
async def connected(handle):
    async with asyncio.timeout(10), RawTestServer(handle) as server:
        configuration = client.Configuration(host=f"http://127.0.0.1:{server.port}")
        configuration.proxy = None
        async with client.ApiClient(configuration) as api_client:
            yield Kube(api_client)
