"""Detaches or drops a partition whose every row has expired."""

from collections.abc import Iterator
from functools import partial

from psycopg import IntegrityError, errors, sql

from pgdrain.control import waits
from pgdrain.control.table_plans import STAYS_ATTACHED
from pgdrain.draining.batch import Batch, Batches
from pgdrain.draining.outcomes import Rejected, Stop
from pgdrain.draining.replanning import plan_again
from pgdrain.planning.partitions import Age, ages_of
from pgdrain.runs.endings import Failure, Wait
from pgdrain.store import brief
from pgdrain.tables import catalog, placeholders
from pgdrain.tables.family.graph import Family
from pgdrain.tables.family.joins import quoted
from pgdrain.tables.table import locate, locate_all, members_of

_SECONDS_TO_SEARCH = 15  # in a partition to detach, which cannot go by rows instead
_TOO_LARGE = "it is too large to be searched at once for rows that must stay"


class _Stays(Exception):
    """Leaves a savepoint, with the reason why a partition stays."""


def remove_partition(batches: Batches) -> Stop | None:
    remove = partial(_remove, batches.limits.max_lock_wait.seconds)
    plan, outcome = batches.lease.plan, batches.attempt(remove, as_planned=False)
    if outcome is None:
        with batches.db.transaction() as tx:
            waits.stop_backing_off(tx, batches.lease.run_id)
    if not isinstance(outcome, Rejected):
        return outcome
    error = outcome.error
    if isinstance(error, errors.LockNotAvailable | errors.DeadlockDetected):
        return _back_off(batches)
    if not isinstance(error, IntegrityError | errors.DependentObjectsStillExist):
        return batches.give_up(outcome)
    if plan.walk == "detach":  # Its rows are meant to live on, so none is deleted.
        return Failure(error.sqlstate or "", f"{plan.label} cannot be detached: {brief(error)}")
    why = f"it could not be dropped: {brief(error)}"
    return batches.run(lambda batch: _plan_by_rows(batch, why), as_planned=False)


def _remove(brief_seconds: float, batch: Batch) -> Failure | None:
    tx, table, drop = batch.tx, batch.table, batch.lease.plan.walk == "drop"
    # The batch's lock on the partition keeps its bound and its parent as they are now.
    found = catalog.partition(tx, table.oid, table.target.column)
    age = ages_of(tx, table.target, {table.oid: found.bound}).get(table.oid)
    if not (found.split_by_expiry and age and age.all_expired):
        return Failure(
            "bounds",
            "The partition's bounds have changed since the run was planned, and it may now hold "
            "live rows. Cancel this run and start another.",
            is_final=True,
        )
    parent = sql.Identifier(found.parent_schema, found.parent_name)
    if why := _why_it_stays(batch, parent, age, brief_seconds):
        if drop:
            _plan_by_rows(batch, why)
        else:  # Its rows are meant to live on, so none is deleted.
            batch.checkpoint(None, done=True, outcome=STAYS_ATTACHED)
        return None
    tx.run(sql.SQL("ALTER TABLE {} DETACH PARTITION {}").format(parent, table.name))
    if drop:
        tx.run(sql.SQL("DROP TABLE {}").format(table.name))
    batch.checkpoint(None, done=True, outcome="dropped" if drop else "detached")
    return None


def _why_it_stays(batch: Batch, parent: sql.Identifier, age: Age, briefly: float) -> str | None:
    """Searches for a row that must stay. If it finds none, nobody can add one until the commit.

    The first search holds up no other session. The second does, so it gets only `briefly` seconds.
    """
    tx, table, drop = batch.tx, batch.table, batch.lease.plan.walk == "drop"
    if not (searches := list(_searches(batch, age))):
        return None

    def search(seconds: float) -> str | None:
        with tx.limited(seconds):
            return next((why for query, why in searches if tx.run(query)), None)

    try:
        if why := search(briefly if drop else _SECONDS_TO_SEARCH):
            return why
    except errors.QueryCanceled:
        if not drop:
            raise
        return _TOO_LARGE
    try:
        with tx.savepoint():  # An error frees the locks.
            tx.run(sql.SQL("LOCK ONLY {}, {} IN ACCESS EXCLUSIVE MODE").format(parent, table.name))
            if why := search(briefly):
                raise _Stays(why)
    except _Stays as stays:
        return str(stays)
    except errors.QueryCanceled:
        return _TOO_LARGE if drop else None  # A detached partition keeps all of its rows.
    return None


def _searches(batch: Batch, age: Age) -> Iterator[tuple[sql.Composed, str]]:
    tx, table = batch.tx, batch.table
    members = members_of(tx, table.oid, table.target.column)
    leaves = locate_all(tx, table.predicate, [one.oid for one in members if one.kind == "r"])
    for leaf in filter(None, leaves):
        # Only its own rows count: Postgres removes no partition that another table's rows refer to.
        is_held = leaf.holds.condition(Family(), leaf.oid, quoted(table.target.name))
        tests = {"it holds an exempt row": sql.SQL(f"({is_held})")} if is_held else {}
        if age.may_have_placeholders:
            is_one = placeholders.is_one(table.target.time)
            tests['it holds a time that means "never"'] = sql.SQL(is_one.as_string())
        for why, test in tests.items():
            yield leaf.select(sql.SQL(""), test) + sql.SQL(" LIMIT 1"), why


def _back_off(batches: Batches) -> Wait:
    """The application queues behind each try, so the whole run waits, and longer each time."""
    label = f"{batches.lease.plan.label} or its parent"
    why = batches.table_is_locked(label, readers_too=True).why
    with batches.db.transaction() as tx:
        seconds = waits.back_off(tx, batches.lease.run_id, why)
    # This range waits longer still, so that a partition that is free gets the next turn.
    return Wait(why, 2 * seconds, is_shown=True)


def _plan_by_rows(batch: Batch, why: str) -> None:
    batch.tx.set(statement_timeout="'15s'")
    for member in members_of(batch.tx, batch.table.oid, batch.table.target.column):
        if member.kind == "r" and (table := locate(batch.tx, batch.table.predicate, member.oid)):
            plan_again(batch, table, member.label, why)
    batch.checkpoint(None, done=True)
