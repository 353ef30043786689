"""Walks a table again, when pgdrain's own deletes may have moved rows behind the walk."""

from datetime import datetime
from typing import NamedTuple

from pgdrain.config.stored import stored_plan
from pgdrain.control.runs import Run
from pgdrain.errors import Code, Refused
from pgdrain.rows.target import Target
from pgdrain.store import Json, Transaction, query
from pgdrain.tables import relations

_MOST_SWEEPS = 10  # An application that keeps writing expired rows must not keep a run open.


class Sweep(NamedTuple):
    sweep: int
    rows_deleted: int
    began_at: datetime


class OtherRun(NamedTuple):
    name: str
    deletes_from: list[int]  # its table, and the listed ones
    updates: list[int]  # the table that it scrubs, or those in its `unlink`
    is_at_work: bool


@query
def last_sweep(tx: Transaction, run_id: int) -> Sweep: ...
@query
def targets(tx: Transaction, run_id: int) -> list[Json]: ...
@query
def runs_beside(tx: Transaction, id: int, since: datetime) -> list[OtherRun]: ...
@query
def hold_back(tx: Transaction, id: int, names: list[str]) -> None: ...
@query
def add(tx: Transaction, run_id: int, sweep: int, every_walk: bool) -> bool: ...


def go_on(tx: Transaction, run: Run) -> bool:
    """For a run whose ranges are all done. False if no further sweep is needed."""
    own = [stored_plan(Target, one) for one in targets(tx, run.id)]
    last = last_sweep(tx, run.id)
    moves_rows = any(target.moves_rows for target in own)
    if others := _runs_that_moved_rows(tx, run.id, [target.oid for target in own], last):
        if last.sweep >= _MOST_SWEEPS:
            raise Refused(
                f"The policy {others[0].name} went on moving rows of its table through "
                f"{_MOST_SWEEPS} sweeps, so expired rows may be left. Run it again when that "
                "policy is done, or give the two different times.",
                code=Code.ROWS_KEEP_MOVING,
            )
        # Those policies wait from now on. Once their batches have ended, one more sweep is enough.
        hold_back(tx, run.id, [other.name for other in others])
        if any(other.is_at_work for other in others):
            return True
    elif not (moves_rows and last.rows_deleted and last.sweep < _MOST_SWEEPS):
        return False
    return add(tx, run.id, last.sweep + 1, every_walk=bool(others))


def _runs_that_moved_rows(
    tx: Transaction, run_id: int, own: list[int], last: Sweep
) -> list[OtherRun]:
    """The other runs that have deleted since the last sweep began, and can move this one's rows."""
    others = runs_beside(tx, run_id, last.began_at)
    if not others:
        return []
    deleted = [oid for other in others for oid in other.deletes_from]
    updated = [oid for other in others for oid in other.updates]
    by_deleting = set(relations.can_move_rows(tx, own, deleted, updated=False))
    by_updating = set(relations.can_move_rows(tx, own, updated, updated=True))
    return [
        other
        for other in others
        if by_deleting.intersection(other.deletes_from) or by_updating.intersection(other.updates)
    ]
