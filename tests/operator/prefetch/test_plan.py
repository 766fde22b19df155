import copy
from dataclasses import replace

import pytest

from tests.operator.objects import backing_off, exit_with, pod, unschedulable
from tests.operator.simulator import NEW, OLD, QUICK, TYPO, Simulator
from wakeful_api.resource.status import FailureReason
from wakeful_operator.kube.changes import Apply
from wakeful_operator.prefetch.plan import ObservedPrefetch

RUNNING = {"ready": True, "state": {"running": {}}, "imageID": "sha256:1"}


class Prefetching(Simulator):
    """The test says how the DaemonSet's pods are doing."""

    daemon_set, prefetch_pods = None, ()

    def _observed(self, endpoint, spec_error):
        prefetch = ObservedPrefetch(list(filter(None, [self.daemon_set])), [*self.prefetch_pods])
        return replace(super()._observed(endpoint, spec_error), prefetch=prefetch)

    def _reconcile(self):
        preemptors = super()._reconcile()
        for change in self.plan.prefetch_changes:
            self.changes.append(change)
            self.daemon_set = copy.deepcopy(change.manifest) if isinstance(change, Apply) else None
        return preemptors

    @property
    def template(self):
        return self.daemon_set["spec"]["template"]

    def variable(self, name):
        variables = self.template["spec"]["containers"][0]["env"]
        return next(each["value"] for each in variables if each["name"] == name)

    def add(self, node, /, **status):
        manifest = pod(node, **{"node": node} | status)
        manifest["metadata"] |= copy.deepcopy(self.template["metadata"])
        field = {"key": "metadata.name", "operator": "In", "values": [node]}
        terms = {"nodeSelectorTerms": [{"matchFields": [field]}]}
        affinity = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        manifest["spec"]["affinity"] = {"nodeAffinity": affinity}
        self.prefetch_pods = [*self.prefetch_pods, manifest]
        return self.run(2)


@pytest.fixture
def cluster():
    return Prefetching(autoscaling=QUICK, prefetch={}).run(40).forget_history()


def test_the_status_says_where_the_weights_are_and_why_not(cluster):
    full = backing_off(exit_with(FailureReason.CACHE_FULL, "Make room."))
    cluster.add("ready", container=RUNNING).add("full", container=full).add("busy")
    cluster.add("crowded", **unschedulable("Too many pods"))
    cluster.daemon_set["status"] = {"desiredNumberScheduled": 5}
    status = cluster.run(1).status.prefetch
    assert (status.matching, status.ready, status.failed, status.nodes) == (5, 1, 2, ["ready"])
    assert [(each.node, each.reason) for each in status.failures] == [
        ("crowded", "PodRejected"),
        ("full", "CacheFull"),
    ]
    assert status.failures[1].message == "Make room."
    assert status.message.startswith("1 of 5 nodes have the weights and images. On 1 no pod")
    assert (cluster.status.phase, cluster.status.replicas) == ("Sleeping", 0)


def test_a_selector_that_matches_nothing_is_reported(cluster):
    cluster.daemon_set["status"] = {"desiredNumberScheduled": 0, "observedGeneration": 1}
    assert cluster.run(1).status.prefetch.message.startswith("No node matches.")


def test_a_wake_prefers_those_nodes_and_a_sleeping_endpoint_costs_nothing(cluster):
    template = cluster.add("other", container=RUNNING).template
    cluster.forget_history().run(30)
    assert (cluster.changes, len(cluster.statuses), cluster.plan.is_at_rest) == ([], 1, True)
    cluster.load = 1
    [replica] = cluster.run(10).pods
    [terms] = replica.template["spec"]["affinity"]["nodeAffinity"].values()
    preferred = [each["preference"]["matchFields"][0]["values"][0] for each in terms]
    assert (preferred, cluster.template) == (["node", "other"], template)
    cluster.forget_history().add("new", container=RUNNING)
    assert (cluster.pods, cluster.changes) == ([replica], [])


def test_it_follows_the_revision_that_serves_and_its_pin(cluster):
    cluster.add("a", container=RUNNING)
    assert cluster.variable("WAKEFUL_PINS") == f'{{"{OLD}@main": "c0ffee"}}'
    cluster.edit(model=TYPO).run(20)
    assert OLD in cluster.variable("WAKEFUL_SETTINGS")
    assert cluster.status.prefetch.nodes == ["a"]
    cluster.edit(model=NEW).run(20)
    assert NEW in cluster.variable("WAKEFUL_SETTINGS")
    assert NEW in cluster.variable("WAKEFUL_PINS")
    assert cluster.status.prefetch.nodes is None


def test_the_field_comes_and_goes_without_a_rollout(cluster):
    revision = cluster.status.serving_revision
    assert "affinity" in cluster.edit(prefetch={"nodeSelector": {"a": "b"}}).run(2).template["spec"]
    assert "affinity" not in cluster.edit(prefetch={}).run(2).template["spec"]
    assert cluster.edit(speculate="lots").run(2).daemon_set
    cluster.edit(speculate=None, prefetch=None).run(2)
    assert (cluster.daemon_set, cluster.status.prefetch) == (None, None)
    assert (cluster.status.latest_revision, cluster.started) == (revision, [])


def test_it_begins_while_a_first_replica_waits_and_ends_if_that_fails():
    assert Prefetching(gpus=1, prefetch={}).run(10).daemon_set
    failed = Prefetching(model=TYPO, prefetch={}).run(10)
    assert failed.daemon_set is None
    assert "until a replica can start" in failed.status.prefetch.message
