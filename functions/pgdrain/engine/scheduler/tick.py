"""The tick. It is short, safe to repeat and safe to overlap."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from pgdrain.config import Limits
from pgdrain.config.stored import Unreadable, stored_limits
from pgdrain.control import runs, settings, waits
from pgdrain.engine import clocks, gates, settling, states
from pgdrain.engine.context import WorkerContext
from pgdrain.engine.faults import Fault, Faults
from pgdrain.engine.scheduler import publishing, recovery, slots
from pgdrain.engine.task import TASKS, task_of
from pgdrain.engine.worker import Worker
from pgdrain.store import Database, Transaction, call, commit_each, schema

log = logging.getLogger(__name__)
PLANNING_SECONDS = 3.0  # What is not planned by then is left to the workers.
CLOCKS = "the clocks"  # The subject of the fault that they disagree.


def tick(
    db: Database,
    send: publishing.Send | None = None,
    *,
    workers: float = 4,
    seconds: float = 60,
    planning_seconds: float = PLANNING_SECONDS,
    faults: Faults | None = None,
) -> bool:
    """Without `send`, ranges stay pending, for workers that claim from the control tables.

    Returns False if there was no run to see to, and no schedule due.
    Every step is tried. If a whole step failed, its error is raised at the end.
    While the two clocks disagree, no step is tried, because each one goes by the time.
    """
    with db.transaction() as tx:
        schema.require(tx)
        disagreement = clocks.disagreement(tx)
    faults = faults or Faults()

    def publish(*, jobs_only: bool) -> None:
        if send:
            publishing.publish(db, send, workers, seconds, jobs_only=jobs_only)

    steps: list[tuple[str, Callable[[], None]]] = [
        # Settle before claiming slots. A finished run that still looks active would make its next
        # slot count as an overlap.
        ("settling runs", lambda: settling.settle(db, faults=faults)),
        ("claiming slots", lambda: slots.claim_due(db, faults, seconds)),
        ("recovering leases", lambda: recovery.recover(db, faults, seconds)),
        # Jobs are sent before planning, so that a slow plan does not delay them.
        ("publishing", lambda: publish(jobs_only=True)),
        ("planning runs", lambda: _plan(db, planning_seconds)),
        ("checking the gates", lambda: _check_gates(db, faults)),
        ("publishing", lambda: publish(jobs_only=False)),
        ("settling runs", lambda: settling.settle(db, faults=faults)),
        ("asking for chores", lambda: publishing.ask_for_chores(db, send) if send else None),
    ]
    errors: list[Exception] = []
    is_idle = False
    if disagreement:
        errors.append(disagreement)
        faults.note(CLOCKS, disagreement)
    else:
        with faults.of("following the clock", errors):
            follow_the_clock(db)
        with faults.of("beginning runs", errors), db.transaction() as tx:
            for kind in TASKS:
                task_of(kind).begin_due(tx)
        with faults.of("looking for work"), db.transaction() as tx:
            (is_idle,) = commit_each(tx, [call(runs.is_idle)])
        for doing, step in [] if is_idle else steps:
            with faults.of(doing, errors):
                step()
        with faults.of("trimming history", errors), db.transaction() as tx:
            runs.trim(tx, str(_limits(tx).history))
    db.once(settings.note_tick, seconds, [Fault(*found) for found in faults.found.items()])
    if errors:
        raise errors[0]
    return not is_idle


def follow_the_clock(db: Database) -> None:
    """Undoes what was written while the database's clock was ahead, once it has come back.

    After a step back of less than the margin, it is enough to wait.
    """
    with db.transaction() as tx:
        for schedule in clocks.restart_schedules(tx):
            log.warning("schedule was ahead of the clock", extra={"schedule": schedule})
        states.fail_created_ahead(tx, clocks.MARGIN)
        clocks.mend_other_times(tx)


def _plan(db: Database, seconds: float) -> None:
    worker = Worker(db, WorkerContext(plans_until=(stop_at := time.monotonic() + seconds)))
    while time.monotonic() < stop_at and (held := db.once(worker.claim_plan)):
        worker.work_on_one(held)


def _check_gates(db: Database, faults: Faults) -> None:
    with db.transaction() as tx:
        all_gates, working = gates.Gates(db, _limits(tx)), waits.working_in_batches(tx)
    behind = defaultdict(list)
    for run_id, kind, spec in working:
        # The worker that claims an unreadable run fails it, and says why.
        with faults.of(f"run {run_id}"), suppress(Unreadable):
            if closed := all_gates.first_closed(kind, spec):
                behind[closed].append(run_id)
    for closed, run_ids in behind.items():
        db.once(gates.make_wait, run_ids, closed)


def _limits(tx: Transaction) -> Limits:
    return stored_limits(settings.get(tx).limits)
