"""Who gets which GPUs, and who gives them up. Pure: the caller keeps the clocks.

Each round starts afresh. GPUs that are on their way to being free count as free, so a choice that
is being carried out is made again at no cost, and one that went wrong is mended by the next round.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from wakeful_api.resource.names import EndpointKey
from wakeful_operator.preemption.model import Excuse, Holding, Stake
from wakeful_operator.preemption.sites import Quota, Site
from wakeful_operator.resources.requests import ResourceList, total


@dataclass(frozen=True)
class Tenant:
    """A holding that stays unless it is asked to go."""

    holding: Holding
    owner: Stake
    spare: int = 0
    """How many replicas its owner can still give up."""
    is_fresh: bool = False
    """It has not had `minAwake` yet."""


@dataclass(frozen=True)
class Lot:
    site: Site
    tenants: Sequence[Tenant]
    pinned: ResourceList = field(default_factory=ResourceList)
    """Held by pods that should have gone by now."""
    is_vacating: bool = False
    """GPUs are coming free here, or just did. Otherwise the scheduler has seen all that is free."""
    spared: ResourceList = field(default_factory=ResourceList)
    """Of `pinned`: standbys whose going alone would not help. They go when a replica here does."""

    @property
    def held(self) -> ResourceList:
        return self.pinned + total(each.holding.requests for each in self.tenants)


@dataclass(frozen=True)
class Waiter:
    stake: Stake
    was_overtaken: bool = False
    """Another pod has taken GPUs that were meant for it."""
    shunned: frozenset[str] = frozenset()
    """Sites where room was made, and its pod still was not placed."""


@dataclass(frozen=True)
class Award:
    waiter: Waiter
    site: Site
    victims: tuple[Tenant, ...]

    def bars(self, rival: Stake) -> bool:
        """Whether a rival that is further back must withdraw its pending pods.

        The scheduler gives a free GPU to any pod that fits. Among equals that is let pass once,
        as withdrawing the pods of a long line is work for the API server.
        """
        stake = self.waiter.stake
        is_costly_to_lose = self.waiter.was_overtaken or stake.requests.gpus > 1
        insists = is_costly_to_lose or rival.priority < stake.priority
        return insists and self.site.is_open_to(rival)


@dataclass(frozen=True)
class Allotment:
    awards: dict[EndpointKey, Award]
    barred: set[EndpointKey]
    excuses: dict[EndpointKey, set[Excuse]]
    """For each of the other waiters: why nobody gives way."""


def allot(waiters: Sequence[Waiter], lots: Sequence[Lot], *, crosses_namespaces: bool) -> Allotment:
    """Serves `waiters` in their order, one pod each. One that nothing suits holds nobody up."""
    result, auction = Allotment({}, set(), {}), _Round(lots, crosses_namespaces)
    for waiter in waiters:
        key = waiter.stake.key
        if any(award.bars(waiter.stake) for award in result.awards.values()):
            result.barred.add(key)
        elif award := min(auction.offers(waiter), key=_cost, default=None):
            result.awards[key] = award
            auction.commit(award)
        else:
            result.excuses[key] = auction.excuses(waiter)
    return result


def _cost(award: Award) -> tuple[float, int, str]:
    """Nobody at all, else the longest idle, else the fewest GPUs."""
    idle_s = min((each.owner.idle_s for each in award.victims), default=float("inf"))
    return -idle_s, sum(each.holding.requests.gpus for each in award.victims), award.site.name


class _Round:
    def __init__(self, lots: Sequence[Lot], crosses_namespaces: bool) -> None:
        self._lots = lots
        self._crosses_namespaces = crosses_namespaces
        self._free = {lot.site.name: lot.site.room - lot.held for lot in lots}
        self._vacating = {lot.site.name for lot in lots if lot.is_vacating}
        self._taken: set[str] = set()
        self._given: Counter[EndpointKey] = Counter()

    def offers(self, waiter: Waiter) -> Iterator[Award]:
        stake = waiter.stake
        for lot in self._lots_for(stake):
            site = lot.site
            willing = [each for each in self._tenants(lot) if not self._excuse(each, stake)]
            is_vacating = site.name in self._vacating
            if not (willing or is_vacating) or not self._suits(site, waiter):
                continue
            free, need = self._free[site.name], site.need_of(stake)
            victims = self._fewest(willing, free, need)
            if victims is None and lot.spared.gpus:
                victims = self._fewest(willing, free + lot.spared, need)
            # With room to spare and no pod placed, something else keeps the waiter from this site.
            if victims or (victims is not None and is_vacating):
                yield Award(waiter, site, victims)

    def commit(self, award: Award) -> None:
        for victim in award.victims:
            self._taken.add(victim.holding.uid)
            self._given[victim.owner.key] += 1
            for site in (lot.site for lot in self._lots if lot.site.contains(victim.holding)):
                self._free[site.name] += victim.holding.requests
                self._vacating.add(site.name)
        self._free[award.site.name] -= award.site.need_of(award.waiter.stake)

    def excuses(self, waiter: Waiter) -> set[Excuse]:
        stake = waiter.stake
        is_pinned = any(lot.pinned.gpus > lot.spared.gpus for lot in self._lots_for(stake))
        return ({Excuse.CHANGING} if is_pinned else set()) | {
            self._excuse(each, stake) or Excuse.MISFIT
            for lot in self._lots_for(stake)
            for each in self._tenants(lot)
            if each.owner.key != stake.key
        }

    def _lots_for(self, stake: Stake) -> Iterator[Lot]:
        if stake.want and stake.want.quota_shortfall:
            quotas = (lot for lot in self._lots if isinstance(lot.site, Quota))
            return (lot for lot in quotas if lot.site.is_open_to(stake))
        return (lot for lot in self._lots if not isinstance(lot.site, Quota))

    def _tenants(self, lot: Lot) -> Iterator[Tenant]:
        return (each for each in lot.tenants if each.holding.uid not in self._taken)

    def _suits(self, site: Site, waiter: Waiter) -> bool:
        return site.name not in waiter.shunned and site.is_open_to(waiter.stake)

    def _excuse(self, tenant: Tenant, stake: Stake) -> Excuse | None:
        owner = tenant.owner
        # First, so that a tenant learns nothing of when its neighbours are in use.
        if owner.key.namespace != stake.key.namespace and not self._crosses_namespaces:
            return Excuse.FOREIGN
        if owner.priority > stake.priority:
            return Excuse.PRIORITY
        if owner.key == stake.key:
            return Excuse.CHANGING
        if owner.excuse:
            return owner.excuse
        if tenant.spare <= self._given[owner.key]:
            return Excuse.MINIMUM
        # One of lower priority cannot take the GPUs back, so there is nothing to damp.
        return Excuse.FRESH if tenant.is_fresh and owner.priority == stake.priority else None

    def _fewest(
        self, willing: list[Tenant], free: ResourceList, need: ResourceList
    ) -> tuple[Tenant, ...] | None:
        """The longest idle that make room, none of whom could be left out."""
        chosen: list[Tenant] = []
        given = self._given.copy()
        for each in sorted(willing, key=lambda t: (-t.owner.idle_s, t.holding.uid)):
            if not free.covers(need) and given[each.owner.key] < each.spare:
                chosen.append(each)
                given[each.owner.key] += 1
                free += each.holding.requests
        if not free.covers(need):
            return None
        for each in chosen[::-1]:
            if (without := free - each.holding.requests).covers(need):
                chosen.remove(each)
                free = without
        return tuple(chosen)
