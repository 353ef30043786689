"""How rows are ordered and named. Values travel as text, and only Postgres compares them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from psycopg import sql

from pgdrain.rows.target import Target, cast

Values = list[str]


class Column(msgspec.Struct, frozen=True):
    name: str
    type: str
    collation: str | None = None  # where the index's differs from the column's
    nulls_first: bool = False  # in the index, when it is read in ascending order
    identity: str | None = None  # see Table.identities


Columns = tuple[Column, ...]
CTID: Columns = (Column("ctid", "tid"),)


class Named(sql.Composed):
    """A condition that names each of its rows."""


def at_ctids(ctids: list[str]) -> Named:
    return Named([sql.SQL("ctid = ANY ({}::tid[])").format(ctids)])


@dataclass(frozen=True)
class Key:
    target: Target
    columns: Columns

    def names(self) -> sql.Composed:
        return _listed([self.target.qualified(column.name) for column in self.columns])

    def order(self, *, descending: bool = False) -> sql.Composed:
        """Exactly the index's order or its reverse, or Postgres would sort."""

        def way(column: Column) -> sql.SQL:
            nulls = "FIRST" if column.nulls_first != descending else "LAST"
            return sql.SQL(f" {'DESC' if descending else 'ASC'} NULLS {nulls}")

        return _listed([self.indexed(column) + way(column) for column in self.columns])

    def numbered(self) -> sql.Composed:
        """The columns as k0, k1 and so on, under the index's collations."""
        return _listed([self.indexed(c) + sql.SQL(f" AS k{n}") for n, c in enumerate(self.columns)])

    def numbered_as_text(self, table: str) -> sql.Composed:
        """For a query over `numbered`."""
        texts = [sql.SQL(f"{table}.k{n}::text") for n in range(len(self.columns))]
        return sql.SQL("ARRAY[{}]").format(_listed(texts))

    def as_text(self) -> sql.Composed:
        texts = [sql.SQL("{}::text").format(self.target.qualified(c.name)) for c in self.columns]
        return sql.SQL("ARRAY[{}] AS key").format(_listed(texts))

    def compare(self, operator: str, values: Values, part: slice = slice(None)) -> sql.Composed:
        pairs = list(zip(self.columns, values, strict=True))[part]
        return sql.SQL("({}) {} ({})").format(
            _listed([self.indexed(column) for column, _ in pairs]),
            sql.SQL(operator),
            _listed([cast(value, column.type) for column, value in pairs]),
        )

    def between(self, lo: Values | None, hi: Values | None) -> sql.Composed:
        """(lo, hi], where None leaves that end open."""
        # Postgres ends an index scan by a row comparison's first column only. So the columns in
        # which both ends agree are compared with = instead.
        shared = 0
        while lo and hi and shared < len(lo) - 1 and lo[shared] == hi[shared]:
            shared += 1
        parts: list[sql.Composable] = []
        parts += [self.compare("=", lo, slice(shared))] if lo and shared else []
        parts += [self.compare(">", lo, slice(shared, None))] if lo else []
        parts += [self.compare("<=", hi, slice(shared, None))] if hi else []
        return sql.SQL(" AND ").join(parts or [sql.SQL("true")])

    def among(self, rows: Sequence[Values]) -> Named:
        if self.columns == CTID:
            return at_ctids([ctid for (ctid,) in rows])
        casts = [
            sql.SQL("(pgdrain_keys.item ->> {})::{}").format(place, sql.SQL(column.type))
            for place, column in enumerate(self.columns)
        ]
        among = "({}) IN (SELECT {} FROM pg_catalog.json_array_elements({}) pgdrain_keys (item))"
        names = _listed([self.indexed(column) for column in self.columns])
        listed = json.dumps(rows, ensure_ascii=False)
        return Named([sql.SQL(among).format(names, _listed(casts), listed)])

    def is_parameter(self) -> Named:
        """The row whose key is in $1, as a JSON list."""
        casts = [sql.SQL(f"($1 ->> {n})::{column.type}") for n, column in enumerate(self.columns)]
        names = [self.indexed(column) for column in self.columns]
        return Named([sql.SQL("({}) = ({})").format(_listed(names), _listed(casts))])

    def indexed(self, column: Column) -> sql.Composable:
        name = self.target.qualified(column.name)
        return name + sql.SQL(f" COLLATE {column.collation}") if column.collation else name


def _listed(parts: Sequence[sql.Composable]) -> sql.Composed:
    return sql.SQL(", ").join(parts)
