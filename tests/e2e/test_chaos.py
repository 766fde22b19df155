"""Under steady traffic, everything that can break does. `make chaos` runs the long form."""

import itertools
import os
import time
from dataclasses import dataclass

import pytest

from tests.e2e.chaos.faults import REPLICAS, Faults, is_inside_private_cluster
from tests.e2e.chaos.traffic import Traffic
from tests.e2e.endpoints import Endpoint
from tests.e2e.mirror import REAL_MODEL, REAL_TWIN, TINY_MODEL, TINY_TWIN
from tests.programs import unavailable


@dataclass(frozen=True)
class Form:
    models: tuple[str, str]
    tokens: int
    least_requests: int
    outage_s: float
    cpu: str
    """Of a replica. The tiny model is held back, so that its streams last."""
    seconds: int


SHORT = Form((TINY_MODEL, TINY_TWIN), 1000, least_requests=40, outage_s=5, cpu="400m", seconds=600)
LONG = Form((REAL_MODEL, REAL_TWIN), 16, least_requests=1400, outage_s=30, cpu="1", seconds=1800)
STREAMS = 12
FORM = LONG if os.environ.get("WAKEFUL_CHAOS") == "long" else SHORT
FAULTS = [
    Faults.kill,
    Faults.freeze,
    Faults.evict,
    Faults.drop_packets,
    Faults.restart_operator,
    Faults.roll_model,
    Faults.cut_api_server,
    Faults.upgrade_chart,
]


@pytest.mark.reinstalls
@pytest.mark.timeout(FORM.seconds)
def test_no_stream_fails_or_has_a_gap_or_a_repeat(release, kubectl):
    if not is_inside_private_cluster():
        unavailable("chaos sends signals and drops packets, which it does in the private cluster")
    endpoint = Endpoint.create(
        kubectl,
        model=FORM.models[0],
        dtype="float32",
        maxContext=2048,
        replicas=REPLICAS,
        resources={"requests": {"cpu": "50m"}, "limits": {"cpu": FORM.cpu}},
    )
    endpoint.reaches("Ready", readyReplicas=REPLICAS)
    faults = Faults(release, endpoint, list(FORM.models), FORM.outage_s)

    with release.kubectl.reaching("service/wakeful-gateway", 80) as url:
        key = release.secret("wakeful-keys", "admin-key")
        traffic = Traffic(f"{url}/endpoints/{endpoint.model}", key, FORM.tokens)
        with traffic.flowing(STREAMS):
            for number, fault in enumerate(itertools.cycle(FAULTS)):
                if number >= len(FAULTS) and traffic.count >= FORM.least_requests:
                    break
                _suffer(fault, faults, traffic)

    print(
        f"{dict(traffic.verdicts)}; resumed: {faults.resumed}; longest: {traffic.longest_s:.0f} s"
    )
    assert traffic.failures == []
    assert faults.resumed >= 3


def _suffer(fault, faults, traffic):
    began = time.monotonic()
    fault(faults)
    traffic.await_more(STREAMS)
    print(f"{fault.__name__}: {time.monotonic() - began:.0f} s, {traffic.count} requests so far")
    assert traffic.failures == []
