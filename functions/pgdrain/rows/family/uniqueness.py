"""Tells whether an `on` leads each child to one parent at most, as a foreign key does."""

import re
from contextlib import suppress

import psycopg

from pgdrain.rows import shapes
from pgdrain.rows.family.catalog import Member
from pgdrain.store import Transaction, enclosed, quoted

# The forms of a column `{0}` that keep different values apart, as EXPLAIN prints them.
_AS_TEXT = r"(?:{0}|\({0}\)::(?:text|bigint)|\(\({0}\)::character varying\)::text)"
_DISTINCT = rf"(?:{_AS_TEXT}|\('[^']*'::text \|\| {_AS_TEXT}\))"


def has_one_parent(tx: Transaction, parent: Member, child: Member, on: str) -> bool:
    """True if it is certain, because the condition compares a whole unique key of the parent."""
    if parent.heirs or re.search(r"(?i)\b(select|table)\b", on):
        return False
    equalities = _equalities(tx, parent, child, on)

    def is_compared(column: str) -> bool:
        side = _DISTINCT.format(rf'"?{re.escape(parent.name)}"?\."?{re.escape(column)}"?')
        return bool(re.search(rf"(?<!\w)\({side} = | = {side}\)", equalities))

    return any(all(map(is_compared, key.columns)) for key in shapes.unique_keys(tx, parent.oid))


def _equalities(tx: Transaction, parent: Member, child: Member, on: str) -> str:
    """Those by which Postgres would hash the join. Empty if it cannot read the condition."""
    tables = ", ".join(quoted(one.schema, one.name) for one in (parent, child))
    with suppress(psycopg.ProgrammingError, psycopg.DataError), tx.savepoint(undo=True):
        tx.set(enable_nestloop="off", enable_mergejoin="off", max_parallel_workers_per_gather="0")
        return str(tx.explain(f"SELECT FROM {tables} WHERE {enclosed(on)}").get("Hash Cond", ""))
    return ""
