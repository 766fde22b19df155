"""The steps behind the client's calls. Each is confined to one queue.

Statements are built once, since building one costs several times what running it does.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    BigInteger,
    Connection,
    Row,
    Select,
    bindparam,
    delete,
    func,
    insert,
    select,
    update,
)

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_gateway.jobs.store.completion import STATUS, Rows, count, end, ending, outcomes
from wakeful_gateway.jobs.store.schema import NOW, inputs, is_in, jobs, pages, tallies
from wakeful_gateway.jobs.store.states import UNFINISHED, WAITING, State

REPLY_BYTES = 2**20
"""A reply of `/stream` takes no further page once it has so much."""

Job = Row[*tuple[Any, ...]]

_OF_QUEUE = jobs.c.queue == bindparam("of")
_IN_QUEUE = (_OF_QUEUE, jobs.c.expires_at > NOW)
_THE_JOB = (jobs.c.id == bindparam("job"), *_IN_QUEUE)

_ADD = insert(jobs).values(
    state=State.IN_QUEUE, submitted_at=NOW, expires_at=NOW + bindparam("life", type_=BigInteger)
)
_ADD_INPUT = insert(inputs)
_BACKLOG = select(func.count(), func.coalesce(func.sum(jobs.c.size), 0)).where(
    is_in(*UNFINISHED), _OF_QUEUE
)
_STATUS = select(*STATUS).where(*_THE_JOB)
_KEEP = update(jobs).where(*_THE_JOB).values(keep_ms=bindparam("keep"))
_KEEP_ENDED = (
    update(jobs)
    .where(*_THE_JOB, ~is_in(*UNFINISHED))
    .values(expires_at=NOW + bindparam("keep", type_=BigInteger))
)
_CURSOR = select(jobs.c.state, jobs.c.attempt, jobs.c.written, jobs.c.handed_out, jobs.c.error)
_CURSOR = _CURSOR.where(*_THE_JOB)
_PAGES = (
    select(pages.c.position, pages.c.size, pages.c.chunks)
    .where(pages.c.job == bindparam("job"))
    .where(pages.c.position >= bindparam("start"), pages.c.position < bindparam("stop"))
    .order_by(pages.c.position)
)
_HAND_OUT = (
    update(jobs)
    .where(jobs.c.id == bindparam("job"), jobs.c.attempt == bindparam("fence"))
    .where(jobs.c.handed_out == bindparam("start"))
    .values(handed_out=bindparam("stop"))
)
_CANCEL = ending(*_THE_JOB)
_PURGE = ending(is_in(*WAITING), *_IN_QUEUE)
_ABANDON = ending(*_IN_QUEUE)
_EXPIRE = update(jobs).where(*_IN_QUEUE).values(expires_at=NOW, state=State.CANCELLED)
_RETRY = (
    update(jobs)
    .where(*_THE_JOB, is_in(State.FAILED, State.TIMED_OUT))
    .values(dict.fromkeys(("started_at", "ended_at", "output", "error")))
    .values(state=State.IN_QUEUE, attempt=jobs.c.attempt + 1, losses=0, written=0, handed_out=0)
    .values(submitted_at=NOW, expires_at=NOW + jobs.c.ttl_ms)
)
_CENSUS = select(jobs.c.state, func.count()).where(is_in(*State), _OF_QUEUE)
_CENSUS = _CENSUS.group_by(jobs.c.state)
_TALLY = select(tallies).where(tallies.c.queue == bindparam("of"))


@dataclass(frozen=True, slots=True)
class NewJob:
    id: str
    document: str
    key_name: str | None
    is_low_priority: bool
    timeout_ms: int
    ttl_ms: int
    keep_ms: int
    webhook: str | None
    bookmark: str | None


@dataclass(frozen=True, slots=True)
class Reading:
    state: State
    """Final only if no chunk is left."""
    chunks: str
    error: str | None


def check_room(
    connection: Connection, queue: str, size: int, most_jobs: int, most_bytes: int
) -> None:
    waiting, taken = connection.execute(_BACKLOG, {"of": queue}).one()
    if waiting >= most_jobs:
        limit = f"{most_jobs} unfinished jobs (WAKEFUL_MAX_QUEUED_JOBS)"
    elif taken + size > most_bytes:
        limit = f"{most_bytes} bytes of unfinished jobs (WAKEFUL_MAX_QUEUED_JOB_BYTES)"
    else:
        return
    message = f"The endpoint is at its limit of {limit}."
    raise RequestError(ErrorCode.QUEUE_FULL, message, retry_after_s=5)


def add(connection: Connection, queue: str, job: NewJob, limits: tuple[int, int] | None) -> None:
    if limits:
        check_room(connection, queue, len(job.document), *limits)
    row = {name: getattr(job, name) for name in NewJob.__slots__ if name != "document"}
    connection.execute(_ADD, row | {"queue": queue, "size": len(job.document), "life": job.ttl_ms})
    connection.execute(_ADD_INPUT, {"job": job.id, "document": job.document})


def look(connection: Connection, queue: str, job: str) -> Job:
    return _find(connection, _STATUS, queue, job)


def keep(connection: Connection, queue: str, job: str, ms: int) -> Job:
    """From now, or for an unfinished job from its end."""
    found = look(connection, queue, job)
    for statement in (_KEEP, _KEEP_ENDED):
        connection.execute(statement, {"of": queue, "job": job, "keep": ms})
    return found


def peek(connection: Connection, queue: str, job: str) -> Reading | None:
    """What `drain` would give, if that takes no write."""
    cursor = _find(connection, _CURSOR, queue, job)
    is_drained = cursor.handed_out == cursor.written
    return Reading(State(cursor.state), "", cursor.error) if is_drained else None


def drain(connection: Connection, queue: str, job: str) -> Reading:
    """The next chunks. Of two readers who see the same ones, only one can move the cursor."""
    while True:
        cursor = _find(connection, _CURSOR, queue, job)
        state, start = State(cursor.state), cursor.handed_out
        if start == cursor.written:
            return Reading(state, "", cursor.error)
        span = {"job": job, "start": start, "stop": min(start + REPLY_BYTES, cursor.written)}
        if not (read := connection.execute(_PAGES, span).all()):
            continue  # the job has just begun again
        stop = read[-1].position + read[-1].size
        if connection.execute(_HAND_OUT, span | {"stop": stop, "fence": cursor.attempt}).rowcount:
            chunks = ",".join(page.chunks for page in read if page.chunks)
            if not chunks:
                continue  # they held only notes
            if state.is_final and stop < cursor.written:
                return Reading(State.IN_PROGRESS, chunks, None)
            return Reading(state, chunks, cursor.error)


def cancel(connection: Connection, queue: str, job: str) -> Rows:
    return end(connection, _CANCEL, State.CANCELLED, {"of": queue, "job": job})


def purge(connection: Connection, queue: str) -> Rows:
    return end(connection, _PURGE, State.CANCELLED, {"of": queue})


def abandon(connection: Connection, queue: str, why: str) -> Rows:
    """Ends the queue's jobs and forgets them. Only their webhooks still tell of it."""
    ended = end(connection, _ABANDON, State.FAILED, {"of": queue}, error=why)
    connection.execute(_EXPIRE, {"of": queue})
    connection.execute(delete(tallies).where(tallies.c.queue == queue))
    return ended


def retry(connection: Connection, queue: str, job: str, limits: tuple[int, int]) -> None:
    if (state := State(look(connection, queue, job).state)) in (State.FAILED, State.TIMED_OUT):
        check_room(connection, queue, 0, *limits)
    if not connection.execute(_RETRY, {"of": queue, "job": job}).rowcount:
        message = f"Only a FAILED or TIMED_OUT job can be retried, and this one is {state.shown}."
        raise RequestError(ErrorCode.INVALID_REQUEST, message)
    connection.execute(delete(pages).where(pages.c.job == job))
    count(connection, queue, {state: 1}, retried=1)


def census(connection: Connection, queue: str) -> dict[str, int]:
    states = Counter(dict(connection.execute(_CENSUS, {"of": queue}).all()))
    tally = connection.execute(_TALLY, {"of": queue}).first()
    return {
        **{name: number + getattr(tally, name, 0) for name, number in outcomes(states).items()},
        "inProgress": states[State.IN_PROGRESS],
        "inQueue": sum(states[state] for state in WAITING),
        "retried": tally.retried if tally else 0,
    }


def _find(connection: Connection, query: Select[*tuple[Any, ...]], queue: str, job: str) -> Job:
    if found := connection.execute(query, {"of": queue, "job": job}).first():
        return found
    raise RequestError(ErrorCode.NOT_FOUND, f"This endpoint has no job {job}, or it has expired.")
