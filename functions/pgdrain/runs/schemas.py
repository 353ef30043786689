"""A run under `schemas`. Each schema is planned and may be refused alone, and they end as one."""

from collections.abc import Sequence
from typing import Any

from pgdrain.config import Policy
from pgdrain.control import claims, planning, run_schemas
from pgdrain.errors import Busy, Refused
from pgdrain.notices import Code, Notice, first_few
from pgdrain.planning import review, schemas
from pgdrain.planning.planner import Plan, TooSlow
from pgdrain.planning.progress import Progress
from pgdrain.runs.stored_progress import StoredProgress
from pgdrain.store import Database, Transaction
from pgdrain.tables.holds import losses
from pgdrain.tables.scope import Scope

_SECONDS_FOR_A_LOCK = 60  # Then a schema that cannot be read keeps the others waiting no longer.
_MOST_NAMED = 3


def plan_the_rest(
    db: Database, run: planning.Claim, policy: Policy, scope: Scope, progress: StoredProgress
) -> None:
    """Returns once every schema has a row in run_schemas. Raises `Busy` if one has to wait."""
    found, waiting = schemas.find(db, policy), None
    with db.transaction() as tx:
        done = set(run_schemas.names(tx, run.id))
    warned: set[str] = set()  # Each code is told of the first schema that has it.
    followed: set[int] = set()  # the holds whose record is up to date
    progress.schemas = total = len(found)
    is_hurried = progress.statement_seconds < Progress.statement_seconds  # A worker has longer.
    for name, made in schemas.plan_each(
        db, policy, scope, found, approved=run.approved, progress=progress, done=done
    ):
        if isinstance(made, Busy):
            if run.idle_seconds < _SECONDS_FOR_A_LOCK or (is_hurried and isinstance(made, TooSlow)):
                waiting = waiting or made
                with progress.storing():
                    continue
            made = Refused(f"It could not be planned, because {made.cause}.", code=made.code)
        with progress.storing() as tx:
            if not isinstance(made, Plan):
                run_schemas.add(tx, run.id, name, total, refusal=made.notice)
                continue
            tables = [(plan, bounds, name) for plan, bounds in made.tables() if bounds] or None
            own = made.checked.target, tables, made.expired_rows, made.hold, made.weights
            run_schemas.add(tx, run.id, name, total, *own)
            if new := [one for one in review.warnings(policy, made) if one.code not in warned]:
                planning.add_warnings(tx, run.id, new)
                warned |= {one.code for one in new}
            if held := {one.id for one in made.checked.holds.in_force()} - followed:
                losses.follow(tx, sorted(held))
                followed |= held
            if progress.is_stored:
                planning.forget_results(tx, run.id)
    if waiting:
        raise waiting


def give_up(tx: Transaction, held: claims.Claim, schema: str, refusal: Refused) -> None:
    """For a refusal in mid-run. Each other range of the schema meets the same one."""
    lease = held.range_id, held.token, held.seconds
    if claims.checkpoint(tx, *lease, held.position, done=True):
        run_schemas.refuse(tx, held.run_id, schema, refusal.notice)


def require_none_refused(tx: Transaction, run_id: int) -> None:
    """For a run that has drained all that it can."""
    if not (refused := run_schemas.refusals(tx, run_id)):
        return
    first = notice_of(refused[0].refusal)
    raise Refused(
        f"{_some([one.name for one in refused])} refused, and any other is done. The cause in "
        f"{refused[0].name}: {first.text}",
        code=Code.SCHEMAS_REFUSED,
        sql=first.sql,
    )


def notice_of(stored: Any) -> Notice:
    return Notice(stored["code"], stored["text"], stored["sql"], stored["config"])


def _some(names: Sequence[str]) -> str:
    if len(names) == 1:
        return f"The schema {names[0]} was"
    return f"The schemas {first_few(names, _MOST_NAMED)} were"
