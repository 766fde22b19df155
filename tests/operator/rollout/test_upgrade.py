"""A chart upgrade, over several endpoints that share one limiter."""

from collections import Counter

import pytest

from tests.operator.simulator import NEW, asleep, awake
from wakeful_api.resource.status import UpgradeState
from wakeful_operator.controller import plan
from wakeful_operator.rollout.upgrade import UpgradeLimiter
from wakeful_operator.settings import Images, Installation, Upgrade

NEWER = Installation(images=Images(runtime="runtime:2"))


class Fleet:
    """Like the controller, it looks at a resting endpoint only when that is marked."""

    def __init__(self, count=7):
        self.members = [asleep(name=f"chat-{n}", model=f"org/{n}") for n in range(count)]
        self.most_pods = 0

    def upgrade(self, installation=NEWER, **settings):
        """Or a mere restart of the operator."""
        self.marked = {each.key for each in self.members}
        upgrade_limiter = UpgradeLimiter(Upgrade(**{"concurrency": 2, **settings}), self.marked.add)
        for each in self.members:
            each.restart_operator()
            each.installation, each.upgrade_limiter = installation, upgrade_limiter
            upgrade_limiter.update(each.key, each.status.upgrade)
        return self

    def run(self, seconds):
        for _ in range(seconds):
            for each in self.members:
                is_due = each.plan.retry_at or not each.plan.is_at_rest or each.load or each.pods
                if each.key in self.marked or is_due:
                    self.marked.discard(each.key)
                    each.run(1)
            self.most_pods = max(self.most_pods, sum(len(each.running) for each in self.members))
        return self

    @property
    def states(self):
        return Counter(each.status.upgrade for each in self.members)

    @property
    def upgraded(self):
        return sum("Proved" in each.events for each in self.members)


def halted():
    fleet = Fleet()
    fleet.members[0].missing_models.add("org/0")
    return fleet.upgrade().run(40)


def test_sleeping_endpoints_upgrade_a_few_at_a_time_and_go_back_to_sleep():
    fleet = Fleet().upgrade().run(1)
    assert fleet.states == {"Proving": 2, "Queued": 5}
    assert fleet.members[-1].reason("Progressing") == "UpgradeQueued"
    assert (fleet.run(40).upgraded, fleet.states) == (7, {None: 7})
    assert fleet.most_pods <= 4  # two that prove, and two that are about to stop
    assert all(each.status.phase == "Sleeping" and not each.pods for each in fleet.members)


def test_a_restart_in_mid_upgrade_starts_no_more():
    fleet = Fleet()
    fleet.upgrade().run(2).members.reverse()
    assert fleet.upgrade().run(1).states == {"Proving": 2, "Queued": 5}
    assert [len(each.started) for each in fleet.run(40).members] == [1] * 7


def test_a_failure_halts_the_rest_through_retries_and_restarts():
    fleet = halted()
    assert (fleet.upgraded, fleet.states) == (1, {"Failed": 1, None: 1, "Halted": 5})
    failed, *_, last = fleet.members
    assert (failed.status.phase, failed.reason("Progressing")) == ("Degraded", "ModelNotFound")
    assert (last.status.phase, last.reason("Progressing")) == ("Sleeping", "UpgradeHalted")
    assert "chat-0" not in last.status.condition("Progressing").message

    last.forget_history()
    fleet.members.reverse()
    assert (fleet.upgrade().run(200).upgraded, len(last.statuses), last.changes) == (1, 1, [])


def test_a_halted_endpoint_still_wakes_and_takes_its_users_changes():
    fleet = halted()
    *_, called, edited = fleet.members
    called.load = 1
    fleet.marked.add(edited.edit(model=NEW).key)
    fleet.run(10)
    assert (called.status.phase, called.status.upgrade) == ("Ready", "Halted")
    assert (edited.status.model.name, edited.status.upgrade) == (NEW, None)


def pause_the_failed(fleet):
    fleet.marked.add(fleet.members[0].edit(replicas=0).key)


def fix_the_chart(fleet):
    fleet.members[0].missing_models.clear()
    fleet.upgrade(Installation(images=Images(runtime="runtime:3")))


WAYS_ON = {
    "mending the cause": (lambda fleet: fleet.members[0].missing_models.clear(), {None: 7}),
    "pausing the failed": (pause_the_failed, {None: 7}),
    "a better chart": (fix_the_chart, {None: 7}),
    "bearing with it": (lambda fleet: fleet.upgrade(max_failures=1), {"Failed": 1, None: 6}),
}


@pytest.mark.parametrize(("act", "states"), WAYS_ON.values(), ids=WAYS_ON)
def test_there_is_a_way_on(act, states):
    act(fleet := halted())
    assert fleet.run(120).states == states
    assert fleet.upgraded >= 6


def test_a_rollback_starts_only_those_that_had_moved_on():
    fleet = halted()
    for each in fleet.members:
        each.forget_history()
    assert fleet.upgrade(Installation()).run(20).states == {None: 7}
    assert [len(each.started) for each in fleet.members] == [0, 1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(("prepare", "state"), [(awake, None), (asleep, "Halted")])
def test_a_new_signing_key_does_not_keep_a_called_endpoint_waiting(prepare, state):
    cluster = prepare()
    cluster.upgrade_limiter = UpgradeLimiter(Upgrade(), lambda _: None)
    cluster.upgrade_limiter.update(cluster.key._replace(name="other"), UpgradeState.FAILED)
    cluster.installation = Installation(public_key="another")
    assert (cluster.run(10).status.upgrade, "Proved" in cluster.events) == (state, not state)


def test_endpoints_that_fit_no_node_do_not_hold_an_upgrade_up_for_ever(monkeypatch):
    monkeypatch.setattr(plan, "STALLED_AFTER_S", 20)
    fleet = Fleet(4)
    unschedulable = fleet.members[:2]
    for each in unschedulable:
        each.capacity["cpu"] = 0
    assert fleet.upgrade().run(15).states == {"Proving": 2, "Queued": 2}
    assert (fleet.run(30).upgraded, fleet.states["Proving"]) == (2, 2)
    for each in unschedulable:
        each.capacity["cpu"] = 16
    assert fleet.run(15).upgraded == 4
