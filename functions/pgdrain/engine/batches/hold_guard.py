"""Keeps a batch's triggers and rules from changing a held row.

Nobody can tell beforehand what they will write. So after each statement this compares Postgres's
counts of the rows written with pgdrain's own. Where there are more, it lists the table's held rows
before each later statement, and looks afterwards whether every one is still in its place.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from pgdrain.control import batches
from pgdrain.engine.batches.batcher import Again
from pgdrain.rows.family.catalog import Member
from pgdrain.rows.holds.bearing import held_rows
from pgdrain.store import Transaction, quoted, typed

_Held = tuple[int, str, int]  # a table, the ctids of its held rows, and how many they are


class Writes(NamedTuple):
    """The rows that pgdrain's own statements changed, by table."""

    deleted: Counter[int]
    updated: Counter[int]


@dataclass
class Guard:
    """It lasts until the catalog or the holds change. Any two guards compare as equal."""

    _met: set[int] = field(default_factory=set, compare=False)
    # Each table that triggers write, with the query for its held rows, if it can have any.
    _written: dict[int, tuple[Member, str] | None] = field(default_factory=dict, compare=False)

    @property
    def is_watching(self) -> bool:
        return any(self._written.values())

    @contextmanager
    def around(self, tx: Transaction, named: Iterable[int]) -> Iterator[Writes]:
        """`named` are the tables of the statements inside, which must add up what they write."""
        self._met.update(named)
        before = {one.oid: one for one in batches.writes(tx, sorted(self._met))}
        held = {oid: _list(tx, found[1]) for oid, found in self._written.items() if found}
        yield (own := Writes(Counter(), Counter()))
        after = batches.writes(tx, None)
        self._met |= {one.oid for one in after}
        for oid in _written_by_others(own, before, after):
            if oid not in self._written:
                self._written[oid] = held_rows(tx, oid)
            if found := self._written[oid]:
                if oid not in held:
                    raise Again  # Its held rows were not listed beforehand.
                _require_untouched(tx, found[0], held[oid])


def _list(tx: Transaction, rows: str) -> list[_Held]:
    columns = "relid::bigint, array_agg(tid)::text, count(*)"
    return tx.all(tuple[int, str, int], f"SELECT {columns} FROM ({rows}) held GROUP BY relid")


def _require_untouched(tx: Transaction, table: Member, held: list[_Held]) -> None:
    """A row that was deleted or updated is no longer at its ctid."""
    for relid, ctids, rows in held:
        there = f"tableoid = {relid}::oid AND ctid = ANY ({typed(ctids, 'tid[]')})"
        if (
            tx.one(int, f"SELECT count(*) FROM {quoted(table.schema, table.name)} WHERE {there}")
            != rows
        ):
            said = f"A trigger or rule would delete or change an exempt row of {table.label}."
            batches.refuse(tx, said)


def _written_by_others(
    own: Writes, before: dict[int, batches.Writes], after: list[batches.Writes]
) -> set[int]:
    """The tables that lost or changed more rows than the statement itself counted."""
    deleted, updated = Counter[int](), Counter[int]()
    for one in after:
        old = before.get(one.oid)
        deleted[one.whole] += one.deleted - (old.deleted if old else 0)
        updated[one.whole] += one.updated - (old.updated if old else 0)
    more = (deleted - own.deleted) + (updated - own.updated)
    return {*more, *(one.whole for one in after if not one.is_counted)}
