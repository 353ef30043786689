"""Decides what becomes of a run whose ranges are all done or quarantined."""

import logging

from pgdrain.control import archives, blocked_rows, definitions, ranges, runs
from pgdrain.control.states import WORKING
from pgdrain.errors import Refused
from pgdrain.runs import schemas, states, sweeps
from pgdrain.runs.faults import Faults, Strict
from pgdrain.store import Database, Transaction

log = logging.getLogger(__name__)
_RETRIES_OF_LOCKED_ROWS = 3


def settle(db: Database, run_id: int | None = None, faults: Faults | None = None) -> None:
    """Brings one run, or all of them, up to date."""
    conclude(db, run_id, faults)
    with db.transaction() as tx:
        states.catch_up(tx, run_id)


def conclude(db: Database, run_id: int | None = None, faults: Faults | None = None) -> None:
    """Completes or stalls each such run, or gives it more ranges."""
    with db.transaction() as tx:
        ready = runs.unsettled(tx, run_id)
    for run in ready:
        with (faults or Strict()).of(f"run {run.id}"), db.transaction() as tx:
            if run.kind == "policy":
                definitions.lock(tx, run.name)  # Before the run, as `apply` does.
            _conclude(tx, runs.lock_and_get(tx, run.id))


def _conclude(tx: Transaction, run: runs.Run) -> None:
    # Count again under the run's lock. A `replay` may have come in between.
    totals = ranges.totals(tx, run.id)
    if run.state not in WORKING or totals.done + totals.quarantined < totals.total:
        return
    blocked = blocked_rows.totals(tx, run.id)
    has_archive, is_drained = run.sets("archive"), False
    try:
        if totals.quarantined:
            states.move(tx, states.STALL, run.id)
        elif sweeps.go_on(tx, run):
            log.debug("run needs a sweep", extra={"run_id": run.id})
        elif blocked.rows and _worth_retrying(tx, run, totals.retries, blocked.any_locked):
            wait = min(totals.retries, _RETRIES_OF_LOCKED_ROWS) if blocked.any_locked else 0
            ranges.add_retries(tx, run.id, totals.retries + 1, wait)
        else:
            is_drained = True
            if run.sets("schemas"):
                schemas.require_none_refused(tx, run.id)
        if has_archive:
            archives.set_drained(tx, run.id, is_drained)
        if is_drained and (not has_archive or archives.close_if_complete(tx, run.id)):
            _complete(tx, run, blocked.rows)
    except Refused as refusal:
        states.move(tx, states.FAIL, run.id, reason=refusal.notice)


def _worth_retrying(tx: Transaction, run: runs.Run, retries: int, any_locked: bool) -> bool:
    if retries < (_RETRIES_OF_LOCKED_ROWS if any_locked else 1):
        return True
    return ranges.freed_in_retry(tx, run.id, retries)


def _complete(tx: Transaction, run: runs.Run, blocked: int) -> None:
    states.move(tx, states.COMPLETE, run.id, needs_person=blocked > 0)
    runs.dismiss_earlier(tx, run.id, run.lane, run.slot)
    if run.cutoff:  # Only a policy's run has one.
        definitions.note_complete(tx, run.name, run.cutoff, run.full_cutoff)
        states.cancel_superseded(tx, run.lane, run.cutoff, run.id)
    log.info("run complete", extra={"run_id": run.id, run.kind: run.name, "blocked": blocked})
