"""The tables that --into makes. A column that no type of the database fits becomes text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psycopg

from pgdrain.errors import BadArgument, MissingPrivilege
from pgdrain.rows import copies
from pgdrain.rows.shapes import Column, Shape
from pgdrain.store import Database, Transaction, brief, listed, literal, query, quoted
from pgdrain.tables import catalog
from pgdrain.tables.names import short_name
from pgdrain.tasks.restore.destination import CannotRestore, is_reserved

_OURS = "Made by pgdrain restore --into"
_Source = tuple[str, str]  # a schema, and what the rows are of there


def source_of(shape: Shape) -> _Source:
    ending = "" if not shape.changed else "_scrubbed" if shape.is_own else "_unlinked"
    return shape.schema, shape.name + ending


def make(db: Database, into: str, shapes: Iterable[Shape], has_tenants: bool) -> dict[_Source, str]:
    """Returns each table's name. One that an earlier restore made for the same source is reused."""
    if is_reserved(into) or not 0 < len(into.encode()) < 64 or "\0" in into:
        raise BadArgument(f"--into: {into!r} cannot be used. Name another schema.")
    columns: dict[_Source, dict[Column, None]] = defaultdict(dict)
    schemas, latest = defaultdict(set), {}
    for shape in shapes:
        columns[source := source_of(shape)] |= dict.fromkeys(shape.fields)
        schemas[source[1]].add(source[0])
        latest[source] = shape
    with db.transaction() as tx:
        names = {
            one: _name(tx, into, one, len(schemas[one[1]]) > 1, has_tenants) for one in columns
        }
    types: dict[Column, str] = {}
    for source, name in names.items():  # Thousands would not fit into one transaction.
        with db.transaction() as tx, _explained(tx, into):
            if not has_schema(tx, into):
                tx.run(f"CREATE SCHEMA {quoted(into)}")
            wanted = defaultdict(set)
            for column in columns[source]:
                types[column] = types.get(column) or _type_for(tx, column)
                wanted[column.name].add(types[column])
            _make_table(tx, into, name, source, wanted)
            _note_copy(tx, into, name, latest[source])
    return names


def _note_copy(tx: Transaction, into: str, name: str, shape: Shape) -> None:
    """So that an erasure reaches it."""
    made, original = catalog.find_table(tx, into, name), catalog.find_table(tx, *shape.names)
    if made:
        copies.note(tx, made.oid, original.oid if original else shape.oid, bool(shape.changed))


def loosen(tx: Transaction, table: str, columns: Iterable[str]) -> None:
    tx.run(f"ALTER TABLE {table} {listed(f'ALTER {quoted(one)} TYPE text' for one in columns)}")


def _name(tx: Transaction, into: str, source: _Source, is_shared: bool, has_tenants: bool) -> str:
    """The table's own name, unless rows of another schema have that or could be taken for these."""
    for name in map(short_name, [source[1], ".".join(source)][is_shared:]):
        if not (found := catalog.find_table(tx, into, name)):
            return name
        if (said := comment(tx, found.oid) or "") == _comment(source):
            return name
        # An earlier release did not name the source, and kept no record of what it put in by key.
        if said == _OURS and not has_index(tx, found.oid) and (is_shared or not has_tenants):
            return name
        if not said.startswith(_OURS):
            break
    raise CannotRestore(
        f"--into: {into}.{name} exists, and no restore made it for these rows. Name another schema."
    )


def _comment(source: _Source) -> str:
    return f"{_OURS}, from {quoted(*source)}"


def _make_table(
    tx: Transaction, into: str, name: str, source: _Source, wanted: dict[str, set[str]]
) -> None:
    table, found = quoted(into, name), catalog.find_table(tx, into, name)
    if not found:
        tx.run(f"CREATE TABLE {table} (); COMMENT ON TABLE {table} IS {literal(_comment(source))}")
    present = {one.name: one.declared for one in catalog.columns(tx, found.oid)} if found else {}
    if added := [
        f"ADD {quoted(column)} {next(iter(types)) if len(types) == 1 else 'text'}"
        for column, types in wanted.items()
        if column not in present
    ]:
        tx.run(f"ALTER TABLE {table} {listed(added)}")
    if other := [
        c for c, kind in present.items() if kind != "text" and wanted.get(c, {kind}) != {kind}
    ]:
        loosen(tx, table, other)


def _type_for(tx: Transaction, column: Column) -> str:
    with suppress(psycopg.Error), tx.savepoint():
        parts = list(column.labels), [one.rpartition(" ")[0] for one in column.attributes]
        return plain_type(tx, column.type, column.modifier, *parts) or "text"
    return "text"


@contextmanager
def _explained(tx: Transaction, into: str) -> Iterator[None]:
    try:
        yield
    except psycopg.errors.InsufficientPrivilege as error:
        raise MissingPrivilege(
            f"--into: {brief(error)} Have its owner run:",
            sql=f"CREATE SCHEMA IF NOT EXISTS {quoted(into)}; "
            f"GRANT USAGE, CREATE ON SCHEMA {quoted(into)} TO {quoted(tx.role)};",
        ) from None
    except (psycopg.ProgrammingError, psycopg.DataError) as error:
        raise CannotRestore(f"--into: {brief(error)} Check the archive's manifest.") from None


@query
def plain_type(
    tx: Transaction, name: str, modifier: int, labels: list[str], attributes: list[str]
) -> str | None:
    """The catalog's own SQL for a type that an archive names, without any domain's constraints.

    None if there is no such type, or if it has lost one of these labels or attributes.
    """


@query
def has_schema(tx: Transaction, name: str) -> bool: ...
@query
def has_index(tx: Transaction, oid: int) -> bool: ...
@query
def comment(tx: Transaction, oid: int) -> str | None: ...
