"""The expiry walk over an index such as (tenant, created_at): one range for each tenant."""

from dataclasses import replace
from typing import TypedDict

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


class InOneGroup(ExpiryWalk):
    def __init__(self, target: Target, plan: TablePlan, group: Values) -> None:
        super().__init__(target, plan)
        self._in_group = Key(target, plan.group).compare("=", group)

    def scope(self, table: Table) -> list[str]:
        return [self._in_group, *super().scope(table)]


class GroupedExpiryWalk(ExpiryWalk):
    position_type = _Place

    def chunk(
        self, tx: Transaction, table: Table, after: Position, hi: Position, rows: int, most: int
    ) -> Chunk:
        inside = InOneGroup(self.target, self.plan, [after["group"]])
        chunk = inside.chunk(tx, table, after["after"], None, rows, most)
        return replace(chunk, end=_Place(group=after["group"], after=chunk.end))

    def example(self) -> str:
        return f"{Key(self.target, self.plan.group).names()} = $3 AND {super().example()}"


def ranges_of_groups(tx: Transaction, table: Table, group: Key, expiry: Key) -> Bounds | str:
    """Hops from value to value of the index's first column, or says why that would not do."""
    name, column, old = group.columns[0].name, group.indexed()[0], table.target.old()
    if table.has_row(tx, f"{column} IS NULL", old):
        return f"an old row has NULL in {name}"  # Postgres would sort those for each batch.

    def first(test: str, order: Key, *more: str) -> str:
        return (
            f"({table.select(column, f'{column} {test}', *more)} ORDER BY {order.order()} LIMIT 1)"
        )

    query = f"""WITH RECURSIVE pgdrain_groups (value) AS ({first("IS NOT NULL", group)} UNION ALL
        SELECT {first("> pgdrain_groups.value", group)} FROM pgdrain_groups WHERE value IS NOT NULL)
        SELECT value::text, {first("= pgdrain_groups.value", expiry, old)} IS NOT NULL AS has_old
        FROM pgdrain_groups WHERE value IS NOT NULL LIMIT {MOST_GROUPS + 1}"""
    if len(groups := tx.all(tuple[str, bool], query)) > MOST_GROUPS:
        return f"{name} has over {MOST_GROUPS:,} values"
    places = [_Place(group=value, after=None) for value, has_old in groups if has_old]
    return [(place, place) for place in places]
