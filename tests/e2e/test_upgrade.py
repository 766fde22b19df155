"""Upgrades of the chart that reach the pods."""

from importlib.metadata import version

import pytest

from tests.e2e.chaos.traffic import Traffic
from tests.e2e.endpoints import Endpoint
from tests.e2e.kubectl import CommandFailed, eventually, run
from tests.e2e.pools import Pool
from tests.programs import ROOT, unavailable

ONE_AT_A_TIME = "--set=upgrade.concurrency=1"
# build-images.sh tags the last release's images with the current version.
RELEASED_RUNTIME = f"--set=images.runtime=wakeful-released-runtime,images.tag={version('wakeful')}"
RELEASED_CONTROL = "--set=images.control=wakeful-released-control"
STREAMS = 4


@pytest.fixture
def released_chart(tmp_path):
    try:
        run(ROOT / "tests/e2e/export-release.sh", tmp_path)
    except CommandFailed as error:
        unavailable(str(error))
    return tmp_path / "charts/wakeful"


def images(pods):
    """The image of each pod by the pod's UID, without its registry and tag."""
    names = {pod["metadata"]["uid"]: pod["spec"]["containers"][0]["image"] for pod in pods}
    return {uid: name.rpartition("/")[2].partition(":")[0] for uid, name in names.items()}


@pytest.mark.reinstalls(at_once=True)
def test_an_upgrade_from_the_last_release_loses_no_stream(released_chart, release, kubectl):
    release.install(RELEASED_CONTROL, RELEASED_RUNTIME, chart=released_chart)
    # The CPU limit makes the tiny model's streams last long enough to span a rollout.
    resources = {"requests": {"cpu": "50m"}, "limits": {"cpu": "300m"}}
    busy = Endpoint.create(kubectl, "busy", dtype="float32", replicas=1, resources=resources)
    pool = Pool(kubectl)
    idle = Endpoint.create(
        kubectl, "idle", standbyPool=pool.name, autoscaling={"idleTimeout": "1s"}
    )
    revision = busy.reaches("Ready")["servingRevision"]
    idle.falls_asleep()
    pool.reports("Full")
    old_replicas, old_standbys = images(busy.pods()), images(pool.pods())
    assert {*old_replicas.values(), *old_standbys.values()} == {"wakeful-released-runtime"}

    with release.kubectl.reaching("service/wakeful-gateway", 80) as url:
        key = release.secret("wakeful-keys", "admin-key")
        traffic = Traffic(f"{url}/endpoints/{busy.model}", key, tokens=500)
        with traffic.flowing(STREAMS), release.client() as client:
            # The runtime image stays at first, so that old pods serve the new gateway and operator.
            release.install(RELEASED_RUNTIME)
            control_pods = release.pods("gateway") + release.pods("operator")
            assert set(images(control_pods).values()) == {"wakeful-control"}
            idle.change(autoscaling={"idleTimeout": "1h"})
            assert idle.answer(client)
            assert images(idle.pods()) == old_standbys
            traffic.await_more(STREAMS)
            assert busy.status()["latestRevision"] == revision
            assert images(busy.pods()) == old_replicas

            kubectl("delete", "iep/idle", f"sbp/{pool.name}")
            release.install()
            eventually(lambda: busy.status()["latestRevision"] != revision)
            busy.rolls_out()
            eventually(lambda: set(images(busy.pods()).values()) == {"wakeful-runtime"})
            traffic.await_more(STREAMS)
    assert traffic.failures == []


@pytest.mark.reinstalls
def test_sleepers_take_an_upgrade_in_turn_and_a_failure_halts_it(release, kubectl, client):
    quick = {"autoscaling": {"idleTimeout": "1s"}}
    sleepers = [Endpoint.create(kubectl, name, **quick) for name in ("a", "b", "c")]
    for each in sleepers:
        each.falls_asleep()
    old = {each.status()["servingRevision"] for each in sleepers}

    def statuses():
        return [each["status"] for each in kubectl.get("iep")]

    def has_halted():
        assert sorted(each.get("upgrade", "") for each in statuses()) == ["Failed", *["Halted"] * 2]
        return sorted(sleepers, key=lambda each: each.status()["upgrade"])

    release.install(ONE_AT_A_TIME, "--set=images.runtime=absent,images.pullPolicy=Never")
    failed, halted, _ = eventually(has_halted)
    assert "absent:" in failed.reports("Progressing", "ImagePullFailed")["message"]
    release.restart("operator")
    assert halted.answer(client)
    assert has_halted()[0] is failed
    assert len(kubectl.get("deployments")) == 3 + 1

    def has_ended():
        now = statuses()
        proving.append(sum(each.get("upgrade") == "Proving" for each in now))
        return not old & {each["servingRevision"] for each in now}

    proving = []
    release.install(ONE_AT_A_TIME, "--set=runtime.drainTimeout=4m")
    eventually(has_ended)
    assert max(proving) <= 1
    for each in sleepers:
        each.falls_asleep()
