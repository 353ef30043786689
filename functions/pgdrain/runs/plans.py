"""Gives a policy's run its ranges. This is leased work, which can stop after any table."""

import logging
from contextlib import suppress

import psycopg

from pgdrain.archive import stores
from pgdrain.config import Policy
from pgdrain.config.stored import stored_policy
from pgdrain.control import (
    archives,
    planning,
    run_schemas,
    runs,
    settings,
    table_plans,
    waits,
)
from pgdrain.errors import Busy, Refused, Unreachable
from pgdrain.notices import Code, Notice
from pgdrain.planning import review
from pgdrain.planning.planner import Plan, TooSlow, plan
from pgdrain.planning.progress import Interrupted, Progress
from pgdrain.planning.schemas import label
from pgdrain.planning.weights import Weight, hold_of_schemas
from pgdrain.runs import schemas, states
from pgdrain.runs.faults import describe
from pgdrain.runs.stored_progress import GoesOn, StoredProgress
from pgdrain.store import Database, Transaction
from pgdrain.tables.holds import losses
from pgdrain.tables.plan import Bounds, TablePlan
from pgdrain.tables.scope import Scope

log = logging.getLogger(__name__)
_TABLES_AT_ONCE = 100


def work(
    db: Database, run: planning.Claim, goes_on: GoesOn, most_seconds: float | None = None
) -> None:
    """Plans a claimed run, until `goes_on` says no or one statement takes `most_seconds`."""
    try:
        progress = StoredProgress(db, run, goes_on, most_seconds or Progress.statement_seconds)
        policy = stored_policy(run.spec)
        if not run.has_sane_cutoff:
            said = "Its cutoff is damaged, or lies in the future. Start a new run."
            raise Refused(said, code=Code.UNREADABLE)
        scope = Scope(run.search_path, run.cutoff, run.slot)
        if policy.schemas:
            schemas.plan_the_rest(db, run, policy, scope, progress)
            with db.transaction() as tx:
                _save_schemas(tx, run.id, policy)
        else:
            made = plan(db, policy, scope, approved=run.approved, progress=progress)
            with db.transaction() as tx:
                save(tx, run.id, policy, made)
    except Interrupted:
        pass
    except Busy as busy:
        if not (most_seconds and isinstance(busy, TooSlow)):
            with db.transaction() as tx:
                waits.wait(tx, run.id, busy.cause, seconds=1)
    except (Unreachable, psycopg.OperationalError):
        raise
    except Refused as refusal:
        _fail(db, run.id, refusal.notice)
    except Exception as error:
        log.exception("unexpected error", extra={"run_id": run.id})
        _fail(db, run.id, Notice(Code.ERROR, describe(error)))
    finally:
        with suppress(Unreachable), db.transaction() as tx:  # Otherwise the lease runs out.
            planning.release(tx, run.id, run.token)


def save(tx: Transaction, run_id: int, policy: Policy, made: Plan) -> None:
    """Does nothing if another planner has finished meanwhile."""
    if planning.finish(tx, run_id, made.checked.target, made.expired_rows):
        save_tables(tx, run_id, list(made.tables()))
        planning.add_warnings(tx, run_id, review.warnings(policy, made))
        if held := made.checked.holds.in_force():
            losses.follow(tx, [one.id for one in held])
        _begin(tx, run_id, made.checked.target.archive, made.hold)


def _save_schemas(tx: Transaction, run_id: int, policy: Policy) -> None:
    runs.lock(tx, run_id)  # From here on, no other planner adds a schema.
    each = run_schemas.planned(tx, run_id)
    target = {"label": label(policy), "schemas": len(each)}
    if planning.finish(tx, run_id, target, sum(one.estimated_rows for one in each)):
        tables = [table for one in each if isinstance(one.tables, list) for table in one.tables]
        for start in range(0, len(tables), _TABLES_AT_ONCE):
            table_plans.add(tx, run_id, tables[start : start + _TABLES_AT_ONCE], 0)
        run_schemas.tidy(tx, run_id)
        held = [one.hold for one in each if one.hold]
        weights = [Weight(*w) for one in each if isinstance(one.weights, list) for w in one.weights]
        _begin(tx, run_id, policy.archive, hold_of_schemas(policy, held, weights))


def _begin(tx: Transaction, run_id: int, archive: str | None, why_held: str | None) -> None:
    planning.forget_results(tx, run_id)
    if archive:
        archives.create(tx, run_id, archive, stores.resolved(archive, settings.get(tx).folder))
    if why_held:
        states.move(tx, states.HOLD, run_id, reason=Notice(Code.HOLD_ABOVE, why_held))


def save_tables(
    tx: Transaction, run_id: int, tables: list[tuple[TablePlan, Bounds]], replaces: int = 0
) -> None:
    """Adds the tables' plans and ranges, unless another worker has just done the same."""
    table_plans.add(tx, run_id, tables, replaces)


def _fail(db: Database, run_id: int, reason: Notice) -> None:
    with db.transaction() as tx:
        states.move(tx, states.FAIL, run_id, reason=reason)
