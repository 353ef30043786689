"""Works on one range of a policy's run as its plan says, or replaces a plan that no longer fits."""

from functools import partial
from typing import cast

from psycopg import IntegrityError, errors

from pgdrain.control import blocked_rows, leases, ranges, waits
from pgdrain.engine.batches.batcher import Rejected
from pgdrain.engine.endings import Failure, LeaseLost, Wait
from pgdrain.rows.actions.remove_partition import BoundsChanged, Stays
from pgdrain.rows.plan import Position
from pgdrain.rows.sample import TimeBudget
from pgdrain.rows.table import Table, locate, members_of
from pgdrain.store import Transaction, brief
from pgdrain.tasks.drain import table_plans
from pgdrain.tasks.drain.planning.analysis import analyze, facts_of
from pgdrain.tasks.drain.working.keyed_rows import KeyedRows
from pgdrain.tasks.drain.working.table_batcher import (
    PlanOutdated,
    TableBatch,
    TableBatcher,
    TableGone,
)
from pgdrain.tasks.drain.working.walker import Walker


def drain(batcher: TableBatcher) -> None:
    lease, size = batcher.lease, batcher.size
    first_rows = lease.batch_rows or size.rows
    try:
        try:
            if batcher.plan.goes_whole:
                _remove_partition(batcher)
            elif lease.retry:
                _retry_blocked(batcher)
            else:
                Walker(batcher).walk()
        except PlanOutdated as outdated:
            _replan(batcher, str(outdated))
    except TableGone:  # It took its rows with it.
        with batcher.db.transaction() as tx:
            if not leases.checkpoint(tx, lease, lease.position, done=True):
                raise LeaseLost from None
            blocked_rows.forget_table(tx, lease.run_id, batcher.plan.oid)
    batcher.throttle.finish()
    if not first_rows / 2 < size.rows < first_rows * 2:
        with batcher.db.transaction(synchronous_commit="off") as tx:
            table_plans.note_batch_rows(tx, lease.leaf_id or 0, size.rows)


def _retry_blocked(batcher: TableBatcher) -> None:
    """One pass over the table's blocked rows, latest first: children tend to follow parents."""
    table, size = (batcher.lease.run_id, batcher.plan.oid), batcher.size
    by_keys = KeyedRows(batcher)
    position: Position = batcher.position
    most, done = 0, False

    def advance(batch: TableBatch) -> None:
        blocked_rows.forget_passed(batch.tx, *table, position, cast(int, batcher.lease.lo))
        batch.checkpoint(position, done=done)

    def read(batch: TableBatch) -> list[tuple[int, list[str]]]:
        return blocked_rows.below(batch.tx, *table, position, most)

    while not done:
        most = min(max(size.rows, 1000), size.most_changed)
        rows = batcher.run(read)
        by_keys.through([key for _, key in rows])
        position, done = rows[-1][0] if rows else position, len(rows) < most
        batcher.run(advance)


def _remove_partition(batcher: TableBatcher) -> None:
    plan, batcher.as_planned = batcher.plan, False
    try:
        batcher.attempt(partial(_remove, batcher))
    except BoundsChanged:
        said = (
            "The partition's bounds have changed since the run was planned, and it may now hold "
            "live rows. Cancel this run and start another."
        )
        raise Failure("bounds", said, is_final=True) from None
    except Rejected as rejected:
        error = rejected.error
        if isinstance(error, errors.LockNotAvailable | errors.DeadlockDetected):
            raise _back_off(batcher) from None
        if not isinstance(error, IntegrityError | errors.DependentObjectsStillExist):
            raise batcher.give_up(rejected) from None
        if plan.walk == "detach":  # Its rows are meant to live on, so none is deleted.
            said = f"{plan.label} cannot be detached: {brief(error)}"
            raise Failure(error.sqlstate or "", said) from None
        why = f"it could not be dropped: {brief(error)}"
        batcher.run(lambda batch: _plan_by_rows(batcher, batch, why))
    batcher.db.once(waits.stop_backing_off, batcher.lease.run_id)


def _remove(batcher: TableBatcher, batch: TableBatch) -> None:
    drops = batcher.plan.walk == "drop"
    try:
        batch.act("true", 0)
        batch.checkpoint(None, done=True, outcome="dropped" if drops else "detached")
    except Stays as stays:
        if drops:
            _plan_by_rows(batcher, batch, str(stays))
        else:  # Its rows are meant to live on, so none is deleted.
            batch.checkpoint(None, done=True, outcome=table_plans.STAYS_ATTACHED)


def _back_off(batcher: TableBatcher) -> Wait:
    """The application queues behind each try, so the whole run waits, and longer each time."""
    label = f"{batcher.plan.label} or its parent"
    why = batcher.table_is_locked(label, *batcher.oids, readers_too=True).why
    seconds = batcher.db.once(waits.back_off, batcher.lease.run_id, why)
    # This range waits longer still, so that a partition that is free gets the next turn.
    return Wait(why, 2 * seconds, is_shown=True)


def _plan_by_rows(batcher: TableBatcher, batch: TableBatch, why: str) -> None:
    batch.tx.set(statement_timeout="'15s'")
    for member in members_of(batch.tx, batch.table.oid, batch.table.target.column):
        if member.kind == "r" and (table := locate(batch.tx, batch.table.selection, member.oid)):
            _plan_again(batcher, batch.tx, table, member.label, why)
    batch.checkpoint(None, done=True)


def _replan(batcher: TableBatcher, why_not_expiry: str) -> None:
    lease, plan, batcher.as_planned = batcher.lease, batcher.plan, False
    plan_id = lease.leaf_id or 0

    def work(batch: TableBatch) -> None:
        # Several workers may get here at once. They can wait long, because they hold no row.
        batch.tx.set(lock_timeout="'15s'", statement_timeout="'15s'")
        table_plans.lock(batch.tx, plan_id)
        if not table_plans.planned_since(batch.tx, lease.run_id, plan.oid, plan_id):
            # The new walk meets the blocked rows again.
            blocked_rows.forget_table(batch.tx, lease.run_id, plan.oid)
            _plan_again(batcher, batch.tx, batch.table, plan.label, why_not_expiry)
        ranges.supersede(batch.tx, lease.run_id, plan_id)
        batch.checkpoint(lease.position, done=True)

    batcher.run(work)


def _plan_again(batcher: TableBatcher, tx: Transaction, table: Table, label: str, why: str) -> None:
    (facts,), lease = facts_of(tx, [table], versions={}), batcher.lease
    found = analyze(tx, batcher.policy, facts, label, 0.5, TimeBudget(), why)
    table_plans.add(tx, lease.run_id, [(found.plan, found.bounds)], replaces=lease.leaf_id or 0)
