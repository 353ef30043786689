"""The section on `expression`, `keep_last`, `scrub` and `schemas`. Sizes are shares of `--rows`."""

import json
import subprocess
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.contenders import Contender, Pgdrain, Task
from benchmarks.families import SQL, PlainSql
from benchmarks.lab import BenchmarkError, Figures, Lab, one
from benchmarks.policy_shapes import ROWS_IN_A_SCHEMA, TIME, Events, Tenants
from benchmarks.sections import PGDRAIN, Options
from benchmarks.shapes import cutoff_at
from benchmarks.trial import compare, timed
from pgdrain.engine.scheduler.tick import tick
from pgdrain.store import Database

SECTION = "policies"
MEASURES = ("expression", "keep_last", "scrub", "schemas")
COLUMN, MANY, FEW = "pgdrain, a column", "many schemas", "few schemas"
_FAST = {"pace": "fast"}
_SMALL_GROUP, _HUGE_GROUPS, _NEWEST = 20, 10, (5, 10_000)

_RANKED = """
    select id from (select id, created_at,
                           row_number() over (partition by owner order by created_at desc, id desc)
                    from events) ranked
    where row_number > {newest} and {{expired}}"""
_UPDATE = "update events set ip = null, payload = 'unknown' where {expired}"
_SCRUB = ["ip", {"column": "payload", "value": "unknown"}]


@dataclass(frozen=True)
class Drain(Pgdrain):
    def read(self, output: str) -> Figures:
        receipt = json.loads(output)
        return {"rows_claimed": receipt["rows_deleted"] + receipt["rows_scrubbed"]}


class SecondDrain(Drain):
    """Runs once beforehand, so that nothing is left to do."""

    def prepare(self, task: Task) -> list[str]:
        subprocess.run(command := super().prepare(task), check=True, capture_output=True)
        return command


def parts(measures: Collection[str]) -> dict[str, Callable[[Lab, Options], Figures]]:
    every = {"expression": expression, "keep_last": keep_last, "scrub": scrub, "schemas": schemas}
    return {name: measure for name, measure in every.items() if name in measures}


def expression(lab: Lab, options: Options) -> Figures:
    rows, by_index = options.rows // 5, _FAST | {"walk": "expiry"}
    computed = Drain(policy=by_index | {"column": None, "expression": TIME})
    stays = "select * from events where not {expired}"
    trials = {
        COLUMN: partial(trial, lab, Events(rows), 0.9, Drain(policy=by_index), stays),
        PGDRAIN: partial(trial, lab, Events(rows, index=TIME), 0.9, computed, stays),
    }
    return {"rows": rows, "contenders": compare("expression", trials, options.repeats)}


def keep_last(lab: Lab, options: Options) -> Figures:
    rows, cases = options.rows // 5, []
    for groups in (max(rows // _SMALL_GROUP, 1), _HUGE_GROUPS):
        data = Events(rows, groups, index="owner, created_at, id")
        for newest in _NEWEST:
            ranked = _RANKED.format(newest=newest)
            stays = f"select * from events where id in (select id from events except {ranked})"
            ours = Drain(policy=_FAST | {"keep_last": newest, "per": ["owner"]})
            theirs = PlainSql(f"delete from events where id in ({ranked})")
            trials = {
                name: partial(trial, lab, data, 0.9, contender, stays)
                for name, contender in {SQL: theirs, PGDRAIN: ours}.items()
            }
            found = compare(f"keep_last {newest} of {groups}", trials, options.repeats)
            cases.append({"groups": groups, "newest": newest, "contenders": found})
    return {"rows": rows, "cases": cases}


def scrub(lab: Lab, options: Options) -> Figures:
    rows, keys = options.rows // 5, _FAST | {"scrub": _SCRUB}
    stays = """select id, case when not {expired} then ip end as ip,
                      case when {expired} then 'unknown' else payload end as payload from events"""
    run = partial(trial, lab, Events(rows), 0.5, stays=stays)
    trials = {SQL: partial(run, PlainSql(_UPDATE)), PGDRAIN: partial(run, Drain(policy=keys))}
    found = compare("scrub", trials, options.repeats)
    again = run(SecondDrain(policy=keys))
    return {"rows": rows, "contenders": found, "written_again": again["rows_written"]}


def schemas(lab: Lab, options: Options) -> Figures:
    many = max(options.rows // 5000, 10)
    trials = {
        n: partial(_tenants, lab, count) for n, count in {FEW: many // 10, MANY: many}.items()
    }
    found = compare("schemas", trials, options.repeats)
    return {"schemas": many, "contenders": found, "tick_seconds": _longest_tick(lab, many)}


def trial(lab: Lab, data: Events, expired: float, contender: Contender, stays: str) -> Figures:
    """`stays` is a query on the untouched table for what must be left of it."""
    census = "select count(*), sum(hashtext(concat(id, ip, payload))) from"
    with lab.copy(data) as database, TemporaryDirectory() as folder:
        task = Task(lab.server, database, cutoff_at(expired), Path(folder), lab.server.port)
        command = contender.prepare(task)
        lab.warm(database)
        with lab.connect(database) as admin:
            (before,) = one(admin, "select xid(pg_current_xact_id())::text")
            figures = timed(command, contender, task.folder, may_leave_rows=False)
            found = one(admin, f"{census} events")
            newer = f"select count(*) from events where age(xmin) < age('{before}'::xid)"
            (written,) = one(admin, newer)
    if found != lab.facts(data, f"{census} ({stays.format(expired=task.expired)}) remainder"):
        raise BenchmarkError(f"The wrong rows are left: the table has {found[0]:,}.")
    taken = data.rows - found[0] + written
    if (claimed := figures.get("rows_claimed", taken)) != taken:
        raise BenchmarkError(f"The receipt counts {claimed:,} rows, but {taken:,} were taken.")
    return figures | {"rows_taken": taken, "rows_written": written}


def _tenants(lab: Lab, count: int) -> Figures:
    contender, half = Drain(policy=_FAST | {"schemas": "tenant_*"}), ROWS_IN_A_SCHEMA // 2
    with lab.copy(Tenants(count)) as database, TemporaryDirectory() as folder:
        task = Task(lab.server, database, cutoff_at(0.5), Path(folder), lab.server.port)
        command = contender.prepare(task)
        lab.warm(database)
        figures = timed(command, contender, task.folder, may_leave_rows=False)
        with lab.connect(database) as admin:
            left = {
                one(admin, f"select count(*), min(id) from tenant_{n}.events") for n in range(count)
            }
    if left != {(half, half + 1)} or figures["rows_claimed"] != half * count:
        raise BenchmarkError("The wrong rows are left in some schema, or the receipt is wrong.")
    return figures


def _longest_tick(lab: Lab, count: int) -> float:
    """Of the ticks that plan a scheduled run with no worker's help."""
    contender = Drain(policy={"schemas": "tenant_*", "schedule": "@yearly"})
    with lab.copy(Tenants(count)) as database, TemporaryDirectory() as folder:
        task = Task(lab.server, database, cutoff_at(0.5), Path(folder), lab.server.port)
        contender.prepare(task)
        with lab.connect(database) as admin, Database(task.dsn) as db:
            admin.execute("update pgdrain.cron_schedules set next_run_at = now()")
            seconds: list[float] = []
            while not one(admin, "select count(planned_at) + count(finished_at) from pgdrain.runs")[
                0
            ]:
                began = time.monotonic()
                tick(db)
                seconds.append(time.monotonic() - began)
    return max(seconds)
