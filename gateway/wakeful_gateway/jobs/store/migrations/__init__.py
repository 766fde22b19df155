"""Brings a database to the newest schema, within the caller's transaction.

Each version's `upgrade` takes `op` as an argument, since Alembic's own `op` and env.py are global.
For a new version, also raise `schema.VERSION` and run `python -m tests.gateway.jobs.samples`.
"""

from pathlib import Path

from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext, MigrationStep, RevisionStep
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from wakeful_gateway.jobs.store.schema import VERSION, VERSION_TABLE


class UnknownVersion(Exception):
    pass


def upgrade(connection: Connection) -> None:
    scripts = ScriptDirectory(Path(__file__).parent)

    def steps(heads: tuple[str, ...], context: MigrationContext) -> list[RevisionStep]:
        if unknown := set(heads) - {script.revision for script in scripts.walk_revisions()}:
            raise UnknownVersion(*unknown)
        newest_first = scripts.iterate_revisions(VERSION, heads or None)
        revisions = scripts.revision_map
        return [MigrationStep.upgrade_from_script(revisions, each) for each in newest_first][::-1]

    options = {"version_table": VERSION_TABLE, "fn": steps, "transactional_ddl": True}
    context = MigrationContext.configure(connection, opts=options)
    context.run_migrations(op=Operations(context))
