"""Which walks a table's indexes allow."""

from collections import defaultdict
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pgdrain.rows import expressions
from pgdrain.rows.keys import CTID, Column, Columns
from pgdrain.rows.plan import TablePlan, WalkName
from pgdrain.rows.table import Table
from pgdrain.rows.target import EXPRESSION, Target
from pgdrain.store import Transaction, listed, quoted
from pgdrain.tables import catalog

_ONLY_IF_IMMUTABLE = (
    "Postgres can index an expression only if it is immutable and reads no other table. If yours "
    "is not, keep its value in a column."
)


class Other(NamedTuple):
    """A b-tree that has the expiry column, but is partial or starts with other columns."""

    oid: int
    name: str
    is_partial: bool
    expiry: Columns
    group: Columns  # its columns before the time, if a walk can go from group to group by them


class Indexes(NamedTuple):
    keys: list[Columns]  # the best first
    expiry: Columns  # the expiry column as an index that starts with it orders it, or empty
    others: list[Other]
    brin: str | None  # the name of one that covers the expiry column
    walks: set[WalkName]


def of(tx: Transaction, tables: list[Table]) -> list[Indexes]:
    if not tables:
        return []
    by_table = defaultdict(list)
    for index in find(tx, tables[0].target, [table.oid for table in tables]):
        by_table[index.table].append(index)
    return [_sorted(table, by_table[table.oid]) for table in tables]


def find(tx: Transaction, target: Target, oids: list[int]) -> list[catalog.Index]:
    return catalog.indexes(tx, oids, target.column, expressions.indexed_as(tx, target, oids))


def columns_before_the_time(index: catalog.Index) -> list[dict[str, object]] | None:
    """None if it lacks the time, or if plain comparisons do not follow those columns' order."""
    if index.is_brin or not index.expiry_position:
        return None
    before = index.columns[: index.expiry_position - 1]
    return before if all(column["is_plain"] for column in before) else None


def how_to_build(label: str, terms: str, is_partitioned: bool, where: str = "") -> tuple[str, str]:
    """An index that pgdrain suggests: the words that introduce it, and its SQL."""
    how = "" if is_partitioned else " CONCURRENTLY"  # A partitioned table has no such form.
    blocks = "Building it blocks writes, so choose a quiet time. " if is_partitioned else ""
    index = f"CREATE INDEX{how} ON {label} ({terms}){where and f' WHERE {where}'};"
    return f"{blocks}As the table's owner, run:", index


def advice(
    target: Target, label: str, columns: list[str], is_partitioned: bool = False, where: str = ""
) -> tuple[str, str]:
    terms = listed(target.time if name == EXPRESSION else quoted(name) for name in columns)
    said, index = how_to_build(label, terms, is_partitioned, where)
    return f"{_ONLY_IF_IMMUTABLE} {said}" if target.expression else said, index


def still_fit(tx: Transaction, table: Table, plan: TablePlan) -> bool:
    """Whether the table still has the indexes that the plan's walk and key rely on."""
    if (plan.walk, plan.key) == ("pages", CTID):
        return True
    (now,) = of(tx, [table])
    if plan.index:
        groups = [other.group for other in now.others if other.oid == plan.index]
        has_walk = table.is_read_alone and any(plan.group in ((), group) for group in groups)
    else:
        has_walk = plan.walk in now.walks and (plan.walk != "expiry" or now.expiry == plan.expiry)
    return has_walk and _shape(plan.key) in map(_shape, [CTID, *now.keys])


def _sorted(table: Table, found: list[catalog.Index]) -> Indexes:
    keys: list[Columns] = []
    others: list[Other] = []
    expiry: Columns = ()
    for index in (index for index in found if not index.is_brin):
        if index.is_unique:
            columns = msgspec.convert(index.columns, Columns)
            if all(column.name in table.identities for column in columns):  # None can be NULL.
                keys.append(tuple(replace(c, identity=table.identities[c.name]) for c in columns))
        if place := index.expiry_position:
            nulls_first = bool(index.columns[place - 1]["nulls_first"])
            own = (Column(table.target.column, table.target.type, nulls_first=nulls_first),)
            if place == 1 and not index.is_partial:
                expiry = expiry or own
                continue
            group = () if index.is_partial else _group(index, table.target)
            others.append(Other(index.oid, index.name, index.is_partial, own, group))
    brins = (
        one.name for one in found if one.is_brin and one.expiry_position and not one.is_partial
    )
    walks: set[WalkName] = {"pages"}
    if table.is_read_alone:  # Otherwise a search in key order would read its siblings to the end.
        if keys:
            walks.add("key")
        if expiry:
            walks.add("expiry")
    return Indexes(keys, expiry, others, next(brins, None) if table.is_read_alone else None, walks)


def _group(index: catalog.Index, target: Target) -> Columns:
    before = columns_before_the_time(index) or []
    if target.newest:
        fits = {one["name"] for one in before} == {one.column for one in target.newest.per}
        fits &= len({one["descending"] for one in before}) == 1
    else:
        fits = len(before) == 1
    return msgspec.convert(before, Columns) if fits else ()


def _shape(key: Columns) -> list[tuple[str, str | None, bool]]:
    return [(column.name, column.collation, column.nulls_first) for column in key]
