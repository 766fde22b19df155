"""The real servers have each released route and metric, and a pod answers as the release's did."""

import pytest

from tests.compat.compare import breaks
from tests.compat.releases import RELEASES, load
from tests.compat.servers import describe_servers, stable_fields

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def servers(request, tmp_path_factory):
    """Each server's name, with its released description and its current one."""
    recorded, folder = load(request.param, "servers"), tmp_path_factory.mktemp("servers")
    current = describe_servers(request.param / "model", folder, recorded["pod requests"])
    return {name: (released, current[name]) for name, released in recorded["servers"].items()}


def test_each_route_answers_as_it_did_or_succeeds(servers):
    for name, (released, current) in servers.items():
        failing = {
            route: status
            for route, status in released["routes"].items()
            if current["routes"].get(route) != 200
        }
        assert list(breaks(failing, current["routes"], name)) == []


def test_each_metric_has_its_type_and_labels(servers):
    for name, (released, current) in servers.items():
        assert list(breaks(released.get("metrics", {}), current.get("metrics", {}), name)) == []


def test_a_pod_gives_a_released_gateway_the_same_events(servers):
    """That includes its fingerprint and its seeded draws, on which a resumed stream depends."""
    released, current = (
        {name: dict(enumerate(map(stable_fields, lines))) for name, lines in pod["lines"].items()}
        for pod in servers["pod"]
    )
    assert list(breaks(released, current)) == []
