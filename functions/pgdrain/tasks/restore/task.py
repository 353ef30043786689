"""A restore's run. It is planned when it is created: see operations/restore.py."""

from contextlib import suppress

from pgdrain.archive.store import Missing, StoreError
from pgdrain.config.stored import Unreadable, read_stored
from pgdrain.control import ranges, runs
from pgdrain.engine.advice import MEND, Step, step
from pgdrain.engine.context import Turn
from pgdrain.engine.endings import Failure
from pgdrain.engine.receipts import Restored, Summary
from pgdrain.engine.task import Task
from pgdrain.errors import Code, Refused
from pgdrain.store import Json, Transaction
from pgdrain.tasks.restore import plan, restores
from pgdrain.tasks.restore.plan import PRESENT, RESTORED, Restore

KIND = "restore"


class Restoring(Task[Restore]):
    spec_type, noun, verb = Restore, "restore", "restored"

    def read(self, stored: Json) -> Restore:
        return read_stored(Restore, stored, "stored restore", "start a new restore")

    def work(self, turn: Turn) -> None:
        from pgdrain.tasks.restore.ranges import Range

        restore = self.read(turn.lease.spec)
        try:
            Range(turn, restore).work()
        except (Refused, StoreError) as error:  # The same command goes on, once a person has acted.
            is_final = isinstance(error, Refused | Missing)
            raise Failure(error.code, str(error), is_final) from None

    def settle(self, tx: Transaction, run: runs.Run, totals: ranges.Totals) -> bool:
        if not totals.quarantined:
            restores.forget_parents(tx, run.id)
        return not totals.quarantined

    def summarize(self, tx: Transaction, run: runs.Run, summary: Summary) -> None:
        tally = ranges.tally(tx, run.id)
        summary.rows = summary.rows_restored = tally[RESTORED]
        summary.rows_present = tally[PRESENT]
        counts = (
            {k.removeprefix(start): n for k, n in tally.others.items() if k.startswith(start)}
            for start in (plan.LEFT_OUT, plan.LINKED, plan.NOT_LINKED, plan.WHY_LEFT_OUT)
        )
        with suppress(Unreadable):
            spec = self.read(run.spec)
            missing = list(plan.missing_keys(spec, tally.others).values())
            summary.restore = Restored(spec.sources, spec.into, missing, *counts)

    def cure(self, tx: Transaction, run: runs.Run, code: Code) -> Step:
        advice = "To go on with it" if code is Code.RUN_UNATTENDED else MEND
        if code is Code.BLOCKED_ROWS:
            advice = f"To do without them, run `pgdrain cancel {run.id}`. Or mend the cause, then"
        return step(code, advice, "restore", run.id)

    def again(self, run: runs.Run) -> Step:
        return step(Code.WRONG_STATE, "does it again", "restore", run.id)


def asked_of(tx: Transaction, run_id: int) -> Restore | None:
    """None unless that run is a restore."""
    run = runs.find(tx, run_id)
    return Restoring().read(run.spec) if run and run.kind == KIND else None
