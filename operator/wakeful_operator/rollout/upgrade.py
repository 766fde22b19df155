"""Pacing a change that came from the chart, which reaches every endpoint at once.

A few endpoints at a time prove their new revision, and a failure halts the rest. Each endpoint's
part is in its status, from which a restarted operator takes up where the last one was.
"""

import itertools
from collections.abc import Callable, Iterable

from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.names import EndpointKey
from wakeful_api.resource.status import UpgradeState
from wakeful_operator.controller.observed import Observed
from wakeful_operator.resources.environment import public_key_of
from wakeful_operator.resources.revision import is_built_from
from wakeful_operator.rollout.revisions import Revisions
from wakeful_operator.settings import Installation, Upgrade

WAITING = (UpgradeState.QUEUED, UpgradeState.HALTED)
_BEGUN = (UpgradeState.PROVING, UpgradeState.FAILED)
BLOCKED_TURN_S = 300
"""How long a pod that finds no node keeps others waiting. It may never find one."""


def part_in_upgrade(
    endpoint: InferenceEndpoint,
    revisions: Revisions,
    observed: Observed,
    installation: Installation,
) -> UpgradeState | None:
    """None if there is nothing to pace: the change is the user's own, or it cannot wait."""
    status, serving = endpoint.status, revisions.serving
    if not (revisions.latest and revisions.candidate and serving) or endpoint.spec.is_paused:
        return None
    deployment = revisions.deployments[revisions.serving_id or ""]
    if not is_built_from(deployment, endpoint.spec):
        return None
    # The change may be the mend. If it is not, that says nothing about the upgrade.
    if any(retry.revision == revisions.serving_id for retry in status.retries or ()):
        return None
    # After a change of the signing key the old replicas refuse the gateway.
    is_wanted = status.desired_replicas or observed.demand.load
    if is_wanted and public_key_of(deployment["spec"]["template"]) != installation.public_key:
        return None

    has_begun = status.upgrade in _BEGUN and status.latest_revision == revisions.latest_id
    state = status.upgrade if has_begun else observed.state_for
    has_failed = revisions.candidate.failure or observed.rejection
    return UpgradeState.FAILED if state in _BEGUN and has_failed else state


class UpgradeLimiter:
    def __init__(self, settings: Upgrade, on_turn: Callable[[EndpointKey], None]) -> None:
        self._settings = settings
        self._on_turn = on_turn
        # Ordered sets: whoever has waited longest is called first.
        self._members: dict[UpgradeState, dict[EndpointKey, None]] = {s: {} for s in UpgradeState}
        self._stalled: set[EndpointKey] = set()

    def state_for(self, key: EndpointKey) -> UpgradeState:
        """What this endpoint would be told if it had a change to prove.

        Nothing may be awaited between this and `note`, or two would take the one free place.
        """
        if self._count(UpgradeState.FAILED, but=key) > self._settings.max_failures:
            return UpgradeState.HALTED
        if self._count_turns(but=key) >= self._settings.concurrency:
            return UpgradeState.QUEUED
        return UpgradeState.PROVING

    def note(self, key: EndpointKey, state: UpgradeState | None, is_stalled: bool = False) -> None:
        """One that is stalled goes on proving, but no longer takes a turn."""
        before = next((each for each, keys in self._members.items() if key in keys), None)
        is_stalled &= state is UpgradeState.PROVING
        if state is before and is_stalled == (key in self._stalled):
            return
        (self._stalled.add if is_stalled else self._stalled.discard)(key)
        was_halted = self._is_halted
        if before:
            del self._members[before][key]
        if state:
            self._members[state][key] = None

        waiting: Iterable[EndpointKey] = itertools.chain(*(self._members[each] for each in WAITING))
        free = max(self._settings.concurrency - self._count_turns(), 0)
        # All must hear of a halt and of its end, which their status shows.
        if self._is_halted == was_halted:
            waiting = itertools.islice(waiting, 0 if was_halted else free)
        for each in waiting:
            self._on_turn(each)

    def census(self) -> dict[UpgradeState, int]:
        return {state: len(keys) for state, keys in self._members.items()}

    @property
    def _is_halted(self) -> bool:
        return self._count(UpgradeState.FAILED) > self._settings.max_failures

    def _count_turns(self, but: EndpointKey | None = None) -> int:
        return len(self._members[UpgradeState.PROVING].keys() - self._stalled - {but})

    def _count(self, state: UpgradeState, but: EndpointKey | None = None) -> int:
        return len(self._members[state]) - (but in self._members[state])
