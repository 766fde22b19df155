"""Which pods hold GPUs where, and what time adds to that."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass

from wakeful_api.resource.names import EndpointKey
from wakeful_operator.handover import SCHEDULER_PATIENCE_S
from wakeful_operator.preemption.model import Holding, Stake
from wakeful_operator.preemption.policy import Lot, Tenant
from wakeful_operator.preemption.sites import Node, Quota, Site, UnreadNode
from wakeful_operator.resources.requests import ResourceList, total

# An idle pod stops in a second or two. One that hangs may take all the time allowed for draining.
_STUCK_AFTER_S = 30


@dataclass
class _Stay:
    holding: Holding
    owner: EndpointKey | None
    """None for a standby."""
    ready_at: float | None = None
    leaving_at: float | None = None


@dataclass(frozen=True)
class _Vacancy:
    at: float
    room: int
    """The GPUs that were held there just before."""
    holding: Holding


def _quota_name(namespace: str) -> str:
    return f"quota/{namespace}"


def _site_names(holding: Holding) -> tuple[str, str]:
    return holding.node, _quota_name(holding.namespace)


class Occupancy:
    def __init__(self, min_awake_s: float) -> None:
        self._min_awake_s = min_awake_s
        self._by_owner: dict[EndpointKey | None, dict[str, _Stay]] = {}
        self._by_site: defaultdict[str, dict[str, _Stay]] = defaultdict(dict)
        self._vacancies: dict[str, _Vacancy] = {}

    def update(
        self, owner: EndpointKey | None, holdings: Iterable[Holding], now: float
    ) -> list[Holding]:
        """Returns those that are new."""
        before, after, arrivals = self._by_owner.pop(owner, {}), {}, []
        for holding in holdings:
            if (stay := before.pop(holding.uid, None)) is None:
                stay = _Stay(holding, owner)
                arrivals.append(holding)
            stay.holding = holding
            stay.ready_at = (stay.ready_at or now) if holding.is_ready else None
            # A pool removes standbys that are in a replica's way, so they count as leaving.
            is_leaving = holding.is_leaving or owner is None
            stay.leaving_at = (stay.leaving_at or now) if is_leaving else None
            after[holding.uid] = stay
            for name in _site_names(holding):
                self._by_site[name][holding.uid] = stay
        for stay in before.values():
            self._vacate(stay, now)
        if after:
            self._by_owner[owner] = after
        return arrivals

    def lots(
        self,
        stakes: Mapping[EndpointKey, Stake],
        nodes: Mapping[str, Node | None],
        asked: Container[str],
        now: float,
    ) -> list[Lot]:
        """`nodes` has None for one that cannot be read. Pods in `asked` are as good as gone."""
        self._forget_vacancies(now)
        lots = []
        for name in self._by_site.keys() | self._vacancies.keys():
            stays, tenants, pinned, spared = self._by_site.get(name, {}).values(), [], [], []
            for stay in stays:
                if stay.leaving_at and now - stay.leaving_at >= _STUCK_AFTER_S:
                    pinned.append(stay.holding.requests)
                    if not stay.holding.is_leaving:
                        spared.append(stay.holding.requests)
                elif stay.owner and not stay.leaving_at and stay.holding.uid not in asked:
                    tenants.append(self._tenant(stay, stakes[stay.owner], asked, now))
            is_vacating = name in self._vacancies or len(tenants) + len(pinned) < len(stays)
            site = self._site(name, nodes)
            lots.append(Lot(site, tenants, total(pinned), is_vacating, total(spared)))
        return lots

    def is_emptying(self, site: Site, now: float) -> bool:
        times = (each.leaving_at for each in self._by_site.get(site.name, {}).values())
        return any(at and now - at < _STUCK_AFTER_S for at in times)

    def promising_nodes(self, stakes: Mapping[EndpointKey, Stake]) -> list[str]:
        """Where GPUs are coming free, and then where idle endpoints are, the longest idle first."""
        idle = [
            each for each in stakes.values() if not each.excuse and each.replicas > each.minimum
        ]
        idle.sort(key=lambda stake: -stake.idle_s)
        stays = (stay for owned in self._by_owner.values() for stay in owned.values())
        holdings = [
            *(vacancy.holding for vacancy in self._vacancies.values()),
            *(stay.holding for stay in stays if stay.leaving_at),
            *(holding for stake in idle for holding in stake.holdings),
        ]
        return list(dict.fromkeys(holding.node for holding in holdings))

    def _tenant(self, stay: _Stay, owner: Stake, asked: Container[str], now: float) -> Tenant:
        promised = sum(each.uid in asked and not each.is_leaving for each in owner.holdings)
        is_fresh = now - (stay.ready_at or now) < self._min_awake_s
        return Tenant(stay.holding, owner, owner.replicas - owner.minimum - promised, is_fresh)

    def _site(self, name: str, nodes: Mapping[str, Node | None]) -> Site:
        if node := nodes.get(name):
            return node
        known = [stay.holding for stay in self._by_site.get(name, {}).values()]
        if vacancy := self._vacancies.get(name):
            known.append(vacancy.holding)
        room = ResourceList(self._room(name))
        if name != known[0].node:
            return Quota(name, room, known[0].namespace)
        # One that has yet to be read is open to nobody.
        return UnreadNode(name, room, [each.pod_spec for each in known if name in nodes])

    def _room(self, name: str) -> int:
        held = sum(stay.holding.requests.gpus for stay in self._by_site.get(name, {}).values())
        return max(held, vacancy.room if (vacancy := self._vacancies.get(name)) else 0)

    def _vacate(self, stay: _Stay, now: float) -> None:
        self._forget_vacancies(now)
        for name in _site_names(stay.holding):
            # A standby that was claimed is still there, under its new owner.
            if self._by_site[name].get(stay.holding.uid) is stay:
                self._vacancies[name] = _Vacancy(now, self._room(name), stay.holding)
                del self._by_site[name][stay.holding.uid]
            if not self._by_site[name]:
                del self._by_site[name]

    def _forget_vacancies(self, now: float) -> None:
        self._vacancies = {
            name: each
            for name, each in self._vacancies.items()
            if now - each.at < SCHEDULER_PATIENCE_S
        }
