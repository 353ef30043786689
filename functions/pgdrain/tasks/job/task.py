"""A job's run is one range, and each attempt at it runs the job's SQL or handler."""

from pgdrain.config import JobSpec
from pgdrain.control import RunState, runs
from pgdrain.engine.advice import MEND, Step, backfill, keep_ticking, step
from pgdrain.engine.context import Turn
from pgdrain.engine.task import Task
from pgdrain.errors import Code
from pgdrain.store import Transaction


class JobRun(Task[JobSpec]):
    spec_type, noun, verb = JobSpec, "job", None
    in_batches, follows_changes = False, True

    def work(self, turn: Turn) -> None:
        from pgdrain.tasks.job.runner import run_job  # Most commands never need it.

        run_job(turn, self.read(turn.lease.spec))

    def cure(self, tx: Transaction, run: runs.Run, code: Code) -> Step:
        if code is Code.RUN_UNATTENDED:
            return keep_ticking(code)
        if run.schedule_id and code is Code.RUN_FAILED:
            if runs.has_new_payload(tx, run.id) is None:
                return step(code, "Its schedule is gone. To dismiss it", "cancel", run.id)
            return backfill(code, MEND, run.schedule_id, run.slot, run.slot)
        if run.schedule_id and runs.has_new_payload(tx, run.id):
            said = "Its schedule's payload has changed, but a replay would use the old one."
            return step(code, f"{said} To give this slot up", "cancel", run.id)
        return super().cure(tx, run, code)

    def again(self, run: runs.Run) -> Step:
        if run.schedule_id and run.state in (RunState.FAILED, RunState.SKIPPED):
            last = run.last_slot or run.slot
            return backfill(Code.WRONG_STATE, "runs its slot", run.schedule_id, run.slot, last)
        return super().again(run)
