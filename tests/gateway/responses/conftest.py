from contextlib import AsyncExitStack

import pytest

from tests.gateway.jobs.harness import JobRig


@pytest.fixture
async def rig(url):
    """Its model `chat` has one replica, `rig.replica`."""
    async with AsyncExitStack() as stack:
        rig = JobRig(stack, url)
        rig.replica = await rig.model()
        yield rig
        for gateway in rig.gateways:
            await gateway.close()


@pytest.fixture
async def gateway(rig):
    return await rig.gateway(store_responses=True)


@pytest.fixture
async def sdk(gateway):
    return await gateway.sdk()
