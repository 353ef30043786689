"""Keeps a batch's triggers from copying the person into a table that the subject does not name.

Their sources tell which copies they may make. Postgres's counts tell which tables they did write.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pgdrain.control import batches
from pgdrain.engine.batches.batcher import Again
from pgdrain.rows.family import catalog
from pgdrain.store import Transaction, query
from pgdrain.tables import trigger_chains
from pgdrain.tables.catalog import columns
from pgdrain.tasks.erase.tree import Step, Tree, coverage, triggers
from pgdrain.tasks.erase.tree.triggers import Copy


class Written(NamedTuple):
    oid: int
    name: str
    rows: dict[str, int]  # by INSERT and by UPDATE, perhaps in earlier transactions too
    is_counted: bool


class Histories:
    def __init__(self, tree: Tree) -> None:
        self._tree, self._met = tree, dict[str, int]()
        self._copies: dict[Step, list[Copy]] = {}

    @contextmanager
    def around(self, tx: Transaction, step: Step) -> Iterator[None]:
        """Fails the batch if the triggers of the statement inside may have made such a copy."""
        if step not in self._copies:
            found = triggers.of_step(tx, self._tree, step)
            named = self._tree.named
            self._copies[step] = [c for c in found if not (c.into and c.into.oid in named)]
        if not self._copies[step]:
            yield
            return
        before = {one.oid: one for one in written(tx, list(self._met.values()))}
        yield
        for now in written(tx, None):
            if now.oid not in self._tree.named:
                self._judge(tx, step, now, before.get(now.oid))

    def _judge(self, tx: Transaction, step: Step, now: Written, before: Written | None) -> None:
        table = trigger_chains.table_of(tx, now.oid)
        if not table or self._tree.named.intersection(table.lineage):
            return
        for trigger, into, _ in self._copies[step]:
            oid, verb, some = into or (now.oid, "INSERT", ())
            if oid not in table.lineage or not _can_hold_values(tx, now.oid, some):
                continue
            if now.is_counted and not before and self._is_first_meeting(now):
                raise Again  # Its count was not read beforehand.
            if not (now.is_counted and before and now.rows[verb] == before.rows[verb]):
                (history,) = catalog.members(tx, table.lineage[-1:])
                refusal = coverage.unnamed_history(tx, self._tree, step, trigger, history)
                batches.refuse(tx, str(refusal))

    def _is_first_meeting(self, table: Written) -> bool:
        """A table that the trigger itself makes has another oid at each try, but one name."""
        is_first, self._met[table.name] = table.name not in self._met, table.oid
        return is_first


def _can_hold_values(tx: Transaction, oid: int, only: tuple[str, ...]) -> bool:
    """A counter cannot."""
    return any(not only or name in only for name in triggers.personal(columns(tx, oid)))


@query
def written(tx: Transaction, oids: list[int] | None) -> list[Written]:
    """These tables, or else those that this transaction may have written."""
