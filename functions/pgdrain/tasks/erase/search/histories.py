"""Keeps a batch's triggers from copying the person into a table that the subject does not name.

A trigger's source does not always show where it writes, but Postgres's counts of inserted rows do.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from pgdrain.control import batches
from pgdrain.engine.batches.batcher import Again
from pgdrain.rows.family import catalog
from pgdrain.store import Transaction
from pgdrain.tasks.erase.tree import Step, Tree, coverage, triggers


class Histories:
    def __init__(self, tree: Tree) -> None:
        self._tree, self._met = tree, set[int]()
        self._readings: dict[Step, list[triggers.Reading]] = {}

    @contextmanager
    def around(self, tx: Transaction, step: Step) -> Iterator[None]:
        """Fails the batch if the triggers of the statement inside may have made such a copy."""
        if step not in self._readings:
            self._readings[step] = triggers.of_step(tx, step)
        readings = self._readings[step]
        if not (suspects := [one.trigger for one in readings if not one.is_harmless]):
            yield
            return
        harmless = {
            table.whole for one in readings if one.is_harmless for table in one.inserts_into
        }
        # A count may be of earlier transactions too, so it must be read beforehand.
        before = {one.oid: one.inserted for one in batches.writes(tx, sorted(self._met))}
        yield
        for now in batches.writes(tx, None):
            if now.whole in self._tree.named or now.whole in harmless:
                continue
            if now.inserted and now.oid not in before:
                self._met.add(now.oid)
                raise Again
            if now.inserted > before.get(now.oid, 0) or not now.is_counted:
                (history,) = catalog.members(tx, [now.whole])
                names = " or ".join(suspects)
                refusal = coverage.unnamed_history(tx, self._tree, step, names, history)
                batches.refuse(tx, str(refusal))
