"""`exempt add`, `remove` and `list`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache, partial
from typing import NamedTuple, TypeVar

import psycopg
from msgspec import Struct
from msgspec.structs import asdict

from pgdrain.control import ranges, settings
from pgdrain.errors import BadArgument, NotFound, Notice, Refused
from pgdrain.operations import exemption_reach
from pgdrain.operations.lookup import control_tables, instant, session_search_path
from pgdrain.rows.holds import bearing, exempt_ways, exemptions, losses, reach
from pgdrain.store import Database, Transaction, brief, listed, literal, quoted, schema, typed
from pgdrain.tables import catalog, names
from pgdrain.tables.likely import LikelyColumn

MOST_VALUES = 1_000_000  # of one column
MOST_BYTES = 1000  # of a value, a reason or a name


class Removed(Struct):
    table: str
    column: str
    no_longer_reaches: list[str] = []
    removed: int = 0
    reasons: list[str] = []
    also_from: list[str] = []


class Covered(Struct):
    table: str
    column: str
    is_stale: bool


class Exemption(exemptions.Listed):
    """`table` and `column` are as it was placed. `covers` has those that it holds for now."""

    covers: list[Covered]
    cut_off: list[str]
    given_up: list[exempt_ways.GivenUp]
    not_reached: list[LikelyColumn]


class _Terms(NamedTuple):
    values: list[str]
    reason: str
    by: str
    until: datetime | None
    only: bool
    rest_of_key: dict[str, list[str]]


E = TypeVar("E", bound=Exemption)


def add(
    db: Database,
    table: str,
    column: str,
    values: list[str],
    reason: str,
    by: str,
    until: str | None = None,
    only: bool = False,
    rest_of_key: dict[str, list[str]] | None = None,
    also: Sequence[str] = (),
) -> exemption_reach.Added:
    """`rest_of_key` has further columns, each with one value for each of `values`.

    `also` has columns of other tables, each as table.column, in which the same values are exempt.
    """
    _check_texts(values, {"--reason": reason, "--by": by})
    if not values:
        raise BadArgument("There is no value to exempt. Give at least one, or a --file with some.")
    columns = [(table, column), *map(_table_and_column, also)]
    with _changing(db) as tx:
        terms = _Terms(values, reason.strip(), by.strip(), _end(tx, until), only, rest_of_key or {})
        tables = [names.find_table(tx, written, "TABLE") for written, _ in columns]
        path = catalog.search_path(tx)
        placed = [
            _place(tx, one, name, terms) for one, (_, name) in zip(tables, columns, strict=True)
        ]
        first, *others = (result for _, _, result in placed)
        if others:
            tx.set(search_path=path)
            exemption_reach.require_the_same_key(tx, placed[0][0], tables[0], others)
        exemptions.raise_version(tx)
    ranges.wait_for_batches(db, None)
    for found, (id, read, result) in zip(tables, placed, strict=True):
        exemption_reach.add_rows(db, result, found, id, read)
        exemption_reach.add_tree(db, result, found, id)
    exemption_reach.add_policies(db, first, [id for id, _, _ in placed], tables[0].schema)
    exemption_reach.add_subjects(db, first)
    first.also = others
    return first


def _table_and_column(written: str) -> tuple[str, str]:
    if not (found := names.table_and_column(written)):
        raise BadArgument(f"--also: write {written[:80]} as TABLE.COLUMN, as in events.org_id.")
    return found


def _place(
    tx: Transaction, table: catalog.FoundTable, column: str, terms: _Terms
) -> tuple[int, list[str], exemption_reach.Added]:
    """Returns the column's id, the values as they are stored, and the result so far."""
    losses.follow(tx, exemptions.on_tables(tx, [table.oid]))
    own = names.find_column(tx, table, column, "COLUMN")
    tx.set(search_path="pg_catalog")  # So that a type is named with its schema.
    type_name = catalog.base_type(tx, own.type_oid)
    read = _read(tx, terms.values, type_name, f"{own.name}, a column of type {type_name}")
    others = {
        name: catalog.base_type(tx, names.find_column(tx, table, quoted(name)).type_oid)
        for name in terms.rest_of_key
    }
    id = exemptions.put_column(tx, table, own, type_name, not terms.only, others)
    exemptions.note_sighting(tx, id, table.oid, table.label, own.name, own.number)
    rows = zip(*terms.rest_of_key.values(), strict=True)
    rest = [dict(zip(others, row, strict=True)) for row in rows]
    read = terms.values if rest else read
    added = exemptions.add(tx, id, read, terms.reason, terms.by, terms.until, rest)
    if (total := exemptions.count_in_force(tx, id)) > MOST_VALUES:
        raise BadArgument(
            f"That would make {total:,} exempt values of {own.name}, and the limit is "
            f"{MOST_VALUES:,}. Mark the rows in a column, and exempt them by that."
        )
    _index(tx, id, type_name)
    _require_comparable(tx, id, read[0])
    losses.follow(tx, [id])
    counts = added, len(read) - added
    return id, read, exemption_reach.Added(table.label, own.name, *counts, terms.until, terms.only)


def remove(
    db: Database,
    table: str,
    column: str,
    values: list[str] | None,
    by: str,
    reason: str | None = None,
    placed_for: str | None = None,
    stale: bool = False,
) -> Removed:
    """Without `values`, all of the column's. With `stale`, only those whose column is gone."""
    _check_texts(values or [], {"--reason": reason, "--by": by, "--placed-for": placed_for})
    with _changing(db) as tx:
        oid, label = _table(tx, table)
        losses.follow(tx, exemptions.on_tables(tx, [oid] if oid else []))
        tx.set(search_path="pg_catalog")
        columns, now = _columns(tx, oid, label, column), exemptions.in_force(tx)
        found = Removed(label, columns[0].name if columns else column)
        if stale:
            given_up = [
                table for one in columns for table in losses.accept(tx, one.id, by.strip(), reason)
            ]
            gone = {one.id for one in now if one.label == label and not one.is_intact}
            gone |= {one.id for one in columns} - {one.id for one in now}  # with its table
            # One that is also on another table, as after a rename, goes on holding there.
            kept = gone & {one.id for one in now if one.label != label} & {c.id for c in columns}
            for id in kept:
                exemptions.forget_table(tx, id, oid, label)
                exempt_ways.note_given_up(tx, id, [label], by.strip(), reason)
            columns = [one for one in columns if one.id in gone - kept]
            found.no_longer_reaches = sorted({*given_up, *[label] * bool(kept)})
            left = (exemptions.count_in_force(tx, one.id) for one in columns)
            if found.no_longer_reaches and not any(left):
                return found
        equals = {one.id: one.equals for one in now if one.is_intact}
        matches = [
            match
            for one in columns
            for match in _matches(tx, one, equals.get(one.id, "="), values, placed_for)
        ]
        met = {value for _, value in matches}
        missing = [value for value in values or [] if value not in met]
        if missing or not matches:
            what = f"{missing[0][:80]} is not an" if missing else "There is no" + " stale" * stale
            why = f" placed for {placed_for}" if placed_for else ""
            raise NotFound(
                f"{what} exempt value of {column} in {label}{why}, so nothing was removed. "
                "`pgdrain exempt list` shows them."
            )
        ended = exemptions.remove(tx, [id for id, _ in matches], by.strip(), reason)
    others = {one.label for one in now if one.id in {c.id for c in columns}} - {label}
    found.removed, found.reasons = len(ended), list(dict.fromkeys(ended))
    found.also_from = sorted(others)
    return found


def list_all(db: Database, ended_too: bool = False) -> list[Exemption]:
    with control_tables(db, read_only=True) as tx:
        return list(described(tx, exemptions.listing(tx, ended_too), Exemption))


def described(tx: Transaction, rows: Iterable[exemptions.Listed], kind: type[E]) -> Iterator[E]:
    """Adds where each holds now, the ways that it has lost, and those that it may lack."""
    covers, in_force = defaultdict(list), exemptions.in_force(tx)

    @cache
    def not_reached(id: int) -> list[LikelyColumn]:
        with suppress(Refused, psycopg.ProgrammingError), tx.savepoint():  # `cut_off` tells of it.
            own = [one for one in in_force if one.id == id and one.is_intact]
            if own:
                return exemption_reach.not_reached(tx, bearing.of_hold(tx, own), in_force)
        return []

    for one in in_force:
        covers[one.id].append(Covered(one.label, one.column, not one.is_intact))
    cut_off = {id: losses.cut_off(tx, id) for id in covers}
    given_up = cache(partial(exempt_ways.given_up, tx))
    for row in rows:
        id, until = row.column_id, row.removed_at or row.until
        own = [one for one in given_up(id) if row.added_at <= one.at <= (until or one.at)]
        places, lost = (covers[id], cut_off.get(id, [])) if row.in_force else ([], [])
        lacks = not_reached(id) if places and not row.only else []
        yield kind(**asdict(row), covers=places, cut_off=lost, given_up=own, not_reached=lacks)


def bring_up_to_date(tx: Transaction) -> list[Notice]:
    """For `apply`, which may change the joins, and may be the first to meet a restored dump.

    Returns a warning for each hold that has lost a way.
    """
    outdated = exemptions.in_force(tx, exemptions.with_outdated_filter(tx))
    for id, type_name in {one.id: one.type for one in outdated if one.is_intact}.items():
        _index(tx, id, type_name)
    lost = losses.follow(tx)
    exemptions.raise_version(tx)
    return [losses.in_words(tx, way) for way in lost]


@contextmanager
def _changing(db: Database) -> Iterator[Transaction]:
    path = session_search_path(db)
    timeouts = ("statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout")
    patient = dict.fromkeys(timeouts, "'5min'")
    with db.transaction(read_only=False, search_path=path, **patient) as tx:
        schema.require(tx)
        exemptions.lock(tx)
        yield tx


def _check_texts(values: list[str], named: dict[str, str | None]) -> None:
    for flag, text in named.items():
        if text is not None and not text.strip():
            raise BadArgument(f"{flag} is empty. Write something that an auditor can use.")
    if len(values) > MOST_VALUES:
        raise BadArgument(f"That is over {MOST_VALUES:,} values, the most that a column can have.")
    for what, text in [*named.items(), *(("A value", value) for value in values)]:
        if text and "\0" in text:
            raise BadArgument(
                f"{what} has a NUL character. If it is from a file, save that as UTF-8."
            )
        if text and len(text.encode()) > MOST_BYTES:
            raise BadArgument(f"{what} has over {MOST_BYTES:,} bytes. Shorten it.")
    for value in values:
        if value.endswith("\r") or value.startswith("\ufeff"):
            raise BadArgument(
                f"The value {value[:80]!r} has a carriage return or a byte order mark, as files "
                "from Windows do, so it would match no row. Remove that, or use --file."
            )


def _end(tx: Transaction, until: str | None) -> datetime | None:
    ends = None if until is None else instant(until, "--until")
    if ends and ends <= settings.get(tx).now:
        raise BadArgument(f"--until: {until} has passed. Give a later time, or leave it out.")
    return ends


def _read(tx: Transaction, values: list[str], type_name: str, what: str) -> list[str]:
    """Each value once, as the type prints it."""
    given = f"pg_catalog.unnest({literal(values)}::text[])"
    try:
        with tx.savepoint():
            return tx.all(str, f"SELECT DISTINCT value::{type_name}::text FROM {given} value")
    except psycopg.DataError as error:
        raise BadArgument(
            f"A value cannot be read for {what}: {brief(error)} Correct it."
        ) from None


def _index(tx: Transaction, column_id: int, type_name: str) -> None:
    bitmaps = []
    if hashes := reach.hashes_of(type_name, "value"):
        # In one query, so that all bitmaps have the same values, and so the same size.
        lists = listed(f"array_agg({one})" for one in hashes)
        query = f"SELECT ARRAY[{lists}] FROM pgdrain.exempt_values WHERE column_id = {column_id}"
        bitmaps = list(map(reach.bitmap, tx.one(list[list[int]], query) or []))
    exemptions.set_filter(tx, column_id, b"".join(bitmaps).hex())
    exemptions.analyze(tx)


def _require_comparable(tx: Transaction, column_id: int, value: str) -> None:
    one = exemptions.in_force(tx, [column_id])[0]._replace(other_columns={})
    row = f"SELECT {typed(value, one.type)} AS {quoted(one.column)}"
    try:
        tx.run(f"SELECT {reach.has_value(one, one.relid, 't')} FROM ({row}) t")
    except psycopg.errors.UndefinedFunction:
        raise BadArgument(
            f"COLUMN: values of type {one.type} cannot be compared. Exempt the rows by another "
            "column, such as their key."
        ) from None


def _columns(tx: Transaction, oid: int | None, label: str, written: str) -> list[exemptions.Column]:
    known = exemptions.columns_of(tx, oid, label)
    columns = [one for one in known if one.name in names.spellings(written)]
    if len({one.name for one in columns}) > 1:
        raise BadArgument(f"COLUMN: {written} could mean two columns. Put it in double quotes.")
    return columns


def _table(tx: Transaction, written: str) -> tuple[int | None, str]:
    try:
        found = names.find_table(tx, written, "TABLE")
    except Refused:
        spelt = names.table_spellings(written)
        known = exemptions.tables(tx)
        gone = [label for label, schema, name in known if spelt & {(schema, name), (None, name)}]
        if len(gone) != 1:
            raise
        return None, gone[0]
    return found.oid, found.label


def _matches(
    tx: Transaction,
    column: exemptions.Column,
    equals: str,
    values: list[str] | None,
    reason: str | None,
) -> list[tuple[int, str]]:
    """The id of each exemption in force for these values, with the value as it was given."""
    own = (
        "SELECT id, e.value FROM pgdrain.exempt_values JOIN pgdrain.exemptions e USING (id)"
        f" WHERE e.column_id = {column.id} AND reason = coalesce({literal(reason)}, reason)"
    )
    if values is None:
        return tx.all(tuple[int, str], own)
    query = f"WITH own AS MATERIALIZED ({own}) SELECT id, given"
    query += f" FROM own JOIN unnest({literal(values)}::text[]) given ON"
    tx.set(enable_nestloop="off")
    with suppress(psycopg.DataError, psycopg.ProgrammingError), tx.savepoint():
        kind = column.type or "text"
        return tx.all(tuple[int, str], f"{query} own.value::{kind} {equals} given::{kind}")
    # A value is not of the column's type, or that type has changed.
    return tx.all(tuple[int, str], f"{query} own.value = given")
