"""Removes one run's folder, if it is still expired, is this database's, and has no exempt row."""

from collections import Counter
from functools import partial

import psycopg

from pgdrain.archive import held_rows, held_search, manifest, owners, records, stage, stores
from pgdrain.archive.records import Record
from pgdrain.archive.store import StoreError
from pgdrain.control import blocked_rows, definitions, settings
from pgdrain.control.tally import Tally
from pgdrain.engine.batches.batcher import Batch
from pgdrain.engine.batches.range_batcher import RangeBatcher
from pgdrain.engine.context import Turn
from pgdrain.engine.endings import Failure, Wait
from pgdrain.errors import Code, Refused
from pgdrain.store import Transaction, brief
from pgdrain.tasks.expiry.task import BYTES, HELD, REMOVED, ROWS, Expiry


class Removal:
    def __init__(self, turn: Turn, expiry: Expiry) -> None:
        self._turn, self._expiry, self._run_id = turn, expiry, int(str(turn.lease.lo))
        self._batcher = RangeBatcher[Batch](turn, None, 0, **stage.SETTINGS)

    def work(self) -> None:
        with self._turn.db.transaction() as tx:
            records.greet(tx, owners.route(tx))
            record, mark = self._if_due(tx), held_rows.mark(tx)
        try:
            counts = (
                self._deal_with(record, record.location, mark) if record and record.location else {}
            )
        except (StoreError, Refused, psycopg.DataError) as error:
            said = brief(error) if isinstance(error, psycopg.Error) else str(error)
            if (
                isinstance(error, StoreError)
                and self._turn.lease.attempts + 1 < self._expiry.max_attempts
            ):
                raise Failure(error.code, said) from None
            self._batcher.run(partial(self._give_up, getattr(error, "code", None), said))
        else:
            self._batcher.run(partial(self._finish, counts, mark))

    def _if_due(self, tx: Transaction) -> Record | None:
        """The config may have changed since the run began, or a restore may need the files."""
        (record,) = records.listing(tx, owners.route(tx), self._run_id)
        is_due = record.has_expired and not record.removed_at and record.location
        return (
            record if is_due and not records.is_being_restored(tx, record.location or "") else None
        )

    def _deal_with(self, record: Record, location: str, mark: str) -> dict[str, int]:
        if not record.is_own:
            if not self._turn.db.once(self._is_under_our_archive, location):
                return {}  # This is a copy of a database, and has been given a prefix of its own.
            raise Refused(
                f"{location} has expired, and this database cannot tell that it wrote it. If it "
                "has taken the place of the one that did, run "
                f"`pgdrain archive adopt {record.policy}`. If it is a copy, give it an `archive` "
                "of its own.",
                code=Code.NOT_ADOPTED,
            )
        store, counts = stores.at(location), Counter([f"{REMOVED}{self._run_id}"])
        paths = manifest.own_files(location)
        if paths:  # The manifest goes last, so it is there for as long as any file is.
            found = manifest.read(location)
            search = held_search.Search(self._turn.db, self._batcher.in_place, mark)
            if search.has_held_row(record, found, set(paths), self._turn.lease.run_id):
                return {HELD: 1}
            for file in (file for table in found.tables for file in table.files):
                counts.update({ROWS: file.rows, BYTES: file.bytes})
        while paths:
            for path in paths:
                self._batcher.in_place(partial(self._require_leave, mark))
                store.remove(path)
            # An erasure may have put a file in another's place meanwhile.
            paths = [path for path in manifest.own_files(location) if path not in paths]
        return counts

    def _is_under_our_archive(self, tx: Transaction, location: str) -> bool:
        applied = definitions.policies(tx, "archive").get(self._expiry.policy)
        root = applied and stores.resolved(applied[0].archive or "", settings.get(tx).folder)
        return location.startswith(f"{root}/{self._expiry.policy}/")

    def _require_leave(self, mark: str, tx: Transaction) -> None:
        """Before each file. Its batch also obeys `pause`."""
        if held_rows.mark(tx) != mark or not self._if_due(tx):
            raise Wait("a hold or the config has changed, so it must look again")

    def _finish(self, counts: dict[str, int], mark: str, batch: Batch) -> None:
        if f"{REMOVED}{self._run_id}" in counts:
            records.note_removed(batch.tx, self._run_id)
        elif HELD in counts:
            records.note_kept(batch.tx, self._run_id, mark)
        batch.checkpoint(self._batcher.position, Tally(0, counts), done=True)

    def _give_up(self, code: str | None, why: str, batch: Batch) -> None:
        label = f"the archives of {self._expiry.policy}"
        self._batcher.block(
            batch, [blocked_rows.New([str(self._run_id)], code, why, label, ["run"])]
        )
        batch.checkpoint(self._batcher.position, done=True)
