"""Responses, with their parts."""

from alembic.operations import Operations
from sqlalchemy import BigInteger, Column, ForeignKey, Integer, Text

revision = "1"
down_revision = None


def upgrade(op: Operations) -> None:
    op.create_table(
        "wakeful_responses",
        Column("id", Text, primary_key=True),
        Column("key_name", Text, nullable=False),
        Column("previous", Text),
        Column("size", BigInteger, nullable=False),
        Column("expires_at", BigInteger, nullable=False),
    )
    op.create_index("wakeful_responses_by_expiry", "wakeful_responses", ["expires_at"])
    by_key = ["key_name", "expires_at", "size"]
    op.create_index("wakeful_responses_by_key", "wakeful_responses", by_key)
    response = ForeignKey("wakeful_responses.id", ondelete="CASCADE")
    op.create_table(
        "wakeful_response_parts",
        Column("response", Text, response, primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("item_id", Text),
        Column("size", BigInteger, nullable=False),
        Column("document", Text, nullable=False),
    )
    op.create_index("wakeful_response_parts_by_item", "wakeful_response_parts", ["item_id"])
