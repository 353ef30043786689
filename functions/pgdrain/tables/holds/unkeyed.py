"""Columns that look like references, but that no foreign key makes one."""

from typing import NamedTuple

from pgdrain.store import Transaction, query


class Column(NamedTuple):
    table: str
    column: str


@query
def columns(tx: Transaction, reached: list[int], names: list[str]) -> list[Column]:
    """Those with such a name, in the schemas of the reached tables."""
