"""Every alarm, as plain data: what it reads, when it fires, and what to do about it."""

import math
from dataclasses import dataclass

from pgdrain.config import Config, Duration
from pgdrain.signals import STUCK_SECONDS, Metric
from pgdrain_cdk.timing import visibility_timeout

MINUTE, HOUR = 60, 3600
DEAD_LETTERS = "ApproximateNumberOfMessagesVisible"  # SQS's own metric, of the DLQ.
MESSAGE_AGE = "ApproximateAgeOfOldestMessage"  # SQS's own metric, of the queue.


@dataclass(frozen=True, kw_only=True)
class Alarm:
    """Fires when `metric` has breached `threshold` for `periods` ticks in a row."""

    name: str
    metric: str
    threshold: float = 0
    periods: int = 1
    heartbeat: bool = False  # If set, a value below the threshold breaches, as does missing data.
    meaning: str
    steps: tuple[str, ...]
    clears: str

    def breached(self, value: float) -> bool:
        return value < self.threshold if self.heartbeat else value > self.threshold

    def description(self, stack: str, in_a_fleet: bool = False) -> str:
        steps = [f"{n}. {step}" for n, step in enumerate(self.steps, 1)]
        steps += [
            "`status` names the database. Give the other commands --database NAME."
        ] * in_a_fleet
        return "\n".join([self.meaning, *steps, f"Clears when {self.clears}"]).format(stack=stack)


def alarms(config: Config) -> tuple[Alarm, ...]:
    def ticks(seconds: int) -> int:
        return math.ceil(seconds / config.aws.tick.seconds)

    slow = _slow_drain_after(config)
    status = "`pgdrain status --stack {stack}`"
    down = Alarm(
        name="database-down",
        metric=Metric.DATABASES_DOWN,
        periods=max(2, ticks(5 * MINUTE)),
        meaning="A database of the fleet gets no tick. Nothing is scheduled there, and the other "
        "alarms are blind to it. The other databases go on.",
        steps=(
            f"Run {status} to see which, and why.",
            "Mend that. If it is gone for good, remove it from the config and run `cdk deploy`.",
        ),
        clears="every database's tick succeeds.",
    )
    return (
        *[down] * bool(config.databases),
        Alarm(
            name="no-tick",
            metric=Metric.TICKS,
            heartbeat=True,
            threshold=1,
            periods=max(3, ticks(10 * MINUTE)),
            meaning="The trigger has stopped. Nothing is scheduled, and most alarms are blind.",
            steps=(
                f"Run {status}. If it cannot reach the database, mend what it names.",
                "Else read the trigger's log, linked on the dashboard.",
                "If the log is empty, enable the stack's schedule in EventBridge Scheduler.",
            ),
            clears="a tick succeeds.",
        ),
        Alarm(
            name="code-too-old",
            metric=Metric.CODE_TOO_OLD,
            periods=max(2, ticks(3 * MINUTE)),  # Each upgrade has a short spell of this.
            meaning="A newer pgdrain has migrated the control schema, so this code does no work "
            "and applies no config. A deploy may have been rolled back.",
            steps=(
                "Install the newer pgdrain, mend what failed its deploy, and run `cdk deploy`.",
                f"Run {status} to check that ticks have resumed.",
            ),
            clears="the newer code ticks.",
        ),
        Alarm(
            name="tick-faults",
            metric=Metric.TICK_FAULTS,
            periods=max(2, ticks(5 * MINUTE)),
            meaning="The tick keeps failing on one step, run or schedule. The rest goes on.",
            steps=(
                f"Run {status} to see which, and why.",
                "Mend that. To give up a run, use `pgdrain cancel RUN --stack {stack}`.",
            ),
            clears="a tick has no fault.",
        ),
        Alarm(
            name="dead-letters",
            metric=DEAD_LETTERS,
            meaning="A message is in the DLQ: its range is quarantined, it is malformed, or the "
            "database could not be reached.",
            steps=(
                f"Run {status}, and mend the cause of any quarantined range.",
                "In the SQS console, open the DLQ and start a redrive. That is always safe.",
                "Delete a message that comes back while no range is quarantined: it is malformed.",
            ),
            clears="the DLQ is empty.",
        ),
        Alarm(
            name="message-age",
            metric=MESSAGE_AGE,
            # A healthy backlog waits up to 16 minutes. A killed worker's message then stays in
            # flight for the visibility timeout, though its range has long been recovered.
            threshold=visibility_timeout(config) + 30 * MINUTE,
            periods=ticks(5 * MINUTE),
            meaning="Workers are not taking messages from the queue.",
            steps=(
                f"Run {status}. If it cannot reach the database, mend what it names.",
                "Else look for the worker's errors and throttles on the dashboard, and check "
                "in the Lambda console that its SQS trigger is enabled.",
            ),
            clears="the old messages have been taken.",
        ),
        Alarm(
            name="slow-drain",
            metric=Metric.OLDEST_RANGE_AGE,
            threshold=slow,
            meaning=f"A run has been working for over {Duration(f'{slow} s')}.",
            steps=(
                f"Run {status} for its rate and time left.",
                "To speed it up, raise `workers` in [aws] and run `cdk deploy`.",
                "Raising `max_rows_per_second` cancels the run: follow it with "
                "`pgdrain start NAME --stack {stack}`.",
                "To give it up, run `pgdrain cancel RUN --stack {stack}`.",
            ),
            clears="the run is over.",
        ),
        Alarm(
            name="no-checkpoint",
            metric=Metric.CHECKPOINT_AGE,
            threshold=STUCK_SECONDS,
            meaning=f"A run has made no checkpoint for {STUCK_SECONDS // MINUTE} minutes.",
            steps=(
                f"Run {status} to see what is holding it: replica lag, WAL held by a slot, a lock.",
                "Mend that, and it goes on by itself. If nothing holds it, read the worker's log.",
                "To make it wait, run `pgdrain pause RUN --stack {stack}`.",
            ),
            clears="the run makes a checkpoint, is paused or is over.",
        ),
        Alarm(
            name="schedule-overdue",
            metric=Metric.SCHEDULE_DELAY,
            threshold=15 * MINUTE,
            periods=2,  # A single tick that is catching up after an outage must not fire this.
            meaning="A slot has been due for 15 minutes, and has no run.",
            steps=(
                f"Run {status} to see which, and read the trigger's log for why.",
                "End any transaction that holds its row in pgdrain.cron_schedules locked.",
                "To stop it, run `pgdrain schedule disable NAME --stack {stack}`.",
            ),
            clears="the slot is claimed, or its schedule is disabled.",
        ),
        Alarm(
            name="schedule-skipped",
            metric=Metric.SCHEDULES_SKIPPED,
            # Longer than a usual `pgdrain pause` around an application's deploy.
            periods=ticks(15 * MINUTE),
            meaning="A schedule's latest slot was skipped.",
            steps=(
                f"Run {status} for the reason. Most often the run before it was not over.",
                "For a policy, run `pgdrain start NAME --stack {stack}` once it is over, or wait.",
                "For a job, run the backfill command that status gives.",
            ),
            clears="a later slot runs, or a run of that policy or job completes.",
        ),
        Alarm(
            name="schedule-invalid",
            metric=Metric.SCHEDULES_INVALID,
            meaning="A row of pgdrain.cron_schedules has a bad expression or an unknown type.",
            steps=(
                f"Run {status} to see which row, and why.",
                "Mend the row, or run `pgdrain schedule disable NAME --stack {stack}`.",
            ),
            clears="the row is mended or disabled.",
        ),
        Alarm(
            name="quarantined",
            metric=Metric.QUARANTINED_RANGES,
            meaning="A range has used up `max_attempts`, or passed `max_blocked_rows`. The other "
            "ranges go on.",
            steps=(
                "Run `pgdrain status RUN --stack {stack}` for its error, and mend the cause.",
                "Run `pgdrain replay RUN --stack {stack}`, or redrive the DLQ in the SQS console.",
            ),
            clears="no range is quarantined.",
        ),
        Alarm(
            name="run-held",
            metric=Metric.RUNS_HELD,
            meaning="A run would delete more of its table than `hold_above`, so it has not begun.",
            steps=(
                f"Run {status}, and check the cutoff and the share.",
                "If they are right, run `pgdrain approve RUN --stack {stack}`.",
                "If not, run `pgdrain cancel RUN --stack {stack}`, and mend the policy.",
            ),
            clears="the run is approved or cancelled.",
        ),
        Alarm(
            name="run-failed",
            metric=Metric.RUNS_FAILED,
            meaning="A run was refused by preflight, or passed its deadline.",
            steps=(
                f"Run {status} for the reason, and mend it.",
                "Run `pgdrain start NAME --stack {stack}`.",
                "For a job's slot, run the backfill command that status gives instead.",
                "Or dismiss it with `pgdrain cancel RUN --stack {stack}`.",
            ),
            clears="a later run completes (for a job's slot, of that slot), or it is dismissed.",
        ),
        Alarm(
            name="blocked-rows",
            metric=Metric.BLOCKED_ROWS,
            meaning="A run left expired rows that it could not delete.",
            steps=(
                "Run `pgdrain status RUN --stack {stack}`, with the policy's name as RUN, for each "
                "row's reason, and mend it.",
                "Run `pgdrain start NAME --stack {stack}`.",
                "Or dismiss them with `pgdrain cancel RUN --stack {stack}`.",
            ),
            clears="a later run completes with no blocked row, or they are dismissed.",
        ),
        Alarm(
            name="archive-failing",
            metric=Metric.ARCHIVES_FAILING,
            periods=max(2, ticks(10 * MINUTE)),
            meaning="An archive cannot be written. No row is lost: deleted rows wait in the "
            "database, and the drain waits once they fill `max_spool`.",
            steps=(
                f"Run {status} for S3's error.",
                "Check that the bucket exists, and that its policy and its KMS key let the worker "
                "write. Subnets without a NAT need an endpoint for S3.",
                "If you changed or removed `archive`, deploy the old value until this clears.",
            ),
            clears="the waiting rows have been written.",
        ),
        Alarm(
            name="long-pause",
            metric=Metric.PAUSE_AGE,
            threshold=2 * HOUR,
            meaning="A pause has lasted 2 hours. It never wears off, and it blocks later slots.",
            steps=(
                f"Run {status} to see what is paused.",
                "For one run, run `pgdrain resume RUN --stack {stack}`.",
                "After a pause of everything, run `pgdrain resume --all --stack {stack}`.",
            ),
            clears="nothing is paused.",
        ),
        Alarm(
            name="policy-behind",
            metric=Metric.POLICIES_BEHIND,
            meaning="A policy is further behind than its `max_behind`, so expired rows may remain.",
            steps=(
                f"Run {status} to see which, and the likely cause.",
                "If its schedule is disabled, run `pgdrain schedule enable NAME --stack {stack}`.",
                "If its `window` is too short, widen it and run `cdk deploy`.",
                "To catch up before the next slot, run `pgdrain start NAME --stack {stack}`.",
            ),
            clears="a run brings the policy within `max_behind`, or the config disables it.",
        ),
        Alarm(
            name="erasure-stuck",
            metric=Metric.ERASURES_STUCK,
            meaning="A request to erase someone is invalid, blocked, or waits for approval.",
            steps=(
                f"Run {status} to see which, and why.",
                "Mend the cause, and run `pgdrain erase SUBJECT KEY --stack {stack}`. For one that "
                "waits for approval, check the key and add --approve.",
                "If it is a mistake, run `pgdrain erasures cancel SUBJECT KEY --stack {stack}`.",
            ),
            clears="each such request has gone on, or is cancelled.",
        ),
        Alarm(
            name="erasure-overdue",
            metric=Metric.ERASURES_OVERDUE,
            meaning="A request to erase someone has been due for longer than its `max_behind`.",
            steps=(
                f"Run {status} to see which, and what it waits for.",
                "Mend that, and run `pgdrain erase SUBJECT KEY --stack {stack}`.",
            ),
            clears="each such request has ended.",
        ),
    )


def _slow_drain_after(config: Config) -> int:
    """Defaults to three quarters of the longest deadline, which leaves time to act."""
    if config.aws.slow_drain_after:
        return int(config.aws.slow_drain_after.seconds)
    deadlines = [each.deadline.seconds for each in config.definitions.values()]
    return int(0.75 * max(deadlines, default=20 * HOUR))
