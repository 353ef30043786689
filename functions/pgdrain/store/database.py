"""A connection that reconnects when it is lost, and transactions that set all they rely on."""

import os
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pgdrain.errors import BadConnection, Code, MissingPrivilege, Refused, Unreachable
from pgdrain.store import naming
from pgdrain.store.naming import Name
from pgdrain.store.quoting import quoted
from pgdrain.store.transaction import Transaction, set_local
from pgdrain.store.versions import VERSION

# All are local to the transaction, so a pooler may hand the connection to anyone in between.
_SETTINGS = {
    "pgdrain.code_version": str(VERSION),
    "search_path": "pg_catalog",
    "timezone": "'UTC'",
    "datestyle": "'ISO, YMD'",
    "intervalstyle": "postgres",
    "extra_float_digits": "1",
    "standard_conforming_strings": "on",
    "row_security": "off",
    "jit": "off",
    "lock_timeout": "'5s'",
    "statement_timeout": "'30s'",
    "idle_in_transaction_session_timeout": "'10s'",
}
_CONNECTION_DEFAULTS = {
    "fallback_application_name": "pgdrain",
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
P = ParamSpec("P")
T = TypeVar("T")


class Database:
    """Not for sharing between threads: give each its own `clone()`."""

    def __init__(self, conninfo: str | Callable[[bool], str], name: Name | None = None) -> None:
        """A callable gives the connection string. It gets True when the last one was rejected."""
        self.conninfo = (lambda fresh: conninfo) if isinstance(conninfo, str) else conninfo
        self.name = name or Name()
        self.is_gentle = False  # Its statements then say so, for the server's other databases.
        self._connection: psycopg.Connection[Any] | None = None

    def clone(self) -> "Database":
        return Database(self.conninfo, self.name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def cut(self) -> None:
        """From another thread. Whoever waits for an answer then finds the connection lost."""
        if connection := self._connection:
            with (
                suppress(OSError, psycopg.Error),
                socket.socket(fileno=os.dup(connection.fileno())) as link,
            ):
                link.shutdown(socket.SHUT_RDWR)

    def connection(self) -> psycopg.Connection[Any]:
        if self._connection is None or self._connection.closed:
            known = self.conninfo(False)
            source = "its `dsn_env`" if self.name.own else "--dsn, PGDRAIN_DSN"
            try:
                self._connection = _connect(known, source)
            except Unreachable:
                # The secret may have been rotated. The error's wording depends on the server's
                # locale and on any proxy, so read the secret again after any failure.
                if (fresh := self.conninfo(True)) == known:
                    raise
                self._connection = _connect(fresh, source)
            if self.name.own:
                self._require_its_name(self._connection)
        return self._connection

    def _require_its_name(self, connection: psycopg.Connection[Any]) -> None:
        """On each new connection, because an address can come to mean another database."""
        tx = Transaction(connection, f"BEGIN READ ONLY; {set_local(_chosen(connection, {}))}")
        try:
            stored = naming.stored(tx)
            tx.end(failed=False)
            self.name.require(stored)
        except BaseException as error:
            role = tx.role if not tx.is_lost else ""
            self.close()
            if isinstance(error, psycopg.errors.InsufficientPrivilege):
                raise no_access(role) from None
            if isinstance(error, psycopg.Error):
                raise Unreachable(f"Cannot read the database's name: {brief(error)}") from None
            raise

    @contextmanager
    def transaction(
        self, *, read_only: bool = False, snapshot_after: str | None = None, **settings: str | None
    ) -> Iterator[Transaction]:
        """`settings` override the defaults; None leaves one as the session has it.

        With `snapshot_after`, it runs those LOCK statements first and is REPEATABLE READ.
        """
        level = "REPEATABLE READ" if snapshot_after else "READ COMMITTED"
        begin = f"BEGIN ISOLATION LEVEL {level}" + (" READ ONLY" if read_only else "")
        connection = self.connection()
        chosen = set_local(_chosen(connection, settings))
        opening = "; ".join(filter(None, [begin, chosen, snapshot_after]))
        tx = Transaction(connection, opening, self._anew, self.is_gentle)
        with self.reachable(read_only):
            try:
                yield tx
            except BaseException:
                with suppress(psycopg.Error):
                    tx.end(failed=True)
                raise
            tx.end(failed=False)

    def once(
        self, work: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Calls one query, or another function, in a transaction of its own."""
        with self.transaction() as tx:
            return work(tx, *args, **kwargs)

    def read(
        self, work: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """The same in one that may not write."""
        with self.transaction(read_only=True) as tx:
            return work(tx, *args, **kwargs)

    @contextmanager
    def job_transaction(self, **settings: str | None) -> Iterator[Transaction]:
        """One that psycopg begins, so that it refuses a handler's `commit()` and `rollback()`."""
        connection = self.connection()
        with self.reachable(), connection.transaction():
            tx = Transaction(connection)
            tx.set(**_chosen(connection, settings))
            yield tx

    @contextmanager
    def reachable(self, read_only: bool = False) -> Iterator[None]:
        """Turns the loss of the connection, or of the primary behind it, into `Unreachable`."""
        try:
            yield
        except psycopg.Error as error:
            demoted = isinstance(error, psycopg.errors.ReadOnlySqlTransaction) and not read_only
            if not demoted and self._connection and not self._connection.closed:
                raise
            self.close()
            if demoted:
                raise not_the_primary() from error
            raise Unreachable(f"Lost the connection to the database: {brief(error)}") from error

    def _anew(self) -> psycopg.Connection[Any]:
        self.close()
        return self.connection()


def _chosen(connection: psycopg.Connection[Any], settings: dict[str, str | None]) -> dict[str, str]:
    every = {**_SETTINGS, "pgdrain.worker_now": f"'{datetime.now(UTC).isoformat()}'", **settings}
    if connection.info.server_version >= 170000:
        # It would end the session, which passes for an outage. Only 0 stops a timer that runs.
        every["transaction_timeout"] = "0"
    return {name: value for name, value in every.items() if value is not None}


def not_the_primary() -> Unreachable:
    said = "The database is read-only. Connect to the primary, as a role that may write."
    return Unreachable(said, code=Code.READ_ONLY)


def no_access(role: str) -> MissingPrivilege:
    return MissingPrivilege(
        "This role may not use the schema pgdrain. Connect as the role that ran `apply`. "
        "For `status` alone, it is enough to run:",
        sql=f"GRANT USAGE ON SCHEMA pgdrain TO {quoted(role)}; "
        f"GRANT SELECT ON ALL TABLES IN SCHEMA pgdrain TO {quoted(role)};",
    )


def brief(error: psycopg.Error) -> str:
    """The server's message and detail, on one line."""
    message = error.diag.message_primary or str(error).split("\n")[0]
    return on_one_line(message, error.diag.message_detail)


def on_one_line(*said: str | None) -> str:
    return " ".join(". ".join(filter(None, said)).split())[:1000].rstrip(".") + "."


def _connect(conninfo: str, source: str) -> psycopg.Connection[Any]:
    params: dict[str, Any] = _CONNECTION_DEFAULTS | _parse(conninfo) | {"client_encoding": "utf8"}
    params.setdefault("connect_timeout", os.environ.get("PGCONNECT_TIMEOUT", 10))
    try:
        connection = psycopg.connect(autocommit=True, prepare_threshold=None, **params)
    except psycopg.Error as error:
        raise Unreachable(
            f"Cannot reach the database: {brief(error)} "
            f"Check that it is up, and check {source} or the secret."
        ) from None
    if connection.info.server_version < 140000:
        connection.close()
        raise Refused(
            "pgdrain needs PostgreSQL 14 or later. Upgrade the server.", code=Code.WRONG_VERSION
        )
    connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    return connection


def _parse(conninfo: str) -> dict[str, Any]:
    # libpq quotes what it cannot parse, and an unescaped password spills into other fields.
    malformed = BadConnection(
        "The DSN is malformed. Write postgresql://user:password@host:5432/database, "
        "with @ / : % and spaces in the password percent-encoded."
    )
    if re.match(r"postgres(ql)?\+\w+://", conninfo):
        raise BadConnection(
            "The DSN names a driver after a +, as SQLAlchemy's URLs do. "
            "Leave that out, so that it starts with postgresql://."
        )
    try:
        params = conninfo_to_dict(conninfo)
    except (psycopg.Error, ValueError):
        raise malformed from None
    place = f"{params.get('host')}{params.get('dbname')}"
    if "@" in place or not re.fullmatch(r"[0-9,]*", str(params.get("port", ""))):
        raise malformed
    return params
