"""Paces a chart upgrade, which gives every endpoint a new revision at once.

Only a few endpoints at a time start theirs, and a failure halts the rest. Each endpoint's state is
in its status, so a restarted operator continues where the last one stopped.
"""

import itertools
from collections.abc import Callable

from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.names import EndpointKey
from wakeful_api.resource.status import UpgradeState
from wakeful_operator.autoscaling.autoscaler import Demand
from wakeful_operator.resources.environment import PUBLIC_KEY_VARIABLE, variable_of
from wakeful_operator.rollout.revisions import Revisions
from wakeful_operator.settings import Installation, Upgrade

DEFERRED = (UpgradeState.QUEUED, UpgradeState.HALTED)
_STARTED = (UpgradeState.PROVING, UpgradeState.FAILED)
STALLED_AFTER_S = 300
"""How long a pod that finds no node keeps other endpoints waiting. It may never find one."""


def upgrade_state(
    endpoint: InferenceEndpoint,
    revisions: Revisions,
    demand: Demand,
    installation: Installation,
    offered: UpgradeState,
) -> UpgradeState | None:
    """Returns None if the candidate is not paced: it is the user's own change, or cannot wait.

    `offered` is the limiter's state for an endpoint that has yet to start.
    """
    status, candidate, old = endpoint.status, revisions.candidate, revisions.serving_workload
    if not (revisions.latest and candidate and old) or endpoint.spec.is_paused:
        return None
    if not old.is_built_from(endpoint.spec):
        return None
    # The upgrade may mend a failing revision. If it does not, that says nothing against it.
    if any(retry.revision == revisions.serving_id for retry in status.retries or ()):
        return None
    # After a change of the signing key the old replicas refuse the gateway's requests.
    is_in_use = status.desired_replicas or demand.load
    if is_in_use and variable_of(old.template, PUBLIC_KEY_VARIABLE) != installation.public_key:
        return None

    has_started = status.upgrade in _STARTED and status.latest_revision == revisions.latest_id
    state = status.upgrade if has_started else offered
    return UpgradeState.FAILED if state in _STARTED and candidate.failure else state


class UpgradeLimiter:
    def __init__(self, settings: Upgrade, on_change: Callable[[EndpointKey], None]) -> None:
        self._settings = settings
        self._on_change = on_change
        # The dicts serve as ordered sets, so the endpoint that has waited longest starts first.
        self._endpoints: dict[UpgradeState, dict[EndpointKey, None]] = {s: {} for s in UpgradeState}
        self._stalled: set[EndpointKey] = set()

    def state_for(self, key: EndpointKey) -> UpgradeState:
        """The state that this endpoint gets if it has a new revision from the chart.

        Nothing may be awaited between this and `update`, or two could take the one free slot.
        """
        if self.count(UpgradeState.FAILED, excluding=key) > self._settings.max_failures:
            return UpgradeState.HALTED
        if self._num_active(excluding=key) >= self._settings.concurrency:
            return UpgradeState.QUEUED
        return UpgradeState.PROVING

    def update(
        self, key: EndpointKey, state: UpgradeState | None, is_stalled: bool = False
    ) -> None:
        """A stalled endpoint stays in the state Proving, but no longer takes up a slot."""
        before = next((each for each, keys in self._endpoints.items() if key in keys), None)
        is_stalled &= state is UpgradeState.PROVING
        if state is before and is_stalled == (key in self._stalled):
            return
        (self._stalled.add if is_stalled else self._stalled.discard)(key)
        was_halted = self._is_halted
        if before:
            del self._endpoints[before][key]
        if state:
            self._endpoints[state][key] = None

        # When a halt begins or ends all are reconciled, since their status shows it.
        limit = None
        if self._is_halted == was_halted:
            limit = 0 if was_halted else max(self._settings.concurrency - self._num_active(), 0)
        for each in itertools.islice((k for s in DEFERRED for k in self._endpoints[s]), limit):
            self._on_change(each)

    @property
    def _is_halted(self) -> bool:
        return self.count(UpgradeState.FAILED) > self._settings.max_failures

    def _num_active(self, excluding: EndpointKey | None = None) -> int:
        return len(self._endpoints[UpgradeState.PROVING].keys() - self._stalled - {excluding})

    def count(self, state: UpgradeState, excluding: EndpointKey | None = None) -> int:
        return len(self._endpoints[state]) - (excluding in self._endpoints[state])
