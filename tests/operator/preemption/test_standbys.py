import pytest

from tests.operator.objects import GPU, KEY, Clock, endpoint, pod, unschedulable
from tests.operator.preemption.pods import pending, replica, waiting
from tests.operator.standby.simulator import POOL, pool_manifest, standby_manifest
from wakeful_api.resource.names import REVISION_LABEL
from wakeful_operator.controller.observed import Observed
from wakeful_operator.controller.plan import PlanState, plan
from wakeful_operator.preemption.model import SCHEDULER_TIMEOUT_S, EndpointInfo
from wakeful_operator.preemption.preemptor import Preemptor
from wakeful_operator.resources.revision import Revision
from wakeful_operator.settings import Gpu, GpuSharing, Installation
from wakeful_operator.standby.pod import StandbyPod
from wakeful_operator.standby.template import ResolvedPool
from wakeful_operator.workload.registry import build_workload
from wakeful_operator.workload.replica import Replica

OTHER = KEY._replace(namespace="other")
PODS = {
    gpus: ResolvedPool.of(
        pool_manifest(gpus=gpus, pod={"nodeSelector": {"zone": "a"}}), Installation(), "key"
    ).template.pod
    for gpus in (0, 1)
}


def standbys(*uids, gpus=1):
    """The first letter of each is its node."""
    return [StandbyPod(standby_manifest(PODS[gpus], uid, node=uid[0])) for uid in uids]


class Contest:
    """A pool and a pending pod, on nodes that may not be read."""

    def __init__(self, owner=KEY, **fields):
        self.clock = Clock()
        self.preemptor = Preemptor(Gpu(), lambda _: None, self.clock)
        self.preemptor.update_endpoint(owner, waiting(pending(owner, **fields)))

    def victims(self, standbys, after_s):
        self.clock.now = Clock().now + after_s
        self.preemptor.update_pool(POOL, standbys)
        self.preemptor.run_round(dict.fromkeys(self.preemptor.nodes_to_read()))
        return self.preemptor.victims(POOL)

    def add_neighbour(self, node, *, gpus=1, is_draining=False):
        pods = (replica("neighbour", OTHER, node=node, gpus=gpus, grace_ends_at=1e9 * is_draining),)
        self.preemptor.update_endpoint(OTHER, EndpointInfo(OTHER, pods=pods))

    @property
    def holds_back_gpu_standbys(self):
        return self.preemptor.holds_back(PODS[1])


LACKS_CPU = {"gpus": 0, "lacks_gpus": False, "lacks_other_resources": True, "is_refused": False}
OVER_QUOTA = {"is_over_quota": True, "quota_shortfall": 1}
CASES = {
    "one GPU is enough": ({}, standbys("a1", "a2"), {"a1"}),
    "several come from one node": ({"gpus": 2}, standbys("a1", "b1", "b2", "b3"), {"b1", "b2"}),
    "a standby with no GPU is in nobody's way": ({}, standbys("a1", gpus=0), set()),
    "unless it is CPU that is short": (LACKS_CPU, standbys("a1", "a2", gpus=0), {"a1", "a2"}),
    "another namespace shares the nodes": ({"owner": OTHER}, standbys("a1"), {"a1"}),
    "but not the quota": ({"owner": OTHER, **OVER_QUOTA}, standbys("a1"), set()),
    "a quota spans nodes": (
        OVER_QUOTA | {"gpus": 2, "quota_shortfall": 2},
        standbys("a1", "b1"),
        {"a1", "b1"},
    ),
    "nodes where it cannot go": ({"spec": {"nodeSelector": {"zone": "b"}}}, standbys("a1"), set()),
}
# Standbys are preempted by a nomination or by an attempt, and the outcome should be the same.
SPECS = {"nominated": {"spec": PODS[1]["spec"]}, "attempted": {"may_preempt_idle": False}}
either_way = pytest.mark.parametrize("way", SPECS.values(), ids=SPECS)


@either_way
@pytest.mark.parametrize(("fields", "pool", "victims"), CASES.values(), ids=CASES)
def test_only_standbys_that_are_in_the_way_go(fields, pool, victims, way):
    contest = Contest(**way | fields)
    assert contest.victims(pool, 0) == contest.victims(pool, 1) == victims
    assert contest.preemptor.holds_back(pool[0].manifest) == bool(victims)


@either_way
def test_two_replicas_get_a_standby_each(way):
    contest = Contest(**way)
    contest.preemptor.update_endpoint(OTHER, waiting(pending(OTHER, **way)))
    assert contest.victims(standbys("a1", "a2", "a3"), 0) == {"a1", "a2"}


@either_way
@pytest.mark.parametrize("gpus", [1, 8], ids=["kept away by a volume", "too large"])
def test_a_pod_that_is_never_scheduled_costs_three_nodes_their_standbys(gpus, way):
    contest, pool, gone = Contest(gpus=gpus, **way), standbys(*"abcdef"), set()
    for now in range(0, 600, 5):
        gone |= contest.victims([each for each in pool if each.pod.uid not in gone], now)
    assert len(gone) == 3
    assert not contest.holds_back_gpu_standbys

    contest.add_neighbour("f", gpus=6, is_draining=True)
    assert contest.victims(standbys("d", "e", "f"), 600) == {"f"}


def test_the_other_nodes_have_their_turn_later():
    contest, pool, gone = Contest(gpus=8), standbys(*"abcdef"), {}
    for now in range(0, 1200, 5):
        present = [each for each in pool if now - gone.get(each.pod.uid, -100) >= 100]
        gone |= dict.fromkeys(contest.victims(present, now), now)
    assert gone.keys() == set("abcdef")


NO_GPU = f"Insufficient {GPU}"
TAINTED = "node(s) had untolerated taint {example.com/spot: true}"
# What the scheduler says of three nodes, and whether a standby that has no GPU is in the way.
SHORTAGES = {
    "every GPU is taken": (f"3 {NO_GPU}", False),
    "and one node is full besides": (f"1 Insufficient cpu, 3 {NO_GPU}", False),
    "and another is out of bounds": (f"1 Insufficient cpu, 1 {TAINTED}, 2 {NO_GPU}", False),
    "a node with a free GPU lacks CPU": (f"1 Insufficient cpu, 2 {NO_GPU}", True),
    "or a slot for a pod": (f"1 {NO_GPU}, 1 Too many pods, 1 {TAINTED}", True),
}


@pytest.mark.parametrize("scope", ["cluster", "none"])
@pytest.mark.parametrize(("causes", "is_victim"), SHORTAGES.values(), ids=SHORTAGES)
def test_a_standby_without_gpus_is_preempted_on_a_node_whose_gpu_is_free(causes, is_victim, scope):
    source, installation = endpoint(gpus=1), Installation(gpu=Gpu(sharing=GpuSharing(scope=scope)))
    revision = Revision.of(source, installation)
    manifest = pod(**unschedulable(""))
    manifest["metadata"]["labels"][REVISION_LABEL] = revision.id
    manifest["status"]["conditions"][0]["message"] = f"0/3 nodes are available: {causes}."
    observed = Observed(0, [build_workload(source, revision, 1)], replicas=[Replica(manifest)])

    contest = Contest()
    contest.preemptor.update_endpoint(KEY, None)
    contest.preemptor.update_endpoint(KEY, plan(source, observed, installation, PlanState()).info)
    assert bool(contest.victims(standbys("a1", gpus=0), 0)) == is_victim


def test_a_node_that_was_of_no_use_is_tried_again_when_a_replica_leaves_it():
    contest = Contest(gpus=2)
    contest.add_neighbour("a")
    assert contest.victims(standbys("a1"), 0) == {"a1"}
    contest.victims([], SCHEDULER_TIMEOUT_S)
    assert contest.victims(standbys("a2"), 100) == set()
    contest.add_neighbour("a", is_draining=True)
    assert contest.victims(standbys("a2"), 101) == {"a2"}


def test_no_standby_is_pending_while_a_gpu_passes_to_a_replica_that_has_waited_long():
    contest = Contest()
    contest.add_neighbour("a")
    for now in 0, 100:
        contest.victims([], now)
    assert not contest.holds_back_gpu_standbys
    contest.add_neighbour("a", is_draining=True)
    contest.victims([], 100)
    assert contest.holds_back_gpu_standbys
    contest.preemptor.update_endpoint(KEY, None)
    assert contest.preemptor.is_round_due.is_set()
    contest.victims([], 101)
    assert not contest.holds_back_gpu_standbys
