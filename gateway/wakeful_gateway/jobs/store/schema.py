"""The tables as the newest migration leaves them.

Times are milliseconds since the epoch by the database's clock, the only one that all gateways
share. What users wrote is kept as ASCII JSON, which any database encoding can hold.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    literal_column,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from wakeful_gateway.jobs.store.states import State

VERSION = "1"
VERSION_TABLE = "wakeful_jobs_version"

_Serial = BigInteger().with_variant(Integer(), "sqlite")

metadata = MetaData()

jobs = Table(
    "wakeful_jobs",
    metadata,
    Column("number", _Serial, primary_key=True),  # the order of the queue
    Column("id", Text, nullable=False, unique=True),
    Column("queue", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("is_low_priority", Boolean, nullable=False),
    Column("size", Integer, nullable=False),
    Column("key_name", Text),
    Column("timeout_ms", BigInteger, nullable=False),
    Column("ttl_ms", BigInteger, nullable=False),
    Column("keep_ms", BigInteger, nullable=False),
    Column("submitted_at", BigInteger, nullable=False),
    Column("started_at", BigInteger),
    Column("ended_at", BigInteger),
    Column("expires_at", BigInteger, nullable=False),
    # The fence: it goes up whenever the job changes hands, and each write names the one it knows.
    Column("attempt", Integer, nullable=False, server_default="0"),
    Column("holder", Text),
    Column("leased_until", BigInteger),
    Column("losses", Integer, nullable=False, server_default="0"),
    # What it takes to go on from the pages. Without one, a lost job begins again.
    Column("bookmark", Text),
    # Positions in the job's pages.
    Column("written", BigInteger, nullable=False, server_default="0"),
    Column("handed_out", BigInteger, nullable=False, server_default="0"),
    Column("webhook", Text),
    Column("error", Text),
    Column("output", Text),
    Index("wakeful_jobs_by_state", "state", "queue", "is_low_priority", "number", "size"),
    Index("wakeful_jobs_by_expiry", "expires_at"),
)

# Apart from the job, whose row SQLite writes anew at each change.
inputs = Table(
    "wakeful_job_inputs",
    metadata,
    Column("job", Text, ForeignKey(jobs.c.id, ondelete="CASCADE"), primary_key=True),
    Column("document", Text, nullable=False),
)

# What a job gave between two writes. A page's position is the size of all before it.
pages = Table(
    "wakeful_job_pages",
    metadata,
    Column("job", Text, ForeignKey(jobs.c.id, ondelete="CASCADE"), primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("size", Integer, nullable=False),
    Column("chunks", Text, nullable=False),  # items of `/stream`, set apart by commas
    Column("notes", Text, nullable=False),  # lines for whoever resumes the job
)

# What `/health` adds to the jobs that it counts. An ending does not write here, or all of a
# queue's would wait for one row.
tallies = Table(
    "wakeful_job_tallies",
    metadata,
    Column("queue", Text, primary_key=True),
    Column("completed", BigInteger, nullable=False),
    Column("failed", BigInteger, nullable=False),
    Column("retried", BigInteger, nullable=False),
)

webhooks = Table(
    "wakeful_job_webhooks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("queue", Text, nullable=False),
    Column("due_at", BigInteger, nullable=False),
    Column("failures", Integer, nullable=False, server_default="0"),
    Column("url", Text, nullable=False),
    Column("body", Text, nullable=False),
    Index("wakeful_job_webhooks_by_time", "due_at"),
)


class _Now(FunctionElement[int]):
    type = BigInteger()
    inherit_cache = True


@compiles(_Now, "sqlite")
def _now_in_sqlite(*_: Any, **__: Any) -> str:
    return "CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER)"


@compiles(_Now, "postgresql")
def _now_in_postgresql(*_: Any, **__: Any) -> str:
    return "CAST(extract(epoch FROM statement_timestamp()) * 1000 AS BIGINT)"


NOW = _Now()


def is_in(*states: State) -> ColumnElement[bool]:
    """Spelt out, since a list of parameters has the statement rewritten at each use."""
    return jobs.c.state.in_([literal_column(f"'{state}'") for state in states])
