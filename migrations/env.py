"""Alembic's entry point. The catalog hands over a connection that is already inside its transaction."""

from alembic import context

from snapshotstore.storage.catalog.tables import VERSION_TABLE, Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    version_table=VERSION_TABLE,
    render_as_batch=True,
)
context.run_migrations()
