"""The catalog of format 1."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

RUN_ID = sa.String(32).with_variant(sa.String(32, collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def required(**columns: object) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=False) for name, kind in columns.items()]


def upgrade() -> None:
    op.create_table(
        "snapstore_run",
        sa.Column("id", RUN_ID, primary_key=True),
        *required(started=sa.BigInteger, created=sa.BigInteger, status=sa.Text, diagnostics=sa.Boolean, tier=sa.Text),
        sa.Column("due", sa.BigInteger),
        sa.Column("ends", sa.BigInteger),
        sa.Column("events_listed", sa.BigInteger),
        *required(size=sa.BigInteger, summary=sa.Text),
    )
    for column in ("started", "created", "due", "events_listed"):
        op.create_index(f"ix_snapstore_run_{column}", "snapstore_run", [column])
    op.create_index("ix_snapstore_run_status", "snapstore_run", ["status", "started"])
    op.create_table(
        "snapstore_facet",
        *required(run_id=RUN_ID, facet=sa.BigInteger, started=sa.BigInteger),
        sa.PrimaryKeyConstraint("run_id", "facet"),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_snapstore_facet_facet", "snapstore_facet", ["facet", "started"])
    op.create_table(
        "snapstore_log",
        sa.Column("id", SERIAL, primary_key=True),
        *required(at=sa.BigInteger, action=sa.Text, run_id=RUN_ID, actor=sa.Text),
    )
    op.create_index("ix_snapstore_log_at", "snapstore_log", ["at"])
    op.create_table(
        "snapstore_job",
        sa.Column("id", SERIAL, primary_key=True),
        *required(job=sa.Text, lock=sa.Text, actor=sa.Text, started=sa.BigInteger),
        sa.Column("ended", sa.BigInteger),
        *required(outcome=sa.Text, detail=sa.Text),
    )
    op.create_table(
        "snapstore_state",
        *required(kind=sa.Text, name=sa.Text, value=sa.Text),
        sa.PrimaryKeyConstraint("kind", "name"),
        sqlite_with_rowid=False,
    )
