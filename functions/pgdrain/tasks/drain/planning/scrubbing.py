"""Finds the columns of `scrub`, and refuses a value that no row could take."""

import json
import re
from collections.abc import Iterator

import psycopg

from pgdrain.config.models import Constant, Policy
from pgdrain.config.writing import toml
from pgdrain.errors import Code, MissingPrivilege, Notice, Refused
from pgdrain.rows.actions.scrub import update
from pgdrain.rows.target import Scrubbed, Target
from pgdrain.store import Transaction, brief, listed, quoted, typed
from pgdrain.tables import names, updates
from pgdrain.tables.catalog import FoundTable

_MOVES = re.compile("now|today|yesterday|tomorrow", re.IGNORECASE)


def columns(
    tx: Transaction, policy: Policy, table: FoundTable, oids: list[int]
) -> tuple[Scrubbed, ...]:
    """`oids` are the policy's table and its partitions."""
    found: dict[str, Scrubbed] = {}
    forbidden = []
    for entry in policy.scrub or ():
        written, value = (entry, None) if isinstance(entry, str) else (entry.column, _text(entry))
        name = names.find_column(tx, table, written, "scrub").name
        column = updates.column(tx, oids, name)
        fault = "is listed twice. Keep one entry." if name in found else _fault(name, column, value)
        if fault:
            raise _refusal(f"{name} of {table.label} {fault}")
        found[name] = Scrubbed(name, column.declared, value)
        forbidden += [] if column.may_update else [quoted(name)]
    if forbidden:
        raise MissingPrivilege(
            f"scrub: the role {table.role} may not update these columns. As their owner, run:",
            sql=f"GRANT UPDATE ({', '.join(forbidden)}) ON {table.label} TO {table.role};",
        )
    return tuple(found.values())


def check(tx: Transaction, target: Target, oids: list[int]) -> Iterator[Notice]:
    """Tries the values against the columns' types and the table's constraints."""
    if not target.scrub:
        return
    scrubbed = {one.column: one for one in target.scrub}
    for one in target.scrub:
        _try(tx, target, one)
    row = listed(f"{typed(one.value, one.type)} AS {quoted(one.column)}" for one in target.scrub)
    for name, condition in updates.checks(tx, target.oid, list(scrubbed)):
        if tx.run(f"SELECT FROM (SELECT {row}) new WHERE NOT ({condition})"):
            said = f"the new values break the constraint {name} of {target.label}."
            raise _refusal(f"{said} Choose values that pass {condition}.")
    for index in updates.unique_indexes(tx, oids, list(scrubbed)):
        own = [scrubbed[name] for name in index.columns if name in scrubbed]
        if any(one.value is None for one in own) and not index.nulls_clash:
            continue
        about = f"{index.name} is a unique index on {', '.join(one.column for one in own)}"
        if index.is_whole and len(own) == len(index.columns):
            raise _refusal(
                f"{about}, so only one row could take the new value. Scrub to NULL, or make the "
                "index partial so that it leaves that value out."
            )
        said = f"{about}, so a row whose new value clashes with another's will be blocked."
        yield Notice(Code.SCRUB_MAY_CLASH, f"{said} Scrubbing to NULL avoids that.")
        return


def _text(entry: Constant) -> str:
    return entry.value if isinstance(entry.value, str) else json.dumps(entry.value)


def _fault(name: str, column: updates.Column, value: str | None) -> str | None:
    if column.is_computed:
        return "is generated, so Postgres sets it. Scrub the columns that it is made from."
    if column.partitions_by_it:
        return f"is in the partition key of {column.partitions_by_it}. Take it out of `scrub`."
    if column.referred_to_by:
        return (
            f"is what a foreign key of {column.referred_to_by} refers to, so changing it would "
            "fail or change that table. Take it out of `scrub`."
        )
    if value is None and column.is_never_null:
        entry = f"{{ column = {toml(name)}, value = ... }}"
        return f"cannot be NULL. Make it nullable, or give it a constant, as in {entry}."
    if column.is_a_time and _MOVES.search(value or ""):
        return f'would be written again by every run, because "{value}" moves. Give a fixed time.'
    return None


def _try(tx: Transaction, target: Target, one: Scrubbed) -> None:
    try:
        with tx.savepoint():
            tx.run_with_next("EXPLAIN " + update([one], f"ONLY {target.whole}", "false"))
            tx.run(f"SELECT {typed(one.value, one.type)}")  # Only this checks a domain.
    except (psycopg.DataError, psycopg.IntegrityError, psycopg.ProgrammingError) as error:
        value = "NULL" if one.value is None else toml(one.value[:80])
        said = f"{one.column} of {target.label} cannot take {value}: {brief(error)}"
        raise _refusal(f"{said} Give a value of the type {one.type}.") from None


def _refusal(text: str) -> Refused:
    return Refused(f"scrub: {text}", code=Code.BAD_SCRUB)
