"""The names of the metrics, shared by the handlers that emit them and the stack that reads them."""

from enum import StrEnum

NAMESPACE = "pgdrain"
STACK_DIMENSION = "service"  # On every metric. Its value is PGDRAIN_STACK.
POLICY_DIMENSION = "policy"  # In CloudWatch, on RETENTION_LAG alone.
DATABASE_DIMENSION = "database"  # In a fleet. CloudWatch also has each metric without it.
STUCK_SECONDS = 1800  # A working run with no checkpoint for this long needs a person.


class Metric(StrEnum):
    # From the trigger, on every tick, zero included. Ages, delays and lags are in seconds.
    TICKS = "Ticks"
    CODE_TOO_OLD = "CodeTooOld"
    TICK_FAULTS = "TickFaults"
    OLDEST_RANGE_AGE = "OldestRangeAge"
    CHECKPOINT_AGE = "CheckpointAge"
    SCHEDULE_DELAY = "ScheduleDelay"
    SCHEDULES_SKIPPED = "SchedulesSkipped"
    SCHEDULES_INVALID = "SchedulesInvalid"
    QUARANTINED_RANGES = "QuarantinedRanges"
    RUNS_HELD = "RunsHeld"
    RUNS_FAILED = "RunsFailed"
    PAUSE_AGE = "PauseAge"
    BLOCKED_ROWS = "BlockedRows"
    ARCHIVES_FAILING = "ArchivesFailing"
    POLICIES_BEHIND = "PoliciesBehind"
    ERASURES_STUCK = "ErasuresStuck"
    ERASURES_OVERDUE = "ErasuresOverdue"
    DATABASES_DOWN = "DatabasesDown"  # Only a fleet has it.
    RETENTION_LAG = "RetentionLag"

    # From the worker, on every invocation. BATCH_DURATION is its longest batch, in milliseconds.
    RANGES_DONE = "RangesDone"
    ROWS_DELETED = "RowsDeleted"
    ROWS_SCRUBBED = "RowsScrubbed"
    BATCH_DURATION = "BatchDuration"
    LOCK_WAITS = "LockWaits"


IN_SECONDS = (
    Metric.OLDEST_RANGE_AGE,
    Metric.CHECKPOINT_AGE,
    Metric.SCHEDULE_DELAY,
    Metric.PAUSE_AGE,
    Metric.RETENTION_LAG,
)
