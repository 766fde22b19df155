"""Several simulated endpoints on a few nodes, with the real `plan` and the real `Line`."""

from dataclasses import replace

from tests.operator.objects import GPU, Clock, over_quota
from tests.operator.simulator import LOAD_S, Simulator
from wakeful_api.contract.demand import DemandReport, EndpointDemand
from wakeful_api.resource.names import EndpointKey
from wakeful_operator.autoscaling.demand import DemandTracker
from wakeful_operator.preemption.preemptor import Line
from wakeful_operator.preemption.sites import Node
from wakeful_operator.resources.requests import ResourceList
from wakeful_operator.settings import Gpu, GpuSharing, Installation

MIN_IDLE_S, MIN_AWAKE_S = 4, 8


def node(name, gpus, **labels):
    return Node(name, ResourceList(gpus, 64_000, 2**40), labels)


class Member(Simulator):
    """A call waits for a replica, and then takes it a second. `load` is work that never ends."""

    def __init__(self, fleet, name, namespace, spec):
        self.fleet = fleet
        super().__init__(name=name, **spec)
        self.manifest["metadata"]["namespace"] = namespace
        self.key = EndpointKey(namespace, name)
        self.clock, self.installation = fleet.clock, fleet.installation
        self._uids = (f"{name}-{uid}" for uid in self._uids)
        self.calls, self.waits, self.jobs, self.nodes = [], [], 0, {}

    def restart_operator(self):
        super().restart_operator()
        self._ledger, self._inputs = self.fleet.ledger, None

    def call(self):
        self.calls.append(self.clock.now)
        return self

    @property
    def message(self):
        return self.status.condition("Progressing").message

    @property
    def places(self):
        return sorted(self.nodes[each.uid] for each in self.pods if each.placed_at)

    @property
    def can_answer(self):
        ready_before = self.clock.now - LOAD_S
        return any(
            not each.gone_at and 0 < (each.placed_at or 0) <= ready_before for each in self.pods
        )

    def demand(self):
        held = len(self.calls) + self.load
        if self.can_answer:
            self.waits += [self.clock.now - at for at in self.calls]
            self.calls = []
        if held or self.jobs:
            return EndpointDemand(**self.key._asdict(), held=held, jobs=self.jobs)
        return None

    def step(self):
        """Plans are what a run costs, so one that would only repeat the last is left out."""
        pods = [(each.uid, each.gone_at, each.placed_at) for each in self.pods]
        inputs = pods, self.fleet.line.share(self.key), len(self.calls), self.load
        has_clock = self.places or self.manifest.get("status", {}).get("retries")
        if inputs != self._inputs or has_clock or self.fleet.quotas:
            self._inputs = inputs
            self._reconcile()
            for waiter in self.fleet.line.note(self.key, self.plan.stake):
                self.fleet.yields.append((self.key.name, waiter.name))
            self._replicate()

    def _observed(self, endpoint, invalidity):
        observed, share = super()._observed(endpoint, invalidity), self.fleet.line.share(self.key)
        replicas = [replace(r, is_yielding=r.pod.uid in share.yielding) for r in observed.replicas]
        return replace(observed, replicas=replicas, share=share)

    def _observe(self, each):
        each.lacks = GPU
        replica = super()._observe(each)
        replica.manifest["spec"] = each.template["spec"] | {"nodeName": self.nodes.get(each.uid)}
        return replica

    def _admit(self, deployment, created):
        quota = self.fleet.quotas.get(self.key.namespace)
        neighbours = [m for m in self.fleet.members if m.key.namespace == self.key.namespace]
        used = sum(each.gpus for member in neighbours for each in member.pods)
        if quota is not None and used + created.gpus > quota:
            deployment["status"] = {"conditions": [over_quota(created.gpus, used, quota)]}
            return False
        self.fleet.pending.append((self, created))
        return True


class Fleet:
    """Its scheduler is as unfair as can be: the newest pod is placed first."""

    def __init__(self, *nodes, may_read_nodes=True, scope="cluster"):
        self.clock, self.nodes, self.may_read_nodes = Clock(), nodes, may_read_nodes
        sharing = GpuSharing(scope=scope, min_idle=MIN_IDLE_S, min_awake=MIN_AWAKE_S)
        self.installation = Installation(gpu=Gpu(sharing=sharing))
        self.members, self.pending, self.yields, self.quotas = [], [], [], {}
        self.unreachable = set()
        """(endpoint, node) pairs that a volume rules out, which the operator cannot see."""
        self.is_gateway_silent = False
        self.restart_operator()

    def add(self, name, *, namespace="team", gpus=1, **spec):
        self.members.append(Member(self, name, namespace, {"gpus": gpus, **spec}))
        return self.members[-1]

    def started(self, name, **spec):
        member = self.add(name, **spec)
        self.until(lambda: member.statuses and member.status.phase == "Ready")
        return member

    def restart_operator(self):
        self.ledger = DemandTracker(lambda _: None, self.clock)
        self.ledger.expect("gateway")
        self.line = Line(self.installation.gpu.sharing, lambda _: None, self.clock)
        for member in self.members:
            member.restart_operator()

    def until(self, condition, within_s=120):
        for _ in range(within_s):
            if condition():
                return
            self.run(1)
        raise AssertionError({each.key.name: each.message for each in self.members[:12]})

    def run(self, seconds):
        for _ in range(seconds):
            self.clock.now += 1
            report = DemandReport(endpoints=list(filter(None, (m.demand() for m in self.members))))
            if not self.is_gateway_silent:
                self.ledger.record("gateway", report)
            for member in self.members:
                member.step()
            self._schedule()
            known = {each.name: each if self.may_read_nodes else None for each in self.nodes}
            self.line.settle({name: known[name] for name in self.line.promising_nodes()})

    def _schedule(self):
        free = {each.name: each.room.gpus for each in self.nodes}
        for member in self.members:
            for pod in filter(lambda each: each.placed_at, member.pods):
                free[member.nodes[pod.uid]] -= pod.gpus
        self.pending = [(m, pod) for m, pod in self.pending if not (pod.placed_at or pod.gone_at)]
        for member, pod in self.pending[::-1]:
            selector = pod.template["spec"].get("nodeSelector", {})
            for each in self.nodes:
                is_allowed = (member.key.name, each.name) not in self.unreachable
                if (
                    is_allowed
                    and selector.items() <= each.labels.items()
                    and free[each.name] >= pod.gpus
                ):
                    pod.placed_at, member.nodes[pod.uid] = self.clock.now, each.name
                    free[each.name] -= pod.gpus
                    break
