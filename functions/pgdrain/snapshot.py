"""What the control tables say about the whole system, for the metrics and for `status` alike."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from pgdrain.archive import archives
from pgdrain.control import RunState, schedules, settings
from pgdrain.engine.faults import Fault
from pgdrain.signals import Metric
from pgdrain.store import Transaction, query
from pgdrain.tasks.drain import behind
from pgdrain.tasks.erase.requests import records


class Ages(NamedTuple):
    id: int
    deadline: str | None
    deadline_seconds: float | None
    oldest_range: float
    checkpoint: float


class RunInTrouble(NamedTuple):
    id: int
    state: RunState
    stopped_seconds: float | None
    quarantined: int
    blocked: int


@query
def working_ages(tx: Transaction) -> list[Ages]: ...
@query
def runs_in_trouble(tx: Transaction) -> list[RunInTrouble]: ...


@dataclass(frozen=True)
class Snapshot:
    values: dict[Metric, float]
    retention_lags: dict[str, float]
    tick_faults: list[Fault]
    runs: list[RunInTrouble]  # held, paused, failed, quarantined or with blocked rows
    most_overdue: tuple[str, float] | None  # a schedule, and by how many seconds
    schedules: dict[str, str | None]  # as `schedules.in_trouble` gives them
    ages: list[Ages]  # of each run that may work
    unfinished_archives: list[archives.Unfinished]
    max_behind: dict[str, float]  # in seconds, of each policy that has one
    behind: dict[str, float]  # each policy that is beyond it, and how far behind it is


def read(tx: Transaction) -> Snapshot:
    system, ages, runs = settings.get(tx), working_ages(tx), runs_in_trouble(tx)
    in_trouble, overdue = dict(schedules.in_trouble(tx)), schedules.most_overdue(tx)
    faults = msgspec.convert(system.tick_faults, list[Fault])
    pauses = [run.stopped_seconds or 0 for run in runs if run.state is RunState.PAUSED]
    if system.paused_at:
        pauses.append((system.now - system.paused_at).total_seconds())
    unfinished, erasures = archives.unfinished(tx), records.trouble(tx)
    lags = behind.retention_lags(tx)
    max_behind = behind.limits(lags)
    late = behind.beyond(tx, lags, max_behind)
    values = {
        Metric.TICK_FAULTS: len(faults),
        Metric.OLDEST_RANGE_AGE: max([0, *(run.oldest_range for run in ages)]),
        Metric.CHECKPOINT_AGE: max([0, *(run.checkpoint for run in ages)]),
        Metric.SCHEDULE_DELAY: overdue[1] if overdue else 0,
        Metric.SCHEDULES_SKIPPED: sum(error is None for error in in_trouble.values()),
        Metric.SCHEDULES_INVALID: sum(error is not None for error in in_trouble.values()),
        Metric.QUARANTINED_RANGES: sum(run.quarantined for run in runs),
        Metric.RUNS_HELD: sum(run.state is RunState.HELD for run in runs),
        Metric.RUNS_FAILED: sum(run.state is RunState.FAILED for run in runs),
        Metric.PAUSE_AGE: max(pauses, default=0),
        Metric.BLOCKED_ROWS: sum(run.blocked for run in runs),
        Metric.ARCHIVES_FAILING: len(unfinished),
        Metric.POLICIES_BEHIND: len(late),
        Metric.ERASURES_OVERDUE: erasures.overdue,
        Metric.ERASURES_STUCK: erasures.stuck,
    }
    seconds = {lag.name: lag.seconds for lag in lags}
    return Snapshot(
        values, seconds, faults, runs, overdue, in_trouble, ages, unfinished, max_behind, late
    )
