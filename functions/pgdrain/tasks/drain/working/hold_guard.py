"""Keeps a batch's triggers and rules from changing a held row.

Nobody can tell beforehand what they will write. So after each statement this compares Postgres's
counts of the rows written with pgdrain's own. Where there are more, it lists the table's held rows
before each later statement, and looks afterwards whether every one is still in its place.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from pgdrain.control import batches
from pgdrain.control.tally import UNLINKED, Tally
from pgdrain.engine.batches.batcher import Again
from pgdrain.rows.family import Effect
from pgdrain.rows.family.catalog import Member
from pgdrain.rows.holds.bearing import held_rows
from pgdrain.rows.table import Table
from pgdrain.store import Transaction, quoted, typed

_Held = tuple[int, str, int]  # a table, the ctids of its held rows, and how many they are


@dataclass
class Guard:
    """It lasts until the catalog or the holds change. Any two guards compare as equal."""

    _met: set[int] = field(default_factory=set, compare=False)
    # Each table that triggers write, with the query for its held rows, if it can have any.
    _written: dict[int, tuple[Member, str] | None] = field(default_factory=dict, compare=False)

    @property
    def is_watching(self) -> bool:
        return any(self._written.values())

    def around(self, tx: Transaction, table: Table, act: Callable[[], Tally]) -> Tally:
        if not table.holds.may_be_written:
            return act()
        self._met |= {
            table.oid,
            *(oid for one in table.family.members.values() for oid in one.tree),
        }
        before = {one.oid: one for one in batches.writes(tx, sorted(self._met))}
        held = {oid: _list(tx, found[1]) for oid, found in self._written.items() if found}
        counts = act()
        after = batches.writes(tx, None)
        self._met |= {one.oid for one in after}
        for oid in _written_by_others(table, counts, before, after):
            if oid not in self._written:
                self._written[oid] = held_rows(tx, oid)
            if found := self._written[oid]:
                if oid not in held:
                    raise Again  # Its held rows were not listed beforehand.
                _require_untouched(tx, found[0], held[oid])
        return counts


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
    table: Table, counts: Tally, before: dict[int, batches.Writes], after: list[batches.Writes]
) -> set[int]:
    """The tables that lost or changed more rows than the statement itself counted."""
    deleted, updated = Counter[int](), Counter[int]()
    for one in after:
        old = before.get(one.oid)
        deleted[one.whole] += one.deleted - (old.deleted if old else 0)
        updated[one.whole] += one.updated - (old.updated if old else 0)
    family = table.family
    (updated if table.target.scrub else deleted)[table.holds.own[table.oid]] -= counts.own
    for oid in family.going:
        deleted[oid] -= counts[family.members[oid].label]
    if len(unlinked := {link.child for link in family.with_effect(Effect.UNLINKED)}) == 1:
        updated[unlinked.pop()] -= counts[UNLINKED]
    return {*+deleted, *+updated, *(one.whole for one in after if not one.is_counted)}
