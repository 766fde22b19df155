"""The steps by which a gateway takes jobs, writes what they give, and loses them.

A claim raises the job's attempt number, and every later write names it. So a gateway that was
taken for dead can change nothing, and learns at its next write that the job is no longer its own.
"""

import zlib
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import accumulate

from sqlalchemy import (
    BigInteger,
    Connection,
    Text,
    bindparam,
    delete,
    func,
    insert,
    select,
    update,
)

from wakeful_gateway.jobs.store.completion import Rows, count, end, ending
from wakeful_gateway.jobs.store.schema import NOW, inputs, is_in, jobs, pages
from wakeful_gateway.jobs.store.states import HELD, State

_MOST_CLAIMS = 256

_LEASE = NOW + bindparam("lease", type_=BigInteger)
_OF_QUEUE = jobs.c.queue == bindparam("of")
_AMONG = jobs.c.id.in_(bindparam("ids", expanding=True))
_FENCED = (jobs.c.id == bindparam("job"), jobs.c.attempt == bindparam("fence"), is_in(*HELD))

# Or two gateways would fill the same place.
_TAKE_TURN = select(func.pg_advisory_xact_lock(bindparam("key", type_=BigInteger)))
_HELD_BY_OTHERS = select(func.count()).where(
    is_in(*HELD), _OF_QUEUE, jobs.c.holder != bindparam("me")
)
_NEXT = (
    select(jobs.c.id, jobs.c.size, jobs.c.is_low_priority)
    .where(is_in(State.IN_QUEUE), _OF_QUEUE, jobs.c.expires_at > NOW)
    .order_by(jobs.c.is_low_priority, jobs.c.number)
    .limit(bindparam("most"))
    .with_for_update(skip_locked=True)
)
_CLAIM = (
    update(jobs)
    .where(_AMONG)
    .values(state=State.CLAIMED, attempt=jobs.c.attempt + 1)
    .values(holder=bindparam("me"), leased_until=_LEASE)
)
_CLAIMED = (
    select(jobs.c.id, jobs.c.attempt, jobs.c.losses, jobs.c.is_low_priority, jobs.c.key_name)
    .add_columns(jobs.c.timeout_ms, jobs.c.bookmark, jobs.c.written, inputs.c.document)
    .add_columns(NOW - jobs.c.submitted_at)
    .join_from(jobs, inputs)
    .where(_AMONG)
    .order_by(jobs.c.is_low_priority, jobs.c.number)
)
_NOTES = select(pages.c.notes).where(pages.c.job == bindparam("job")).order_by(pages.c.position)
_MINE = (_AMONG, is_in(*HELD), jobs.c.holder == bindparam("me"), jobs.c.expires_at > NOW)
_STILL_MINE = select(jobs.c.id, jobs.c.attempt).where(*_MINE)
_RENEW = update(jobs).where(*_MINE).values(leased_until=_LEASE)
_ADVANCE = (
    update(jobs)
    .where(*_FENCED, jobs.c.written == bindparam("start"))
    .values(state=State.IN_PROGRESS, written=bindparam("stop"), bookmark=bindparam("mark"))
    .values(started_at=func.coalesce(jobs.c.started_at, NOW - bindparam("ago", type_=BigInteger)))
    .values(output=func.coalesce(bindparam("progress", type_=Text), jobs.c.output))
)
_HOLDING = select(jobs.c.written, jobs.c.losses, jobs.c.bookmark, jobs.c.queue).where(*_FENCED)
_HOLDING = _HOLDING.with_for_update()
_ADD_PAGES = insert(pages)
_FINISH = ending(*_FENCED)
_REQUEUE = (
    update(jobs)
    .where(*_FENCED)
    .values(state=State.IN_QUEUE, attempt=jobs.c.attempt + 1, holder=None, output=None)
    .values(losses=bindparam("lost"))
)
_BEGIN_AGAIN = _REQUEUE.values(written=0, handed_out=0, started_at=None)


@dataclass(frozen=True, slots=True)
class Claim:
    id: str
    attempt: int
    losses: int
    is_low_priority: bool
    key_name: str | None
    timeout_ms: int
    bookmark: str | None
    written: int
    document: str
    waited_ms: int
    notes: list[str] = field(default_factory=list)
    """What earlier attempts left for this one."""


@dataclass(frozen=True, slots=True)
class Room:
    """For more jobs at an endpoint's replicas, before those of other gateways are counted."""

    jobs: int
    low_priority_jobs: int
    bytes: int
    """Of their inputs."""


@dataclass(frozen=True, slots=True)
class Page:
    chunks: str
    notes: str

    @property
    def size(self) -> int:
        return len(self.chunks) + len(self.notes)


@dataclass(frozen=True, slots=True)
class Entry:
    """What a running job has to add since its last write."""

    position: int
    pages: list[Page]
    progress: str | None
    bookmark: str | None
    running_ms: int


@dataclass(frozen=True, slots=True)
class Allowance:
    """How often a job may be lost."""

    attempts: int
    resumes: int


def claim(
    connection: Connection, queue: str, me: str, room: Room, lease_ms: int
) -> tuple[list[Claim], bool]:
    """The oldest jobs that all gateways together have places for, and whether more may wait."""
    if connection.dialect.name == "postgresql":
        connection.execute(_TAKE_TURN, {"key": zlib.crc32(queue.encode())})
    others = connection.execute(_HELD_BY_OTHERS, {"of": queue, "me": me}).scalar_one()
    if (most := min(room.jobs - others, _MOST_CLAIMS)) <= 0:
        return [], True
    ids: list[str] = []
    bytes_left = room.bytes
    found = connection.execute(_NEXT, {"of": queue, "most": most + 1}).all()
    for job in found[:most]:
        if bytes_left <= 0 or (job.is_low_priority and others + len(ids) >= room.low_priority_jobs):
            break
        ids.append(job.id)
        bytes_left -= job.size
    if not ids:
        return [], bool(found)
    connection.execute(_CLAIM, {"ids": ids, "me": me, "lease": lease_ms})
    claims = [Claim(*row) for row in connection.execute(_CLAIMED, {"ids": ids})]
    for each in claims:
        if each.written:
            for notes in connection.scalars(_NOTES, {"job": each.id}):
                each.notes.extend(filter(None, notes.split("\n")))
    return claims, len(found) > len(claims)


def still_mine(connection: Connection, me: str, ids: Collection[str]) -> set[tuple[str, int]]:
    return {(job, fence) for job, fence in connection.execute(_STILL_MINE, {"ids": ids, "me": me})}


def renew(connection: Connection, me: str, ids: Collection[str], lease_ms: int) -> None:
    connection.execute(_RENEW, {"ids": ids, "me": me, "lease": lease_ms})


def record(connection: Connection, job: str, attempt: int, entry: Entry) -> bool:
    """False if the job is no longer this attempt's. The same entry may be given again."""
    fence = {"job": job, "fence": attempt}
    *starts, stop = accumulate((page.size for page in entry.pages), initial=entry.position)
    news = {"mark": entry.bookmark, "ago": entry.running_ms, "progress": entry.progress}
    span = {"start": entry.position, "stop": stop}
    if not connection.execute(_ADVANCE, fence | news | span).rowcount:
        return connection.execute(_HOLDING, fence).first() is not None
    if rows := [
        {"job": job, "position": at, "size": it.size, "chunks": it.chunks, "notes": it.notes}
        for at, it in zip(starts, entry.pages, strict=True)
    ]:
        connection.execute(_ADD_PAGES, rows)
    return True


def finish(
    connection: Connection,
    job: str,
    attempt: int,
    state: State,
    output: str | None,
    error: str | None,
) -> Rows:
    fence = {"job": job, "fence": attempt}
    return end(connection, _FINISH, state, fence, output=output, error=error)


def put_back(connection: Connection, job: str, attempt: int) -> None:
    """At no cost: it was not begun, or can be resumed."""
    fence = {"job": job, "fence": attempt}
    if held := connection.execute(_HOLDING, fence).first():
        connection.execute(_REQUEUE, fence | {"lost": held.losses})


def lose(connection: Connection, job: str, attempt: int, why: str, allowance: Allowance) -> Rows:
    """Queues the job again, or ends it if it has been lost too often."""
    fence = {"job": job, "fence": attempt}
    if not (held := connection.execute(_HOLDING, fence).first()):
        return []
    losses = held.losses + 1
    if held.bookmark and losses > allowance.resumes:
        error = f"The job was lost {losses} times (WAKEFUL_MAX_RESUMES). {why}"
    elif not held.bookmark and losses >= allowance.attempts:
        error = f"Attempt {losses} was the job's last (WAKEFUL_MAX_JOB_ATTEMPTS). {why}"
    else:
        connection.execute(_REQUEUE if held.bookmark else _BEGIN_AGAIN, fence | {"lost": losses})
        if not held.bookmark:
            connection.execute(delete(pages).where(pages.c.job == job))
        count(connection, held.queue, {}, retried=1)
        return []
    return finish(connection, job, attempt, State.FAILED, None, error)
