"""Runs a job's SQL or handler and, by default, marks the job done in the same transaction."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from decimal import Decimal

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from pgdrain.config import JobSpec
from pgdrain.control import leases
from pgdrain.engine.endings import Failure, LeaseLost, Wait
from pgdrain.errors import Unreachable
from pgdrain.job import Job
from pgdrain.store import Database, Transaction, brief, literal
from pgdrain.tasks.job import jobs
from pgdrain.tasks.job.abandoned import mark_queries

# A changed start time shows that the job ended its transaction. Comparing transaction ids would
# assign one, which would hold vacuum back while the handler works.
_BEGUN_AT = "SELECT extract(epoch FROM pg_catalog.transaction_timestamp()) AS at"
_NO_TRANSACTION = "Remove that, or set transaction = false."
_LEFT_TRANSACTION = f"The handler ran COMMIT or ROLLBACK. {_NO_TRANSACTION}"
# The settings that end a session, by SQLSTATE. A job is bound by its own `timeout` instead.
_SESSION_LIMITS: dict[str | None, str] = {
    "25P03": "idle_in_transaction_session_timeout",
    "25P04": "transaction_timeout",
    "57P05": "idle_session_timeout",
}
# A pooler would pass a session's settings on to other clients. Behind one, the pids differ.
_LIFT = """SELECT pg_catalog.set_config(name, '0', false) FROM pg_catalog.unnest(%s::text[]) name
WHERE pg_catalog.current_setting(name, true) <> '0' AND pg_catalog.pg_backend_pid() = %s"""


def attempt(db: Database, lease: leases.Lease, spec: JobSpec, work: Callable[[Job], None]) -> None:
    """Runs `work` once. `db` must be the job's own, so that its settings cannot affect a drain.

    With `transaction = false`, the caller must then `complete` the job.
    """

    def run(connection: psycopg.Connection) -> None:
        mark_queries(connection, lease)
        payload = json.loads(lease.payload or "{}")
        work(Job(payload, lease.slot, lease.run_id, lease.attempts + 1, connection))

    if spec.transaction:
        _exactly_once(db, lease, spec, run)
    else:
        _at_least_once(db, spec, run)


def complete(tx: Transaction, lease: leases.Lease) -> None:
    if not jobs.keep_from_failing(tx, lease.run_id):
        raise Wait("its run is over")
    if not leases.checkpoint(tx, lease, done=True):
        raise LeaseLost


def run_sql(spec: JobSpec, job: Job) -> None:
    statements = spec.sql or ""
    if not spec.transaction:
        job.connection.execute(statements)
        return
    # Inside EXECUTE, a COMMIT is an error. Otherwise it would commit the job's work too early.
    job.connection.execute("DO " + literal(f"BEGIN EXECUTE {literal(statements)}; END"))


def _exactly_once(
    db: Database, lease: leases.Lease, spec: JobSpec, run: Callable[[psycopg.Connection], None]
) -> None:
    milliseconds = round(spec.timeout.seconds * 1000)
    with (
        db.job_transaction(
            search_path=lease.search_path,
            statement_timeout=str(milliseconds),
            idle_in_transaction_session_timeout=str(milliseconds + 2000),
            lock_timeout=None,
            row_security=None,
            jit=None,
        ) as tx,
        _as_failures(tx.connection, spec),
    ):
        jobs.set_settings(tx, lease.slot.isoformat(), lease.payload)
        _watch_client(tx.connection, local=True)
        begun = tx.one(Decimal, _BEGUN_AT)
        with _no_retry_after_commit(tx.connection) if spec.handler else nullcontext():
            run(tx.connection)
            if tx.connection.info.transaction_status == TransactionStatus.INERROR:
                raise Failure(
                    "aborted",
                    "The handler caught a database error, which had aborted its transaction. "
                    "Put what may fail inside `with job.connection.transaction():`.",
                )
        if tx.one(Decimal, _BEGUN_AT) != begun:
            # Do not retry, because another attempt would repeat whatever the handler committed.
            raise Failure("transaction", _LEFT_TRANSACTION, is_final=True)
        if spec.handler:
            tx.connection.execute("RELEASE pgdrain_job")
        tx.set(role="default", search_path="pg_catalog", datestyle="iso")
        complete(tx, lease)


def _at_least_once(db: Database, spec: JobSpec, run: Callable[[psycopg.Connection], None]) -> None:
    connection = db.connection()
    with db.reachable(), _as_failures(connection, spec):
        _watch_client(connection, local=False)
        _lift_session_limits(connection)
        run(connection)
    if not connection.closed and connection.info.transaction_status != TransactionStatus.IDLE:
        raise Failure("transaction", "It left a transaction open, which was rolled back. Commit.")


def _watch_client(connection: psycopg.Connection, *, local: bool) -> None:
    """Sets client_connection_check_interval, so that Postgres ends a killed worker's query.

    A server whose operating system lacks that feature refuses the setting, which is ignored.
    """
    with suppress(errors.InvalidParameterValue), connection.transaction():
        pid = connection.info.backend_pid
        jobs.watch_client(Transaction(connection), local, pid)


@contextmanager
def _no_retry_after_commit(connection: psycopg.Connection) -> Iterator[None]:
    """Prevents a retry if the handler ran COMMIT or ROLLBACK and then raised.

    Either statement destroys the savepoint that is set here, which is how it is detected.
    """
    connection.execute("SAVEPOINT pgdrain_job")
    try:
        yield
    except BaseException:
        if connection.info.transaction_status != TransactionStatus.ACTIVE:
            try:
                connection.execute("ROLLBACK TO pgdrain_job")
            except (errors.NoActiveSqlTransaction, errors.InvalidSavepointSpecification):
                raise Failure("transaction", _LEFT_TRANSACTION, is_final=True) from None
            except psycopg.Error:
                pass  # Raise the handler's own error, which is more useful.
        raise


@contextmanager
def _as_failures(connection: psycopg.Connection, spec: JobSpec) -> Iterator[None]:
    """Turns database errors that the job itself caused into failures that say what to change.

    Some would otherwise pass for an outage, which does not count toward `max_attempts`.
    """
    try:
        yield
    except psycopg.Error as error:
        if failure := _ended_by_a_limit(error):
            raise failure from None
        if connection.broken:
            raise
        if connection.closed:
            raise Failure("closed", "The handler closed job.connection. Leave it open.") from None
        is_on_standby = connection.info.parameter_status("in_hot_standby") == "on"
        if isinstance(error, errors.ReadOnlySqlTransaction) and not is_on_standby:
            raise Failure.of(error) from None
        if _is_about_transactions(error):
            cure = _NO_TRANSACTION if spec.transaction else "Make it the job's only statement."
            raise Failure.of(error, cure, is_final=True) from None
        raise


def _is_about_transactions(error: psycopg.Error) -> bool:
    if isinstance(error, errors.FeatureNotSupported):
        # This is the error for a transaction command inside the EXECUTE of `run_sql`.
        return error.diag.source_function == "exec_stmt_dynexecute"
    return isinstance(error, errors.ActiveSqlTransaction | errors.InvalidTransactionTermination)


def cause_of(error: Unreachable) -> str:
    """The error message from Postgres or psycopg, without pgdrain's advice to check the DSN."""
    return brief(error.__context__) if isinstance(error.__context__, psycopg.Error) else str(error)


def _lift_session_limits(connection: psycopg.Connection) -> None:
    """For a job without a transaction of pgdrain's, in which a SET LOCAL could do that."""
    connection.execute(_LIFT, [list(_SESSION_LIMITS.values()), connection.info.backend_pid])


def _ended_by_a_limit(error: psycopg.Error) -> Failure | None:
    """A session that one of them ended is no outage, because every attempt would end alike."""
    if not (setting := _SESSION_LIMITS.get(error.sqlstate)):
        return None
    return Failure(
        str(error.sqlstate),
        f"Postgres ended the job's session for its {setting}. Unless the job sets that itself, "
        f"run `ALTER ROLE … SET {setting} = 0` for pgdrain's role, or connect without a pooler.",
    )
