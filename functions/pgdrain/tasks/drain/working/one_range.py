"""Works on one range of a policy's run, in the way that its plan says."""

from typing import cast

from pgdrain.control import blocked_rows
from pgdrain.engine.endings import LeaseLost
from pgdrain.rows.plan import Position
from pgdrain.tasks.drain import table_plans
from pgdrain.tasks.drain.working.keyed_rows import KeyedRows
from pgdrain.tasks.drain.working.replanning import replan
from pgdrain.tasks.drain.working.table_batcher import TableBatch, TableBatcher
from pgdrain.tasks.drain.working.table_lock import PlanOutdated, TableGone
from pgdrain.tasks.drain.working.walker import Walker
from pgdrain.tasks.drain.working.whole_partition import remove_partition


def drain(batcher: TableBatcher) -> None:
    lease, size = batcher.lease, batcher.size
    first_rows = lease.batch_rows or size.rows
    try:
        try:
            if batcher.plan.goes_whole:
                remove_partition(batcher)
            elif lease.retry:
                _retry_blocked(batcher)
            else:
                Walker(batcher).walk()
        except PlanOutdated as outdated:
            replan(batcher, str(outdated))
    except TableGone:  # It took its rows with it.
        with batcher.db.transaction() as tx:
            if not lease.checkpoint(tx, lease.position, done=True):
                raise LeaseLost from None
            blocked_rows.forget_table(tx, lease.run_id, batcher.plan.oid)
    batcher.throttle.finish()
    if not first_rows / 2 < size.rows < first_rows * 2:
        with batcher.db.transaction(synchronous_commit="off") as tx:
            table_plans.note_batch_rows(tx, lease.leaf_id or 0, size.rows)


def _retry_blocked(batcher: TableBatcher) -> None:
    """One pass over the table's blocked rows, latest first: children tend to follow parents."""
    table, size, by_keys = (
        (batcher.lease.run_id, batcher.plan.oid),
        batcher.size,
        KeyedRows(batcher),
    )
    position: Position = batcher.position
    most, done = 0, False

    def advance(batch: TableBatch) -> None:
        blocked_rows.forget_passed(batch.tx, *table, position, cast(int, batcher.lease.lo))
        batch.checkpoint(position, done=done)

    def read(batch: TableBatch) -> list[blocked_rows.Blocked]:
        return blocked_rows.below(batch.tx, *table, position, most)

    while not done:
        most = min(max(size.rows, 1000), size.most_changed)
        rows = batcher.run(read)
        by_keys.through([row.key for row in rows])
        position, done = rows[-1].id if rows else position, len(rows) < most
        batcher.run(advance)
