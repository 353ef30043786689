"""Gives a policy's run its ranges. Each schema's plan is stored, and then they all take effect."""

from functools import partial

import msgspec

from pgdrain.config import Policy
from pgdrain.config.stored import Unreadable
from pgdrain.control import runs
from pgdrain.engine import states
from pgdrain.engine.context import Turn
from pgdrain.engine.endings import Wait
from pgdrain.errors import Busy, Code, Notice, Refused
from pgdrain.rows import schemas
from pgdrain.rows.holds import losses
from pgdrain.rows.schemas import Scope
from pgdrain.store import Transaction
from pgdrain.tasks.drain import archiving, run_schemas, table_plans
from pgdrain.tasks.drain.planning import planner, review
from pgdrain.tasks.drain.planning.planner import Planner
from pgdrain.tasks.drain.planning.progress import StoredProgress
from pgdrain.tasks.drain.planning.weights import Weight, hold_of_schemas

_SECONDS_FOR_A_LOCK = 60  # Then a schema that cannot be read keeps the others waiting no longer.
_TABLES_AT_ONCE = 100


def plan(turn: Turn, policy: Policy) -> None:
    """The work of a run's first range."""
    try:
        _plan(turn, policy)
    except Busy as busy:
        if turn.context.plans_until and isinstance(busy, planner.TooSlow):
            raise Wait("a worker has more time for it") from None
        raise Wait(busy.cause, seconds=1, is_shown=True, whole_run=True) from None


def _plan(turn: Turn, policy: Policy) -> None:
    db, lease, waiting = turn.db, turn.lease, None
    is_sane, approved, idle_seconds = db.once(run_schemas.standing, lease.run_id)
    if not (is_sane and lease.cutoff):
        raise Unreadable("Its cutoff is damaged, or lies in the future. Start a new run.")
    found, scope = schemas.Schemas(db, policy), Scope(lease.search_path, lease.cutoff, lease.slot)
    progress = StoredProgress(turn, len(found.names) if policy.schemas else 0)
    keeper = _Keeper(lease.run_id, policy, len(found.names))
    done = set(db.once(run_schemas.names, lease.run_id, found.names))
    each = found.each(scope, lambda own: Planner(db, policy, own, progress).plan(approved), done)
    for name, made in each:
        with progress.storing() as tx:
            if not isinstance(made, Busy):
                keeper.keep(tx, name, made)
                run_schemas.forget_results(tx, lease.run_id)
            elif idle_seconds < _SECONDS_FOR_A_LOCK or (
                turn.context.plans_until and isinstance(made, planner.TooSlow)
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

    def keep(self, tx: Transaction, name: str, made: planner.Plan | Refused) -> None:
        add = partial(run_schemas.add, tx, self._run_id, name, self._total)
        if isinstance(made, Refused):
            add(refusal=made.notice)
            return
        # Among many schemas, a table that has nothing to do is left out of the receipt.
        tables = [(*one, name or None) for one in made.tables() if one[1] or not name]
        add(made.checked.target, tables or None, made.expired_rows, made.hold, made.weights)
        if warnings := review.warnings(self._policy, made):
            run_schemas.add_warnings(tx, self._run_id, warnings)
        if held := {one.id for one in made.checked.holds.in_force()} - self._followed:
            losses.follow(tx, sorted(held))
            self._followed |= held

    def finish(self, tx: Transaction) -> None:
        run_id, policy = self._run_id, self._policy
        runs.lock(tx, run_id)  # From here on, no other planner adds a schema.
        each = run_schemas.planned(tx, run_id)
        if each and len(refused := run_schemas.refusals(tx, run_id)) == len(each):
            first = msgspec.convert(refused[0][1], Notice)  # The fault is then the policy's.
            raise Refused(first.text, code=first.code, sql=first.sql, config=first.config)
        target = next((one.target for one in each if one.target), None)
        target = target or {"label": schemas.label(policy), "schemas": len(each)}
        if not run_schemas.finish(tx, run_id, target, sum(one.estimated_rows for one in each)):
            raise Wait("its run may not work now, or another worker has planned it")
        tables = [table for one in each for table in one.tables or []]
        for start in range(0, len(tables), _TABLES_AT_ONCE):
            table_plans.add(tx, run_id, tables[start : start + _TABLES_AT_ONCE], 0)
        run_schemas.tidy(tx, run_id)
        archiving.begin(tx, run_id, policy)
        weights = [Weight(*weight) for one in each for weight in one.weights or []]
        if why := hold_of_schemas(policy, [one.hold for one in each if one.hold], weights):
            states.move(tx, states.HOLD, run_id, reason=Notice(Code.HOLD_ABOVE, why))
