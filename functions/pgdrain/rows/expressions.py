"""Checks a user's condition or expression, and asks what Postgres makes of it."""

import re

import psycopg

from pgdrain.errors import Code, Notice
from pgdrain.rows.target import Target
from pgdrain.store import Transaction, brief, enclosed, quoted
from pgdrain.tables import catalog

# psycopg takes these for server trouble: a stray $1, and nesting that is too deep.
_CAUSED_BY_THE_TEXT = ("08P01", "54001")
_CLOCK = re.compile(
    r"\b(now|age|timeofday|\w+_timestamp(?<!to_timestamp))\s*\("
    r"|\b(current_date|current_time|current_timestamp|localtime|localtimestamp)\b"
    r"|'(now|today|yesterday|tomorrow)'",
    re.IGNORECASE,
)
_ONE_CONDITION = "true-or-false SQL condition"


def fault(tx: Transaction, tables: str, text: str, test: str = "") -> psycopg.Error | None:
    """None proves that the text is exactly one condition, so that it cannot widen a DELETE.

    For an expression of another type, `test` is what makes a condition of it.

    It is parsed once inside brackets and once inside parentheses. Text that breaks out of one of
    them is a syntax error in the other. Binary mode refuses a second statement.
    """
    try:
        with tx.savepoint():
            for wrapped in (f"ARRAY[{text}\n] IS NULL", f"({text}\n){test}"):
                tx.connection.execute(f"SELECT FROM {tables} WHERE {wrapped} LIMIT 0", binary=True)
    except psycopg.Error as error:
        if (
            isinstance(error, psycopg.OperationalError)
            and error.sqlstate not in _CAUSED_BY_THE_TEXT
        ):
            raise
        return error
    return None


def clock_warnings(key: str, text: str) -> list[Notice]:
    said = (
        f"`{key}` reads the clock, so its meaning moves during a run while the cutoff does not. "
        "Put the age in `keep`, or read current_setting('pgdrain.slot')::timestamptz instead."
    )
    return [Notice(Code.WHERE_READS_CLOCK, said)] if _CLOCK.search(text) else []


def moves_with_time(text: str) -> bool:
    return bool(_CLOCK.search(text) or re.search(r"(?i)'pgdrain\.(slot|cutoff)'", text))


def is_volatile(tx: Transaction, table: str, text: str) -> bool:
    """Postgres merges a WITH query into the main one, unless it calls a volatile function."""
    query = f"WITH once AS (SELECT {enclosed(text)} FROM ONLY {table}) SELECT FROM once"
    return bool(tx.explain(query)["Node Type"] == "CTE Scan")


def in_words(error: psycopg.Error, wanted: str = _ONE_CONDITION) -> str:
    return f"{brief(error)} {_cure(error, wanted)}"


def _cure(error: psycopg.Error, wanted: str) -> str:
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        return "The role needs SELECT on what it reads, and BYPASSRLS if that has row security."
    if isinstance(error, psycopg.errors.UndefinedFunction):
        return "Check the names and types. A setting is text, so cast it, as with ::timestamptz."
    if isinstance(error, psycopg.errors.UndefinedObject):
        return "Check the name. pgdrain's settings are pgdrain.cutoff and pgdrain.slot."
    if isinstance(error, psycopg.errors.UndefinedColumn | psycopg.errors.UndefinedTable):
        hint = error.diag.message_hint
        return f"{hint or 'Check the name.'} Text goes in straight single quotes."
    return (
        f"Write exactly one {wanted}, with straight quotes and plain spaces, and without the word "
        "WHERE or a semicolon."
    )


def type_of(tx: Transaction, schema: str, name: str, expression: str) -> int:
    value = f"SELECT {enclosed(expression)} FROM ONLY {quoted(schema, name)} LIMIT 0"
    return tx.all(int, f"SELECT pg_catalog.pg_typeof(({value}))::oid::bigint")[0]


def is_unchanged(tx: Transaction, target: Target) -> bool:
    """Whether it still gives the type for which the run froze its cutoff."""
    if not target.expression:
        return True
    try:
        with tx.savepoint():
            return type_of(tx, target.schema, target.name, target.expression) == target.type_oid
    except psycopg.ProgrammingError:
        return False


def tables_read(tx: Transaction, target: Target, text: str | None) -> set[tuple[str, str]]:
    """The schema and name of each other table that the subqueries in a user's SQL read."""
    if "(" not in (text or ""):
        return set()
    nodes = [tx.explain(f"SELECT {enclosed(text or '')} FROM ONLY {target.whole}")]
    for node in nodes:  # The list grows meanwhile.
        nodes += node.get("Plans", [])
    found = {(node["Schema"], node["Relation Name"]) for node in nodes if "Relation Name" in node}
    return found - {(target.schema, target.name)}


def indexed_as(tx: Transaction, target: Target, oids: list[int]) -> list[str]:
    """The terms of these tables' indexes that are the expression, however each is spelt.

    EXPLAIN prints both in one form, after the same simplifications that decide on an index's use.
    """
    found = []
    for term in catalog.indexed_terms(tx, oids) if target.expression else []:
        query = f"SELECT {target.time}, {term} FROM ONLY {target.whole} WHERE false"
        try:
            with tx.savepoint():
                own, other = tx.explain(query)["Output"]
        except psycopg.ProgrammingError:  # Only an inheritance child has that column.
            continue
        found += [term] if own == other else []
    return found
