"""This process's health and its metrics. Asking never touches the database, so it cannot hang."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator

import psycopg
from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from pgdrain import snapshot as metrics
from pgdrain.engine.context import Counters
from pgdrain.engine.faults import describe
from pgdrain.errors import PgdrainError
from pgdrain.signals import IN_SECONDS, NAMESPACE, POLICY_DIMENSION, Metric
from pgdrain.store import Database

STALE_SECONDS = 30  # A tick is due every second.
log = logging.getLogger(__name__)
READ_SECONDS = 5  # between two readings of the control tables
# An older reading is left out. It would keep an alert firing after the other workers saw it clear.
KEEP_SECONDS = 300
_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 20)
_COUNTED = {
    Metric.RANGES_DONE: "Ranges that this process has finished",
    Metric.ROWS_DELETED: "Rows that this process has deleted from the policy's own table",
    Metric.ROWS_SCRUBBED: "Rows that this process has scrubbed",
    Metric.LOCK_WAITS: "Times that this process has given way over a lock",
}


class Health:
    def __init__(self) -> None:
        self.ticks = 0  # that succeeded
        self.is_too_old = False  # for the control schema
        self._last: tuple[float, bool] | None = None  # when a tick ended, and if it succeeded

    def note_tick(self, succeeded: bool) -> None:
        self.ticks += succeeded
        self._last = time.monotonic(), succeeded

    def problem(self) -> str | None:
        """Anyone who reaches the port can read this, so the error itself is left to the log."""
        if self.is_too_old:
            return "This pgdrain is older than the control schema. Upgrade it, and restart."
        if self._last is None:
            return "No tick has ended yet."
        ended_at, succeeded = self._last
        if (seconds := time.monotonic() - ended_at) > STALE_SECONDS:
            return f"No tick has ended for {seconds:,.0f} seconds. Check the database, or restart."
        return None if succeeded else "The last tick failed. The worker's log says why."


def name_of(metric: Metric) -> str:
    """Without the `_total` that the library adds to a counter."""
    is_a_time = metric in IN_SECONDS or metric is Metric.BATCH_DURATION
    return f"{NAMESPACE}_{metric.name.lower()}{'_seconds' * is_a_time}"


class Exporter(Collector):
    def __init__(self) -> None:
        self.health, self.registry = Health(), CollectorRegistry()
        self._counters: list[tuple[str, Counters]] = []
        self._snapshot: metrics.Snapshot | None = None
        self._read_at = -math.inf
        self._batches = Histogram(
            name_of(Metric.BATCH_DURATION),
            "How long this process's batches took",
            [POLICY_DIMENSION],
            buckets=_BUCKETS,
            registry=self.registry,
        )
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def new_counters(self, name: str) -> Counters:
        counters = Counters(on_batch=lambda seconds: self._batches.labels(name).observe(seconds))
        self._counters.append((name, counters))
        return counters

    def after_tick(self, db: Database, succeeded: bool) -> None:
        """As in the stack, a tick whose metrics cannot be read is not a success."""
        if not succeeded:  # Said at once, because reading may wait for a database that is gone.
            self.health.note_tick(succeeded=False)
        was_read = time.monotonic() < self._read_at + READ_SECONDS or self._read(db)
        self.health.note_tick(succeeded and was_read)

    def _read(self, db: Database) -> bool:
        try:
            self._snapshot = db.read(metrics.read)
        except Exception as error:  # The drains must go on without their metrics.
            is_known = isinstance(error, PgdrainError | psycopg.Error)
            log.warning("metrics not read", extra={"error": describe(error)}, exc_info=not is_known)
            return False
        self._read_at = time.monotonic()
        return True

    def collect(self) -> Iterator[Family]:
        snapshot, ticks = self._snapshot, self.health.ticks
        yield CounterMetricFamily(name_of(Metric.TICKS), "Ticks that succeeded here", ticks)
        too_old = self.health.is_too_old
        yield GaugeMetricFamily(name_of(Metric.CODE_TOO_OLD), "1 if it needs an upgrade", too_old)
        for metric, meaning in _COUNTED.items():
            # Starting each policy at zero lets `increase()` see its first run.
            totals = Counter(dict.fromkeys(snapshot.retention_lags if snapshot else (), 0))
            for name, counters in self._counters.copy():
                totals[name] += getattr(counters, metric.name.lower())
            family = CounterMetricFamily(name_of(metric), meaning, labels=[POLICY_DIMENSION])
            for name, total in totals.items():
                family.add_metric([name], total)
            yield family
        if snapshot and not too_old and time.monotonic() < self._read_at + KEEP_SECONDS:
            yield from _gauges(snapshot)


def _gauges(snapshot: metrics.Snapshot) -> Iterator[Family]:
    for metric, value in snapshot.values.items():
        yield GaugeMetricFamily(name_of(metric), f"{metric} in pgdrain's runbook", value)
    for name, meaning, by_policy in (
        (name_of(Metric.RETENTION_LAG), "How far a policy is behind", snapshot.retention_lags),
        (f"{NAMESPACE}_max_behind_seconds", "How far it may be behind", snapshot.max_behind),
    ):
        family = GaugeMetricFamily(name, meaning, labels=[POLICY_DIMENSION])
        for policy, seconds in by_policy.items():
            family.add_metric([policy], seconds)
        yield family
