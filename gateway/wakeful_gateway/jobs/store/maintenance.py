"""The steps that belong to no one job: counting the queues, and clearing up after the dead."""

from collections import Counter, defaultdict
from collections.abc import Collection, Container
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, delete, exists, func, select

from wakeful_gateway.jobs.store import leases
from wakeful_gateway.jobs.store.completion import Rows, count, outcomes
from wakeful_gateway.jobs.store.schema import NOW, is_in, jobs, webhooks
from wakeful_gateway.jobs.store.states import HELD, UNFINISHED, State

BATCH = 200
"""Rows for one transaction, which on SQLite holds up every other write."""

_LAPSED = (is_in(*HELD), jobs.c.leased_until < NOW)
_EXPIRED = jobs.c.expires_at <= NOW
_KIND = (jobs.c.state, jobs.c.queue, jobs.c.is_low_priority)

_BACKLOGS = select(*_KIND, func.count(), func.sum(jobs.c.size)).where(is_in(*UNFINISHED))
_BACKLOGS = _BACKLOGS.group_by(*_KIND)
_CHORES = select(
    exists().where(*_LAPSED), exists().where(_EXPIRED), exists().where(webhooks.c.due_at <= NOW)
)
_ORPHANS = select(jobs.c.id, jobs.c.attempt, jobs.c.queue).where(*_LAPSED).order_by(jobs.c.queue)
_GLANCE = select(jobs.c.id, jobs.c.written > jobs.c.handed_out, jobs.c.state).where(
    jobs.c.id.in_(bindparam("ids", expanding=True)), ~_EXPIRED
)
_OLD = select(jobs.c.number).where(_EXPIRED).limit(BATCH).with_for_update(skip_locked=True)
_SWEEP = delete(jobs).where(jobs.c.number.in_(_OLD)).returning(jobs.c.queue, jobs.c.state)


@dataclass(slots=True)
class Backlog:
    """Of one queue, over all gateways."""

    queued: int = 0
    unfinished: int = 0
    urgent: int = 0
    """Those of the unfinished that may call for replicas."""
    bytes: int = 0


@dataclass(frozen=True, slots=True)
class Survey:
    backlogs: dict[str, Backlog]
    has_orphans: bool
    has_expired: bool
    has_webhooks: bool


def survey(connection: Connection) -> Survey:
    """It reads only the index, and of that only the unfinished jobs."""
    backlogs: dict[str, Backlog] = {}
    for state, queue, is_low_priority, number, size in connection.execute(_BACKLOGS):
        backlog = backlogs.setdefault(queue, Backlog())
        backlog.queued += number if state == State.IN_QUEUE else 0
        backlog.unfinished += number
        backlog.urgent += 0 if is_low_priority else number
        backlog.bytes += size
    return Survey(backlogs, *connection.execute(_CHORES).one())


def adopt(
    connection: Connection, allowance: leases.Allowance, running: Container[str]
) -> tuple[list[str], Rows]:
    """Frees the jobs whose lease has run out. Gives the queue of each, and those that ended."""
    orphans = connection.execute(_ORPHANS.limit(BATCH).with_for_update(skip_locked=True)).all()
    # After a stall, a gateway may come here before it has renewed its own.
    orphans = [job for job in orphans if job.id not in running]
    why = "The gateway that ran it stopped answering."
    lost = (leases.lose(connection, job.id, job.attempt, why, allowance) for job in orphans)
    return [job.queue for job in orphans], [job for ended in lost for job in ended]


def sweep(connection: Connection) -> Rows:
    swept = connection.execute(_SWEEP).all()
    states: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for job in swept:
        states[job.queue][job.state] += 1
    for queue in sorted(states):
        if any(outcomes(states[queue]).values()):
            count(connection, queue, states[queue])
    return swept


def glance(connection: Connection, ids: Collection[str]) -> dict[str, bool]:
    """For each of these that is unfinished, whether it has chunks to hand out."""
    found = connection.execute(_GLANCE, {"ids": ids})
    return {job: has_chunks for job, has_chunks, state in found if state in UNFINISHED}
