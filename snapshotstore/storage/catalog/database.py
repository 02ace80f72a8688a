"""Connections, transactions, locks and migrations, for SQLite and PostgreSQL alike."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from snapshotstore.errors import CatalogUnavailable, MissingExtra, ReadOnlyStore
from snapshotstore.records.hashing import facet
from snapshotstore.storage.catalog.tables import REVISION, VERSION_TABLE
from snapshotstore.storage.locks import exclusive, fork_gate

_BUSY_SECONDS = 30
_POSTGRES_OPTIONS = {"connect_timeout": 5, "keepalives_idle": 30, "tcp_user_timeout": 30_000}


class Database:
    def __init__(self, url: str, *, read_only: bool = False) -> None:
        self.read_only = read_only
        self.file = Path(url.removeprefix("sqlite:///")).absolute() if url.startswith("sqlite") else None
        self.location = str(self.file or "the configured URL")
        with self._reporting(), fork_gate:
            self.engine = self._sqlite(self.file) if self.file else self._postgres(url)

    def _sqlite(self, file: Path) -> sa.Engine:
        import sqlite3

        if not self.read_only:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Closing a descriptor would drop the locks that another store in this process holds on the file.
            with contextlib.suppress(FileExistsError):
                os.close(os.open(file, os.O_CREAT | os.O_EXCL, 0o600))

        def connect() -> sqlite3.Connection:
            uri = f"{file.as_uri()}?mode={'ro' if self.read_only else 'rw'}"
            connection = sqlite3.connect(
                uri, timeout=_BUSY_SECONDS, uri=True, isolation_level=None, check_same_thread=False
            )
            # With the default rollback journal, deleted text is overwritten and its pages are given back at once.
            connection.execute("PRAGMA secure_delete = ON")
            if not self.read_only and not file.stat().st_size:
                connection.execute("PRAGMA auto_vacuum = FULL")
            return connection

        return sa.create_engine("sqlite://", creator=connect, poolclass=sa.QueuePool, hide_parameters=True)

    def _postgres(self, url: str) -> sa.Engine:
        parsed = sa.make_url(url).set(drivername="postgresql+psycopg")
        self.location = parsed.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
        options = {name: value for name, value in _POSTGRES_OPTIONS.items() if name not in parsed.query}
        try:
            return sa.create_engine(
                parsed,
                connect_args=options,
                pool_pre_ping=True,
                hide_parameters=True,
                execution_options={"postgresql_readonly": True} if self.read_only else {},
            )
        except ImportError:
            raise MissingExtra("a PostgreSQL catalog", "postgres") from None

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OSError) as error:
            cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
            damaged = "malformed" in cause or "not a database" in cause
            fix = "delete it and run `snapstore reindex`" if damaged else "check catalog.url, the server and its disk"
            raise CatalogUnavailable(f"cannot use the catalog {self.location}: {cause}; {fix}") from error

    @contextlib.contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._reporting(), fork_gate.shared() if self.file else contextlib.nullcontext():  # noqa: SIM117
            with self.engine.connect() as connection:
                yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        if self.read_only:
            raise ReadOnlyStore("this store has read_only = true; use a configuration without it to change the catalog")
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            with self.reading() as connection:
                if not self.file or self._begin(connection, last_try=time.monotonic() > deadline):
                    yield connection
                    connection.commit()
                    return
            time.sleep(0.005)

    @staticmethod
    def _begin(connection: sa.Connection, *, last_try: bool) -> bool:
        """A transaction that reads first cannot wait for SQLite's write lock later. Short tries let a fork through."""
        connection.exec_driver_sql("PRAGMA busy_timeout = 20")
        try:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        except OperationalError as error:
            if last_try or "locked" not in str(error):
                raise
            return False
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")
        return True

    def rows(self, query: Any) -> list[Any]:
        with self.reading() as connection:
            return list(connection.execute(query))

    def insert(self, table: sa.Table) -> Any:
        """An INSERT that has `on_conflict_do_update` and `on_conflict_do_nothing`."""
        return getattr(sa.dialects, self.engine.dialect.name).insert(table)

    @contextlib.contextmanager
    def lock(self, name: str) -> Iterator[bool]:
        """Says whether this caller got the lock. It ends with its process, so it needs no lease."""
        if self.file:
            with contextlib.ExitStack() as stack:
                with self._reporting():
                    got = stack.enter_context(exclusive(self.file.with_name(f"{self.file.name}.{name}.lock")))
                yield got
            return
        key = _lock_key(name)
        with self._reporting():
            connection = self.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        try:
            with self._reporting():
                got = bool(connection.scalar(sa.select(sa.func.pg_try_advisory_lock(key))))
            yield got
        finally:
            with contextlib.suppress(SQLAlchemyError), connection:
                connection.execute(sa.select(sa.func.pg_advisory_unlock_all()))

    def revision(self) -> str | None:
        with self.reading() as connection:
            if not sa.inspect(connection).has_table(VERSION_TABLE):
                return None
            return connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()

    def prepare(self) -> None:
        """Migrates SQLite and an empty PostgreSQL. A schema that a team shares changes only on request."""
        revision = self.revision()
        if revision == REVISION:
            return
        if revision is not None and revision < REVISION and not self.file:
            raise CatalogUnavailable(f"the catalog {self.location} has an older schema; run `snapstore migrate`")
        self.migrate()

    def migrate(self) -> None:
        if (revision := self.revision()) is not None and revision > REVISION:
            raise CatalogUnavailable(f"the catalog {self.location} is from a newer snapshotstore; upgrade this one")
        # Alembic keeps its context in module globals, so the gate also keeps two stores' migrations apart.
        with fork_gate, self.writing() as connection:
            from alembic import command

            if not self.file:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_lock_key("migrate"))))
            command.upgrade(alembic_config(connection), "head")

    def close(self, *, forked: bool = False) -> None:
        """A forked child drops its parent's connections without ending them."""
        self.engine.dispose(close=not forked)


def _lock_key(name: str) -> sa.ColumnElement[int]:
    return sa.literal(int(facet("lock", name), 16), sa.BigInteger)


def alembic_config(connection: sa.Connection) -> Any:
    from alembic.config import Config

    package = Path(__file__).parents[2]
    # Inside the package in a wheel, and beside it in a checkout.
    scripts = next(folder for folder in (package / "migrations", package.parent / "migrations") if folder.is_dir())
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    return config
