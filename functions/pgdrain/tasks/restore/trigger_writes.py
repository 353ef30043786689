"""How many rows triggers have written in each table, by Postgres's own counts."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from pgdrain.control import batches
from pgdrain.engine.batches.batcher import Again
from pgdrain.engine.batches.hold_guard import Guard, Writes
from pgdrain.tasks.restore.staging import Staged

_ANY_NUMBER = 2**40


@dataclass
class Lessons:
    """What the batches of one range have learnt of its triggers."""

    guard: Guard = field(default_factory=Guard)
    written: set[int] = field(default_factory=set)  # the tables that they write
    too_large: set[int] = field(default_factory=set)  # to be searched for what they changed
    stamped: dict[str, list[str]] = field(default_factory=dict)  # columns, by the table's name


class Counts(NamedTuple):
    inserted: Counter[int]
    updated: Counter[int]


class TriggerWrites:
    """It counts from its last `mark`. The caller adds to `own` what it writes itself."""

    def __init__(self, staged: Staged, own: Writes, lessons: Lessons) -> None:
        self._tx, self._own, self._lessons = staged.tx, own, lessons
        near = {oid for table in staged.tables_near.values() for oid in table.tree}
        self._oids = sorted(near | lessons.written)
        self.mark()

    def mark(self) -> None:
        self._before = {one.oid: one for one in batches.writes(self._tx, self._oids)}
        self._own_updates = self._own.updated.copy()
        self.own_inserts = Counter[int]()

    def counts(self) -> Counts:
        inserted, updated = Counter[int](), Counter[int]()
        for now in batches.writes(self._tx, self._oids):
            was, unknown = self._before.get(now.oid, now), 0 if now.is_counted else _ANY_NUMBER
            inserted[now.whole] += now.inserted - was.inserted + unknown
            updated[now.whole] += now.updated - was.updated + unknown
        return Counts(
            inserted - self.own_inserts, updated - (self._own.updated - self._own_updates)
        )

    def have_deleted(self) -> bool:
        """In any table at all."""
        written = batches.writes(self._tx, None)
        # Postgres's count may be of earlier transactions too, so it must be read beforehand.
        if new := {one.oid for one in written if one.deleted and one.oid not in self._before}:
            self._lessons.written |= new
            raise Again
        return any(
            not now.is_counted or (now.deleted and now.deleted > self._before[now.oid].deleted)
            for now in written
        )
