"""The sections of the benchmark."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import application
from benchmarks.contenders import (
    POLICY,
    SCANS,
    Contender,
    LimitLoop,
    PgBatch,
    Pgdrain,
    PlainDelete,
    ThroughHandlers,
    apply_config,
)
from benchmarks.lab import CONTENDER, BenchmarkError, Figures, Lab, one
from benchmarks.shapes import SHAPES, Table, cutoff_at
from benchmarks.trial import compare, trial
from pgdrain.engine.scheduler.tick import tick
from pgdrain.operations import perform
from pgdrain.store import Database

PLAIN, PGDRAIN, SNAPSHOT, LOOP = "plain DELETE", "pgdrain", "pgdrain, old snapshot", "LIMIT loop"
_FAST = Pgdrain(policy={"pace": "fast"})
_NEW_WAL = {"shared_buffers": "2GB", "autovacuum": "on", "wal_recycle": "off"}
_ROWS_FOR_EACH_BLOCKED = 20
_RATE_SECONDS = 8
_DUE = 1000


@dataclass(frozen=True)
class Options:
    rows: int
    shapes: list[str]
    repeats: int
    loop_seconds: float
    pg_batch_rows: int
    partitions: int
    blocked: int


def pace(lab: Lab, options: Options) -> Figures:
    idle = partial(trial, lab, Table(options.rows), 0.5)
    run = partial(idle, beside=application.WRITES)
    trials = {
        PLAIN: partial(run, _best(idle, _plain_deletes(indexed=True))[1]),
        LOOP: partial(run, _best_loop(idle, options)),
    }
    for name in ("fast", "normal", "gentle"):
        trials[f"{PGDRAIN}, {name}"] = partial(run, Pgdrain(policy={"pace": name}))
    return {"rows": options.rows, "contenders": compare("pace", trials, options.repeats)}


def buffers(lab: Lab, options: Options) -> Figures:
    """Beside an application that only reads, with a table of four times the shared buffers."""
    idle = partial(trial, lab, table := Table(options.rows), 0.5)
    (size,) = lab.facts(table, "select pg_table_size('events')")
    with lab.restarted(shared_buffers=f"{max(size // 4, 2**20) // 1024}kB"):
        run = partial(idle, beside=application.READS)
        trials = {LOOP: partial(run, _best_loop(idle, options)), PGDRAIN: partial(run, Pgdrain())}
        return {"contenders": compare("buffers", trials, options.repeats)}


def new_wal(lab: Lab, options: Options) -> Figures:
    """On a server that must fill each WAL file with zeros before it can use it."""
    found = {}
    with lab.restarted(**_NEW_WAL):
        for name in ("ordered-half", "scattered-half"):
            run = partial(trial, lab, SHAPES[name].table(options.rows), 0.5)
            lab.use_up_wal_files()
            trials = {PLAIN: partial(run, _best(run, _plain_deletes(indexed=True))[1])}
            found[name] = compare(
                name, trials | {PGDRAIN: partial(run, Pgdrain())}, options.repeats
            )
    lab.make_wal_files()
    return {"shapes": found}


def shapes(lab: Lab, options: Options, name: str) -> Figures:
    shape = SHAPES[name]
    run = partial(trial, lab, shape.table(options.rows), shape.expired)
    scan, plain = _best(run, _plain_deletes(shape.indexed))
    trials = {PLAIN: partial(run, plain), PGDRAIN: partial(run, Pgdrain())}
    if name == "ordered-half":
        trials[SNAPSHOT] = partial(run, Pgdrain(), old_snapshot=True)
    found = compare(name, trials, options.repeats)
    importing = partial(subprocess.run, [sys.executable, "-c", "import psycopg"], check=True)
    import_ms = median(_ms(importing) for _ in range(5))
    return {"rows": options.rows, "contenders": found, "scan": scan, "import_ms": import_ms}


def paths(lab: Lab, options: Options) -> Figures:
    run = partial(trial, lab, Table(options.rows), 0.5)
    trials = {
        PGDRAIN: partial(run, _FAST),
        "5 ms": partial(run, _FAST, delay=0.005),
        "handlers": partial(run, ThroughHandlers(policy=_FAST.policy)),
    }
    return {"contenders": compare("paths", trials, options.repeats)}


def pg_batch(lab: Lab, options: Options) -> Figures:
    """On an integer key, for pg-batch starts from `id > 0` and does not quote the keys."""
    run = partial(trial, lab, Table(options.pg_batch_rows), 0.5)
    size, best = _best(run, {f"{n:,}": PgBatch(n) for n in (2_000, 10_000, 50_000)})
    trials = {PGDRAIN: partial(run, _FAST), f"pg-batch, batches of {size}": partial(run, best)}
    found = compare("pg-batch", trials, options.repeats)
    return {"rows": options.pg_batch_rows, "contenders": found}


def _plain_deletes(indexed: bool) -> dict[str, Contender]:
    return {scan: PlainDelete(scan) for scan in (SCANS if indexed else SCANS[:1])}


def _best_loop(run: Callable[[Contender], Figures], options: Options) -> Contender:
    return _best(run, {key: LimitLoop(key, options.loop_seconds) for key in ("ctid", "id")})[1]


def _best(
    run: Callable[[Contender], Figures], variants: Mapping[str, Contender]
) -> tuple[str, Contender]:
    """The fastest, by one run of each."""
    tried = compare("tuning", {name: partial(run, one) for name, one in variants.items()}, 1)
    name = min(tried, key=lambda name: tried[name]["seconds"] / max(tried[name]["rows_deleted"], 1))
    return name, variants[name]


def growth(lab: Lab, options: Options) -> Figures:
    def measure(table: Table) -> Figures:
        idle = trial(lab, table, 0, Pgdrain())
        drain = trial(lab, table, 0.5, Pgdrain())
        planning = _planning_ms(lab, table, 0.5, {}, times=7)
        return drain | {"idle_pages_read": idle["pages_read"], "planning_ms": planning}

    sizes = {f"{n:,}": partial(measure, Table(n)) for n in _with_a_tenth(options.rows)}
    return {"sizes": compare("growth", sizes, 1)}


def partitions(lab: Lab, options: Options) -> Figures:
    tables = {n: Table(100 * n, partitions=n) for n in _with_a_tenth(options.partitions)}
    trials = {f"{n:,}": partial(trial, lab, table, 1, Pgdrain()) for n, table in tables.items()}
    return {"sizes": compare("partitions", trials, options.repeats)}


def blocked(lab: Lab, options: Options) -> Figures:
    ours = Pgdrain(policy={"max_blocked_rows": options.blocked})
    trials = {
        f"{n:,}": partial(trial, lab, Table(_ROWS_FOR_EACH_BLOCKED * n, referred_to=n), 1, ours)
        for n in _with_a_tenth(options.blocked)
    }
    return {"sizes": compare("blocked", trials, options.repeats)}


def _with_a_tenth(size: int) -> tuple[int, int]:
    return size // 10, size


def rate(lab: Lab, options: Options) -> Figures:
    table = Table(min(options.rows, 1_000_000))
    limit = max(table.rows // 2 // _RATE_SECONDS, 1)
    run = partial(trial, lab, table, 0.5)
    trials = {str(n): partial(run, Pgdrain(n, {"max_rows_per_second": limit})) for n in (1, 8)}
    return {"limit": limit, "workers": compare("rate, workers", trials, 1)}


def ticks(lab: Lab, options: Options) -> Figures:
    job = '[jobs.noop]\nschedule = "0 0 1 1 *"\nsql = "select 1"\n'
    with ExitStack() as stack:
        folder, databases = Path(stack.enter_context(TemporaryDirectory())), {}
        for schedules in (10, 10_000):
            name = stack.enter_context(lab.copy(None))
            apply_config(lab.server.dsn(name), folder, job)
            admin = stack.enter_context(lab.connect(name))
            admin.execute(f"""
                insert into pgdrain.cron_schedules (id, type, cron_expression, next_run_at)
                select 'tenant ' || g, 'noop', '0 0 1 1 *',
                       date_trunc('year', now()) + interval '2 years'
                from generate_series(1, {schedules - 1}) g""")
            admin.execute("vacuum analyze")
            databases[str(schedules)] = db = stack.enter_context(Database(lab.server.dsn(name)))
        rounds = [
            {size: _ms(partial(tick, each)) for size, each in databases.items()} for _ in range(51)
        ]
        admin.execute(f"""
            update pgdrain.cron_schedules set next_run_at = date_trunc('year', now())
            where id in (select 'tenant ' || g from generate_series(1, {_DUE}) g)""")
        busy_ms = _ms(partial(tick, db))
        (claimed,) = one(admin, "select count(*) from pgdrain.runs where state <> 'skipped'")
    idle = {size: median(each[size] for each in rounds) for size in databases}
    return {"idle_ms": idle, "due": _DUE, "claimed": claimed, "busy_ms": busy_ms}


def _planning_ms(lab: Lab, table: Table, expired: float, policy: Figures, times: int) -> float:
    """In this process, because starting another would hide any growth."""
    asked = {"policies": {"events": POLICY | policy}, "cutoff": cutoff_at(expired)}
    with Database(lab.server.dsn(table.name, CONTENDER)) as db:  # Planning only reads.
        db.connection()

        def plan() -> None:
            if refusal := perform(db, "plan", asked)["policies"][0]["refusal"]:
                raise BenchmarkError(refusal)

        return median(_ms(plan) for _ in range(times))


def _ms(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - began)


_WHOLE = {
    "pace": pace,
    "buffers": buffers,
    "new-wal": new_wal,
    "paths": paths,
    "partitions": partitions,
    "blocked": blocked,
    "pg-batch": pg_batch,
    "growth": growth,
    "rate": rate,
    "ticks": ticks,
}
SECTIONS = ["shapes", *_WHOLE]


def parts(section: str, options: Options) -> dict[str, Callable[[Lab, Options], Figures]]:
    """What is measured together, by its key in the results."""
    if section == "shapes":
        return {name: partial(shapes, name=name) for name in options.shapes}
    return {section: _WHOLE[section]}
