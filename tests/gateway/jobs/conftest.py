from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from tests.gateway.jobs.harness import JobRig
from wakeful_gateway.jobs.api import handlers
from wakeful_gateway.jobs.worker import service


@pytest.fixture
async def rig(url, monkeypatch):
    """It knows the handler `work` and the model `chat`. Neither has a replica yet."""
    monkeypatch.setattr(service, "_MAINTENANCE_INTERVAL_S", 0.05)
    monkeypatch.setattr(handlers, "STREAM_WAIT_S", 0.2)
    monkeypatch.setenv("WAKEFUL_URL_ALLOW_LIST", "127.0.0.1")
    async with AsyncExitStack() as stack:
        yield (rig := JobRig(stack, url))
        for gateway in rig.gateways:
            await gateway.close()


@pytest.fixture
async def gateway(rig):
    return await rig.gateway()


class Receiver:
    def __init__(self):
        self.calls, self.replies = [], []

    async def answer(self, request):
        assert request.content_type == "application/json"
        self.calls.append(await request.json())
        return web.Response(**self.replies.pop(0) if self.replies else {})


@pytest.fixture
async def receiver():
    receiver, app = Receiver(), web.Application()
    app.add_routes([web.post("/hook", receiver.answer)])
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    receiver.url = f"http://127.0.0.1:{runner.addresses[0][1]}/hook"
    yield receiver
    await runner.cleanup()
