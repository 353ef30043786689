"""This process's health and its metrics. Asking never touches the database, so it cannot hang."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import psycopg
from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from pgdrain import snapshot as metrics
from pgdrain.engine.context import Counters
from pgdrain.engine.faults import describe
from pgdrain.errors import PgdrainError, Unreachable
from pgdrain.hosts.standalone.rota import Rota
from pgdrain.signals import DATABASE_DIMENSION, IN_SECONDS, NAMESPACE, POLICY_DIMENSION, Metric
from pgdrain.store import Database
from pgdrain.store.schema import TooOld

STALE_SECONDS = 30  # A tick is due every second.
log = logging.getLogger(__name__)
READ_SECONDS = 5  # between two readings of the control tables
# An older reading is left out. It would keep an alert firing after the other workers saw it clear.
KEEP_SECONDS = 300
_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 20)
_Value = float | Mapping[str, float]  # one, or one for each policy
_Sample = tuple[type[CounterMetricFamily] | type[GaugeMetricFamily], str, str, _Value]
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


class Watched:
    """What the exporter knows of one database."""

    def __init__(self, labels: list[str], batches: Histogram) -> None:
        self.health, self._labels, self._batches = Health(), labels, batches
        self._counters: list[tuple[str, Counters]] = []
        self._snapshot: metrics.Snapshot | None = None
        self._read_at = -math.inf

    def new_counters(self, name: str) -> Counters:
        def observe(seconds: float) -> None:
            self._batches.labels(*self._labels, name).observe(seconds)

        self._counters.append((name, counters := Counters(on_batch=observe)))
        return counters

    def after_tick(self, db: Database, succeeded: bool) -> None:
        """As in the stack, a tick whose metrics cannot be read is not a success."""
        if not succeeded:  # Said at once, because reading may wait for a database that is gone.
            self.health.note_tick(succeeded=False)
        was_read = time.monotonic() < self._read_at + READ_SECONDS or self._read(db)
        self.health.note_tick(succeeded and was_read)

    def after_a_fleets_tick(self, db: Database, error: Exception | None) -> None:
        self.health.is_too_old = isinstance(error, TooOld)
        if isinstance(error, Unreachable | TooOld):
            self.health.note_tick(succeeded=False)
        else:
            self.after_tick(db, succeeded=not error)

    def _read(self, db: Database) -> bool:
        try:
            self._snapshot = db.read(metrics.read)
        except Exception as error:  # The drains must go on without their metrics.
            is_known = isinstance(error, PgdrainError | psycopg.Error)
            log.warning("metrics not read", extra={"error": describe(error)}, exc_info=not is_known)
            return False
        self._read_at = time.monotonic()
        return True

    def samples(self) -> Iterator[_Sample]:
        snapshot, health = self._snapshot, self.health
        yield CounterMetricFamily, name_of(Metric.TICKS), "Ticks that succeeded here", health.ticks
        yield _gauge(Metric.CODE_TOO_OLD, "1 if it needs an upgrade", health.is_too_old)
        if self._labels:
            yield _gauge(Metric.DATABASES_DOWN, "1 if its ticks fail", bool(health.problem()))
        for metric, meaning in _COUNTED.items():
            # Starting each policy at zero lets `increase()` see its first run.
            totals = Counter(dict.fromkeys(snapshot.retention_lags if snapshot else (), 0))
            for name, counters in self._counters.copy():
                totals[name] += getattr(counters, metric.name.lower())
            yield CounterMetricFamily, name_of(metric), meaning, totals
        if snapshot and not health.is_too_old and time.monotonic() < self._read_at + KEEP_SECONDS:
            for metric, value in snapshot.values.items():
                yield _gauge(metric, f"{metric} in pgdrain's runbook", value)
            yield _gauge(
                Metric.RETENTION_LAG, "How far a policy is behind", snapshot.retention_lags
            )
            limit = f"{NAMESPACE}_max_behind_seconds"
            yield GaugeMetricFamily, limit, "How far it may be behind", snapshot.max_behind


class Exporter(Collector):
    def __init__(self, names: Sequence[str] = ()) -> None:
        """`names` are those of a fleet's databases."""
        self.registry, self._labels = CollectorRegistry(), [DATABASE_DIMENSION] * bool(names)
        batches = Histogram(
            name_of(Metric.BATCH_DURATION),
            "How long this process's batches took",
            [*self._labels, POLICY_DIMENSION],
            buckets=_BUCKETS,
            registry=self.registry,
        )
        self.of: dict[str | None, Watched] = {name: Watched([name], batches) for name in names}
        self.of = self.of or {None: Watched([], batches)}
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def watch(self, rota: Rota) -> None:
        for one in rota.stations:
            watched = self.of[one.name]
            one.context = replace(one.context, new_counters=watched.new_counters)
            one.after_tick = watched.after_a_fleets_tick

    def problem(self) -> str | None:
        """None while any database is served, for a restart would not help the others."""
        problems = [one.health.problem() for one in self.of.values()]
        return problems[0] if all(problems) else None

    def collect(self) -> Iterator[Family]:
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for database, watched in self.of.items():
            own = [database] if database else []
            for kind, name, meaning, value in watched.samples():
                labels = self._labels + [POLICY_DIMENSION] * isinstance(value, Mapping)
                family = families.setdefault(name, kind(name, meaning, labels=labels))
                if isinstance(value, Mapping):
                    for policy, number in value.items():
                        family.add_metric([*own, policy], number)
                else:
                    family.add_metric(own, value)
        yield from families.values()


def _gauge(metric: Metric, meaning: str, value: _Value) -> _Sample:
    return GaugeMetricFamily, name_of(metric), meaning, value
