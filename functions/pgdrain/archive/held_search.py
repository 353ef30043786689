"""Searches archives for exempt rows, one segment in each batch.

A row may be exempt through a parent that another run has archived. So the other archives are then
searched for such parents first. What they yield is kept until the holds change.
"""

from collections.abc import Callable, Container, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from tempfile import TemporaryFile
from typing import Protocol, TypeVar

from pgdrain.archive import files, held_rows, manifest, owners, records
from pgdrain.archive.held_rows import Deciding, Holds
from pgdrain.archive.manifest import File, Manifest, Table
from pgdrain.archive.records import Record
from pgdrain.archive.stage import Rows
from pgdrain.archive.store import Missing, sha256
from pgdrain.rows.shapes import Shape
from pgdrain.store import Database, Transaction

T = TypeVar("T")
_Segment = list[tuple[Table, File]]


class InABatch(Protocol):
    def __call__(self, work: Callable[[Transaction], T], /) -> T: ...


class Search:
    """It raises `Refused` where it cannot tell."""

    def __init__(self, db: Database, in_a_batch: InABatch, mark: str) -> None:
        self._db, self._in_a_batch, self._mark = db, in_a_batch, mark
        self.holds = Holds(mark)
        db.once(held_rows.forget_others, mark)

    def has_held_row(self, record: Record, found: Manifest, paths: Container[str], by: int) -> bool:
        """`paths` are the files that are left, and `by` is the run that asks."""
        if not self._db.once(held_rows.are_any):
            return False
        self.find_parents((table.shape for table in found.tables), found.split_families)
        # The live rows may have changed since an earlier run searched it, so that counts no more.
        return self._through(
            record, found, f"run {by}", lambda table, file: file.path in paths, first=True
        )

    def find_parents(self, shapes: Iterable[Shape], may_be_split: bool) -> None:
        """Finds each archived row through which one of these tables' rows could be exempt."""
        above = set[Deciding]()
        for shape in shapes:
            with self._db.transaction() as tx:
                above.update(self.holds.deciding(tx, shape, may_be_split))
        while above and self._in_every_archive(above):
            pass  # A parent that has just been found may have children in an archive before it.

    def _in_every_archive(self, tables: set[Deciding]) -> bool:
        """Says whether that found any row that was not known."""
        with self._db.transaction() as tx:
            others, before = records.listing(tx, owners.route(tx)), held_rows.count(tx, self._mark)
        purpose = sha256([repr((sorted(tables), before)).encode()])

        def is_wanted(table: Table, file: File) -> bool:
            return any(one.is_in(table) for one in tables)

        for oid in (one.oid for one in tables if not one.only_changes):
            self._in_a_batch(partial(self.holds.search_moved, oid=oid))
        for record in (one for one in others if one.location and not one.removed_at):
            is_done = self._db.once(held_rows.searched, self._mark, record.run_id, purpose) == -1
            if record.location and not is_done:
                with suppress(Missing):
                    found = manifest.read(record.location)
                    self._through(record, found, purpose, is_wanted)
        return self._db.once(held_rows.count, self._mark) > before

    def _through(
        self,
        record: Record,
        found: Manifest,
        purpose: str,
        is_wanted: Callable[[Table, File], bool],
        first: bool = False,
    ) -> bool:
        """With `first`, it stops at the first exempt row, and says whether there was one."""
        note = partial(
            held_rows.note_searched, mark=self._mark, run_id=record.run_id, purpose=purpose
        )
        done = self._db.once(held_rows.searched, self._mark, record.run_id, purpose)
        for place, segment in list(enumerate(found.segments(), 1))[done:] if done >= 0 else ():
            wanted = [(t, f) for t, f in segment if is_wanted(t, f) and self._may_be_held(t)]
            if wanted and self._in_segment(record.location or "", wanted) and first:
                return True
            if wanted:
                self._db.once(note, segments=place)
        if found.state != manifest.RUNNING:
            self._db.once(note, segments=-1)
        return False

    def _may_be_held(self, table: Table) -> bool:
        return self._db.once(self.holds.bear_on, table.shape)

    def _in_segment(self, location: str, segment: _Segment) -> bool:
        with ExitStack() as stack:
            rows = []
            for table, file in segment:
                members = files.fetch(location, file, copy := stack.enter_context(TemporaryFile()))
                rows.append(Rows.of(table.shape, copy, members, slice(0, len(members))))
            return self._in_a_batch(partial(self.holds.search, files=rows))
