"""An erasure's run. It takes all of one subject's requests that are due."""

from pgdrain.config import Limits, Subject
from pgdrain.control import runs, waits
from pgdrain.engine.advice import Step, step
from pgdrain.engine.context import Turn
from pgdrain.engine.task import Closed, Task
from pgdrain.errors import Code
from pgdrain.store import Database, Json, Transaction
from pgdrain.tasks.erase.requests import records

KIND = "erasure"
_PREFIX = "erase:"


class Erasing(Task[Subject]):
    spec_type, noun, verb = Subject, "subject", "erased"

    def begin_due(self, tx: Transaction) -> None:
        if (names := records.has_work(tx)) and records.take_turn(tx, waits=False):
            from pgdrain.tasks.erase.requests import admission

            for name in names:
                admission.see_to(tx, name)

    def work(self, turn: Turn) -> None:
        from pgdrain.tasks.erase.erasure import Erasure

        Erasure(turn, turn.lease.name.removeprefix(_PREFIX), self.read(turn.lease.spec)).work()

    def closed(self, db: Database, limits: Limits, spec: Json) -> Closed | None:
        working = db.read(waits.working_in_batches)
        restoring = next((run_id for run_id, kind, _ in working if kind == "restore"), None)
        return Closed(f"run {restoring} is restoring archived rows", 2) if restoring else None

    def again(self, run: runs.Run) -> Step:
        return step(Code.WRONG_STATE, "shows what has become of its requests", "erasures")


def name_for(subject: str) -> str:
    """No policy or job can have this name."""
    return _PREFIX + subject
