"""Forty endpoints on four GPUs, for ten minutes of random calls.

`plan` would cost too much at this size, so each endpoint here is a few lines that obey the line.
The scheduler gives a free GPU to the newest pod, which is the worst that it could do.
"""

import random
from dataclasses import dataclass, field

import pytest

from tests.operator.objects import Clock
from wakeful_api.resource.names import EndpointKey
from wakeful_operator.preemption.model import Excuse, Holding, Stake, Want
from wakeful_operator.preemption.preemptor import Line
from wakeful_operator.preemption.sites import Node
from wakeful_operator.resources.requests import ResourceList
from wakeful_operator.settings import GpuSharing

SETTINGS = GpuSharing(min_idle=4, min_awake=8)
NODES = {name: Node(name, ResourceList(2)) for name in ("n1", "n2")}
LOAD_S, DRAIN_S = 5, 2
IDLE_TIMEOUT_S = SETTINGS.min_awake
"""Only for the higher priority, whose GPUs the others cannot take."""
TURN_S = LOAD_S + SETTINGS.min_awake + DRAIN_S + 4


@dataclass
class Endpoint:
    key: EndpointKey
    priority: int
    calls: list[float] = field(default_factory=list)
    called_at: float = 0
    pending_since: float | None = None
    node: str | None = None
    ready_at: float = 0
    gone_at: float | None = None

    def stake(self, now):
        is_ready = now >= self.ready_at and not self.gone_at
        uid, one = f"{self.key.name}-{self.ready_at}", ResourceList(1)
        holding = Holding(uid, "team", self.node, {}, one, is_ready, bool(self.gone_at))
        is_busy = self.calls or now - self.called_at < SETTINGS.min_idle
        is_refused = self.pending_since is not None and self.pending_since < now
        return Stake(
            *(self.key, self.priority, {}, one),
            holdings=(holding,) if self.node else (),
            want=Want(is_refused, is_urgent=True) if self.calls and not self.node else None,
            idle_s=now - self.called_at,
            replicas=int(bool(self.node and not self.gone_at)),
            excuse=Excuse.BUSY if is_busy else None if is_ready else Excuse.CHANGING,
            lowered_to=0 if self.gone_at else None,
        )


class World:
    def __init__(self, priorities, may_read_nodes):
        self.clock = Clock()
        self.line = Line(SETTINGS, lambda _: None, self.clock)
        self.nodes = NODES if may_read_nodes else dict.fromkeys(NODES)
        keys = [EndpointKey("team", f"e{number}") for number in range(len(priorities))]
        self.endpoints = dict(zip(keys, map(Endpoint, keys, priorities), strict=True))
        self.starts = self.yields = 0

    def step(self):
        self.clock.now += 1
        for each in self.endpoints.values():
            if each.calls or each.node:
                self._act(each, self.clock.now)
        self._schedule(self.clock.now)
        self.line.settle(self.nodes)

    def _act(self, each, now):
        share, stake = self.line.share(each.key), each.stake(now)
        if share.keep == 0 and not stake.excuse:
            each.gone_at = now + DRAIN_S
        elif each.gone_at and now >= each.gone_at:
            each.node = each.gone_at = None
        elif each.node and not each.gone_at and now >= each.ready_at and each.calls:
            each.calls, each.called_at = [], now
        if not each.node:
            wants_pod = each.calls and not share.stands_back
            each.pending_since = (each.pending_since or now) if wants_pod else None
        for key in self.line.note(each.key, each.stake(now)):
            self.yields += 1
            assert each.priority <= self.endpoints[key].priority
            if each.priority == self.endpoints[key].priority:
                assert now - each.ready_at >= SETTINGS.min_awake

    def _schedule(self, now):
        everyone = self.endpoints.values()
        pending = sorted((e for e in everyone if e.pending_since), key=lambda e: e.pending_since)
        for name in NODES:
            while pending and sum(each.node == name for each in everyone) < 2:
                placed = pending.pop()
                placed.node, placed.pending_since, placed.ready_at = name, None, now + LOAD_S
                self.starts += 1


@pytest.mark.parametrize(
    ("seed", "may_read_nodes", "priorities"),
    [(0, True, [0]), (1, False, [0]), (2, True, [0, 0, 1])],
)
def test_all_are_answered_in_turn_and_nobody_sleeps_in_vain(seed, may_read_nodes, priorities):
    chance = random.Random(seed)
    world = World(chance.choices(priorities, k=40), may_read_nodes)
    endpoints, longest_s = list(world.endpoints.values()), 0
    for each in endpoints:
        each.calls.append(world.clock.now)

    for second in range(600):
        now = world.clock.now
        if second < 400 and chance.random() < 0.1:
            chance.choice(endpoints).calls.append(now)
        for each in endpoints:
            is_up = each.node and not (each.calls or each.gone_at)
            if is_up and each.priority and now - each.called_at >= IDLE_TIMEOUT_S:
                each.gone_at = now + DRAIN_S
            longest_s = max(longest_s, now - each.calls[0] if each.calls else 0)
        world.step()

    assert not any(each.calls for each in endpoints)
    assert longest_s <= 40 / 4 * TURN_S * 1.5
    assert 30 < world.yields <= world.starts - 4
