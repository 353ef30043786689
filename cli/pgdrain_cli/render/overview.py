"""Everything at a glance."""

from collections.abc import Iterator

from pgdrain.engine.receipts import Summary
from pgdrain.errors import count
from pgdrain.operations.status import Entry, Overview
from pgdrain_cli.render.receipts import delays, pace
from pgdrain_cli.render.text import advice, field, moment, size, span, table, wrapped

_SHORT = "%b %d %H:%M"
_MOST_RUNS = 10


def overview(status: Overview) -> Iterator[str]:
    """The most urgent first, because --watch shows only what fits the screen."""
    yield from _heading(status)
    yield from ["", "NEEDS A PERSON" if status.needs_a_person else "Nothing needs a person."]
    yield from _troubles(status)
    if active := list(_in_progress(status)):
        yield from ["", "IN PROGRESS", *active]
    if policies := status.policies:
        rows = [[*_cells(entry), _behind(entry)] for entry in policies]
        yield from ["", *table([["POLICY", "LAST RUN", "AT", "NEXT RUN", "BEHIND"], *rows])]
    if jobs := status.jobs:
        yield from ["", *table([["JOB", "LAST RUN", "AT", "NEXT RUN"], *map(_cells, jobs)])]
    if subjects := [[name, f"{n:,}"] for name, n in status.subjects.items()]:
        yield from ["", *table([["SUBJECT", "OPEN REQUESTS"], *subjects])]
    if not (policies or jobs or subjects):
        yield from ["", "No policy or job is applied."]


def what_stands_out(status: Overview) -> Iterator[str]:
    """For one of several databases. It is empty if all is quiet there."""
    yield from _troubles(status)
    if status.database.trouble:
        yield from wrapped(f"Drains wait because {status.database.trouble}.")
    yield from _in_progress(status)


def of_a_fleet(each: dict[str, Overview | None]) -> Iterator[str]:
    rows = [["DATABASE", "LAST TICK", "UNFINISHED RUNS", "OPEN ERASURES", "NEEDS A PERSON"]]
    for name, one in each.items():
        if not one:
            rows.append([name, "unknown", "-", "-", "1"])
            continue
        age = max((one.now - (one.last_tick or one.now)).total_seconds(), 0)
        counts = len(one.runs), sum(one.subjects.values()), len(one.needs_a_person)
        rows.append([name, f"{span(age)} ago" if one.last_tick else "never", *map(str, counts)])
    yield from table(rows)


def _troubles(status: Overview) -> Iterator[str]:
    for trouble in status.needs_a_person:
        yield from wrapped(f"{trouble.subject}: {trouble.problem}", "", "  ")
        yield from advice(trouble.next_step)


def _in_progress(status: Overview) -> Iterator[str]:
    active = [run for run in status.runs if run.state in ("running", "draining")]
    for run in active[:_MOST_RUNS]:
        yield from _progress(run)
    if active[_MOST_RUNS:]:
        yield "and more, which --json lists"


def _heading(status: Overview) -> Iterator[str]:
    tick, database = "no tick yet", status.database
    if status.last_tick:
        age = status.now - status.last_tick
        tick = f"last tick {span(max(age.total_seconds(), 0))} ago"
    lag = database.replica_lag_seconds
    replicas = "unknown" if lag is None else span(lag)
    slots, backlog = (
        "unknown" if wal is None else size(wal)
        for wal in (database.slot_wal_bytes, database.archiver_backlog_bytes)
    )
    waiting = f", WAL to archive {backlog}" if database.archiver_backlog_bytes != 0 else ""
    yield f"{moment(status.now)} UTC, {tick}"
    yield f"Replica lag {replicas}, WAL held by slots {slots}{waiting}"
    for signal, why in database.unknown.items():
        yield from wrapped(f"Unknown: {signal}. {why}", "", "  ")
    if gone := database.gone_replicas:
        yield from wrapped(f"Not counted, for they have stopped reporting: {', '.join(gone)}")
    if database.trouble:
        yield from wrapped(f"Drains wait because {database.trouble}.")


def _cells(entry: Entry) -> list[str]:
    run = entry.last_run
    upcoming = moment(entry.next_run_at, _SHORT) if entry.schedule else "on request"
    return [
        entry.name,
        f"{run.run_id} {run.state}" if run else "never",
        moment(run.started_at if run else None, _SHORT),
        upcoming if entry.enabled else "disabled",
    ]


def _behind(entry: Entry) -> str:
    lag = entry.retention_lag_seconds
    if entry.is_behind and lag is not None:
        return f"{span(lag)}, too far"
    return span(lag) if entry.drained_to and lag is not None else "-"


def _progress(run: Summary) -> Iterator[str]:
    ranges = run.ranges
    if run.planning:
        how = pace(run)
    elif run.verb:
        how = f"{pace(run)} ({ranges.done:,} of {count(ranges.total, 'range')})"
    else:
        idle = "waiting to retry" if run.last_error else "not started"
        how = f"slot {moment(run.slot)}, {'started' if ranges.leased else idle}"
    yield from wrapped(f"{run.subject}: {how}", "", "  ")
    for label, text in delays(run):
        yield from field(label, text)
    yield from field("error", run.last_error)
