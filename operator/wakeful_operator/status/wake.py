"""Times a wake, stage by stage.

Every moment here is on the operator's clock. Gateways and replicas tell only durations, so the
stages add up to what the caller saw, however far apart the nodes' clocks are.
"""

from dataclasses import dataclass, replace

from wakeful_api.resource.status import Wake
from wakeful_operator.controller.observed import Observed, Replica
from wakeful_operator.workload.health import Health


@dataclass(frozen=True, slots=True)
class WakeProgress:
    """A wake under way. It lasts until the first token, which comes after the replica is ready."""

    decided_at: float
    held_s: float
    """How long the oldest request had waited by then."""
    scheduled_at: float | None = None
    was_ready: bool = False


@dataclass(frozen=True, slots=True)
class WakeTiming:
    waking: WakeProgress | None = None
    ready_s: float | None = None
    """From the decision until a replica was ready. Set in one pass of a wake."""
    wake: Wake | None = None
    """Set in the pass that ends it."""


def time_wake(
    waking: WakeProgress | None, serving: Health | None, before: int, after: int, observed: Observed
) -> WakeTiming:
    """`before` and `after` are the replicas desired by the last pass and by this one."""
    if serving is None or after == 0:
        return WakeTiming()
    if before == 0:
        # A replica that is ready already is about to stop, and would pass for an instant wake.
        return WakeTiming(None if serving.ready else WakeProgress(observed.now, observed.held_s))
    if waking is None:
        return WakeTiming()
    if waking.scheduled_at is None and serving.placed:
        waking = replace(waking, scheduled_at=observed.now)
    if not serving.ready:
        return WakeTiming(waking)
    first = min(serving.ready, key=lambda each: _ready_at(each, observed.now))
    ready_s = max(round(_ready_at(first, observed.now) - waking.decided_at, 2), 0.01)
    news = None if waking.was_ready else ready_s
    # The kubelet may be the first to say that it is ready.
    if first.state is None or (first.state.startup and not first.state.startup.is_over):
        return WakeTiming(replace(waking, was_ready=True), news)
    return WakeTiming(None, news, _stages(waking, first))


def _ready_at(replica: Replica, now: float) -> float:
    """The operator hears of it up to a probe's period late."""
    startup = replica.state and replica.state.startup
    if not startup or startup.load_s is None or replica.began_at is None:
        return now
    return replica.began_at + startup.import_s + startup.load_s


def _stages(waking: WakeProgress, replica: Replica) -> Wake | None:
    startup = replica.state and replica.state.startup
    if not startup or replica.began_at is None:
        return None
    began_at = max(replica.began_at, waking.decided_at)
    # A standby may have its settings before the operator's next pass sees the claim.
    scheduled_at = min(waking.scheduled_at or began_at, began_at)
    stages = {
        "decide": waking.held_s,
        "schedule": scheduled_at - waking.decided_at,
        "start": began_at - scheduled_at,
        "import": startup.import_s,
        "load": startup.load_s,
        "firstToken": startup.first_token_s if waking.held_s else None,
    }
    timed = {name: round(seconds, 3) for name, seconds in stages.items() if seconds is not None}
    return Wake.model_validate({"standby": startup.standby, **timed})
