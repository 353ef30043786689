"""Gives a policy's run its ranges. Each schema's plan is stored, and then they all take effect."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pgdrain.config import Policy
from pgdrain.config.stored import Unreadable, stored_policy
from pgdrain.control import planning, runs, waits
from pgdrain.engine import states
from pgdrain.engine.task import Save
from pgdrain.errors import Busy, Refused
from pgdrain.notices import Code, Notice
from pgdrain.rows import schemas
from pgdrain.rows.holds import losses
from pgdrain.rows.schemas import Schemas
from pgdrain.rows.scope import Scope
from pgdrain.store import Database, Transaction
from pgdrain.tasks.drain import archiving, run_schemas, table_plans
from pgdrain.tasks.drain.planning import planner, review
from pgdrain.tasks.drain.planning.planner import Plan, TooSlow
from pgdrain.tasks.drain.planning.progress import Interrupted, StoredProgress, TimeLimited
from pgdrain.tasks.drain.planning.weights import Weight, hold_of_schemas

_SECONDS_AT_THE_START = 10  # What is not planned by then is left to the workers.
_SECONDS_FOR_A_LOCK = 60  # Then a schema that cannot be read keeps the others waiting no longer.
_TABLES_AT_ONCE = 100


def prepare(db: Database, policy: Policy, scope: Scope, approved: bool) -> Save:
    """Plans a run before it is created, so that a refusal leaves nothing behind."""
    found, progress = Schemas(db, policy), TimeLimited(_SECONDS_AT_THE_START)
    made: dict[str, Plan | Refused | Busy] = {}
    plan = partial(planner.plan, db, policy, approved=approved, progress=progress)
    with suppress(Busy, Interrupted):
        made.update(found.each(scope, plan))
    refusals = [one for one in made.values() if isinstance(one, Refused)]
    if len(refusals) == len(found.names):  # Then the fault is the policy's.
        raise refusals[0]

    def save(tx: Transaction, run_id: int) -> None:
        keeper = _Keeper(run_id, policy, len(found.names))
        kept = {name: one for name, one in made.items() if not isinstance(one, Busy)}
        for name, one in kept.items():
            keeper.keep(tx, name, one)
        if len(kept) == len(found.names):
            keeper.finish(tx)
        elif progress.results:
            total = len(found.names) if policy.schemas else progress.tables
            planning.save_results(tx, run_id, progress.target, progress.results, total)
        if busy := next((one for one in made.values() if isinstance(one, Busy)), None):
            waits.wait(tx, run_id, busy.cause, seconds=0)

    return save


def plan_the_rest(
    db: Database, run: planning.Claim, goes_on: Callable[[], bool], most_seconds: float
) -> None:
    """Raises `Busy` if a schema has to wait. `most_seconds` leaves slow ones to a worker."""
    policy, waiting = stored_policy(run.spec), None
    if not run.has_sane_cutoff:
        raise Unreadable("Its cutoff is damaged, or lies in the future. Start a new run.")
    found, scope = Schemas(db, policy), Scope(run.search_path, run.cutoff, run.slot)
    progress = StoredProgress(db, run, goes_on, len(found.names) if policy.schemas else 0)
    progress.statement_seconds = most_seconds or progress.statement_seconds
    keeper = _Keeper(run.id, policy, len(found.names))
    plan = partial(planner.plan, db, policy, approved=run.approved, progress=progress)
    done = set(db.once(run_schemas.names, run.id))
    with suppress(Interrupted, *[TooSlow] if most_seconds else []):
        for name, made in found.each(scope, plan, done):
            with progress.storing() as tx:
                if not isinstance(made, Busy):
                    keeper.keep(tx, name, made)
                    planning.forget_results(tx, run.id)
                elif run.idle_seconds < _SECONDS_FOR_A_LOCK or (
                    most_seconds and isinstance(made, TooSlow)
                ):
                    waiting = waiting or made
                else:
                    said = f"It could not be planned, because {made.cause}."
                    keeper.keep(tx, name, Refused(said, code=made.code))
        if waiting:
            raise waiting
        db.once(keeper.finish)


class _Keeper:
    def __init__(self, run_id: int, policy: Policy, total: int) -> None:
        self._run_id, self._policy, self._total = run_id, policy, total
        self._followed: set[int] = set()  # the holds whose record is up to date

    def keep(self, tx: Transaction, name: str, made: Plan | Refused) -> None:
        add = partial(run_schemas.add, tx, self._run_id, name, self._total)
        if isinstance(made, Refused):
            add(refusal=made.notice)
            return
        # Among many schemas, a table that has nothing to do is left out of the receipt.
        tables = [(*one, name or None) for one in made.tables() if one[1] or not name]
        add(made.checked.target, tables or None, made.expired_rows, made.hold, made.weights)
        if warnings := review.warnings(self._policy, made):
            planning.add_warnings(tx, self._run_id, warnings)
        if held := {one.id for one in made.checked.holds.in_force()} - self._followed:
            losses.follow(tx, sorted(held))
            self._followed |= held

    def finish(self, tx: Transaction) -> None:
        """Does nothing if another planner has finished meanwhile."""
        run_id, policy = self._run_id, self._policy
        runs.lock(tx, run_id)  # From here on, no other planner adds a schema.
        each = run_schemas.planned(tx, run_id)
        target = next((one.target for one in each if one.target), None)
        target = target or {"label": schemas.label(policy), "schemas": len(each)}
        if not planning.finish(tx, run_id, target, sum(one.estimated_rows for one in each)):
            return
        tables = [table for one in each for table in one.tables or []]
        for start in range(0, len(tables), _TABLES_AT_ONCE):
            table_plans.add(tx, run_id, tables[start : start + _TABLES_AT_ONCE], 0)
        run_schemas.tidy(tx, run_id)
        archiving.begin(tx, run_id, policy)
        weights = [Weight(*weight) for one in each for weight in one.weights or []]
        if why := hold_of_schemas(policy, [one.hold for one in each if one.hold], weights):
            states.move(tx, states.HOLD, run_id, reason=Notice(Code.HOLD_ABOVE, why))
