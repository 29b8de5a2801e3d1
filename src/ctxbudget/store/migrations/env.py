"""Alembic runs this with the connection of `Database.prepare`, which holds the lock and the transaction."""

from alembic import context

from ctxbudget.store.tables import REVISION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=REVISION_TABLE)
context.run_migrations()
