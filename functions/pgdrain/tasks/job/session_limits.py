"""The settings by which Postgres ends a session. A job is bound by its own `timeout` instead."""

import psycopg

from pgdrain.engine.endings import Failure

_SETTINGS: dict[str | None, str] = {  # by the SQLSTATE with which each ends the session
    "25P03": "idle_in_transaction_session_timeout",
    "25P04": "transaction_timeout",
    "57P05": "idle_session_timeout",
}
# A pooler would pass a session's settings on to other clients. Behind one, the pids differ.
_LIFT = """SELECT pg_catalog.set_config(name, '0', false) FROM pg_catalog.unnest(%s::text[]) name
WHERE pg_catalog.current_setting(name, true) <> '0' AND pg_catalog.pg_backend_pid() = %s"""


def lift(connection: psycopg.Connection) -> None:
    """For a job without a transaction of pgdrain's, in which a SET LOCAL could do that."""
    connection.execute(_LIFT, [list(_SETTINGS.values()), connection.info.backend_pid])


def failure(error: psycopg.Error) -> Failure | None:
    """A session that one of them ended is no outage, because every attempt would end alike."""
    if not (setting := _SETTINGS.get(error.sqlstate)):
        return None
    return Failure(
        str(error.sqlstate),
        f"Postgres ended the job's session for its {setting}. Unless the job sets that itself, "
        f"run `ALTER ROLE … SET {setting} = 0` for pgdrain's role, or connect without a pooler.",
    )
