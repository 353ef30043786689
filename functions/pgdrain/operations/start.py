"""`start`, and the first half of `run`: finds or creates the run to work on."""

import time
from typing import Any

from pgdrain.config import to_json
from pgdrain.control import RunState, definitions, history, runs, settings
from pgdrain.engine import clocks, gates, settling, states
from pgdrain.engine.context import WorkerContext
from pgdrain.engine.faults import Faults
from pgdrain.engine.receipts import Receipt, Summary
from pgdrain.engine.rules import Rules
from pgdrain.engine.task import task_of
from pgdrain.engine.worker import Worker
from pgdrain.errors import BadArgument, Code, PgdrainError, Refused
from pgdrain.operations import control
from pgdrain.operations.lookup import (
    choose_cutoff,
    control_tables,
    instant,
    lock_definition,
    require_enabled,
    require_free,
)
from pgdrain.operations.receipt import summary
from pgdrain.store import Database, Transaction
from pgdrain.tasks.drain import archiving

_PLANNING_SECONDS = 10


def start(
    db: Database,
    name: str,
    cutoff: str | None = None,
    approve: bool = False,
    expected: dict[str, Any] | None = None,
    resume_stalled: bool = False,
    ignore_window: bool = False,
    by: str | None = None,
) -> Receipt:
    """`expected` is the file's version of the policy or job, which must be the applied one.

    `resume_stalled` is set by `pgdrain run`, which is also refused outside the policy's window.
    """
    with control_tables(db) as tx:
        definition = lock_definition(tx, name)
        _check(tx, definition, expected, cutoff)
        clocks.require_agreement(tx)
        rules = Rules() if ignore_window else Rules.of(definition.spec)
        closed = gates.closed_at(rules, settings.get(tx).now)
    if closed and resume_stalled:
        raise Refused(
            f"{name} may not run now, because {closed.why}. `pgdrain start {name}` creates a run "
            "that waits until then. To run it now, add --ignore-window.",
            code=Code.OUTSIDE_WINDOW,
        )
    settling.settle(db, faults=Faults())
    with db.transaction() as tx:
        run_id = _unfinished(tx, lock_definition(tx, name), cutoff, resume_stalled)
    if run_id is None:
        run_id = _create(db, definition, cutoff, by)
        if resume_stalled:
            archiving.require_writable(db, run_id)
    if approve:
        with db.transaction() as tx:
            control.approve_locked(tx, lock_definition(tx, name).name, run_id, by)
    with db.transaction() as tx:
        if ignore_window:
            states.ignore_window(tx, run_id)
        elif closed and runs.get(tx, run_id).sets("window"):
            gates.make_wait(tx, [run_id], closed)
    return control.settled_receipt(db, run_id)


def follow(db: Database, run_id: int) -> Summary:
    """Settles the run, in place of a tick, and returns its summary. `pgdrain run` repeats this."""
    settling.settle(db, run_id)
    with db.transaction() as tx:
        if refusal := clocks.disagreement(tx):
            said = f"{refusal} Run {run_id} keeps its checkpoints."
            raise PgdrainError(said, code=refusal.code)
        return summary(tx, run_id)


def _check(
    tx: Transaction,
    definition: definitions.Definition,
    expected: dict[str, Any] | None,
    cutoff: str | None,
) -> None:
    name, task = definition.name, task_of(definition.kind)
    applied = to_json(task.read(definition.spec))
    if expected and (keys := [k for k in expected | applied if expected.get(k) != applied.get(k)]):
        raise Refused(
            f"{name} in the config differs from the applied one, in {', '.join(keys)}. "
            "Run `pgdrain apply` (or `cdk deploy`) first.",
            code=Code.NOT_APPLIED,
        )
    require_enabled(name, definition.enabled)
    if cutoff is not None and not task.cutoff(tx, definition.spec, settings.get(tx).now):
        raise BadArgument(f"{name} is a {task.noun}, which has no cutoff. Leave --cutoff out.")


def _unfinished(
    tx: Transaction, definition: definitions.Definition, cutoff: str | None, stalled: bool
) -> int | None:
    """The run to go on with, if there is one."""
    stalled = stalled and task_of(definition.kind).in_batches
    run_id = runs.unfinished_id(tx, definition.name, stalled)
    if run_id is None or Rules.of(definition.spec).overlap != "skip":
        return None
    run = runs.get(tx, run_id)
    if cutoff is not None and run.cutoff and instant(cutoff, "--cutoff") != run.cutoff:
        if run.state is RunState.STALLED:
            return None
        raise Refused(
            f"Run {run.id} of {run.name} is {run.state}, with the cutoff {run.cutoff.isoformat()}. "
            f"Leave --cutoff out to go on with it, or first run `pgdrain cancel {run.id}`.",
            code=Code.WRONG_STATE,
        )
    if run.state is RunState.STALLED:
        runs.lock(tx, run.id)
        states.replay(tx, run.id, None)
    runs.join(tx, run.id)
    return run.id


def _create(
    db: Database, definition: definitions.Definition, cutoff: str | None, by: str | None
) -> int:
    """It also plans the run, if that is quick, so that a refusal leaves nothing behind."""
    task = task_of(definition.kind)
    worker = Worker(db, WorkerContext(plans_until=time.monotonic() + _PLANNING_SECONDS))
    with db.transaction() as tx:
        if lock_definition(tx, definition.name).applied_at != definition.applied_at:
            said = f"{definition.name} was applied anew just now. Try again."
            raise Refused(said, code=Code.CONFIG_CHANGED)
        require_free(tx, definition)
        if raced := _unfinished(tx, definition, cutoff, stalled=False):
            return raced
        if chosen := task.cutoff(tx, definition.spec, slot := settings.get(tx).now):
            chosen = choose_cutoff(cutoff, chosen, task.read(definition.spec).keep)
        in_line = Rules.of(definition.spec).overlap == "queue"
        run_id = states.create(tx, definition, slot, cutoff=chosen, in_line=in_line)
        assert run_id is not None  # Only a schedule's slot can be taken.
        history.note_started(tx, [run_id], by)
        held = worker.claim_plan(tx, run_id) if task.in_batches else None
    try:
        if held and isinstance(ending := worker.work_on_one(held)[0], Refused):
            raise ending
    except (Refused, KeyboardInterrupt):
        with db.transaction() as tx:
            definitions.lock(tx, definition.name)  # as a command does that joins the run
            runs.discard(tx, run_id)
        raise
    return run_id
