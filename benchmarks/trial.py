"""One contender on one fresh copy: measured from outside, then checked."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import application, relay
from benchmarks.contenders import Contender, Task
from benchmarks.lab import BenchmarkError, Connection, Figures, Lab, one, say
from benchmarks.server_log import transactions
from benchmarks.shapes import Table, cutoff_at

WAL = "select (pg_current_wal_insert_lsn() - '0/0')::bigint"
_PAGES = """
    select sum(heap_blks_read + heap_blks_hit + coalesce(idx_blks_read + idx_blks_hit, 0))::bigint
    from pg_statio_user_tables where schemaname = 'public'"""


def trial(
    lab: Lab,
    table: Table,
    expired: float,
    contender: Contender,
    *,
    beside: tuple[str, ...] = (),  # pgbench, with these options
    delay: float = 0,
    old_snapshot: bool = False,
) -> Figures:
    with lab.copy(table) as database, TemporaryDirectory() as folder, ExitStack() as stack:
        port = lab.server.port
        port = stack.enter_context(relay.delayed(port, delay)) if delay else port
        task = Task(lab.server, database, cutoff_at(expired), Path(folder), port)
        command = contender.prepare(task)
        lab.warm(database)
        admin = stack.enter_context(lab.connect(database))
        _await_statistics(admin)
        if old_snapshot:
            holder = stack.enter_context(lab.connect(database))
            holder.execute("begin isolation level repeatable read; select 1")
        log = stack.enter_context(lab.server.process.log.open(errors="replace"))
        log.seek(0, os.SEEK_END)
        (pages,), (wal,) = one(admin, _PAGES), one(admin, WAL)
        figures: Figures = {}
        with application.running(lab, beside, task.folder, figures) if beside else nullcontext():
            figures |= timed(command, contender, task.folder, may_leave_rows=table.referred_to > 0)
        figures["wal_mb"] = (one(admin, WAL)[0] - wal) / 2**20
        if not old_snapshot:
            _await_statistics(admin)
            figures["pages_read"] = one(admin, _PAGES)[0] - pages
        began, ended = zip(*transactions(log.read()), strict=True)
        figures["longest_ms"] = 1000 * max(b - a for a, b in zip(began, ended, strict=True))
        figures["connected_seconds"] = max(ended) - min(began)
        return figures | _check(lab, admin, table, task, figures)


def compare(
    title: str, trials: Mapping[str, Callable[[], Figures]], repeats: int
) -> dict[str, Figures]:
    """Takes turns, so that a machine that slows down slows all. Each figure is a median."""
    taken: dict[str, list[Figures]] = {name: [] for name in trials}
    for _ in range(repeats):
        for name, run in trials.items():
            began = time.monotonic()
            taken[name].append(figures := run())
            spent = time.monotonic() - began
            say(f"{title}: {name}: {figures['seconds']:.2f} s ({spent:.1f} s with setup and check)")
    return {name: medians(each) for name, each in taken.items()}


def medians(taken: list[Figures]) -> Figures:
    figures: Figures = {}
    for key, first in taken[0].items():
        values = [each[key] for each in taken]
        figures[key] = max(values) if isinstance(first, str | bool) else median(values)
        if key in ("seconds", "run_seconds", "p95_ms"):  # Their ratios go round by round.
            figures[f"all_{key}"] = values
    return figures


def timed(command: list[str], contender: Contender, folder: Path, may_leave_rows: bool) -> Figures:
    stopwatch, report = Path(__file__).with_name("stopwatch.py"), folder / "stopwatch"
    done = subprocess.run(
        [sys.executable, "-IS", stopwatch, report, *command],
        stdout=subprocess.DEVNULL if contender.prints_its_sql else subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    if done.returncode not in (0, int(may_leave_rows)):  # pgdrain exits with 1 for blocked rows.
        said = f"{done.stdout or ''}{done.stderr}"[-2000:]
        raise BenchmarkError(f"{command[0]} ended with code {done.returncode}:\n{said}")
    seconds, megabytes = map(float, report.read_text().split())
    return {"seconds": seconds, "memory_mb": megabytes} | contender.read(done.stdout or "")


def _check(lab: Lab, admin: Connection, table: Table, task: Task, figures: Figures) -> Figures:
    census = f"""
        select count(*) filter (where not {task.expired}),
               coalesce(sum(number) filter (where not {task.expired}), 0),
               count(*) filter (where {task.expired})
        from events"""
    live, numbers, expired = lab.facts(table, census)
    live_now, numbers_now, left = one(admin, census)
    if (live_now, numbers_now) != (live, numbers):
        raise BenchmarkError(f"Live rows changed: {live:,} became {live_now:,}.")
    if not left == table.referred_to == figures.get("rows_blocked", 0) and not figures.get(
        "stopped"
    ):
        raise BenchmarkError(f"{left:,} expired rows were left.")
    if (claimed := figures.get("rows_claimed", expired - left)) != expired - left:
        raise BenchmarkError(f"The receipt counts {claimed:,} rows, but {expired - left:,} went.")
    return {"rows_expired": expired, "rows_deleted": expired - left}


def _await_statistics(admin: Connection) -> None:
    """A backend reports what it read before it leaves pg_stat_activity."""
    busy = """select count(*) from pg_stat_activity where backend_type = 'client backend'
              and pid <> pg_backend_pid()"""
    while one(admin, busy)[0]:
        time.sleep(0.01)
    if admin.info.server_version < 150000:
        time.sleep(0.6)  # Its collector process writes the statistics every half second.
