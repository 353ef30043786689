"""Finds the columns of `scrub`, and refuses a value that no row could take."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import psycopg

from pgdrain.config.entries import NewValue
from pgdrain.config.writing import toml
from pgdrain.errors import Code, MissingPrivilege, Notice, Refused
from pgdrain.rows import expressions, overwriting
from pgdrain.rows.family import mentioned
from pgdrain.rows.target import Scrubbed
from pgdrain.store import Transaction, brief, enclosed, listed, literal, quoted
from pgdrain.tables import catalog, names, updates
from pgdrain.tables.catalog import FoundTable

_MOVES = re.compile("now|today|yesterday|tomorrow", re.IGNORECASE)
_ROWS_TO_TRY, _SECONDS_TO_TRY = 1000, 1
_MADE_UP = "Someone@Example.com"  # A table may have no rows yet on which to try an expression.


def columns(
    tx: Transaction, entries: Iterable[str | NewValue], table: FoundTable, oids: list[int]
) -> tuple[Scrubbed, ...]:
    """`oids` are the table and its partitions."""
    found: dict[str, Scrubbed] = {}
    forbidden = []
    for entry in (NewValue(one) if isinstance(one, str) else one for one in entries):
        known = names.find_column(tx, table, entry.column, "scrub")
        name, column = known.name, updates.column(tx, oids, known.name)
        new = Scrubbed(name, column.declared, _text(entry.value))
        if entry.expression:
            new = _computed(tx, table, known, entry.expression)
        if fault := "is listed twice. Keep one entry." if name in found else _fault(new, column):
            raise _refusal(f"{name} of {table.label} {fault}")
        found[name] = new
        forbidden += [] if column.may_update else [quoted(name)]
    if forbidden:
        raise MissingPrivilege(
            f"scrub: the role {table.role} may not update these columns. As their owner, run:",
            sql=f"GRANT UPDATE ({', '.join(forbidden)}) ON {table.label} TO {table.role};",
        )
    return tuple(found.values())


def check(
    tx: Transaction, table: FoundTable, scrub: Sequence[Scrubbed], oids: list[int]
) -> Iterator[Notice]:
    """Tries the values against the columns' types and the table's constraints."""
    for one in scrub:
        _try(tx, table, one)
        if one.expression:
            _require_steady(tx, table, one, scrub)
    # A computed value differs from row to row, so only the UPDATE can tell whether it passes.
    if not (scrubbed := {one.column: one for one in scrub if not one.expression}):
        return
    row = listed(f"{one.new} AS {quoted(name)}" for name, one in scrubbed.items())
    for name, condition in updates.checks(tx, table.oid, list(scrubbed)):
        if tx.run(f"SELECT FROM (SELECT {row}) new WHERE NOT ({condition})"):
            said = f"the new values break the constraint {name} of {table.label}."
            raise _refusal(f"{said} Choose values that pass {condition}.")
    for index in updates.unique_indexes(tx, oids, list(scrubbed)):
        own = [scrubbed[name] for name in index.columns if name in scrubbed]
        if any(one.value is None for one in own) and not index.nulls_clash:
            continue
        about = f"{index.name} is a unique index on {', '.join(one.column for one in own)}"
        if index.is_whole and len(own) == len(index.columns):
            raise _refusal(
                f"{about}, so only one row could take the new value. Scrub to NULL, or give each "
                "row its own with an `expression`, such as \"id || '@invalid'\"."
            )
        said = f"{about}, so a row whose new value clashes with another's will be blocked."
        yield Notice(Code.SCRUB_MAY_CLASH, f"{said} Scrubbing to NULL avoids that.")
        return


def shown(one: Scrubbed) -> dict[str, str | None]:
    """For `plan`."""
    if one.expression:
        return {"column": one.column, "expression": one.expression[1:].rpartition(")::")[0].strip()}
    return {"column": one.column, "value": one.value}


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _computed(
    tx: Transaction, table: FoundTable, column: catalog.FoundColumn, text: str
) -> Scrubbed:
    about, whole = f"the expression for {column.name}", quoted(table.schema, table.name)
    if error := expressions.fault(tx, whole, text, f"::{column.bare} IS NULL"):
        raise _refusal(f"{about}: {expressions.in_words(error, 'SQL expression')}")
    if expressions.is_volatile(tx, whole, text):
        raise _refusal(
            f"{about} calls a volatile function, so it could give another value each time. Compute "
            "the value from the row, or declare your function STABLE if it is."
        )
    reads = mentioned((one.name for one in catalog.columns(tx, table.oid)), text)
    if expressions.moves_with_time(text) and column.name not in reads:
        raise _refusal(
            f"{about} moves with the time, so every run would write it again. Keep the first "
            f"value, as in coalesce({column.name}, {text})."
        )
    return Scrubbed(
        column.name, column.declared, None, f"{enclosed(text)}::{column.bare}", (*reads,)
    )


def _require_steady(
    tx: Transaction, table: FoundTable, one: Scrubbed, scrub: Sequence[Scrubbed]
) -> None:
    whole, alias = quoted(table.schema, table.name), quoted(table.name)
    texts = (
        c.name for c in catalog.columns(tx, table.oid) if c.bare in ("text", "character varying")
    )
    made_up = json.dumps({name: _MADE_UP for name in texts if name in one.reads})
    for rows in (
        f"(SELECT * FROM {whole} LIMIT {_ROWS_TO_TRY})",
        f"pg_catalog.jsonb_populate_record(NULL::{whole}, {literal(made_up)})",
    ):
        again = overwriting.changes_again(one, scrub, alias)
        with suppress(psycopg.DatabaseError), tx.limited(_SECONDS_TO_TRY):
            if tx.run(f"SELECT FROM {rows} {alias} WHERE {again} LIMIT 1"):
                raise _refusal(
                    f"the expression for {one.column} gives another value when it is applied to "
                    "its own result, so a row would never be done. Compute it from columns that "
                    "stay as they are, as in \"id || '@invalid'\"."
                )


def _fault(new: Scrubbed, column: updates.Column) -> str | None:
    name, value = new.column, new.value
    if column.is_computed:
        return "is generated, so Postgres sets it. Scrub the columns that it is made from."
    if column.partitions_by_it:
        return f"is in the partition key of {column.partitions_by_it}. Take it out of `scrub`."
    if column.referred_to_by:
        return (
            f"is what a foreign key of {column.referred_to_by} refers to, so changing it would "
            "fail or change that table. Take it out of `scrub`."
        )
    if new.is_null and column.is_never_null:
        entry = f"{{ column = {toml(name)}, value = ... }}"
        return f"cannot be NULL. Make it nullable, or give it a constant, as in {entry}."
    if column.is_a_time and _MOVES.search(value or ""):
        return f'would be written again by every run, because "{value}" moves. Give a fixed time.'
    return None


def _try(tx: Transaction, table: FoundTable, one: Scrubbed) -> None:
    whole = quoted(table.schema, table.name)
    try:
        with tx.savepoint():
            tx.run(f"EXPLAIN UPDATE ONLY {whole} SET {overwriting.assignments([one])} WHERE false")
            tx.run("SELECT" if one.expression else f"SELECT {one.new}")  # This checks a domain.
    except (psycopg.DataError, psycopg.IntegrityError, psycopg.ProgrammingError) as error:
        value = "NULL" if one.value is None else toml(one.value[:80])
        said = (
            f"{one.column} of {table.label} cannot take {one.expression or value}: {brief(error)}"
        )
        raise _refusal(f"{said} Give a value of the type {one.type}.") from None


def _refusal(text: str) -> Refused:
    return Refused(f"scrub: {text}", code=Code.BAD_SCRUB)
