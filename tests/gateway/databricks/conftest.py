import asyncio
import json
from contextlib import AsyncExitStack

import aiohttp
import pytest

from tests.gateway.databricks.harness import KEYS, Workspace
from wakeful_api.contract.signing import Signer
from wakeful_api.resource.names import KIND
from wakeful_gateway.cache import EndpointCache
from wakeful_gateway.server import serving
from wakeful_gateway.settings import GatewaySettings


@pytest.fixture
async def workspace(tmp_path):
    (keys := tmp_path / "keys.yaml").write_text(json.dumps(KEYS))
    settings = GatewaySettings(
        host="127.0.0.1", port=0, internal_port=0, pod_uid="g", keys_file=keys, drain_seconds=0
    )
    started, stop = asyncio.Future(), asyncio.Event()

    async def run():
        async with AsyncExitStack() as stack:
            workspace = Workspace(
                tmp_path, await stack.enter_async_context(aiohttp.ClientSession())
            )
            for writer in workspace.writers:
                workspace.cluster.watch(cache := EndpointCache(), KIND)
                server = serving(settings, cache, Signer.generate(), management=writer.management)
                gateway = await stack.enter_async_context(server)
                workspace.urls.append(f"http://127.0.0.1:{gateway.port}")
            started.set_result(workspace)
            await stop.wait()

    # A task group must end in the task that it began in, and a fixture's two halves have their own.
    running = asyncio.create_task(run())
    await asyncio.wait([started, running], return_when=asyncio.FIRST_COMPLETED)
    yield started.result() if started.done() else running.result()
    running.cancel()
    await asyncio.wait([running])
    assert running.cancelled()
