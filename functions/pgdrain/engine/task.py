"""All that the engine knows of a kind of run. docs/contributing.md says how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import datetime
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from pgdrain.config.models import Limits, Scheduled
from pgdrain.config.section import Section
from pgdrain.config.stored import Unreadable, read_stored
from pgdrain.control import ranges
from pgdrain.control.runs import Run
from pgdrain.engine.advice import MEND, Step, step
from pgdrain.engine.context import Turn
from pgdrain.engine.receipts import Receipt, Summary
from pgdrain.errors import Code, Notice
from pgdrain.store import Database, Json, Transaction

# Each kind as the control tables name it, and its `Task`, which is imported when it is first used.
TASKS = {
    "policy": "pgdrain.tasks.drain.task:Drain",
    "job": "pgdrain.tasks.job.task:JobRun",
    "restore": "pgdrain.tasks.restore.task:Restoring",
    "expiry": "pgdrain.tasks.expiry.task:Expiring",
    "erasure": "pgdrain.tasks.erase.task:Erasing",
}
S = TypeVar("S", bound=Section)


class Closed(NamedTuple):
    why: str  # reads on from "waiting because"
    seconds: float  # until the gate is worth asking again
    # The config asks for this wait. So it stops the deadline's clock, and raises no alarm.
    is_scheduled: bool = False


class Task(ABC, Generic[S]):
    """A worker keeps one of each kind, so it may remember things from one range to the next."""

    spec_type: type[S]  # what each of its runs freezes. `Rules` has the keys that the engine reads.
    noun: ClassVar[str]  # for its spec, in messages
    # Without batches, a run is one attempt that is not interrupted, and goes before all others.
    in_batches = True
    follows_changes = False  # Its unfinished runs take up a change of the config, and do not end.
    verb: str | None = "done"  # what becomes of the rows that it counts

    def read(self, stored: Json) -> S:
        return read_stored(self.spec_type, stored, f"stored {self.noun}")

    # Beginning a run of a policy or job. Other kinds call `states.create_planned`.

    def cutoff(self, tx: Transaction, spec: Json, slot: datetime) -> datetime | None:
        """The latest that a run of this slot may have."""
        return None

    def why_not_now(self, tx: Transaction, name: str) -> Notice | None:
        """Why no run of this policy or job may begin. Its definition is locked."""
        return None

    def begin_due(self, tx: Transaction) -> None:
        """Each tick calls this, for a kind whose runs no schedule or person asks for."""

    # Working on it

    @abstractmethod
    def work(self, turn: Turn) -> None:
        """Returns once the leased range is done. Otherwise it raises an `Ending` or `Refused`."""

    def closed(self, db: Database, limits: Limits, spec: Json) -> Closed | None:
        """A gate of this kind's own."""
        return None

    def chores(self, tx: Transaction, limits: Limits) -> list[int]:
        """The runs that need work outside any range, even if they are over."""
        return []

    def do_chore(
        self, db: Database, run_id: int, limits: Limits, goes_on: Callable[[], bool]
    ) -> bool:
        """False if it did not get done. A long one stops once `goes_on` is false."""
        return False

    def settle(self, tx: Transaction, run: Run, totals: ranges.Totals) -> bool:
        """Whether a run is complete, once no range is left to work on. It may add more ranges."""
        return not totals.quarantined

    # Telling of it

    def summarize(self, tx: Transaction, run: Run, summary: Summary) -> None:
        """Fills in this kind's own part."""

    def detail(self, tx: Transaction, run: Run, receipt: Receipt) -> None:
        """The same for what may grow with the run."""

    def cure(self, tx: Transaction, run: Run, code: Code) -> Step:
        """For a run that has failed, is stuck or unattended, or has left blocked rows."""
        if code is Code.QUARANTINED:
            return step(code, MEND, "replay", run.id)
        if not issubclass(self.spec_type, Scheduled):  # No command starts it by its name.
            return step(code, "To dismiss it", "cancel", run.id)
        if code is Code.RUN_UNATTENDED:
            return step(code, "To go on with it", "run", run.name)
        advice = "Free the blocked rows, then" if code is Code.BLOCKED_ROWS else MEND
        return step(code, advice, "start", run.name)

    def again(self, run: Run) -> Step:
        """For a run that is over. The advice reads on from the command."""
        return step(Code.WRONG_STATE, "creates a new one", "start", run.name)


def task_of(kind: str) -> Task[Any]:
    task: Task[Any] = resolve_name(TASKS[kind])() if kind in TASKS else _Unknown()
    return task


class _Unknown(Task[Section]):
    """Of other code. Its runs can still be shown and cancelled."""

    spec_type, noun = Section, "run"

    def work(self, turn: Turn) -> None:
        raise Unreadable(f"This pgdrain knows no {turn.lease.kind}. Use the code that created it.")
