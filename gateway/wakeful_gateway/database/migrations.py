"""Brings a database to the newest schema, within the caller's transaction.

Each version's `upgrade` takes `op` as an argument, since Alembic's own `op` and env.py are global.
For a new version, also raise the version in its `Schema`.
"""

from pathlib import Path

from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext, MigrationStep, RevisionStep
from alembic.script import ScriptDirectory
from sqlalchemy import Connection


class UnknownVersion(Exception):
    pass


def upgrade(connection: Connection, folder: Path, version_table: str) -> None:
    scripts = ScriptDirectory(folder)

    def steps(heads: tuple[str, ...], context: MigrationContext) -> list[RevisionStep]:
        if unknown := set(heads) - {script.revision for script in scripts.walk_revisions()}:
            raise UnknownVersion(*unknown)
        newest_first = scripts.iterate_revisions("head", heads or None)
        revisions = scripts.revision_map
        return [MigrationStep.upgrade_from_script(revisions, each) for each in newest_first][::-1]

    options = {"version_table": version_table, "fn": steps, "transactional_ddl": True}
    context = MigrationContext.configure(connection, opts=options)
    context.run_migrations(op=Operations(context))
