"""Scopes, entries and the ledger."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "ctxbudget_scopes",
        Column("scope", LargeBinary, primary_key=True),
        Column("version", BigInteger, nullable=False),
        Column("written", Double, nullable=False),
    )
    op.create_table(
        "ctxbudget_entries",
        Column("scope", LargeBinary, primary_key=True),
        Column("key", LargeBinary, primary_key=True),
        Column("written", Double, nullable=False),
        Column("value", LargeBinary, nullable=False),
    )
    op.create_table(
        "ctxbudget_ledger",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("scope", LargeBinary, nullable=False),
        Column("time", Double, nullable=False),
        Column("record", LargeBinary, nullable=False),
    )
    op.create_index("ctxbudget_ledger_by_scope", "ctxbudget_ledger", ["scope", "time", "id"])
    op.create_index("ctxbudget_ledger_by_time", "ctxbudget_ledger", ["time", "id"])
