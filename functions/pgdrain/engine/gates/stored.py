"""Whether the control tables let a run work: not if it is paused, held or over, or must wait.

This is no `Gate`, but where their verdicts take effect. It is checked inside each batch, so that
nothing commits once `pause` has returned. Jobs obey it too. The view pgdrain.working_runs holds
its conditions.
"""

from pgdrain.control import waits
from pgdrain.engine import states
from pgdrain.engine.endings import Wait
from pgdrain.engine.task import Closed
from pgdrain.store import Transaction

MAY_NOT_WORK = "its run may not work now"


def require_open(tx: Transaction, run_id: int) -> None:
    if not waits.may_work(tx, run_id):
        raise Wait(MAY_NOT_WORK)


def make_wait(tx: Transaction, run_ids: list[int], closed: Closed) -> None:
    waits.wait_all(tx, run_ids, closed.why, closed.seconds)
    if closed.is_scheduled:
        states.wait_for_window(tx, run_ids)
