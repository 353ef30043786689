"""What a run with `archive` needs beside its sink: a folder, room in the spool, and its end."""

import time

from pgdrain.archive import archives, stores, writer
from pgdrain.config import Limits, Policy
from pgdrain.control import ranges, runs, settings
from pgdrain.engine.advice import step
from pgdrain.engine.receipts import Summary, Written
from pgdrain.engine.task import Closed
from pgdrain.errors import Code, Refused
from pgdrain.store import Database, Transaction

HOW_TO_FINISH = step(
    Code.ARCHIVE_FAILED,
    "Mend the cause, and a worker writes the rest. Without one, run",
    *("worker", "--once"),
)


def begin(tx: Transaction, run_id: int, policy: Policy) -> None:
    if root := policy.archive:
        archives.create(tx, run_id, root, stores.resolved(root, settings.get(tx).folder))


def require_writable(db: Database, run_id: int) -> None:
    """For `pgdrain run`, whose own process writes it. Other runs wait until a worker can."""
    with db.transaction() as tx:
        if not (archives.find(tx, run_id) and ranges.totals(tx, run_id).total):
            return
    if (error := writer.open_archive(db, run_id)) and db.once(runs.discard, run_id):
        raise Refused(f"archive: {error} Nothing was deleted.", code=error.code)


def full_spool(db: Database, limits: Limits, policy: Policy) -> Closed | None:
    if not policy.archive:
        return None
    pending_bytes, error = db.read(archives.backlog, policy.archive)
    if pending_bytes < limits.max_spool.bytes:
        return None
    why = f"the archive's spool is full (max_spool is {limits.max_spool})"
    return Closed(f"{why}. {error.rstrip('.')}" if error else why, 2)


def is_whole(tx: Transaction, run: runs.Run, is_drained: bool) -> bool:
    """Whether the run is drained, and all that it took is written out."""
    if not run.sets("archive"):
        return is_drained
    archives.set_drained(tx, run.id, is_drained)
    return is_drained and archives.close_if_complete(tx, run.id)


def finish(db: Database, run_id: int, *, everything: bool = False) -> None:
    """Writes out what a run has spooled, if that can be done from here. Otherwise a worker does."""
    with db.transaction() as tx:
        archive, limits = archives.find(tx, run_id), settings.get(tx).limits_or_defaults
    if not (archive and archive.opened_at and stores.is_here(archive.location)):
        return
    stop_at = time.monotonic() + limits.lease.seconds + 1  # by when another writer is done or dead
    while archive and not archive.is_closed and time.monotonic() < stop_at:
        if writer.write(db, run_id, limits, everything=everything):
            return
        if (archive := db.once(archives.find, run_id)) and archive.error:
            return
        time.sleep(0.1)


def summarize(tx: Transaction, run: runs.Run, summary: Summary) -> None:
    if not (run.sets("archive") and (found := archives.find(tx, run.id))):
        return
    # A run that has deleted nothing may have no folder.
    location = found.location if found.opened_at or found.error else None
    sizes = found.files, found.bytes, found.pending_bytes
    summary.archive = Written(location, *sizes, found.error, found.removed_at)
    if found.error:
        summary.next_step = HOW_TO_FINISH
    if found.error and found.is_drained and not run.is_over:
        summary.waiting_on = f"its last rows are not archived yet. {found.error.rstrip('.')}"
