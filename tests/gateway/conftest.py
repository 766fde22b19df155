import pytest

from tests.gateway.harness import endpoint, rig  # noqa: F401
from tests.postgresql import Server


@pytest.fixture
async def gateway(rig):  # noqa: F811
    """Started, and knowing one endpoint, `chat`, which has no replica."""
    rig.cache.put(endpoint())
    await rig.start()
    return rig


@pytest.fixture(scope="session")
def postgresql():
    with Server("fsync=off") as server:
        yield server


@pytest.fixture
async def url(request, tmp_path):
    if getattr(request, "param", "sqlite") == "sqlite":
        return f"sqlite:///{tmp_path}/jobs.db"
    return await request.getfixturevalue("postgresql").new_database()
