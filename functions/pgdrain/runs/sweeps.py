"""Walks a table again, when pgdrain's own deletes may have moved rows behind the walk."""

from pgdrain.config.stored import stored_plan
from pgdrain.control import sweeps
from pgdrain.control.runs import Run
from pgdrain.errors import Refused
from pgdrain.notices import Code
from pgdrain.store import Transaction
from pgdrain.tables import relations
from pgdrain.tables.target import Target

_MOST_SWEEPS = 10  # An application that keeps writing expired rows must not keep a run open.


def go_on(tx: Transaction, run: Run) -> bool:
    """For a run whose ranges are all done. False if no further sweep is needed."""
    if run.kind != "policy":
        return False
    stored = sweeps.targets(tx, run.id) if run.sets("schemas") else [run.target]
    targets, last = [stored_plan(Target, one) for one in stored], sweeps.last(tx, run.id)
    moves_rows = any(target.moves_rows for target in targets)
    if others := _runs_that_moved_rows(tx, run.id, [target.oid for target in targets], last):
        if last.sweep >= _MOST_SWEEPS:
            raise Refused(
                f"The policy {others[0].name} went on moving rows of its table through "
                f"{_MOST_SWEEPS} sweeps, so expired rows may be left. Run it again when that "
                "policy is done, or give the two different times.",
                code=Code.ROWS_KEEP_MOVING,
            )
        # Those policies wait from now on. Once their batches have ended, one more sweep is enough.
        sweeps.hold_back(tx, run.id, [other.name for other in others])
        if any(other.is_at_work for other in others):
            return True
    elif not (moves_rows and last.rows_deleted and last.sweep < _MOST_SWEEPS):
        return False
    return sweeps.add(tx, run.id, last.sweep + 1, every_walk=bool(others))


def _runs_that_moved_rows(
    tx: Transaction, run_id: int, own: list[int], last: sweeps.Sweep
) -> list[sweeps.OtherRun]:
    """The other runs that have deleted since the last sweep began, and can move this one's rows."""
    others = sweeps.runs_beside(tx, run_id, last.began_at)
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
