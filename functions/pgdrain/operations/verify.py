"""`verify`: counts what a policy should have taken. It only reads, and stores nothing.

One call works for a limited time. If there is more to count, it returns a bookmark, which the next
call takes. So a table of any size can be verified through a stack's control function.
"""

import time
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct, UnsetType

from pgdrain.config import Policy
from pgdrain.config.stored import stored_policy
from pgdrain.control import definitions, runs, settings
from pgdrain.control.settings import Settings
from pgdrain.engine import clocks
from pgdrain.errors import BadArgument, Busy, Code, Refused
from pgdrain.operations.lookup import choose_cutoff, control_tables, unknown
from pgdrain.rows.schemas import Schemas, Scope
from pgdrain.store import Database
from pgdrain.tasks.drain.task import is_a_policy
from pgdrain.tasks.drain.verifying import bookmarks, census
from pgdrain.tasks.drain.verifying.bookmarks import Bookmark
from pgdrain.tasks.drain.verifying.counting import OutOfTime, Verifier

SECONDS = 10


class Overdue(Struct):
    table: str
    rows_overdue: int


class Unverified(Struct):
    schema: str
    why: str


class Verified(Struct):
    """With a bookmark, these are the counts so far."""

    policy: str
    cutoff: datetime
    run_id: int | None
    max_behind_seconds: int | float | None
    seconds_uncovered: int
    rows_overdue: int
    rows_exempt: int
    rows_failing: int
    oldest: datetime | None
    tables: list[Overdue]
    unverified: list[Unverified]
    holds: bool
    bookmark: Bookmark | UnsetType | None
    refusal: None = None


def verify(
    db: Database, name: str | None = None, cutoff: str | None = None, bookmark: Any = None
) -> Verified | dict[str, list[str]]:
    """Without `name`, it only lists the policies to verify."""
    with control_tables(db, read_only=True) as tx:
        system = settings.get(tx)
        clocks.require_agreement(tx)
        applied = {one.name: one for one in definitions.listing(tx)}
        if name is None:
            return {"names": sorted(n for n, d in applied.items() if is_a_policy(d) and d.enabled)}
        if name not in applied:
            raise unknown(tx, name)
        if not is_a_policy(definition := applied[name]):
            raise BadArgument(f"{name} is a job, and only a policy can be verified.")
        policy = stored_policy(definition.spec)
        latest = runs.latest_cutoff(tx, system.now, str(policy.keep))
        if bookmark:
            mark = msgspec.convert(bookmark, Bookmark)
        elif cutoff is None:
            mark = Bookmark(
                definition.applied_at, bookmarks.default_basis(tx, name, policy, system.now)
            )
        else:
            basis = census.Basis(choose_cutoff(cutoff, latest, policy.keep), system.now)
            mark = Bookmark(definition.applied_at, basis)
    if mark.applied_at != definition.applied_at:
        raise Refused(f"{name} was applied anew just now. Try again.", code=Code.CONFIG_CHANGED)
    scope = Scope(definition.search_path, mark.basis.cutoff, mark.basis.slot)
    is_done = False
    with suppress(OutOfTime):
        _count(db, system, policy, scope, mark)
        is_done = True
    found = mark.so_far()
    return Verified(
        policy=name,
        cutoff=scope.cutoff,
        run_id=mark.basis.run_id,
        max_behind_seconds=mark.basis.max_behind,
        seconds_uncovered=round(max((latest - scope.cutoff).total_seconds(), 0)),
        rows_overdue=found.overdue,
        rows_exempt=found.exempt,
        rows_failing=found.failing,
        oldest=found.oldest,
        tables=[Overdue(*one) for one in mark.tables.items()],
        unverified=[Unverified(*one) for one in mark.unverified.items()],
        holds=is_done and not (found.overdue or found.failing or mark.unverified),
        bookmark=None if is_done else mark,
    )


def _count(db: Database, system: Settings, policy: Policy, scope: Scope, mark: Bookmark) -> None:
    """Each call makes some progress before its time can run out."""
    found, stop_at = Schemas(db, policy), time.monotonic() + SECONDS

    def count(own: Scope) -> None:
        Verifier(db, system, policy, own, mark, stop_at).count()

    for name, error in found.each(scope, count, done=set(mark.schemas_done)):
        if error:
            mark.unverified[name] = error.cause if isinstance(error, Busy) else str(error)
        mark.schemas_done.append(name)
        mark.total, mark.in_schema = mark.so_far(), None
        if time.monotonic() > stop_at and name != found.names[-1]:
            raise OutOfTime
