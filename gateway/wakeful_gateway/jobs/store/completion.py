"""The one way in which jobs reach a terminal state, and the status object that reports it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, Update, bindparam, case, text

from wakeful_api.dialects.encoding import to_json
from wakeful_gateway.database.clock import NOW
from wakeful_gateway.jobs.store import schema
from wakeful_gateway.jobs.store.schema import UNFINISHED, JobState, jobs, state_in

AnyRow = Row[*tuple[Any, ...]]
Rows = Sequence[AnyRow]

_TIMES = (jobs.c.submitted_at, jobs.c.started_at, jobs.c.ended_at)
STATUS_COLUMNS = (jobs.c.id, jobs.c.state, *_TIMES, jobs.c.output, jobs.c.error)

_ADD_TO_TOTALS = text(
    "INSERT INTO wakeful_job_tallies AS tally VALUES (:queue, :completed, :failed, :retried)"
    " ON CONFLICT (queue) DO UPDATE SET completed = tally.completed + excluded.completed,"
    " failed = tally.failed + excluded.failed, retried = tally.retried + excluded.retried"
)
_LARGE_BYTES = 2**14
"""A smaller input is not worth a statement, and stays until its job expires."""
_DROP_INPUT = schema.inputs.delete().where(schema.inputs.c.job == bindparam("job_id"))
_QUEUE_WEBHOOK = schema.webhooks.insert().values(due_at=NOW)


class JobResult(NamedTuple):
    state: JobState
    output: str | None = None
    error: str | None = None


def finish_statement(*conditions: ColumnElement[bool]) -> Update:
    """Builds a statement for `finish_jobs`. Only an unfinished job matches, so each ends once."""
    kept_until = NOW + jobs.c.keep_ms
    return (
        jobs.update()
        .where(state_in(*UNFINISHED), *conditions)
        .values(
            state=bindparam("new_state"),
            output=bindparam("new_output"),
            error=bindparam("new_error"),
            holder=None,
            ended_at=NOW,
            expires_at=case((kept_until < jobs.c.expires_at, kept_until), else_=jobs.c.expires_at),
        )
        .returning(*STATUS_COLUMNS, jobs.c.queue, jobs.c.attempt, jobs.c.webhook, jobs.c.size)
    )


def finish_jobs(
    connection: Connection, statement: Update, result: JobResult, **parameters: object
) -> Rows:
    """Returns the jobs that ended. Their webhooks are queued in the same transaction."""
    error = None if result.error is None else to_json(result.error)
    parameters |= {"new_state": result.state, "new_output": result.output, "new_error": error}
    ended = connection.execute(statement, parameters).all()
    if calls := [_webhook_row(job) for job in ended if job.webhook]:
        connection.execute(_QUEUE_WEBHOOK, calls)
    is_past_retry = result.state in (JobState.COMPLETED, JobState.CANCELLED)
    if large := [{"job_id": job.id} for job in ended if is_past_retry and job.size > _LARGE_BYTES]:
        connection.execute(_DROP_INPUT, large)
    return ended


def _webhook_row(job: AnyRow) -> dict[str, str]:
    call_id = f"{job.id}/{job.attempt}"
    return {"id": call_id, "queue": job.queue, "url": job.webhook, "body": status_json(job)}


def add_to_totals(
    connection: Connection, queue: str, states: Mapping[str, int], retried: int = 0
) -> None:
    """Keeps `/health` counting the outcomes of jobs whose rows are deleted or reset."""
    totals = {"retried": retried, **count_outcomes(states)}
    connection.execute(_ADD_TO_TOTALS, {"queue": queue, **totals})


def count_outcomes(states: Mapping[str, int]) -> dict[str, int]:
    failed = states.get(JobState.FAILED, 0) + states.get(JobState.TIMED_OUT, 0)
    return {"completed": states.get(JobState.COMPLETED, 0), "failed": failed}


def status_json(job: AnyRow, message: str | None = None) -> str:
    """The stored output is JSON already and may be large, so it is spliced in, not parsed."""
    fields = {"id": job.id, "status": JobState(job.state).public}
    if job.started_at is not None:
        fields["delayTime"] = max(job.started_at - job.submitted_at, 0)
        if job.ended_at is not None:
            fields["executionTime"] = max(job.ended_at - job.started_at, 0)
    if message:
        fields["message"] = message
    parts = [f',"{name}":{it}' for name in ("output", "error") if (it := getattr(job, name))]
    return "".join([to_json(fields)[:-1], *parts, "}"])
