"""The line for GPUs: who has waited how long, and who has been asked to give way.

All of it is in memory. A new operator forms the line again from the pods that are pending.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from wakeful_api.resource.names import EndpointKey
from wakeful_operator.preemption.cache import Occupancy
from wakeful_operator.preemption.model import Excuse, Holding, Stake, Want
from wakeful_operator.preemption.notes import BEHIND, SERVED, explain_wait, name_to
from wakeful_operator.preemption.policy import Allotment, Award, Waiter, allot
from wakeful_operator.preemption.share import Share
from wakeful_operator.preemption.sites import Node
from wakeful_operator.settings import GpuSharing

_HEAD_START_S = 60
"""What waiting requests are worth against a proof or a scale-up, which thus still gets its turn."""
_WITHDRAWAL_S = 3
_RETURN_S = 15
"""The time that one which stood back has for a new pod, before the others stop minding it."""
_ASK_S = 30
_FUTILE_AFTER_S = 20  # less than the time for which a vacancy is remembered
_SHUNNED_S = 600
_NOTE_KEPT_S = 5
"""Each new note is a write of status, for everyone in the line."""


@dataclass
class _Place:
    since: float
    in_line_until: float = 0
    """Renewed while it is refused or stands back. Most wakes find a free GPU, and never are."""
    was_overtaken: bool = False
    award: Award | None = None
    awarded_at: float = 0
    hoping_since: float = 0
    shunned_at: dict[str, float] = field(default_factory=dict)
    share: Share = field(default_factory=Share)
    noted_at: float = 0


@dataclass
class _Ask:
    pods: frozenset[str]
    keep: int
    waiter: EndpointKey
    at: float
    is_granted: bool = False


class Line:
    def __init__(
        self,
        settings: GpuSharing,
        on_change: Callable[[EndpointKey], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings = settings
        self._on_change = on_change
        self._clock = clock
        self._occupancy = Occupancy(settings.min_awake)
        self._stakes: dict[EndpointKey, Stake] = {}
        self._places: dict[EndpointKey, _Place] = {}
        self._asks: dict[EndpointKey, list[_Ask]] = {}
        self._awards: dict[EndpointKey, Award] = {}

    @property
    def waiting(self) -> list[EndpointKey]:
        now = self._clock()
        return [key for key, place in self._places.items() if now < place.in_line_until]

    def promising_nodes(self) -> list[str]:
        return self._occupancy.promising_nodes(self._stakes)

    def share(self, key: EndpointKey) -> Share:
        if asks := self._asks.get(key):
            pods = frozenset(uid for ask in asks for uid in ask.pods)
            return Share(pods, min(ask.keep for ask in asks), note=name_to(key, asks[-1].waiter))
        if (place := self._places.get(key)) and self._clock() < place.in_line_until:
            return place.share
        # A newcomer is told before it has a pod, which might be placed at once.
        stake = self._stakes.get(key)
        is_barred = stake and any(
            stake.priority <= award.waiter.stake.priority and award.bars(stake)
            for award in self._awards.values()
        )
        return Share(stands_back=True, note=BEHIND) if is_barred else Share()

    def note(self, key: EndpointKey, stake: Stake | None) -> list[EndpointKey]:
        """Returns the waiters for whom this endpoint has just given way."""
        now = self._clock()
        arrivals = self._occupancy.update(key, stake.holdings if stake else (), now)
        if arrivals or not (stake and stake.want):
            self._places.pop(key, None)  # for its next pod it goes to the back
            self._awards.pop(key, None)
        for other, award in self._awards.items():
            if any(map(award.site.contains, arrivals)):
                self._places[other].was_overtaken, self._places[other].hoping_since = True, now
        if stake is None:
            self._stakes.pop(key, None)
            self._asks.pop(key, None)
            return []
        self._stakes[key] = stake
        if stake.want:
            self._queue_up(key, stake.want, now)
        return self._follow_asks(stake, now)

    def note_standbys(self, standbys: Iterable[Holding]) -> None:
        self._occupancy.update(None, standbys, self._clock())

    def settle(self, nodes: Mapping[str, Node | None]) -> None:
        """One round. `nodes` has None for one that cannot be read."""
        now = self._clock()
        asked = {uid for asks in self._asks.values() for ask in asks for uid in ask.pods}
        keys = sorted(self.waiting, key=self._rank)
        allotment = allot(
            [self._waiter(key, now) for key in keys],
            self._occupancy.lots(self._stakes, nodes, asked, now),
            crosses_namespaces=self._settings.scope == "cluster",
        )
        self._awards = allotment.awards
        are_rivals_gone = not any(map(self._is_refused, allotment.barred))
        for key in keys:
            place = self._places[key]
            self._tell(key, place, allotment, now)
            self._follow_award(key, place, now)
            may_begin = are_rivals_gone or now - place.awarded_at >= _WITHDRAWAL_S
            if place.award and may_begin and self._is_refused(key):
                self._ask(place.award, now)

    def _queue_up(self, key: EndpointKey, want: Want, now: float) -> None:
        share = self.share(key)
        if key not in self._places:
            self._places[key] = _Place(now)
            self._on_change(key)  # it may have stood back for an award that has just ended
        if want.is_refused or share.stands_back:
            place = self._places[key]
            place.in_line_until = now + _RETURN_S
            place.share = place.share if share.keep is not None else share

    def _rank(self, key: EndpointKey) -> tuple[int, float, EndpointKey]:
        stake = self._stakes[key]
        head_start = _HEAD_START_S if stake.want and stake.want.is_urgent else 0
        return -stake.priority, self._places[key].since - head_start, key

    def _is_refused(self, key: EndpointKey) -> bool:
        want = self._stakes[key].want
        return want is not None and want.is_refused

    def _waiter(self, key: EndpointKey, now: float) -> Waiter:
        place = self._places[key]
        shunned = frozenset(name for name, at in place.shunned_at.items() if now - at < _SHUNNED_S)
        return Waiter(self._stakes[key], place.was_overtaken, shunned)

    def _tell(self, key: EndpointKey, place: _Place, allotment: Allotment, now: float) -> None:
        before, stands_back = place.share, key in allotment.barred
        if stands_back:
            place.in_line_until = now + _RETURN_S
        if key in allotment.awards:
            note = SERVED
        elif before.note not in ("", SERVED) and now - place.noted_at < _NOTE_KEPT_S:
            note = before.note
        elif stands_back or (allotment.awards and not allotment.excuses[key]):
            note = BEHIND
        else:
            note = explain_wait(allotment.excuses[key])
        place.share = Share(stands_back=stands_back, note=note)
        if note != before.note:
            place.noted_at = now
        if place.share != before:
            self._on_change(key)

    def _follow_award(self, key: EndpointKey, place: _Place, now: float) -> None:
        """Volumes and pod affinity may keep a pod from a node, and only a try shows it."""
        before, award = place.award, self._awards.get(key)
        place.award = award
        if award is None:
            return
        if before is None or before.site.name != award.site.name:
            place.awarded_at = place.hoping_since = now
        elif award.victims or self._occupancy.is_emptying(award.site, now):
            place.hoping_since = now
        elif now - place.hoping_since >= _FUTILE_AFTER_S:
            place.shunned_at[award.site.name] = now

    def _ask(self, award: Award, now: float) -> None:
        for key, owner in {each.owner.key: each.owner for each in award.victims}.items():
            pods = frozenset(each.holding.uid for each in award.victims if each.owner is owner)
            asks = self._asks.setdefault(key, [])
            keep = min([owner.replicas, *(ask.keep for ask in asks)]) - len(pods)
            asks.append(_Ask(pods, keep, award.waiter.stake.key, now))
            self._on_change(key)

    def _follow_asks(self, stake: Stake, now: float) -> list[EndpointKey]:
        asks = self._asks.pop(stake.key, [])
        granted = [
            ask
            for ask in asks
            if stake.lowered_to is not None and stake.lowered_to <= ask.keep and not ask.is_granted
        ]
        for ask in granted:
            ask.is_granted = True
        staying = {each.uid for each in stake.holdings if not each.is_leaving}
        if stake.excuse in (None, Excuse.CHANGING) and (
            standing := [ask for ask in asks if ask.pods & staying and now - ask.at < _ASK_S]
        ):
            self._asks[stake.key] = standing
        return [ask.waiter for ask in granted]
