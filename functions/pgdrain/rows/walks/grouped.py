"""The expiry walk over an index such as (tenant, created_at): one range for each tenant."""

from dataclasses import replace
from typing import NamedTuple, TypedDict

from psycopg import sql

from pgdrain.rows.keys import Key, Values
from pgdrain.rows.plan import Bounds, Position, TablePlan
from pgdrain.rows.table import Table
from pgdrain.rows.target import Target
from pgdrain.rows.walks.expiry import ExpiryWalk
from pgdrain.rows.walks.walk import Chunk
from pgdrain.store import Transaction

MOST_GROUPS = 1000


class _Place(TypedDict):
    group: str
    after: Values | None


class _Group(NamedTuple):
    value: str
    has_old_rows: bool | None


class InOneGroup(ExpiryWalk):
    def __init__(self, target: Target, plan: TablePlan, group: Values) -> None:
        super().__init__(target, plan)
        self._in_group = Key(target, plan.group).compare("=", group)

    def scope(self, table: Table) -> list[sql.Composable]:
        return [self._in_group, *super().scope(table)]


class GroupedExpiryWalk(ExpiryWalk):
    position_type = _Place

    def chunk(
        self, tx: Transaction, table: Table, after: Position, hi: Position, rows: int, most: int
    ) -> Chunk:
        inside = InOneGroup(self.target, self.plan, [after["group"]])
        chunk = inside.chunk(tx, table, after["after"], None, rows, most)
        return replace(chunk, end=_Place(group=after["group"], after=chunk.end))

    def example(self) -> sql.Composable:
        first = Key(self.target, self.plan.group).names()
        return sql.SQL("{} = $3 AND {}").format(first, super().example())


def ranges_of_groups(tx: Transaction, table: Table, group: Key, expiry: Key) -> Bounds | str:
    """Hops from value to value of the index's first column, or says why that would not do."""
    name = group.columns[0].name
    column, old = group.indexed(group.columns[0]), table.target.old()
    if tx.run(table.select(sql.SQL(""), sql.SQL("{} IS NULL").format(column), old) + _FIRST):
        return f"an old row has NULL in {name}"  # Postgres would sort those for each batch.

    def first(condition: str, order: Key, *more: sql.Composable) -> sql.Composed:
        rows = table.select(column, sql.SQL(condition).format(column), *more)
        return sql.SQL("({} ORDER BY {} LIMIT 1)").format(rows, order.order())

    query = sql.SQL(
        "WITH RECURSIVE pgdrain_groups (value) AS"
        " ({} UNION ALL SELECT {} FROM pgdrain_groups WHERE value IS NOT NULL)"
        " SELECT value::text, {} IS NOT NULL AS has_old_rows"
        " FROM pgdrain_groups WHERE value IS NOT NULL LIMIT {}"
    ).format(
        first("{} IS NOT NULL", group),
        first("{} > pgdrain_groups.value", group),
        first("{} = pgdrain_groups.value", expiry, old),
        MOST_GROUPS + 1,
    )
    if len(groups := tx.all(_Group, query)) > MOST_GROUPS:
        return f"{name} has over {MOST_GROUPS:,} values"
    places = [_Place(group=one.value, after=None) for one in groups if one.has_old_rows]
    return [(place, place) for place in places]


_FIRST = sql.SQL(" LIMIT 1")
