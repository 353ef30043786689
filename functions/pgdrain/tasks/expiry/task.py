"""An expiry's run. The tick begins one for each policy that has expired archives."""

from typing import Literal

from pgdrain.archive import records
from pgdrain.config.entries import Count
from pgdrain.config.section import Section
from pgdrain.control import history, ranges, runs
from pgdrain.engine import states
from pgdrain.engine.advice import Step, step
from pgdrain.engine.context import Turn
from pgdrain.engine.receipts import Expired, Summary
from pgdrain.engine.task import Task
from pgdrain.errors import Code
from pgdrain.store import Transaction

KIND = "expiry"
HELD, ROWS, BYTES = "held", "archived rows", "bytes"
REMOVED = "removed run "  # and its id


class Expiry(Section, frozen=True, kw_only=True):
    policy: str
    pace: Literal["normal"] = "normal"
    max_attempts: Count = 3


class Expiring(Task[Expiry]):
    spec_type, noun, verb = Expiry, "expiry", "removed"

    def begin_due(self, tx: Transaction) -> None:
        if records.due(tx) and records.take_turn(tx):
            for policy, run_ids in records.due(tx):
                spec, bounds = Expiry(policy=policy), [(run_id, None) for run_id in run_ids]
                records.note_begun(tx, run_ids)
                target = {"label": f"the archives of {policy}"}
                run_id = states.create_planned(tx, KIND, f"expire:{policy}", spec, bounds, target)
                history.note_started(tx, [run_id], "archive_keep")

    def work(self, turn: Turn) -> None:
        from pgdrain.tasks.expiry.removal import Removal

        Removal(turn, self.read(turn.lease.spec)).work()

    def summarize(self, tx: Transaction, run: runs.Run, summary: Summary) -> None:
        tally = ranges.tally(tx, run.id)
        summary.rows = tally[ROWS]
        removed = (name.removeprefix(REMOVED) for name in tally.others if name.startswith(REMOVED))
        summary.expiry = Expired(sorted(map(int, removed)), tally[BYTES], tally[HELD])

    def cure(self, tx: Transaction, run: runs.Run, code: Code) -> Step:
        if code is Code.BLOCKED_ROWS:
            advice = "Mend the cause. They are tried again in a day, or at once after"
            return step(code, advice, "apply")
        return super().cure(tx, run, code)

    def again(self, run: runs.Run) -> Step:
        return step(Code.WRONG_STATE, "has the next tick begin another", "apply")
