"""Finds the tables whose rows may expire, and plans a policy for each. It only reads."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import psycopg
from psycopg import sql

from pgdrain.config import Policy, from_json
from pgdrain.errors import Busy, Refused
from pgdrain.monitoring import views
from pgdrain.monitoring.monitor import Monitor
from pgdrain.notices import Code, Notice
from pgdrain.operations.plan import scope_now, session_search_path
from pgdrain.planning import planner, review
from pgdrain.store import Database
from pgdrain.tables.catalog import base_type
from pgdrain.tables.family.graph import Family
from pgdrain_cli.suggestions.catalog import Candidate, candidates

MOST_SUGGESTIONS = 20
_MAX_TABLES = 500
_SAMPLED_ROWS = 1000
_TIMES = ("timestamp with time zone", "timestamp without time zone", "date")
_NUMBERS = ("integer", "bigint", "numeric", "real", "double precision")
_PER_SECOND = {"s": 1, "ms": 1000, "us": 1_000_000}
_YEAR_1990, _YEAR_2200 = 631_152_000, 7_258_118_400

# These patterns match a whole column name, with its separators removed. A partial match would take
# password_expires_at for the time at which the user's row expires.
_ENDING = "(at|on|date|time|datetime|timestamp|ts)?(utc|epoch|unix)?(s|secs?|ms|millis|us|micros)?$"
_NAMES = {
    "expiry": f"^(expire[sd]?|expiry|expiration|validuntil|(delete|purge)(at|after)|ttl){_ENDING}",
    "creation": f"^(date)?(created?|creation|inserted){_ENDING}",
    "any_time": (
        "^(added|captured|collected|happened|ingested|logged|measured|occurred|placed|posted"
        f"|received|recorded|sent|started|visited|event|log|timestamp|ts|[cm]?time){_ENDING}"
    ),
}


@dataclass(frozen=True)
class Suggestion:
    table: Candidate
    keys: dict[str, Any]  # The policy's config keys and their values.
    is_expiry: bool  # True if the column holds when a row expires, not when it was created.
    warnings: list[Notice]
    refusal: Notice | None = None
    needs_grant: bool = True  # False when no grant would lift the refusal
    family: Family = field(default_factory=Family)


def suggest(db: Database) -> Iterator[Suggestion]:
    """Yields at most one suggestion for each table, starting with the biggest."""
    path = session_search_path(db)
    with db.transaction(read_only=True) as tx:
        tables = candidates(tx, Monitor(tx).all(views.locked_tables), _MAX_TABLES, **_NAMES)
    for table in tables:
        for column in table.columns:
            if (time_keys := _time_keys(db, table, column)) is not None:
                keys = {
                    "table": f"{table.quoted_schema}.{table.quoted_name}",
                    "column": column["quoted"],
                    **time_keys,
                    "keep": "0 seconds" if column["is_expiry"] else "13 months",
                    "schedule": "0 * * * *" if column["is_expiry"] else "0 2 * * *",
                    "enabled": False,
                }
                yield _planned(db, path, table, keys, column["is_expiry"])
                break


def _time_keys(db: Database, table: Candidate, column: dict[str, Any]) -> dict[str, str] | None:
    """The config keys needed to read the column as a time, or None if it holds no times."""
    with db.transaction(read_only=True) as tx:
        kind = base_type(tx, column["type_oid"])
    if kind in _TIMES:
        if _is_all_null(db, table, column["name"]):
            return None
        return {} if kind == _TIMES[0] else {"column_timezone": "UTC"}
    unit = _unit(db, table, column["name"]) if kind in _NUMBERS else None
    return {"column_unit": unit} if unit else None


def _is_all_null(db: Database, table: Candidate, column: str) -> bool:
    """Whether every row has NULL there. False for an empty table, which may get values later."""
    query = sql.SQL(
        "SELECT EXISTS (SELECT FROM {0})"
        " AND NOT EXISTS (SELECT FROM {0} WHERE {1} IS NOT NULL) AS all_null"
    ).format(sql.Identifier(table.schema, table.name), sql.Identifier(column))
    try:
        with db.transaction(read_only=True, lock_timeout="'500ms'", statement_timeout="'5s'") as tx:
            return bool(tx.one(bool, query))
    except psycopg.Error:  # It is locked or too big to tell, or this role may not read it.
        return False


def _unit(db: Database, table: Candidate, column: str) -> str | None:
    """Infers an epoch column's unit from its values. A guess by name could expire every row."""
    median = sql.SQL(
        "SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY n) AS n"
        " FROM (SELECT {}::numeric AS n FROM {} LIMIT {}) first WHERE n > 0 AND n <> 'NaN'"
    ).format(sql.Identifier(column), sql.Identifier(table.schema, table.name), _SAMPLED_ROWS)
    try:
        with db.transaction(read_only=True, lock_timeout="'500ms'", statement_timeout="'5s'") as tx:
            value = tx.one(Decimal, median) or 0
    except psycopg.Error:  # It is locked, or this role may not read it.
        return None
    fitting = (u for u, scale in _PER_SECOND.items() if _YEAR_1990 < value / scale < _YEAR_2200)
    return next(fitting, None)


def _planned(
    db: Database, path: str, table: Candidate, keys: dict[str, Any], is_expiry: bool
) -> Suggestion:
    policy = from_json(Policy, keys)
    if not table.may_drain:
        untried = "This role lacks the privileges to plan it. Run the grants that `init` printed."
        return Suggestion(table, keys, is_expiry, [], Notice(Code.MISSING_PRIVILEGE, untried))
    try:
        made = planner.plan(db, policy, scope_now(db, policy, path), approved=True)
    except Busy as busy:
        untried = f"It was not planned, because {busy.cause}."
        return Suggestion(table, keys, is_expiry, [], Notice(Code.BUSY, untried))
    except Refused as refusal:
        return Suggestion(table, keys, is_expiry, [], refusal.notice, needs_grant=False)
    if (cure := made.survey.cure) and not (policy.children or policy.unlink):
        added = {key: entries for key, entries in cure._asdict().items() if entries}
        if added and not (freed := _planned(db, path, table, keys | added, is_expiry)).refusal:
            return freed
    warnings = review.warnings(policy, made)
    return Suggestion(table, keys, is_expiry, warnings, family=made.checked.family)
