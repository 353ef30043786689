"""Rows that this transaction has put back, and whatever a trigger has made of them since."""

from typing import NamedTuple

from pgdrain.archive.stage import LINE, as_json
from pgdrain.errors import MissingPrivilege
from pgdrain.store import Transaction, listed, quoted, typed
from pgdrain.tables.catalog import FoundColumn
from pgdrain.tasks.restore.staging import Part

_SECONDS_TO_SEARCH = 2


class Differences(NamedTuple):
    lost: list[int]  # nodes
    changed: list[int]
    columns: list[str]


class Inserted:
    """It finds the rows by their key. If there is none, or a trigger has changed it, it follows
    their places."""

    def __init__(self, tx: Transaction, part: Part, lines: list[int]) -> None:
        self._tx, self.part, self.lines = tx, part, lines
        self._which = part.stage.only(lines)
        self._places: tuple[str, str] | None = None  # the arrays of their tables and ctids

    def statement(self, returns_places: bool) -> str:
        there = self.part.there
        names = listed(quoted(one.name) for one in there.written)
        return (
            f"INSERT INTO {there.name} ({names}) OVERRIDING SYSTEM VALUE SELECT {names}"
            f" FROM {self.part.stage.name} staged WHERE {self._which} ORDER BY {LINE}"
            + (" RETURNING tableoid, ctid" if returns_places else "")
        )

    def follow(self, relids: str, ctids: str) -> None:
        """They are in the order of the rows' lines."""
        self._places = relids, ctids

    def others_changed(self, updates: int, relids: str, ctids: str) -> str | None:
        """The keys, as JSON, of the table's other rows that this transaction has written.

        That reads the whole table, unless these rows account for all of the `updates`.
        """
        places = f"unnest({typed(relids, 'oid[]')}, {typed(ctids, 'tid[]')}) each (relid, tid)"
        moved = f"SELECT FROM {places} WHERE currtid2(relid::regclass::text, tid) <> tid"
        if updates <= (self._tx.one(int, f"SELECT count(*) FROM ({moved}) moved") or 0):
            return None
        with self._tx.limited(_SECONDS_TO_SEARCH):
            return self._tx.one(
                str,
                f"SELECT jsonb_agg({as_json('there', self.part.there.key)})::text"
                f" FROM {self.part.there.only} there"
                f" WHERE pgdrain.is_ours(there.xmin) AND NOT {self.has('there')}",
            )

    def without_key(self) -> list[int]:
        """The nodes whose key the table lacks."""
        same = self.part.same_key("there", "staged")
        rows = f"SELECT FROM {self.part.there.only} there WHERE {same}"
        query = f"SELECT {self.part.node()} FROM {self._staged()} WHERE NOT EXISTS ({rows})"
        return self._tx.one(list[int], f"SELECT ARRAY({query})") or []

    def has(self, row: str) -> str:
        """A condition that a row of the table is one of these."""
        return f"EXISTS (SELECT FROM {self._staged()} WHERE {self._is_it(row)})"

    def deletion(self) -> str:
        table = f"{self.part.there.only} there"
        return f"DELETE FROM {table} USING {self._staged()} WHERE {self._is_it('there')}"

    def differences(self) -> Differences:
        columns, part = self.part.there.written, self.part
        pairs = [_sides(one) for one in columns]
        now, wanted = (f"ROW({listed(side)})" for side in zip(*pairs, strict=True))
        each = listed(map(_differs, columns))
        by_column = listed(f"bool_or(differs[{n + 1}] AND NOT is_lost)" for n in range(len(pairs)))
        found = self._tx.one(
            tuple[list[int] | None, list[int] | None, list[bool | None]],
            "SELECT array_agg(node) FILTER (WHERE is_lost) AS lost,"
            " array_agg(node) FILTER (WHERE NOT is_lost AND true = ANY (differs)) AS changed,"
            f" ARRAY[{by_column}]::bool[] AS columns"
            f" FROM (SELECT {part.node()} AS node, there.ctid IS NULL AS is_lost,"
            f" ARRAY[{each}]::bool[] AS differs"
            f" FROM {self._staged()} LEFT JOIN {part.there.only} there ON {self._is_it('there')}"
            f" WHERE there.ctid IS NULL OR NOT record_image_eq({now}, {wanted}) OFFSET 0) compared",
        )
        lost, changed, differs = found or (None, None, [])
        names = [one.name for one, is_other in zip(columns, differs, strict=True) if is_other]
        return Differences(lost or [], changed or [], names)

    def repair(self, names: list[str]) -> int:
        """Sets these columns right in each row in which one of them is wrong."""
        there = self.part.there
        columns = [one for one in there.written if one.name in names]
        if not columns:
            return 0
        if lacking := [quoted(one.name) for one in columns if not one.may_update]:
            raise MissingPrivilege(
                f"A trigger changes the rows that go back into {there.table.label}, and the role "
                "may not set them right. As the table's owner, run:",
                sql=" ".join(there.table.grants(f"UPDATE ({listed(lacking)})")),
            )
        new = listed(f"{quoted(one.name)} = staged.{quoted(one.name)}" for one in columns)
        return self._tx.run(
            f"UPDATE {there.only} there SET {new} FROM {self._staged()}"
            f" WHERE {self._is_it('there')} AND ({' OR '.join(map(_differs, columns))})"
        )

    def _staged(self) -> str:
        rows = f"SELECT * FROM {self.part.stage.name} staged WHERE {self._which}"
        if self._places:
            lines = f"{{{','.join(map(str, sorted(self.lines)))}}}"
            arrays = listed(map(typed, (lines, *self._places), ("bigint[]", "oid[]", "tid[]")))
            rows = (
                "SELECT staged.*, pgdrain_relid,"
                " pg_catalog.currtid2(pgdrain_relid::regclass::text, pgdrain_was) AS pgdrain_tid"
                f" FROM unnest({arrays}) places ({LINE}, pgdrain_relid, pgdrain_was)"
                f" JOIN {self.part.stage.name} staged USING ({LINE}) OFFSET 0"
            )
        return f"({rows}) staged"

    def _is_it(self, row: str) -> str:
        if self._places:
            return f"{row}.ctid = staged.pgdrain_tid AND {row}.tableoid = staged.pgdrain_relid"
        return self.part.same_key(row, "staged")


def _sides(column: FoundColumn) -> tuple[str, str]:
    return f"there.{quoted(column.name)}::{column.bare}", f"staged.{quoted(column.name)}"


def _differs(column: FoundColumn) -> str:
    """Comparing the stored bytes is quick, and their text decides where those differ."""
    a, b = (f"ROW({side})" for side in _sides(column))
    return f"CASE WHEN record_image_eq({a}, {b}) THEN false ELSE {a}::text <> {b}::text END"
