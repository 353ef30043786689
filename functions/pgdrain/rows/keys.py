"""How rows are ordered and named. Values travel as text, and only Postgres compares them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from pgdrain.rows.target import Target
from pgdrain.store import listed, literal, typed

Values = list[str]


class Column(msgspec.Struct, frozen=True):
    name: str
    type: str
    collation: str | None = None  # where the index's differs from the column's
    nulls_first: bool = False  # in the index, when it is read in ascending order
    identity: str | None = None  # see Table.identities


Columns = tuple[Column, ...]
CTID: Columns = (Column("ctid", "tid"),)


class Named(str):
    """A condition that names each of its rows."""


def at_ctids(ctids: list[str]) -> Named:
    return Named(f"ctid = ANY ({literal(ctids)}::tid[])")


def between_ctids(first: Sequence[int], end: Sequence[int]) -> str:
    """Each is a page and an item."""
    return "ctid >= '({:d},{:d})'::tid AND ctid < '({:d},{:d})'::tid".format(*first, *end)


@dataclass(frozen=True)
class Key:
    target: Target
    columns: Columns

    def names(self) -> str:
        return listed(self.target.qualified(column.name) for column in self.columns)

    def order(self, *, descending: bool = False) -> str:
        """Exactly the index's order or its reverse, or Postgres would sort."""
        way = "DESC" if descending else "ASC"
        return listed(
            f"{name} {way} NULLS {'FIRST' if column.nulls_first != descending else 'LAST'}"
            for name, column in zip(self.indexed(), self.columns, strict=True)
        )

    def numbered(self) -> str:
        """The columns as k0, k1 and so on, under the index's collations."""
        return listed(f"{name} AS k{n}" for n, name in enumerate(self.indexed()))

    def numbers(self, table: str, suffix: str = "") -> str:
        """For a query over `numbered`."""
        return listed(f"{table}.k{n}{suffix}" for n in range(len(self.columns)))

    def numbered_as_text(self, table: str) -> str:
        return f"ARRAY[{self.numbers(table, '::text')}]"

    def as_text(self) -> str:
        texts = (f"{self.target.qualified(column.name)}::text" for column in self.columns)
        return f"ARRAY[{listed(texts)}] AS key"

    def compare(self, operator: str, values: Values, part: slice = slice(None)) -> str:
        given = [typed(value, one.type) for one, value in zip(self.columns, values, strict=True)]
        return f"({listed(self.indexed()[part])}) {operator} ({listed(given[part])})"

    def between(self, lo: Values | None, hi: Values | None) -> str:
        """(lo, hi], where None leaves that end open."""
        # Postgres ends an index scan by a row comparison's first column only. So the columns in
        # which both ends agree are compared with = instead.
        shared = 0
        while lo and hi and shared < len(lo) - 1 and lo[shared] == hi[shared]:
            shared += 1
        parts = [self.compare("=", lo, slice(shared))] if lo and shared else []
        parts += [self.compare(">", lo, slice(shared, None))] if lo else []
        parts += [self.compare("<=", hi, slice(shared, None))] if hi else []
        return " AND ".join(parts or ["true"])

    def among(self, rows: Sequence[Values]) -> Named:
        if self.columns == CTID:
            return at_ctids([ctid for (ctid,) in rows])
        given = f"pg_catalog.json_array_elements({literal(json.dumps(rows, ensure_ascii=False))})"
        keys = f"SELECT {self._read('pgdrain_keys.item')} FROM {given} pgdrain_keys (item)"
        return Named(f"({listed(self.indexed())}) IN ({keys})")

    def is_parameter(self) -> Named:
        """The row whose key is in $1, as a JSON list."""
        return Named(f"({listed(self.indexed())}) = ({self._read('$1')})")

    def indexed(self) -> list[str]:
        return [
            self.target.qualified(one.name) + (f" COLLATE {one.collation}" if one.collation else "")
            for one in self.columns
        ]

    def _read(self, values: str) -> str:
        return listed(f"({values} ->> {n})::{one.type}" for n, one in enumerate(self.columns))
