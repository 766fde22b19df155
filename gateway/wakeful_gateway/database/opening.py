"""Chooses the database by its URL, and imports only that one's driver."""

from pathlib import Path

from wakeful_gateway.database.base import Database, Schema
from wakeful_gateway.settings import SQLITE


def open_database(url: str, *schemas: Schema) -> Database:
    if url.startswith(SQLITE):
        from wakeful_gateway.database.sqlite import SQLite

        return SQLite(Path(url.removeprefix(SQLITE)), schemas)
    from wakeful_gateway.database.postgresql import PostgreSQL

    return PostgreSQL(url, schemas)
