"""Finds the tables and columns that `children` and `unlink` name, and checks each `on`."""

from contextlib import suppress

import psycopg

from pgdrain.config.entries import Child
from pgdrain.config.models import Policy
from pgdrain.config.subjects import Subject
from pgdrain.errors import BadChildren, Code, Refused
from pgdrain.rows import expressions
from pgdrain.rows.family import Family, Link, joins
from pgdrain.rows.target import Listed, Unlinked
from pgdrain.store import Transaction, enclosed, quoted
from pgdrain.tables import names
from pgdrain.tables.catalog import FoundTable, find_table

_SECONDS_TO_TRY = 1


def children(
    tx: Transaction, policy: Policy | Subject, own: FoundTable, tree: list[int]
) -> tuple[Listed, ...]:
    """`tree` is the policy's table with its partitions and inheritance children."""
    tables = [whole_table(tx, name, "children") for name in policy.child_tables]
    forbidden = *tree, own.whole
    for table in tables:
        if table.oid in forbidden:
            raise BadChildren(
                f"children: {table.label} is the {policy.kind}'s own table, whose rows never go as "
                "children. If they refer to each other, put that column in `unlink`."
            )
    for entry, table in zip(policy.children, tables, strict=True):
        is_elsewhere = policy.schemas and table.schema != own.schema
        if is_elsewhere and isinstance(entry, Child) and table.name in names.spellings(entry.table):
            raise BadChildren(
                f"children: {own.schema_label} has no table {entry.table}, and `on` could match "
                f"other schemas' rows in {table.label}. If they all share that table, write its "
                "name with its schema."
            )
    shared = [whole_table(tx, name, "allow_shared") for name in policy.allow_shared]
    for table in (table for table in shared if table not in tables):
        raise BadChildren(
            f"allow_shared: {table.label} is not in `children`. List it there, or remove it here."
        )
    return tuple(
        Listed(table.oid, table.label, may_be_shared=table in shared)
        if isinstance(entry, str)
        else Listed(
            table.oid, table.label, entry.on, parent_of(tx, entry, own, tables), table in shared
        )
        for entry, table in zip(policy.children, tables, strict=True)
    )


def unlinked(tx: Transaction, policy: Policy | Subject) -> tuple[Unlinked, ...]:
    found = []
    for written in policy.unlink:
        parts = names.table_and_column(written)
        if not parts or (_is_a_table(tx, written) and not _is_a_table(tx, parts[0])):
            raise Refused(
                f'unlink: {written} names no column. Write table.column, as in "users.last_id".',
                code=Code.BAD_UNLINK,
            )
        table = whole_table(tx, parts[0], "unlink")
        column = names.find_column(tx, table, parts[1], "unlink")
        found.append(Unlinked(table.oid, table.label, column.name))
    return tuple(found)


def check_join(tx: Transaction, family: Family, link: Link, on: str, key: str = "children") -> None:
    """A condition that leaves out either table would delete rows that belong to no expired one."""
    child, parent = family.members[link.child], family.members[link.parent]
    about = f"{key}: the `on` of {child.label}"
    for member in (link.child, link.parent):
        if family.alias(member) != family.members[member].name or child == parent:
            raise BadChildren(
                f"{about} cannot tell two tables named {family.members[member].name} apart. "
                "Give it a foreign key instead."
            )
    rows = f"SELECT * FROM {joins.table(family, link.parent)}"
    tables = [joins.source(family, link.child), f"({rows}) {joins.alias(family, link.parent)}"]
    if error := expressions.fault(tx, ", ".join(tables), on):
        raise BadChildren(
            f"{about}: {expressions.in_words(error)} It may use {child.name} and {parent.name}, "
            "without their schemas. To join it to another listed table, name that as its `parent`."
        )
    for alone, unused in zip(tables, (parent, child), strict=True):
        if not expressions.fault(tx, alone, on):
            raise BadChildren(
                f"{about} does not use {unused.name}, so it would take rows that belong to no "
                f"row that goes. Compare a column of {child.name} with one of {parent.name}."
            )
    if _matches_without_a_parent(tx, family, link, on):
        raise BadChildren(
            f"{about} is true for some rows even when every column of {parent.name} is NULL, so it "
            "would take rows that belong to no row that goes. Put brackets around any `or`."
        )


def _matches_without_a_parent(tx: Transaction, family: Family, link: Link, on: str) -> bool:
    """For a plain comparison, Postgres knows the answer without reading a row."""
    parent, child = family.members[link.parent], joins.source(family, link.child)
    nulls = f"(SELECT (NULL::{quoted(parent.schema, parent.name)}).*)"
    query = f"SELECT FROM {child}, {nulls} {joins.alias(family, link.parent)}"
    with suppress(psycopg.errors.QueryCanceled, psycopg.DataError), tx.limited(_SECONDS_TO_TRY):
        return bool(tx.run(f"{query} WHERE {enclosed(on)} LIMIT 1"))
    return False


def _is_a_table(tx: Transaction, written: str) -> bool:
    return any(find_table(tx, schema, name) for schema, name in names.table_spellings(written))


def whole_table(tx: Transaction, written: str, key: str) -> FoundTable:
    table = names.find_table(tx, written, key)
    if table.whole != table.oid:
        raise Refused(
            f"{key}: {table.label} is a partition. Name the partitioned table at its top.",
            code=Code.BAD_UNLINK if key == "unlink" else Code.BAD_CHILDREN,
        )
    return table


def parent_of(
    tx: Transaction, entry: Child, own: FoundTable, listed: list[FoundTable], key: str = "children"
) -> int | None:
    parent = names.find_table(tx, entry.parent, key) if entry.parent else own
    if parent != own and parent not in listed:
        raise BadChildren(
            f"{key}: the parent of {entry.table} is {parent.label}, which is not listed in "
            f"`children`. List it there if its rows are to go. Or join {entry.table} straight to "
            f"{own.label}, without `parent`."
        )
    return None if parent == own else parent.oid
