"""The one way in which jobs reach a final state, and the status object that tells of it."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Update,
    bindparam,
    case,
    delete,
    insert,
    text,
    update,
)

from wakeful_api.dialects.encoding import to_json
from wakeful_gateway.jobs.store.schema import NOW, inputs, is_in, jobs, webhooks
from wakeful_gateway.jobs.store.states import UNFINISHED, State

Rows = Sequence[Row[*tuple[Any, ...]]]

_TIMES = (jobs.c.submitted_at, jobs.c.started_at, jobs.c.ended_at)
STATUS = (jobs.c.id, jobs.c.state, *_TIMES, jobs.c.output, jobs.c.error)

_COUNT = text(
    "INSERT INTO wakeful_job_tallies AS tally VALUES (:queue, :completed, :failed, :retried)"
    " ON CONFLICT (queue) DO UPDATE SET completed = tally.completed + excluded.completed,"
    " failed = tally.failed + excluded.failed, retried = tally.retried + excluded.retried"
)
_LARGE_BYTES = 2**14
"""A smaller input is not worth a statement, and stays until its job expires."""
_DROP_INPUT = delete(inputs).where(inputs.c.job == bindparam("of"))
_ANNOUNCE = insert(webhooks).values(due_at=NOW)


def ending(*conditions: ColumnElement[bool]) -> Update:
    """A statement for `end`. Only an unfinished job matches, so each ends once."""
    kept_until = NOW + jobs.c.keep_ms
    return (
        update(jobs)
        .where(is_in(*UNFINISHED), *conditions)
        .values(
            state=bindparam("final"),
            output=bindparam("result"),
            error=bindparam("cause"),
            holder=None,
            ended_at=NOW,
            expires_at=case((kept_until < jobs.c.expires_at, kept_until), else_=jobs.c.expires_at),
        )
        .returning(*STATUS, jobs.c.queue, jobs.c.attempt, jobs.c.webhook, jobs.c.size)
    )


def end(
    connection: Connection,
    statement: Update,
    state: State,
    parameters: dict[str, object],
    *,
    output: str | None = None,
    error: str | None = None,
) -> Rows:
    """Their webhooks fall due in the same transaction."""
    outcome = {"final": state, "result": output, "cause": None if error is None else to_json(error)}
    ended = connection.execute(statement, parameters | outcome).all()
    calls = [
        {"id": f"{it.id}/{it.attempt}", "queue": it.queue, "url": it.webhook, "body": status(it)}
        for it in ended
        if it.webhook
    ]
    if calls:
        connection.execute(_ANNOUNCE, calls)
    is_past_retry = state in (State.COMPLETED, State.CANCELLED)
    if large := [{"of": job.id} for job in ended if is_past_retry and job.size > _LARGE_BYTES]:
        connection.execute(_DROP_INPUT, large)
    return ended


def count(connection: Connection, queue: str, states: Mapping[str, int], retried: int = 0) -> None:
    """Adds to the tally the endings that no job's row will show any longer."""
    connection.execute(_COUNT, {"queue": queue, "retried": retried, **outcomes(states)})


def outcomes(states: Mapping[str, int]) -> dict[str, int]:
    failed = states.get(State.FAILED, 0) + states.get(State.TIMED_OUT, 0)
    return {"completed": states.get(State.COMPLETED, 0), "failed": failed}


def status(job: Row[*tuple[Any, ...]], message: str | None = None) -> str:
    """The output is JSON already, and may be too large to be read and written again."""
    fields = {"id": job.id, "status": State(job.state).shown}
    if job.started_at is not None:
        fields["delayTime"] = max(job.started_at - job.submitted_at, 0)
        if job.ended_at is not None:
            fields["executionTime"] = max(job.ended_at - job.started_at, 0)
    if message:
        fields["message"] = message
    parts = [f',"{name}":{it}' for name in ("output", "error") if (it := getattr(job, name))]
    return "".join([to_json(fields)[:-1], *parts, "}"])
