"""Terminates queries that outlive their attempt, as when RDS Proxy drops a cancel request.

Each query of an attempt starts with a comment that names its lease. An application_name would not
do: PgBouncer leaves it on the backend, so the application's own queries would inherit it.
"""

import logging
import time
from contextlib import suppress
from datetime import datetime
from typing import Any, Self

import psycopg
from psycopg import errors, sql

from pgdrain.control.leases import Lease
from pgdrain.store import Database, brief
from pgdrain.tasks.job import jobs

log = logging.getLogger(__name__)
_WAIT_SECONDS = 2.0  # How long to wait for a terminated backend to exit.
_POLL_SECONDS = 0.02


def mark_queries(connection: psycopg.Connection, lease: Lease) -> None:
    mark = f"/* pgdrain range {lease.range_id}, lease {lease.token} */ "

    def marked(query: Any) -> Any:
        if isinstance(query, sql.Composable):
            return sql.SQL(mark) + query
        if isinstance(query, bytes):
            return mark.encode() + query
        return mark + query if isinstance(query, str) else query

    class MarkingCursor(psycopg.Cursor[Any]):
        def execute(self, query: Any, *args: Any, **options: Any) -> Self:
            return super().execute(marked(query), *args, **options)

        def executemany(self, query: Any, *args: Any, **options: Any) -> None:
            super().executemany(marked(query), *args, **options)

        def stream(self, query: Any, *args: Any, **options: Any) -> Any:
            return super().stream(marked(query), *args, **options)

        def copy(self, statement: Any, *args: Any, **options: Any) -> Any:
            return super().copy(marked(statement), *args, **options)

    connection.cursor_factory = MarkingCursor


def end_queries(db: Database, lease: Lease) -> int | None:
    """Terminates the queries that this attempt and the job's earlier ones left running.

    Returns the pid of a backend that did not exit in time, or None if all are gone.
    """
    give_up_at = time.monotonic() + _WAIT_SECONDS
    while queries := _find(db, lease):
        if time.monotonic() > give_up_at:
            return queries[0][0]
        for pid, query_start in queries:
            with suppress(errors.InsufficientPrivilege):
                db.once(jobs.end_query, pid, query_start)
        time.sleep(_POLL_SECONDS)
    return None


def _find(db: Database, lease: Lease) -> list[tuple[int, datetime]]:
    try:
        return db.once(jobs.abandoned_queries, lease)
    except errors.InsufficientPrivilege as error:
        log.warning("cannot look for abandoned queries", extra={"error": brief(error)})
        return []
