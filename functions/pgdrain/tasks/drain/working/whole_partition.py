"""Works on a range that is one whole partition."""

from functools import partial

from psycopg import IntegrityError, errors

from pgdrain.control import waits
from pgdrain.engine.batches.batcher import Rejected
from pgdrain.engine.endings import Failure, Wait
from pgdrain.rows.actions.remove_partition import BoundsChanged, Stays
from pgdrain.rows.table import locate, members_of
from pgdrain.store import brief
from pgdrain.tasks.drain.table_plans import STAYS_ATTACHED
from pgdrain.tasks.drain.working.replanning import plan_again
from pgdrain.tasks.drain.working.table_batcher import TableBatch, TableBatcher


def remove_partition(batcher: TableBatcher) -> None:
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
            batch.checkpoint(None, done=True, outcome=STAYS_ATTACHED)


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
            plan_again(batcher, batch.tx, table, member.label, why)
    batch.checkpoint(None, done=True)
