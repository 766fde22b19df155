"""Injects faults under steady traffic. `make chaos` runs the long profile."""

import itertools
import os
import time
from dataclasses import dataclass

import pytest

from tests.e2e.chaos.faults import REPLICAS, Faults, is_inside_private_cluster
from tests.e2e.chaos.traffic import Traffic
from tests.e2e.endpoints import Endpoint
from tests.e2e.mirror import REAL_MODEL, REAL_TWIN, TINY_MODEL, TINY_TWIN


@dataclass(frozen=True)
class Profile:
    models: tuple[str, str]
    tokens: int
    min_requests: int
    outage_s: float
    cpu: str
    """A replica's CPU limit, which slows the tiny model so that its streams last."""
    seconds: int


SHORT = Profile((TINY_MODEL, TINY_TWIN), 1000, min_requests=40, outage_s=5, cpu="400m", seconds=600)
LONG = Profile((REAL_MODEL, REAL_TWIN), 16, min_requests=1400, outage_s=30, cpu="1", seconds=1800)
STREAMS = 12
PROFILE = LONG if os.environ.get("WAKEFUL_CHAOS") == "long" else SHORT
FAULTS = [
    Faults.kill,
    Faults.freeze,
    Faults.evict,
    Faults.drop_packets,
    Faults.restart_operator,
    Faults.roll_model,
    Faults.cut_api_server,
]
if PROFILE is LONG:  # test_upgrade.py has the short version.
    FAULTS.append(Faults.upgrade_chart)


@pytest.mark.skipif(
    not is_inside_private_cluster(),
    reason="chaos sends signals and drops packets, which it does only in the private cluster",
)
@pytest.mark.reinstalls
@pytest.mark.timeout(PROFILE.seconds)
def test_no_stream_fails_or_has_a_gap_or_a_repeat(release, kubectl):
    endpoint = Endpoint.create(
        kubectl,
        model=PROFILE.models[0],
        dtype="float32",
        maxContext=2048,
        replicas=REPLICAS,
        resources={"requests": {"cpu": "50m"}, "limits": {"cpu": PROFILE.cpu}},
    )
    endpoint.reaches("Ready", readyReplicas=REPLICAS)
    faults = Faults(release, endpoint, list(PROFILE.models), PROFILE.outage_s)

    with release.kubectl.reaching("service/wakeful-gateway", 80) as url:
        traffic = Traffic(f"{url}/endpoints/{endpoint.model}", release.headers(), PROFILE.tokens)
        with traffic.flowing(STREAMS):
            for number, fault in enumerate(itertools.cycle(FAULTS)):
                if number >= len(FAULTS) and traffic.count >= PROFILE.min_requests:
                    break
                _inject(fault, faults, traffic)

    print(
        f"{dict(traffic.outcomes)}; resumed: {faults.resumed}; longest: {traffic.longest_s:.0f} s"
    )
    assert traffic.failures == []
    assert faults.resumed >= 3


def _inject(fault, faults, traffic):
    began = time.monotonic()
    fault(faults)
    traffic.await_more(STREAMS)
    print(f"{fault.__name__}: {time.monotonic() - began:.0f} s, {traffic.count} requests so far")
    assert traffic.failures == []
