"""Jobs, with their inputs, pages, tallies and webhooks."""

from typing import Any

from alembic.operations import Operations
from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Integer, Text

revision = "1"
down_revision = None


def upgrade(op: Operations) -> None:
    op.create_table(
        "wakeful_jobs",
        Column("number", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        *_required(Text, "queue", "state"),
        *_required(Boolean, "is_low_priority"),
        *_required(Integer, "size"),
        Column("key_name", Text),
        *_required(BigInteger, "timeout_ms", "ttl_ms", "keep_ms", "submitted_at"),
        Column("started_at", BigInteger),
        Column("ended_at", BigInteger),
        *_required(BigInteger, "expires_at"),
        *_required(Integer, "attempt", default="0"),
        Column("holder", Text),
        Column("leased_until", BigInteger),
        *_required(Integer, "losses", default="0"),
        Column("bookmark", Text),
        *_required(BigInteger, "written", "handed_out", default="0"),
        Column("webhook", Text),
        Column("error", Text),
        Column("output", Text),
    )
    by_state = ["state", "queue", "is_low_priority", "number", "size"]
    op.create_index("wakeful_jobs_by_state", "wakeful_jobs", by_state)
    op.create_index("wakeful_jobs_by_expiry", "wakeful_jobs", ["expires_at"])
    op.create_table("wakeful_job_inputs", _job(), *_required(Text, "document"))
    op.create_table(
        "wakeful_job_pages",
        _job(),
        Column("position", BigInteger, primary_key=True),
        *_required(Integer, "size"),
        *_required(Text, "chunks", "notes"),
    )
    op.create_table(
        "wakeful_job_tallies",
        Column("queue", Text, primary_key=True),
        *_required(BigInteger, "completed", "failed", "retried"),
    )
    op.create_table(
        "wakeful_job_webhooks",
        Column("id", Text, primary_key=True),
        *_required(Text, "queue"),
        *_required(BigInteger, "due_at"),
        *_required(Integer, "failures", default="0"),
        *_required(Text, "url", "body"),
    )
    op.create_index("wakeful_job_webhooks_by_time", "wakeful_job_webhooks", ["due_at"])


def _required(kind: Any, *names: str, default: str | None = None) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False, server_default=default) for name in names]


def _job() -> Column[str]:
    return Column("job", Text, ForeignKey("wakeful_jobs.id", ondelete="CASCADE"), primary_key=True)
