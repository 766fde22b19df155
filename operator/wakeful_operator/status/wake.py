"""Times a wake, stage by stage. A wake is not timed if the operator restarts during it.

Every instant here is on the operator's clock. Gateways and replicas report only durations, so the
stages add up to what the client saw, however far apart the nodes' clocks are.
"""

from dataclasses import dataclass, replace

from wakeful_api.resource.status import Wake
from wakeful_operator.workload.health import Health
from wakeful_operator.workload.replica import Replica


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
    progress: WakeProgress | None = None
    ready_s: float | None = None
    """The time from the decision to wake until a replica was ready. Only one reconcile sets it."""
    wake: Wake | None = None
    """All stages. The reconcile that sees the wake end sets it."""


def time_wake(
    progress: WakeProgress | None,
    serving: Health | None,
    before: int,
    after: int,
    held_s: float,
    now: float,
) -> WakeTiming:
    """`before` and `after` are the desired replicas of the last reconcile and of this one."""
    if serving is None or after == 0:
        return WakeTiming()
    if before == 0:
        # A replica that is still ready is about to stop, and would look like an instant wake.
        return WakeTiming(None if serving.ready else WakeProgress(now, held_s))
    if progress is None:
        return WakeTiming()
    if progress.scheduled_at is None and serving.num_scheduled:
        progress = replace(progress, scheduled_at=now)
    if not serving.ready:
        return WakeTiming(progress)
    first = min(serving.ready, key=lambda each: _ready_at(each, now))
    ready_s = max(round(_ready_at(first, now) - progress.decided_at, 2), 0.01)
    just_ready_s = None if progress.was_ready else ready_s
    # The stages are not all known yet, as when the kubelet is the first to report it ready.
    if first.state is None or (first.state.startup and not first.state.startup.is_over):
        return WakeTiming(replace(progress, was_ready=True), just_ready_s)
    return WakeTiming(None, just_ready_s, _stages(progress, first))


def _ready_at(replica: Replica, now: float) -> float:
    """Uses the replica's own durations, since the operator learns of it up to a poll late."""
    startup = replica.state and replica.state.startup
    if not startup or startup.load_s is None or replica.started_at is None:
        return now
    return replica.started_at + startup.import_s + startup.load_s


def _stages(progress: WakeProgress, replica: Replica) -> Wake | None:
    startup = replica.state and replica.state.startup
    if not startup or replica.started_at is None:
        return None
    started_at = max(replica.started_at, progress.decided_at)
    # A standby may have its settings before the next reconcile sees the claim.
    scheduled_at = min(progress.scheduled_at or started_at, started_at)
    stages = {
        "decide": progress.held_s,
        "schedule": scheduled_at - progress.decided_at,
        "start": started_at - scheduled_at,
        "import": startup.import_s,
        "load": startup.load_s,
        "firstToken": startup.first_token_s if progress.held_s else None,
    }
    timed = {name: round(seconds, 3) for name, seconds in stages.items() if seconds is not None}
    return Wake.model_validate({"standby": startup.standby, **timed})
