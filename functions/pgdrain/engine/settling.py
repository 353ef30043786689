"""Decides what becomes of a run whose ranges are all done or quarantined."""

import logging
from contextlib import nullcontext

from pgdrain.control import WORKING, blocked_rows, definitions, ranges, runs
from pgdrain.engine import states
from pgdrain.engine.faults import Faults
from pgdrain.engine.task import task_of
from pgdrain.errors import Refused
from pgdrain.store import Database, Transaction

log = logging.getLogger(__name__)


def settle(db: Database, run_id: int | None = None, faults: Faults | None = None) -> None:
    """Brings one run, or all of them, up to date."""
    conclude(db, run_id, faults)
    db.once(states.catch_up, run_id)


def conclude(db: Database, run_id: int | None = None, faults: Faults | None = None) -> None:
    """Completes or stalls each such run, or gives it more ranges. Without `faults`, it raises."""
    for id, name, cutoff in db.once(runs.unsettled, run_id):
        with faults.of(f"run {id}") if faults else nullcontext(), db.transaction() as tx:
            if cutoff:
                definitions.lock(tx, name)  # Before the run, as `apply` does.
            _conclude(tx, runs.lock_and_get(tx, id))


def _conclude(tx: Transaction, run: runs.Run) -> None:
    # Count again under the run's lock. A `replay` may have come in between.
    totals = ranges.totals(tx, run.id)
    if run.state not in WORKING or not totals.are_over:
        return
    try:
        if totals.quarantined:
            states.move(tx, states.STALL, run.id)
        if task_of(run.kind).settle(tx, run, totals):
            _complete(tx, run, blocked_rows.totals(tx, run.id).rows)
    except Refused as refusal:
        states.move(tx, states.FAIL, run.id, reason=refusal.notice)


def _complete(tx: Transaction, run: runs.Run, blocked: int) -> None:
    states.move(tx, states.COMPLETE, run.id, needs_person=blocked > 0)
    runs.dismiss_earlier(tx, run.id, run.lane, run.slot)
    if run.cutoff:  # Only a policy's run has one.
        definitions.note_complete(tx, run.name, run.cutoff, run.full_cutoff)
        states.cancel_superseded(tx, run.lane, run.cutoff, run.id)
    log.info("run complete", extra={"run_id": run.id, run.kind: run.name, "blocked": blocked})
