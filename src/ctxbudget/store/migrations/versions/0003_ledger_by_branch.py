"""The ledger is searched by the branch of a conversation that a request continued. Only a proxy's rows have a run."""

from alembic import op
from sqlalchemy import Column, LargeBinary, column

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("ctxbudget_ledger", Column("branch", LargeBinary))
    op.create_index("ctxbudget_ledger_by_branch", "ctxbudget_ledger", ["branch"])
    has_run = column("run").is_not(None)
    op.drop_index("ctxbudget_ledger_by_run")
    op.create_index(
        "ctxbudget_ledger_by_run", "ctxbudget_ledger", ["run"], sqlite_where=has_run, postgresql_where=has_run
    )
