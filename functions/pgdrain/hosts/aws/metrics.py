"""Metrics, as log lines in CloudWatch's embedded format."""

import os
from collections.abc import Mapping

from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from pgdrain.engine.context import Counters
from pgdrain.signals import IN_SECONDS, NAMESPACE, POLICY_DIMENSION, Metric
from pgdrain.snapshot import Snapshot

_UNITS = {
    **dict.fromkeys(IN_SECONDS, MetricUnit.Seconds),
    Metric.BATCH_DURATION: MetricUnit.Milliseconds,
}


def report_tick(snapshot: Snapshot, *, succeeded: bool = True) -> None:
    _emit({Metric.TICKS: int(succeeded), Metric.CODE_TOO_OLD: 0, **snapshot.values})
    for policy, seconds in snapshot.retention_lags.items():
        _emit({Metric.RETENTION_LAG: seconds}, policy)


def report_too_old() -> None:
    """In place of a tick's metrics, which code that is too old cannot read."""
    _emit({Metric.TICKS: 0, Metric.CODE_TOO_OLD: 1})


def report_work(counters: Counters) -> None:
    _emit(
        {
            Metric.RANGES_DONE: counters.ranges_done,
            Metric.ROWS_DELETED: counters.rows_deleted,
            Metric.ROWS_SCRUBBED: counters.rows_scrubbed,
            Metric.LOCK_WAITS: counters.lock_waits,
            Metric.BATCH_DURATION: counters.longest_batch_seconds * 1000,
        }
    )


def _emit(values: Mapping[Metric, float], policy: str | None = None) -> None:
    stack = os.environ.get("PGDRAIN_STACK", "pgdrain")
    metrics = EphemeralMetrics(namespace=NAMESPACE, service=stack)
    if policy:
        # CloudWatch drops a record whose dimension is not ASCII.
        metrics.add_dimension(POLICY_DIMENSION, policy.encode("ascii", "backslashreplace").decode())
    for metric, value in values.items():
        metrics.add_metric(metric.value, _UNITS.get(metric, MetricUnit.Count), value)
    metrics.flush_metrics()
