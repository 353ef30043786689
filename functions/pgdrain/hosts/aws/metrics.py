"""Metrics, as log lines in CloudWatch's embedded format."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from pgdrain.engine.context import Counters
from pgdrain.signals import DATABASE_DIMENSION, IN_SECONDS, NAMESPACE, POLICY_DIMENSION, Metric
from pgdrain.snapshot import Snapshot
from pgdrain.store.schema import TooOld

_UNITS = {
    **dict.fromkeys(IN_SECONDS, MetricUnit.Seconds),
    Metric.BATCH_DURATION: MetricUnit.Milliseconds,
}


class Ticked(NamedTuple):
    """How a database's tick ended."""

    snapshot: Snapshot | None  # None if it could not be read
    error: Exception | None = None

    @property
    def values(self) -> dict[Metric, float]:
        is_too_old = isinstance(self.error, TooOld)
        own = {Metric.TICKS: float(not self.error), Metric.CODE_TOO_OLD: float(is_too_old)}
        return own | (self.snapshot.values if self.snapshot else {})


def report_tick(ticked: Ticked) -> None:
    if ticked.snapshot or isinstance(ticked.error, TooOld):
        _emit(ticked.values)
        _report_lags(ticked, None)


def report_ticks(each: Mapping[str, Ticked]) -> dict[Metric, float]:
    """Returns the fleet's values, which the alarms read."""
    whole = dict[Metric, float]()
    for name, ticked in each.items():
        values = ticked.values | {Metric.DATABASES_DOWN: float(bool(ticked.error))}
        # CloudWatch charges for each metric that has data, so a database leaves its zeros out.
        _emit({metric: value for metric, value in values.items() if value}, database=name)
        _report_lags(ticked, name)
        for metric, value in values.items():
            combine = max if metric in (*IN_SECONDS, Metric.TICKS) else sum
            whole[metric] = combine([whole.get(metric, 0), value])
    _emit(whole)
    return whole


def _report_lags(ticked: Ticked, database: str | None) -> None:
    for policy, seconds in ticked.snapshot.retention_lags.items() if ticked.snapshot else ():
        _emit({Metric.RETENTION_LAG: seconds}, policy, database)


def report_work(counters: Counters, database: str | None = None) -> None:
    values = {
        Metric.RANGES_DONE: counters.ranges_done,
        Metric.ROWS_DELETED: counters.rows_deleted,
        Metric.ROWS_SCRUBBED: counters.rows_scrubbed,
        Metric.LOCK_WAITS: counters.lock_waits,
        Metric.BATCH_DURATION: counters.longest_batch_seconds * 1000,
    }
    _emit(values)
    if database and any(values.values()):
        _emit({metric: value for metric, value in values.items() if value}, database=database)


def _emit(
    values: Mapping[Metric, float], policy: str | None = None, database: str | None = None
) -> None:
    stack = os.environ.get("PGDRAIN_STACK", "pgdrain")
    metrics = EphemeralMetrics(namespace=NAMESPACE, service=stack)
    if database:
        metrics.add_dimension(DATABASE_DIMENSION, database)
    if policy:
        # CloudWatch drops a record whose dimension is not ASCII.
        metrics.add_dimension(POLICY_DIMENSION, policy.encode("ascii", "backslashreplace").decode())
    for metric, value in values.items():
        metrics.add_metric(metric.value, _UNITS.get(metric, MetricUnit.Count), value)
    metrics.flush_metrics()
