"""The tables that archived ones go back into, and whether they can take the rows."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import psycopg

from pgdrain.archive.manifest import Table
from pgdrain.errors import BadArgument, Code, MissingPrivilege, Refused
from pgdrain.rows import shapes
from pgdrain.rows.shapes import Column, Shape
from pgdrain.store import Transaction, brief, listed, quoted, typed
from pgdrain.tables import catalog
from pgdrain.tasks.restore import restores
from pgdrain.tasks.restore.plan import Plan, Restore

_OURS = "Made by pgdrain restore --into"
_OR_INTO = "or restore with --into SCHEMA"
_RESERVED = ("pgdrain", "information_schema")


class CannotRestore(Refused):
    code = Code.CANNOT_RESTORE


@dataclass(frozen=True)
class Destination:
    table: catalog.FoundTable
    columns: dict[str, catalog.FoundColumn]
    keys: list[list[str]]  # that show a row to be there already. The archive has their columns.
    rejects_twins: bool  # False if the key is only indexed, and not unique

    @property
    def name(self) -> str:
        return quoted(self.table.schema, self.table.name)

    def has_key(self, shape: Shape) -> bool:
        return any({*key} <= {*shape.key} for key in self.keys)

    def inserted(self, shape: Shape) -> list[str]:
        """The archived columns that it takes. It computes its generated ones anew."""
        own = (self.columns.get(column.name) for column in shape.columns)
        return [column.name for column in own if column and not column.generated]

    def retyped(self, shape: Shape) -> list[str]:
        found = ((column, self.columns.get(column.name)) for column in shape.columns)
        return [
            f"{self.table.label}.{old.name}"
            for old, new in found
            if new and (old.type, old.modifier) != (new.type, new.modifier)
        ]

    def require_columns(self, shape: Shape) -> None:
        archived, label = {column.name for column in shape.columns}, self.table.label
        for column in shape.columns:
            if column.name not in self.columns and not column.generated:
                raise CannotRestore(
                    f"The archive has the column {column.name}, and {label} no longer has. Add it "
                    f"again, {_OR_INTO}."
                )
        for new in self.columns.values():
            if new.is_required and new.name not in archived:
                raise CannotRestore(
                    f"The column {new.name} of {label} is NOT NULL without a default, and the "
                    f"archive has no values for it. Give it a default, {_OR_INTO}."
                )


def names_of(shape: Shape, into: str | None, others: Sequence[Shape]) -> tuple[str, str]:
    if into is None:
        return shape.names
    is_shared = any(one.name == shape.name and one.schema != shape.schema for one in others)
    return into, shape.label if is_shared else shape.name


def find(tx: Transaction, shape: Shape, into: str | None, others: Sequence[Shape]) -> Destination:
    names = names_of(shape, into, others)
    table = catalog.find_table(tx, *names)
    if _is_reserved(names[0]) or not table or table.kind not in "rp":
        has_more = any(one.is_own and one.schema != shape.schema for one in others) and shape.is_own
        each = "restore each other schema with --schema NAME, " if has_more else ""
        raise CannotRestore(
            f"There is no table {'.'.join(names)} to restore into. Create it, {each}{_OR_INTO}."
        )
    if table.row_security:
        raise Refused(
            f"Row-level security on {table.label} could hide rows from a restore. Connect as the "
            "table's owner, without FORCE ROW LEVEL SECURITY, or run:",
            code=Code.ROW_SECURITY,
            sql=f"ALTER ROLE {table.role} BYPASSRLS;",
        )
    columns = {column.name: column for column in catalog.columns(tx, table.oid)}
    if into and shape.key and shapes.has_index(tx, table.oid):
        return Destination(table, columns, [list(shape.key)], rejects_twins=False)
    archived = {column.name for column in shape.columns}
    keys = [key.columns for key in shapes.unique_keys(tx, table.oid) if {*key.columns} <= archived]
    return Destination(table, columns, keys, rejects_twins=True)


def require_access(tx: Transaction, places: Sequence[tuple[Shape, Destination]]) -> None:
    grants = list(filter(None, [shapes.missing_temporary_grant(tx)]))
    for shape, there in places:
        may_insert = all(there.columns[name].may_insert for name in there.inserted(shape))
        may_do = may_insert and "SELECT" in there.table.privileges
        grants += there.table.grants("" if may_do else "SELECT, INSERT")
    if grants:
        raise MissingPrivilege(
            f"The role {tx.role} may not put these rows back. Have an administrator run:",
            sql=" ".join(dict.fromkeys(grants)),
        )


def make_plain_tables(tx: Transaction, into: str, tables: Sequence[Shape], by_key: bool) -> None:
    """For --into. A table that an earlier restore made there is used again.

    A restore by key indexes it, so that it and any later one can tell which rows are there.
    """
    if _is_reserved(into) or not 0 < len(into.encode()) < 64 or "\0" in into:
        raise BadArgument(f"--into: {into!r} cannot be used. Name another schema.")
    types: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for table in tables:
        for column in table.columns:
            types[names_of(table, into, tables)[1]][column.name].add(_declared(tx, table, column))
    try:
        if not shapes.has_schema(tx, into):
            tx.run(f"CREATE SCHEMA {quoted(into)}")
        for name, columns in types.items():
            _make_table(tx, into, name, columns)
        for table in tables if by_key else []:
            names = names_of(table, into, tables)
            made = catalog.find_table(tx, *names)
            if table.key and made and not shapes.has_index(tx, made.oid):
                key = ", ".join(map(quoted, table.key))
                tx.run(f"CREATE INDEX ON {quoted(*names)} ({key})")
    except psycopg.errors.InsufficientPrivilege as error:
        raise MissingPrivilege(
            f"--into: {brief(error)} Have its owner run:",
            sql=f"CREATE SCHEMA IF NOT EXISTS {quoted(into)}; "
            f"GRANT USAGE, CREATE ON SCHEMA {quoted(into)} TO {quoted(tx.role)};",
        ) from None
    except (psycopg.ProgrammingError, psycopg.DataError) as error:
        raise CannotRestore(f"--into: {brief(error)} Check the archive's manifest.") from None


def _make_table(tx: Transaction, into: str, name: str, columns: dict[str, set[str]]) -> None:
    table, found = quoted(into, name), catalog.find_table(tx, into, name)
    if found and shapes.comment(tx, found.oid) != _OURS:
        raise CannotRestore(
            f"--into: {found.label} exists, and no restore made it. Name another schema."
        )
    if not found:
        tx.run(f"CREATE TABLE {table} (); COMMENT ON TABLE {table} IS '{_OURS}'")
    # A column that changed its type during the run becomes text, which holds both.
    added = ", ".join(
        f"ADD IF NOT EXISTS {quoted(column)} {next(iter(own)) if len(own) == 1 else 'text'}"
        for column, own in columns.items()
    )
    tx.run(f"ALTER TABLE {table} {added}")


def _declared(tx: Transaction, table: Shape, column: Column) -> str:
    with suppress(psycopg.Error), tx.savepoint():
        if found := shapes.declared_type(tx, column.type, column.modifier):
            return found
    raise CannotRestore(
        f"The column {column.name} of {table.label} has the type {column.type[:80]}, which this "
        "database does not have. Create the type, or its extension."
    )


def _is_reserved(schema: str) -> bool:
    return schema in _RESERVED or schema.startswith("pg_")


def prepare(tx: Transaction, spec: Restore, plan: Plan) -> tuple[Restore, list[str]]:
    """Returns the restore with its keys as Postgres prints them, and the columns of a new type."""
    tables = list({msgspec.structs.replace(one, files=()): None for one in plan.tables})
    if spec.into is not None:
        make_plain_tables(tx, spec.into, tables, by_key=bool(spec.keys))
    places = [(table, find(tx, table, spec.into, tables)) for table in tables]
    require_access(tx, places)
    for table, there in places:
        is_joined = table.parents or any(join.table == table.names for join in spec.joins)
        if spec.keys and not (table.is_own or is_joined):
            raise CannotRestore(
                f"--key: only the policy's `on` tells which rows of {table.label} belong to the "
                "key. Apply the policy here, or restore everything with --into SCHEMA."
            )
        if len(plan.manifests) == 1:  # Among several runs, only one that has a key must fit.
            there.require_columns(table)
        if not tx.run(f"SELECT FROM {there.name} LIMIT 1"):
            restores.forget_files(tx, there.table.oid)
    if spec.keys:
        table, there = next(
            (t, d) for t, d in places if t.is_own and len(t.key) == len(spec.keys[0])
        )
        keys = dict.fromkeys(_as_printed(tx, table, there, key) for key in spec.keys)
        spec = msgspec.structs.replace(spec, keys=tuple(keys))
    retyped = (name for table, there in places for name in there.retyped(table))
    return spec, list(dict.fromkeys(retyped))


def _as_printed(
    tx: Transaction, table: Table, there: Destination, key: tuple[str, ...]
) -> tuple[str, ...]:
    if not {*table.key} <= there.columns.keys():
        there.require_columns(table)
    values = (typed(v, there.columns[n].type) for v, n in zip(key, table.key, strict=True))
    try:
        query = f"SELECT ARRAY[{listed(f'{value}::text' for value in values)}]"
        return tuple(tx.one(list[str], query) or [])
    except psycopg.DataError as error:
        raise BadArgument(f"--key: {brief(error)} Correct it.") from None
