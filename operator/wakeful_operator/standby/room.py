"""Standbys give way to replicas that find no room.

The scheduler cannot see to that: a pod's priority is fixed, and a claimed standby must have a
replica's. So for each revision that waits, standbys are removed at one site (a node, or under a
quota the namespace), and no pool starts one that would compete. If the replica still waits after
that, the site was of no use, and is left alone until fewer replicas are there. Otherwise an
endpoint that can never be placed would keep every pool empty.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import EndpointKey
from wakeful_operator.controller.observed import Replica
from wakeful_operator.handover import SCHEDULER_PATIENCE_S
from wakeful_operator.resources.requests import requests_of
from wakeful_operator.rollout.revisions import Revisions
from wakeful_operator.standby.pod import StandbyPod
from wakeful_operator.workload.health import Health, WaitReason

_SHORTAGE = re.compile(r"Insufficient |Too many pods")
_NODES = re.compile(r"0/(\d+) nodes")
_CAUSE = re.compile(r"[:,] (\d+) (.+?)(?=,|\. |\.?$)")
_SITES_TRIED = 3
_FORGOTTEN_AFTER_S = 900
_HANDED_ON_WITHIN_S = 10


class Want(NamedTuple):
    """A revision lacks room for a replica."""

    key: EndpointKey
    revision: str
    placed: int
    """Its pods that have a node. With one more, the want is a new one."""
    gpus: int
    """0 if it is something else that is short."""
    is_by_quota: bool
    node_selector: tuple[tuple[str, str], ...]

    def competes_with(self, pod: Manifest, gpus: int) -> bool:
        if self.gpus and not gpus:
            return False
        if self.is_by_quota:
            return bool(pod["metadata"]["namespace"] == self.key.namespace)
        theirs = pod["spec"].get("nodeSelector", {})
        return all(theirs.get(label, value) == value for label, value in self.node_selector)

    def site_of(self, namespace: str, node: str | None) -> str | None:
        return namespace if self.is_by_quota else node


class Seat(NamedTuple):
    """A replica that has a node."""

    node: str
    gpus: int
    is_leaving: bool


@dataclass(frozen=True)
class Footprint:
    wants: tuple[Want, ...] = ()
    seats: tuple[Seat, ...] = ()


def footprint_of(
    key: EndpointKey,
    revisions: Revisions,
    counts: dict[str, int],
    replicas: list[Replica],
    gpu_resource: str,
) -> Footprint:
    """`counts` has how many pods of each revision need a node."""

    def gpus_in(pod_spec: Manifest) -> int:
        return requests_of(pod_spec, gpu_resource).gpus

    wants = []
    for revision, health in revisions.healths.items():
        deployment = revisions.deployments.get(revision)
        if deployment and health.placed < counts.get(revision, 0) and _is_short(health):
            pod_spec = deployment["spec"]["template"]["spec"]
            gpus = gpus_in(pod_spec) if health.wait.reason is WaitReason.WAITING_FOR_GPU else 0
            selector = tuple(pod_spec.get("nodeSelector", {}).items())
            want = Want(key, revision, health.placed, gpus, health.is_over_quota, selector)
            wants.append(want)
            if gpus and _finds_gpus_but_no_room(health.wait.message, gpu_resource):
                wants.append(want._replace(gpus=0))
    seats = (
        Seat(each.pod.node, gpus_in(each.manifest["spec"]), each.pod.is_terminating)
        for each in replicas
        if each.pod.node and not each.has_ended
    )
    return Footprint(tuple(wants), tuple(sorted(seats)))


def _is_short(health: Health) -> bool:
    if health.is_over_quota or health.wait.reason is WaitReason.WAITING_FOR_GPU:
        return True
    return health.wait.is_blocked and bool(_SHORTAGE.search(health.wait.message))


def _finds_gpus_but_no_room(message: str, gpu_resource: str) -> bool:
    """Nodes with no GPUs lack them for every pod, and so hide a node that lacks only CPU or memory.

    The scheduler counts a node under each thing that it is short of, or under one other cause.
    """
    nodes, counts = _NODES.match(message), Counter[str]()
    for count, cause in _CAUSE.findall(message):
        counts[cause if _SHORTAGE.match(cause) else ""] += int(count)
    accounted = counts[f"Insufficient {gpu_resource}"] + counts[""]
    return nodes is not None and accounted < int(nodes[1])


@dataclass
class _Case:
    opened_at: float
    pressing_until: float
    tries: Counter[str] = field(default_factory=Counter)
    """By site. It passes to the next case, which thus begins with the sites that were left out."""
    site: str | None = None
    """Where standbys have just given way."""
    leaving: set[str] = field(default_factory=set)
    useless: dict[str, int] = field(default_factory=dict)
    """Sites that did not help, and how much of each the replicas took up then."""


class Room:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._footprints: dict[EndpointKey, Footprint] = {}
        self._wants: dict[Want, _Case | None] = {}
        self._standbys: list[StandbyPod] = []

    @property
    def is_short(self) -> bool:
        return bool(self._wants)

    def note(self, key: EndpointKey, footprint: Footprint) -> None:
        before = self._footprints.pop(key, Footprint())
        if footprint != Footprint():
            self._footprints[key] = footprint
        if footprint != before and (footprint.wants or self._wants):
            for want in set(before.wants) - set(footprint.wants):
                del self._wants[want]
            for want in footprint.wants:
                self._wants.setdefault(want)
            self._on_change()

    def review(self, standbys: list[StandbyPod], now: float) -> set[str]:
        """Takes the standbys of all pools, and gives the UIDs of those that are to go."""
        self._standbys = [each for each in standbys if not each.has_ended]
        for want, case in self._wants.items():
            if case is None or (not case.site and now - case.opened_at > _FORGOTTEN_AFTER_S):
                tries = case.tries if case else Counter()
                case = self._wants[want] = _Case(now, now + SCHEDULER_PATIENCE_S, tries)
            self._advance(want, case, now)
        return self._leaving()

    def is_wanted(self, pod: Manifest, gpus: int, now: float) -> bool:
        """True if a standby like this one would compete with a replica that waits."""
        return any(
            case and now < case.pressing_until and want.competes_with(pod, gpus)
            for want, case in self._wants.items()
        )

    def may_free_gpus(self, key: EndpointKey, now: float) -> bool:
        """If so, this endpoint's own replicas need not give up theirs yet."""
        wants = [want for want in self._wants if want.key == key and want.gpus]
        return self._may_help(wants, (s for s in self._standbys if s.gpus and s.pod.node), now)

    def may_free_quota(self, key: EndpointKey, now: float) -> bool:
        """If so, a pod that the namespace's quota has refused is no failure yet."""
        wants = [want for want in self._wants if want.key == key and want.is_by_quota]
        near = (s for s in self._standbys if s.manifest["metadata"]["namespace"] == key.namespace)
        return self._may_help(wants, near, now)

    def _may_help(self, wants: list[Want], suspects: Iterable[StandbyPod], now: float) -> bool:
        cases = [(want, case) for want in wants if (case := self._wants[want])]
        if not cases:  # they have yet to be reviewed
            return any(suspects)
        return any(
            (case.site and now < case.pressing_until) or self._choose(want, case)
            for want, case in cases
        )

    def _advance(self, want: Want, case: _Case, now: float) -> None:
        if case.site:
            if any(each.pod.uid in case.leaving and each.is_going(now) for each in self._standbys):
                case.pressing_until = now + SCHEDULER_PATIENCE_S
            if now < case.pressing_until:
                return
            if case.site not in self._rivals(want):
                case.useless[case.site] = self._occupancy(want)[case.site]
                case.tries[case.site] += 1
            case.site, case.leaving = None, set()
        if chosen := self._choose(want, case):
            case.site, case.leaving = chosen
            case.pressing_until = now + SCHEDULER_PATIENCE_S
        elif (
            want.gpus
            and not case.useless
            and any(s.gpus and s.is_leaving for _, s in self._seats())
        ):
            # A standby that was pending would race the replica for the GPU that is coming free.
            case.pressing_until = max(case.pressing_until, now + _HANDED_ON_WITHIN_S)

    def _choose(self, want: Want, case: _Case) -> tuple[str, set[str]] | None:
        if not (rivals := self._rivals(want)):
            return None
        occupancy = self._occupancy(want)
        vacating = {
            want.site_of(namespace, s.node)
            for namespace, s in self._seats()
            if s.is_leaving and (s.gpus or not want.gpus)
        }

        def may_help(site: str) -> bool:
            if site in case.useless:
                return occupancy[site] < case.useless[site]
            return len(case.useless) < _SITES_TRIED or site in vacating

        if not (sites := list(filter(may_help, rivals))):
            return None
        held = {site: sum(s.gpus if want.gpus else 1 for s in rivals[site]) for site in sites}
        site = min(sites, key=lambda each: (case.tries[each], -held[each]))
        chosen: set[str] = set()
        freed = 0
        for standby in sorted(rivals[site], key=lambda each: each.is_warm):
            if not want.gpus or freed < want.gpus:
                chosen.add(standby.pod.uid)
                freed += standby.gpus
        return site, chosen

    def _rivals(self, want: Want) -> dict[str, list[StandbyPod]]:
        """By site: the standbys that hold what is wanted, and are not yet on their way out."""
        rivals: dict[str, list[StandbyPod]] = {}
        leaving = self._leaving()
        for each in self._standbys:
            site = want.site_of(each.manifest["metadata"]["namespace"], each.pod.node)
            is_staying = each.is_live and each.pod.uid not in leaving
            if site and is_staying and want.competes_with(each.manifest, each.gpus):
                rivals.setdefault(site, []).append(each)
        return rivals

    def _leaving(self) -> set[str]:
        return {uid for case in self._wants.values() if case for uid in case.leaving}

    def _occupancy(self, want: Want) -> Counter[str | None]:
        occupancy: Counter[str | None] = Counter()
        for namespace, seat in self._seats():
            if not seat.is_leaving:
                occupancy[want.site_of(namespace, seat.node)] += seat.gpus if want.gpus else 1
        return occupancy

    def _seats(self) -> Iterable[tuple[str, Seat]]:
        """Each with its namespace."""
        return ((key.namespace, s) for key, each in self._footprints.items() for s in each.seats)
