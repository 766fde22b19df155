import pytest

from tests.gateway.harness import endpoint, rig  # noqa: F401


@pytest.fixture
async def gateway(rig):  # noqa: F811
    """Started, and knowing one endpoint, `chat`, which has no replica."""
    rig.cache.put(endpoint())
    await rig.start()
    return rig
