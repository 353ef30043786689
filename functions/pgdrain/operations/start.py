"""`start`, and the first half of `run`: finds or creates the run to work on."""

from contextlib import suppress
from typing import Any

from pgdrain.archive import writer
from pgdrain.config import to_json
from pgdrain.config.stored import stored_policy, stored_spec
from pgdrain.control import history, planning, ranges, restores, runs, settings
from pgdrain.control.definitions import Definition
from pgdrain.control.states import RunState
from pgdrain.errors import Busy, PgdrainError, Refused
from pgdrain.gates import Closed
from pgdrain.gates import stored as stored_gate
from pgdrain.gates.window import closed_at
from pgdrain.notices import Code
from pgdrain.operations import control
from pgdrain.operations.lookup import control_tables, instant, lock_definition
from pgdrain.operations.plan import choose_cutoff
from pgdrain.operations.receipt import summary
from pgdrain.planning import planner, schemas
from pgdrain.planning.progress import Interrupted, TimeLimited
from pgdrain.runs import clocks, plans, settling, states
from pgdrain.runs.faults import Faults
from pgdrain.scheduler.slots import overlap_of
from pgdrain.store import Database, Transaction
from pgdrain.tables.scope import Scope

_PLANNING_SECONDS = 10  # What is not planned by then is left to the workers.


def start(
    db: Database,
    name: str,
    cutoff: str | None = None,
    approve: bool = False,
    expected: dict[str, Any] | None = None,
    resume_stalled: bool = False,
    ignore_window: bool = False,
    by: str | None = None,
) -> dict[str, Any]:
    """`expected` is the file's version of the policy or job, which must be the applied one.

    `resume_stalled` is set by `pgdrain run`, which is also refused outside the policy's window.
    """
    with control_tables(db) as tx:
        definition = lock_definition(tx, name)
        _check(definition, expected, cutoff)
        clocks.require_agreement(tx)
        if definition.kind == "policy" and (
            back := restores.whole_one(tx, restores.name_for(name))
        ):
            raise Refused(
                f"Run {back} is restoring rows of {name}, and this run could delete them again. "
                f"Let it finish, or run `pgdrain cancel {back}`.",
                code=Code.WRONG_STATE,
            )
        closed = None if ignore_window else _closed_window(tx, definition)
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
        run_id = _create(db, definition, cutoff, approve, by)
        if resume_stalled:
            _require_writable_archive(db, run_id)
    if approve:
        with db.transaction() as tx:
            control.approve_locked(tx, lock_definition(tx, name).name, run_id, by)
    with db.transaction() as tx:
        if ignore_window:
            states.ignore_window(tx, run_id)
        elif closed and stored_policy(runs.get(tx, run_id).spec).window:
            stored_gate.make_wait(tx, [run_id], closed)
    return control.settled_receipt(db, run_id)


def follow(db: Database, run_id: int) -> dict[str, Any]:
    """Settles the run, in place of a tick, and returns its summary. `pgdrain run` repeats this."""
    settling.settle(db, run_id)
    with db.transaction() as tx:
        if refusal := clocks.disagreement(tx):
            said = f"{refusal} Run {run_id} keeps its checkpoints."
            raise PgdrainError(said, code=refusal.code)
        return summary(tx, run_id)


def _check(definition: Definition, expected: dict[str, Any] | None, cutoff: str | None) -> None:
    name = definition.name
    applied = to_json(stored_spec(definition.kind, definition.spec))
    if expected and (keys := [k for k in expected | applied if expected.get(k) != applied.get(k)]):
        raise Refused(
            f"{name} in the config differs from the applied one, in {', '.join(keys)}. "
            "Run `pgdrain apply` (or `cdk deploy`) first.",
            code=Code.NOT_APPLIED,
        )
    if not definition.enabled:
        said = f"{name} is disabled. Set enabled = true, and apply the config."
        raise Refused(said, code=Code.DISABLED, config="enabled = true")
    if cutoff is not None and definition.kind == "job":
        said = f"{name} is a job, which has no cutoff. Leave --cutoff out."
        raise Refused(said, code=Code.BAD_ARGUMENT)


def _require_writable_archive(db: Database, run_id: int) -> None:
    """For `pgdrain run`, whose own process writes it. Other runs wait until a worker can."""
    with db.transaction() as tx:
        run = runs.get(tx, run_id)
        has_archive = run.sets("archive") and run.planned_at
        if not (has_archive and ranges.totals(tx, run_id).total):
            return
    if error := writer.open_archive(db, run_id):
        with db.transaction() as tx:
            is_gone = runs.discard(tx, run_id)
        if is_gone:
            raise Refused(f"archive: {error} Nothing was deleted.", code=error.code)


def _closed_window(tx: Transaction, definition: Definition) -> Closed | None:
    if definition.kind == "job" or not (policy := stored_policy(definition.spec)).window:
        return None
    return closed_at(policy, settings.get(tx).now)


def _unfinished(
    tx: Transaction, definition: Definition, cutoff: str | None, stalled: bool
) -> int | None:
    """The run to go on with, if there is one."""
    run_id = runs.unfinished_id(tx, definition.name, stalled and definition.kind == "policy")
    if run_id is None or overlap_of(definition) != "skip":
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
    return run.id


def _create(
    db: Database, definition: Definition, cutoff: str | None, approve: bool, by: str | None
) -> int:
    with db.transaction() as tx:
        slot = settings.get(tx).now
        chosen = states.latest_cutoff(tx, definition, slot)
    made, progress, has_schemas = None, TimeLimited(_PLANNING_SECONDS), False
    if chosen:  # Planned before it is created, so that a refusal leaves nothing behind.
        policy = stored_policy(definition.spec)
        chosen, has_schemas = choose_cutoff(cutoff, chosen, policy), bool(policy.schemas)
        approved, scope = (
            approve or definition.approved,
            Scope(definition.search_path, chosen, slot),
        )
        with suppress(Busy, Interrupted):  # A tick or a worker plans the rest.
            if policy.schemas:
                schemas.require_one_to_pass(db, policy, scope, progress)
            else:
                made = planner.plan(db, policy, scope, approved=approved, progress=progress)
    with db.transaction() as tx:
        if lock_definition(tx, definition.name).applied_at != definition.applied_at:
            said = f"{definition.name} was applied anew just now. Try again."
            raise Refused(said, code=Code.CONFIG_CHANGED)
        if raced := _unfinished(tx, definition, cutoff, stalled=False):
            return raced
        in_line = overlap_of(definition) == "queue"
        run_id = states.create(tx, definition, slot, cutoff=chosen, in_line=in_line)
        assert run_id is not None  # Only a schedule's slot can be taken.
        history.note_started(tx, [run_id], by)
        if made:
            plans.save(tx, run_id, policy, made)
        elif progress.results and not has_schemas:
            planning.save_results(tx, run_id, progress.target, progress.results, progress.tables)
        claim = planning.claim(tx, run_id, 2 * _PLANNING_SECONDS) if has_schemas else None
    if claim:  # Each schema's plan is stored with the run, so the run comes first.
        plans.work(db, claim, progress.has_time)
    return run_id
