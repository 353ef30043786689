"""Each target, beside what was measured."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks import erasure, fleet, undo
from benchmarks.application import p95_alone
from benchmarks.archives import COPY_IN, COPY_OUT, DRAIN, RESTORE, WIDE_MB
from benchmarks.families import DJANGO, DJANGO_LARGE, EXEMPT, FIXED, SMALL, SQL
from benchmarks.lab import Figures
from benchmarks.policies import COLUMN, FEW, MANY
from benchmarks.sections import LOOP, PGDRAIN, PLAIN, SNAPSHOT
from benchmarks.shapes import SHAPES

_UNDO = {
    "stamped": ("Restore under a stamping trigger", "`zcat` into `COPY`", 3),
    "partitions": ("Archive and drop", "`COPY` into `gzip -1`", 1.2),
    "move": ("`move_to`", "`DELETE … RETURNING` into `INSERT`", 1.2),
}
FLAT = 1.5  # What counts as no growth, when the size grows tenfold or more.


class Target(NamedTuple):
    measure: str
    target: str
    measured: str
    met: bool


def targets(results: Figures) -> Iterator[Target]:
    for name in SHAPES:
        if name in results:
            yield from _shape(name, results[name])
    for name, judge in _JUDGES.items():
        if name in results:
            yield from judge(results[name])


def family_targets(results: Figures) -> Iterator[Target]:
    judges = {"orders": _orders, "unlink": _unlink, "exemptions": _exemptions}
    for name, judge in (judges | {"holds": _holds, "tenants": _holds_of_others}).items():
        if name in results:
            yield from judge(results[name])


def erasure_targets(results: Figures) -> Iterator[Target]:
    if result := results.get(erasure.KEYS["helpdesk"]):
        found = result["contenders"]
        names = erasure.ONE, erasure.IDLE, erasure.BY_HAND, erasure.IDLE_PSQL
        rounds = list(zip(*(found[name]["all_seconds"] for name in names), strict=True))
        ours, theirs = [a - b for a, b, _, _ in rounds], [c - d for _, _, c, d in rounds]
        ratio = median(one / other for one, other in zip(ours, theirs, strict=True))
        detail = f" ({1000 * median(ours):.0f} / {1000 * median(theirs):.0f} ms)"
        yield _at_most("One person, less start-up ÷ the statements by hand", ratio, 2, detail)
        measure = f"{result['many']:,} people in one go ÷ one"
        yield _time(measure, found[erasure.MANY], found[erasure.ONE], 20)
    if result := results.get(erasure.KEYS["archive"]):
        found, rows = result["contenders"], result["rows"]
        for name in erasure.JOINS:
            measure = f"From {rows:,} archived rows, {name} ÷ `zcat` into `gzip -1`"
            yield _time(measure, found[name], found[erasure.REPACK], 1.5)
            yield _memory("Its memory", rows, result["tenth"][name], found[name])
    if result := results.get(erasure.KEYS["customer"]):
        yield _memory("Memory for one customer", result["rows"], result["tenth"], result["whole"])


def fleet_targets(results: Figures) -> Iterator[Target]:
    result = results[fleet.KEY]
    found, size, late, memory = (result[key] for key in ("contenders", "size", "late", "mb"))
    for what in fleet.COMMANDS:
        measure = f"{what}, {size} databases ÷ one"
        yield _time(measure, found[f"{what}, {size}"], found[f"{what}, 1"], 15)
    yield Target("The worker's memory, MB", "under 250", f"{memory:.0f}", memory < 250)
    yield _at_most(f"The latest start of a slot while {result['hanging']} hang, seconds", late, 15)


def _memory(what: str, rows: int, tenth: Figures, whole: Figures) -> Target:
    peaks = f"{tenth['memory_mb']:.0f} and {whole['memory_mb']:.0f}"
    measure = f"{what}, at {rows // 10:,} and at {rows:,} rows, MB"
    return Target(measure, "under 250", peaks, whole["memory_mb"] < 250)


def archive_targets(results: Figures) -> Iterator[Target]:
    if flat := results.get("archive"):
        yield from _archive(flat)
    if wide := results.get("wide-archive"):
        yield from _archive_memory(wide, f"rows of {WIDE_MB} MB")
    for name, (work, baseline, most) in _UNDO.items():
        if result := results.get(undo.KEYS[name]):
            ours, rows = result["contenders"][undo.OURS], result["rows"]
            other = result["contenders"][undo.THEIRS]
            yield _time(f"{work} ÷ {baseline}, at {rows:,} rows", ours, other, most)
            yield _memory("Its memory", rows, {"memory_mb": result["memory_mb_at_a_tenth"]}, ours)


def policy_targets(results: Figures) -> Iterator[Target]:
    if result := results.get("expression"):
        measure = f"`expression` with its index ÷ a column, at {result['rows']:,} rows"
        yield _time(measure, result["contenders"][PGDRAIN], result["contenders"][COLUMN], 1.2)
    for case in results.get("keep_last", {}).get("cases", []):
        size = results["keep_last"]["rows"] // case["groups"]
        measure = (
            f"`keep_last = {case['newest']}` ÷ one DELETE, {case['groups']:,} groups of {size:,}"
        )
        yield _time(measure, case["contenders"][PGDRAIN], case["contenders"][SQL], 2)
    if result := results.get("scrub"):
        measure = f"`scrub` ÷ one UPDATE, at {result['rows']:,} rows"
        yield _time(measure, result["contenders"][PGDRAIN], result["contenders"][SQL], 1.2)
        again = result["written_again"]
        yield Target("Rows that a second `scrub` writes", "0", f"{again:,}", not again)
    if result := results.get("schemas"):
        found, many = result["contenders"], result["schemas"]
        yield _time(f"{many:,} ÷ {many // 10:,} schemas", found[MANY], found[FEW], 10)
        yield _at_most(f"The longest tick with {many:,} schemas, s", result["tick_seconds"], 5)


def time_ratio(ours: Figures, other: Figures) -> float:
    return _median_ratio("seconds", ours, other)


def _median_ratio(key: str, ours: Figures, other: Figures) -> float:
    """Of the rounds' ratios."""
    pairs = zip(ours[f"all_{key}"], other[f"all_{key}"], strict=True)
    return float(median(one / base for one, base in pairs))


def _at_most(measure: str, value: float, most: float, detail: str = "") -> Target:
    return Target(measure, f"{most:g}", f"{value:.2f}{detail}", value <= most)


def _ratio(measure: str, ours: float, other: float, most: float, unit: str) -> Target:
    return _at_most(measure, ours / other, most, f" ({ours:,.1f} / {other:,.1f} {unit})")


def _time(measure: str, ours: Figures, other: Figures, most: float, key: str = "seconds") -> Target:
    seconds = f" ({ours[key]:.2f} / {other[key]:.2f} s)"
    return _at_most(measure, _median_ratio(key, ours, other), most, seconds)


def _shape(name: str, result: Figures) -> Iterator[Target]:
    found, title = result["contenders"], SHAPES[name].title
    ours, plain = found[PGDRAIN], found[PLAIN]
    if SHAPES[name].expired < 0.5:
        added, baseline = 1000 * (ours["seconds"] - plain["seconds"]), result["import_ms"]
        yield _ratio(f"Added time ÷ importing psycopg: {title}", added, baseline, 2, "ms")
        return
    yield _time(f"Time ÷ plain DELETE: {title}", ours, plain, 0.85)
    yield _ratio(f"WAL ÷ plain DELETE: {title}", ours["wal_mb"], plain["wal_mb"], 1.1, "MB")
    if held := found.get(SNAPSHOT):
        yield _time(f"Beside an old snapshot ÷ without: {title}", held, ours, 1.3)


def _pace(result: Figures) -> Iterator[Target]:
    found = result["contenders"]
    normal, gentle = found[f"{PGDRAIN}, normal"], found[f"{PGDRAIN}, gentle"]
    yield _time("`normal` beside pgbench: time ÷ the loop's", normal, found[LOOP], 1)
    yield _p95("`normal` beside pgbench: p95 ÷ p95 beside the loop", normal, found[LOOP], 0.85)
    yield _time("`gentle` beside pgbench: time ÷ plain DELETE", gentle, found[PLAIN], 12)
    measure = "`gentle` beside pgbench: p95 ÷ p95 alone"
    yield _ratio(measure, gentle["p95_ms"], p95_alone(found), 1.6, "ms")


def _p95(measure: str, ours: Figures, other: Figures, most: float) -> Target:
    detail = f" ({ours['p95_ms']:.2f} / {other['p95_ms']:.2f} ms)"
    return _at_most(measure, _median_ratio("p95_ms", ours, other), most, detail)


def _buffers(result: Figures) -> Iterator[Target]:
    ours, loop = result["contenders"][PGDRAIN], result["contenders"][LOOP]
    yield _p95("Four times the buffers: readers' p95 ÷ p95 beside the loop", ours, loop, 1)


def _new_wal(result: Figures) -> Iterator[Target]:
    for name, found in result["shapes"].items():
        measure = f"Time ÷ plain DELETE, with new WAL files: {SHAPES[name].title}"
        yield _time(measure, found[PGDRAIN], found[PLAIN], 0.9)


def _paths(result: Figures) -> Iterator[Target]:
    found = result["contenders"]
    yield _time("With 5 ms to the database ÷ with none", found["5 ms"], found[PGDRAIN], 2)
    measure = "A run's length through the handlers ÷ under `pgdrain run`"
    yield _time(measure, found["handlers"], found[PGDRAIN], 1.3, "run_seconds")


def _tenfold(what: str, result: Figures) -> Iterator[Target]:
    (few, small), (many, large) = result["sizes"].items()
    yield _time(f"Time for {many} ÷ {few} {what}", large, small, 10)


def _pg_batch(result: Figures) -> Iterator[Target]:
    found = result["contenders"]
    theirs = next(each for name, each in found.items() if name.startswith("pg-batch"))
    measure = f"Time ÷ tuned pg-batch, at {result['rows']:,} rows"
    yield _time(measure, found[PGDRAIN], theirs, 0.17)


def _growth(result: Figures) -> Iterator[Target]:
    small, large = result["sizes"].values()
    for measure, key, unit in (
        ("pages read with nothing expired", "idle_pages_read", "pages"),
        ("planning time", "planning_ms", "ms"),
        ("memory", "memory_mb", "MB"),
    ):
        yield _ratio(f"Ten times the rows: {measure}", large[key], small[key], FLAT, unit)
    yield _at_most("Memory, MB", large["memory_mb"], 100)


def _rate(result: Figures) -> Iterator[Target]:
    for workers, run in result["workers"].items():
        share = run["rows_deleted"] / run["connected_seconds"] / result["limit"]
        measure = f"Rate ÷ its limit, `--workers {workers}`"
        yield Target(measure, "0.85 to 1.15", f"{share:.2f}", abs(share - 1) <= 0.15)


def _ticks(result: Figures) -> Iterator[Target]:
    idle, due, claimed = result["idle_ms"], result["due"], result["claimed"]
    yield _ratio("Idle tick, 10,000 ÷ 10 schedules", idle["10000"], idle["10"], FLAT, "ms")
    shown = f"{claimed:,} in {result['busy_ms'] / 1000:.1f} s"
    yield Target("Due schedules claimed by one tick", f"all {due:,}", shown, claimed == due)


def _orders(result: Figures) -> Iterator[Target]:
    found, many, few = result["contenders"], result["orders"], result["few_orders"]
    if SQL in found:
        measure = f"Time ÷ plain SQL ({result['sql']}), at {many:,} orders"
        yield _time(measure, found[PGDRAIN], found[SQL], 1.2)
    for django, beside, orders in ((DJANGO_LARGE, PGDRAIN, many), (DJANGO, SMALL, few)):
        if django in found:
            theirs, ours = found[django], found[beside]
            target = _time(f"Django's `delete()` ÷ pgdrain, at {orders:,} orders", theirs, ours, 5)
            yield target._replace(target="5 or more", met=time_ratio(theirs, ours) >= 5)
    if PGDRAIN in found and SMALL in found:
        large, small, sizes = found[PGDRAIN], found[SMALL], f"{many:,} ÷ {few:,} orders"
        yield _time(f"{sizes}: time", large, small, 10)
        yield _ratio(f"{sizes}: memory", large["memory_mb"], small["memory_mb"], FLAT, "MB")


def _unlink(result: Figures) -> Iterator[Target]:
    ours, fixed, plain = (result["contenders"][name] for name in (PGDRAIN, FIXED, SQL))
    rounds = zip(ours["all_seconds"], fixed["all_seconds"], plain["all_seconds"], strict=True)
    ratio = median((whole - idle) / base for whole, idle, base in rounds)
    measure = f"`unlink`, less the fixed cost ÷ plain SQL, at {ours['rows_deleted']:,.0f} rows"
    detail = f" (({ours['seconds']:.2f} - {fixed['seconds']:.2f}) / {plain['seconds']:.2f} s)"
    yield _at_most(measure, ratio, 2, detail)


def _exemptions(result: Figures) -> Iterator[Target]:
    found, measure = result["contenders"], f"With {result['values']:,} exempt values ÷ with none"
    yield _time(measure, found[EXEMPT], found[PGDRAIN], 1.2)


def _holds(result: Figures) -> Iterator[Target]:
    found, held = result["contenders"], f"{result['held']:,} held customers three keys above"
    yield _time(f"With {held} ÷ with none", found[EXEMPT], found[PGDRAIN], 2)


def _holds_of_others(result: Figures) -> Iterator[Target]:
    found, held = result["contenders"], f"a hold in {result['others']:,} other tenants' schemas"
    yield _time(f"With {held} ÷ without", found[EXEMPT], found[PGDRAIN], 1.1)


def _archive(result: Figures) -> Iterator[Target]:
    found, size = result["contenders"], f"at {result['rows']:,} rows"
    if "drain" in result["measures"]:
        ours, plain = found[DRAIN], found[COPY_OUT]
        yield _time(f"Drain ÷ `COPY` into `gzip -1`, {size}", ours, plain, 1.2)
        rounds = zip(ours["all_wal_mb"], plain["all_wal_mb"], strict=True)
        ratio = median(one / base for one, base in rounds)
        detail = f" ({ours['wal_mb']:,.1f} / {plain['wal_mb']:,.1f} MB)"
        yield _at_most(f"WAL ÷ plain DELETE, {size}", ratio, 1.3, detail)
    if "restore" in result["measures"]:
        yield _time(f"Restore ÷ `zcat` into `COPY`, {size}", found[RESTORE], found[COPY_IN], 1)
    if "memory" in result["measures"]:
        yield from _archive_memory(result["tenth"], "rows")
        yield from _archive_memory(result, "rows")


def _archive_memory(result: Figures, rows: str) -> Iterator[Target]:
    for work, name in (("drain", DRAIN), ("restore", RESTORE)):
        peak = result["contenders"][name]["memory_mb"]
        measure = f"Memory of the {work}, at {result['rows']:,} {rows}, MB"
        yield Target(measure, "under 250", f"{peak:.0f}", peak < 250)


_JUDGES: dict[str, Callable[[Figures], Iterator[Target]]] = {
    "pace": _pace,
    "paths": _paths,
    "buffers": _buffers,
    "new-wal": _new_wal,
    "partitions": partial(_tenfold, "partitions"),
    "blocked": partial(_tenfold, "blocked rows"),
    "pg-batch": _pg_batch,
    "growth": _growth,
    "rate": _rate,
    "ticks": _ticks,
}
