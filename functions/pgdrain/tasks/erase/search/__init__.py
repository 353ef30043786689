"""Finds the rows of a subject's steps, in tables and in archives, from the parents noted so far.

What it does with them is up to a `Purpose`: to survey them, to show them, or to erase them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from enum import StrEnum, auto
from functools import cached_property
from typing import NamedTuple, TypeVar

import msgspec

from pgdrain.archive import held_rows, held_search
from pgdrain.control.tally import Tally
from pgdrain.engine.batches.batcher import Batch, Batcher, Rejected
from pgdrain.rows.holds import bearing, exemptions
from pgdrain.rows.shapes import Shape
from pgdrain.store import Transaction
from pgdrain.tasks.erase.search import parents
from pgdrain.tasks.erase.tree import Place, Step, Tree

T = TypeVar("T")


class Obstacle(StrEnum):
    EXEMPT = auto()
    SHARED = auto()  # It also belongs to a person who stays.
    LATER = auto()  # Another row or another step must come first.


class Found(NamedTuple):
    """One of a person's rows."""

    request: int
    row: str  # its table and ctid, or its line in a file
    obstacle: str | None
    is_done: bool
    shown: str | None  # as JSON


class Progress(msgspec.Struct, omit_defaults=True):
    """A run's checkpoint."""

    holds: str = ""  # their mark
    version: str = ""  # of the tables
    is_surveyed: bool = False  # under these holds
    round: int = 0
    has_changed: bool = False  # any row, in this round
    is_stale: bool = False  # The tables have changed in this round, so it may have missed rows.
    # For each way to each table: the last parent that is done. If the next ones are being
    # searched for page by page, then also the last of those, and the next page.
    cursors: dict[str, tuple[int, int, int]] = {}


class Purpose(ABC):
    name: str  # Searches of a file for another purpose do not count for this one.
    acts = shows = False

    def wants(self, step: Step, place: Place) -> bool:
        return True

    @abstractmethod
    def take(self, tx: Transaction, step: Step, place: Place, found: list[Found]) -> None:
        """In the transaction that found these rows. A file's changed rows are not among them."""

    def count(self, tx: Transaction, place: Place, taken: Mapping[tuple[Step, int], int]) -> None:
        """The changed rows of each step and request, in the transaction that makes them last."""
        raise NotImplementedError  # Only a purpose that acts has any.

    def reject(self, requests: list[int], place: Place, rejected: Rejected) -> None:
        """For one row that a statement fails on."""
        raise rejected.error

    @abstractmethod
    def cannot_reach(
        self, requests: list[int], location: str, why: str, passes: bool = False
    ) -> None:
        """For an archive or a whole table. With `passes`, that is likely to end by itself."""

    def cannot_place(self, requests: list[int], location: str, why: str) -> None:
        """For an archive with rows that the subject does not account for."""
        self.cannot_reach(requests, location, why)


class Search:
    """What the searches of tables and of archives share."""

    def __init__(
        self, batcher: Batcher[Batch], tree: Tree, run_id: int, progress: Progress
    ) -> None:
        self.batcher, self.db, self.tree = batcher, batcher.db, tree
        self.run_id, self.progress = run_id, progress
        self.requests: list[int] = []  # those that it still searches for
        self.notes_keys = False  # of every row, because more than its children may be found by it
        self._checked: Transaction | None = None
        self._few_parents: dict[object, list[int]] = {}
        self._exempt: dict[tuple[int, bool], str | None] = {}

    def in_a_batch(self, work: Callable[[Transaction], T]) -> T:
        def saving(batch: Batch) -> T:
            result = work(batch.tx)
            self.save(batch)
            return result

        return self.batcher.run(saving)

    def save(self, batch: Batch, rows: int = 0) -> None:
        batch.checkpoint(msgspec.to_builtins(self.progress), Tally(rows))

    def marks(self, tx: Transaction) -> tuple[str, str]:
        """One changes with the holds, and the other with the tables and their copies."""
        return parents.marks(tx, self.tree.oids)

    def check_early(self, tx: Transaction, statement: str) -> None:
        """For a statement whose triggers may alter a table themselves, as by adding a partition.

        EXPLAIN locks what the statement will, so from then on only this transaction can alter it.
        """
        tx.run_with_next(f"EXPLAIN {statement}")
        self._checked = tx if self.marks(tx)[1] == self.progress.version else None

    def is_outdated(self, tx: Transaction) -> bool:
        """Whether the holds or the tables have changed since the tree was loaded."""
        holds, version = self.marks(tx)
        is_altered = version != self.progress.version and tx is not self._checked
        return is_altered or holds != self.progress.holds

    def parents(self, names: list[str], after: int, most: int, last: int = 0) -> list[int]:
        """The next ones that are noted under these names. Most ways ask for the same few."""
        asked = (*names, after, most, last, len(self.requests))
        if (found := self._few_parents.get(asked)) is None:
            found = self.db.read(parents.ids, self.requests, names, after, last or None, most)
            self._few_parents |= {asked: found} if len(found) < most else {}
        return found

    def judge(self, tx: Transaction, statement: str, notes_parents: bool) -> list[Found]:
        if notes_parents:
            self._few_parents.clear()
        return tx.all(Found, statement)

    @cached_property
    def has_holds(self) -> bool:
        return self.db.read(lambda tx: exemptions.may_be_any(tx) and held_rows.are_any(tx))

    def exempt(self, step: Step, place: Place) -> str | None:
        """True for an exempt row of the step's table. None if there can be none."""
        table, is_live = step.table, place.has is None
        if self.has_holds and (table.oid, is_live) not in self._exempt:
            if not is_live:
                self._held.find_parents([Shape(table.schema, table.name, oid=table.oid)], True)
            test = self.in_a_batch(lambda tx: self._exempt_test(tx, step, is_live))
            self._exempt[table.oid, is_live] = test
        return self._exempt.get((table.oid, is_live))

    def read_by_holds(self, step: Step) -> set[str]:
        shape = Shape(step.table.schema, step.table.name)
        return self.db.once(self._held.holds.columns_read, shape) if self.has_holds else set()

    @cached_property
    def _held(self) -> held_search.Search:
        return held_search.Search(self.db, self.in_a_batch, self.db.read(held_rows.mark))

    def _exempt_test(self, tx: Transaction, step: Step, is_live: bool) -> str | None:
        table = step.table
        if not is_live:
            return self._held.holds.test(tx, Shape(table.schema, table.name), step.alias)
        tests = []
        for oid in (table.oid, *table.heirs):
            own = [t for reach in bearing.reaching(tx, oid) for t in reach.tests(oid, step.alias)]
            only = f"{step.alias}.tableoid = {oid}::oid AND " * bool(table.heirs)
            tests += [f"({only}({' OR '.join(own)}))"] * bool(own)
        return " OR ".join(tests) or None
