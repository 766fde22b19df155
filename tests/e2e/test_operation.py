"""Drift, restarts, rollouts, scaling and routing of a running endpoint."""

import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.e2e.endpoints import Endpoint, route
from tests.e2e.kubectl import eventually
from tests.e2e.mirror import TINY_ADAPTER

# Enough for a stream of the tiny model to last some seconds.
LONG = 8000


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def test_drift_is_repaired(kubectl, client):
    endpoint = Endpoint.create(kubectl)
    endpoint.reaches("Ready")
    [original] = endpoint.deployments()
    target = f"deployment/{original['metadata']['name']}"

    def is_as_it_was():
        spec = kubectl.get(target)["spec"]
        assert spec["template"]["spec"]["containers"] == wanted["containers"]
        return spec["replicas"] == 1 and "nodeSelector" not in spec["template"]["spec"]

    wanted = original["spec"]["template"]["spec"]
    elsewhere = '{"spec": {"template": {"spec": {"nodeSelector": {"no": "where"}}}}}'
    for tampering in (
        ["scale", target, "--replicas=3"],
        ["set", "env", target, "EXTRA=1"],
        ["patch", target, "--patch", elsewhere],
        ["delete", target],
    ):
        kubectl(*tampering)
        eventually(is_as_it_was)
    kubectl("delete", "configmaps", "--selector=wakeful.dev/endpoint")
    [pins] = eventually(lambda: kubectl.get("configmaps", "--selector=wakeful.dev/endpoint"))

    assert endpoint.status()["model"]["commit"] in pins["data"]["pins.json"]
    assert endpoint.answer(client)

    kubectl("delete", "iep/tiny")
    children = ("deployments,pods,configmaps", "--selector=wakeful.dev/endpoint")
    eventually(lambda: not kubectl.get(*children))


def test_restarts_of_operator_and_gateway_lose_nothing(release, kubectl):
    awake = Endpoint.create(kubectl, "awake")
    asleep = Endpoint.create(kubectl, "asleep", autoscaling={"idleTimeout": "1s"})
    awake.reaches("Ready")
    asleep.falls_asleep()
    pods, version = uids(awake.pods()), kubectl.get("iep/asleep")["metadata"]["resourceVersion"]

    with release.client() as client, awake.under_traffic(client):
        release.restart("operator")
    release.restart("gateway")

    assert uids(awake.pods()) == pods
    assert kubectl.get("iep/asleep")["metadata"]["resourceVersion"] == version
    with release.client() as client:
        assert asleep.answer(client)
    awake.change(autoscaling={"idleTimeout": "1s"})
    awake.falls_asleep()


def test_a_change_rolls_out_under_traffic_and_a_bad_one_leaves_the_old_serving(kubectl, client):
    endpoint = Endpoint.create(kubectl)
    first = endpoint.reaches("Ready")
    pods = uids(endpoint.pods())

    with endpoint.under_traffic(client):
        endpoint.change(autoscaling={"targetConcurrency": 3, "maxReplicas": 2})
        endpoint.reaches("Ready", latestRevision=first["latestRevision"])

        endpoint.change(quantize="awq")
        endpoint.reaches("Degraded", servingRevision=first["servingRevision"])
        endpoint.reports("Progressing", "UnsupportedQuantization")
        assert pods < uids(endpoint.pods())

        endpoint.change(quantize="int8")
        assert endpoint.rolls_out()["model"]["quantization"] == "int8"
        eventually(lambda: not pods & uids(endpoint.pods()))


def test_a_stream_outlasts_the_deletion_of_its_pod(kubectl, client):
    endpoint = Endpoint.create(kubectl)
    endpoint.reaches("Ready")
    [pod] = endpoint.pods()
    target = f"pod/{pod['metadata']['name']}"
    stream = endpoint.complete(client, LONG, stream=True, stream_options={"include_usage": True})
    next(stream)

    kubectl("delete", target, "--wait=false")

    assert list(stream)[-1].usage.completion_tokens == LONG
    assert endpoint.answer(client)


def test_a_burst_at_zero_gets_its_replicas_in_one_step(kubectl, client):
    autoscaling = {"idleTimeout": "1s", "targetConcurrency": 4, "maxReplicas": 3}
    endpoint = Endpoint.create(kubectl, autoscaling=autoscaling)
    endpoint.falls_asleep()

    with ThreadPoolExecutor(24) as pool:
        answers = list(pool.map(lambda _: endpoint.answer(client), range(24)))

    assert len(set(answers)) == 1
    assert len(kubectl.get("events", "--field-selector=reason=Scheduled")) == 1 + 3
    endpoint.falls_asleep()


def test_the_scale_subresource_serves_kubectl_and_an_hpa_and_a_rollout_keeps_the_count(
    kubectl, client
):
    endpoint = Endpoint.create(kubectl)
    kubectl("scale", "iep/tiny", "--replicas=2")
    endpoint.reaches("Ready", readyReplicas=2)
    scale = kubectl.get("iep/tiny", "--subresource=scale")["status"]
    assert len(kubectl.get("pods", "--selector", scale["selector"])) == scale["replicas"] == 2

    # With no metrics to go by, an HPA still holds its target to its minimum.
    kubectl("autoscale", "iep/tiny", "--min=3", "--max=4")
    endpoint.reaches("Ready", readyReplicas=3)
    with endpoint.history() as statuses, endpoint.under_traffic(client):
        endpoint.change(maxContext=256)
        endpoint.rolls_out()
    assert min(status["readyReplicas"] for status in statuses) == 3
    assert any(status.get("retiringRevisions") for status in statuses)
    kubectl("delete", "hpa/tiny")

    kubectl("scale", "iep/tiny", "--replicas=0")
    endpoint.falls_asleep()
    with pytest.raises(openai.InternalServerError, match="paused"):
        endpoint.answer(client)

    endpoint.change(replicas=None)
    endpoint.reports("Ready", "Sleeping")
    assert endpoint.answer(client)


def test_routes_aliases_and_adapters_go_through_the_gateway_which_cannot_be_bypassed(
    release, kubectl, client
):
    alias = f"gpt-3.5-{kubectl.namespace}"
    routes = [route("tiny", 50), route("absent", 50)]
    front = Endpoint.create(kubectl, "front", model=None, routes=routes, aliases=[alias])
    front.reaches("Failed")
    endpoint = Endpoint.create(kubectl)
    revision = endpoint.reaches("Ready")["servingRevision"]
    endpoint.change(adapters=[{"name": "odd", "model": TINY_ADAPTER}])
    kubectl("wait", "--for=condition=Adapters", "--timeout=60s", "iep/tiny")
    status = endpoint.reaches("Ready")
    assert f"{TINY_ADAPTER}@main" in status["adapters"][0]["serving"]["pins"]
    assert (status["latestRevision"], len(endpoint.deployments())) == (revision, 1)
    states = [each["state"] for each in front.reaches("Degraded")["routes"]]
    assert (states, front.deployments()) == (["Available", "Missing"], [])

    plain = endpoint.answer(client)
    front.model = alias
    assert {front.answer(client) for _ in range(8)} == {plain}
    front.model += ":odd"
    assert front.answer(client) != plain

    with release.client(key="wrong") as stranger, pytest.raises(openai.AuthenticationError):
        endpoint.answer(stranger)
    pod = f"pod/{endpoint.pods()[0]['metadata']['name']}"
    with kubectl.reaching(pod, 8000) as url, pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{url}/wakeful/v1/generate", b'{"prompt": "Once"}', timeout=10)
