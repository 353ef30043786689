"""A run's receipt."""

from collections.abc import Iterator, Mapping

from pgdrain.control.ranges import InError
from pgdrain.control.runs import FailedJob
from pgdrain.engine.advice import step
from pgdrain.engine.receipts import Receipt, Reclaim, Restored, Summary
from pgdrain.errors import Code, count, first_few
from pgdrain.operations.control import AllPaused, Changed, InFlight
from pgdrain_cli.render.text import (
    EXACT,
    advice,
    field,
    fields,
    moment,
    notices,
    size,
    some,
    span,
    wrapped,
)

_MOST_CHILDREN, _MOST_TO_SHRINK = 100, 5
_WHY_LEFT_OUT = {
    "there": "already there",
    "replaced": "replaced by a live row with the same key and other values",
    "back_before": "restored before, and perhaps changed or deleted since",
    "set_again": "no longer as the run left it",
    "under_blocked": "in a blocked row's family",
}
TOO_SLOW = "At this pace, it will miss its deadline."
UNATTENDED = "for a worker, and none is ticking. Use `pgdrain {}` or `pgdrain worker`."


def receipt(run: Receipt) -> Iterator[str]:
    yield f"Run {run.run_id} of {run.policy}: {run.state}"
    yield from field("reason", run.reason, run.reason_sql)
    for label, text in _facts(run):
        yield from field(label, text)
    for label, lines in _lists(run).items():
        yield from fields(label, lines)
    yield from notices("warning", run.notices)
    if disk := run.disk:
        yield from field("disk", f"About {size(disk.reusable_bytes)} to reuse. {disk.note}")
        for holder in some(disk.vacuum_held_by):
            yield from field("", f"Vacuum is held back by {holder}.")
        yield from _reclaim(disk.reclaim)
    if run.next_step:
        yield from advice(run.next_step)


def _reclaim(tables: list[Reclaim]) -> Iterator[str]:
    if not tables:
        return
    shown, others = tables[:_MOST_TO_SHRINK], tables[_MOST_TO_SHRINK:]
    more = f" --json lists {count(len(others), 'more table')}." if others else ""
    freed = size(sum(one.bytes for one in shown))
    yield from field(
        "shrink",
        f"New rows will fill that space.{more} To give about {freed} back to the disk now, run "
        "this as the owner. It locks all readers and writers out of a table while it copies it:",
    )
    for one in shown:
        yield from field("", "", one.sql)
    if commands := [one.command for one in shown if one.command]:
        yield from field("", "Or, with the extension pg_repack and only brief locks:")
        for command in commands:
            yield from field("", "", command)


def cancelled(run: Changed) -> Iterator[str]:
    yield from receipt(run)
    if dismissed := run.dismissed:
        yield f"Dismissed {count(dismissed, 'run')}" + (
            ", earlier ones included." if dismissed > 1 else "."
        )


def failed_jobs(jobs: list[FailedJob]) -> Iterator[str]:
    for job in jobs:
        is_over = job.state in ("stalled", "failed")
        what_next = f"See `pgdrain status {job.id}`." if is_over else "It will be tried again."
        error = job.error.rstrip(".")
        yield from wrapped(f"Run {job.id} of {job.lane} failed: {error}. {what_next}", "", "  ")


def waiting_for(jobs: list[InFlight]) -> Iterator[str]:
    for job in jobs:
        yield from wrapped(
            f"Waiting for run {job.run_id} of {job.name}, a job that has begun: "
            f"at most {span(job.seconds)}."
        )


def pace(run: Summary) -> str:
    if tables := run.planning:
        return f"planning, {tables.done:,} of {count(tables.total, 'table')}"
    parts = [f"{run.progress:.0%}", count(run.rows, "row")]
    if run.seconds_left is not None:
        parts += [f"{run.rows_per_second or 0:,} rows/s", f"about {span(run.seconds_left)} left"]
    return ", ".join(parts)


def all_paused(result: AllPaused) -> Iterator[str]:
    if result.paused:
        yield "Everything is paused, and no transaction is in flight."
        yield from advice(step(Code.RUN_PAUSED, "To go on", "resume", "--all"))
    else:
        yield "Resumed. Runs that were paused one by one stay paused."


def delays(run: Summary) -> Iterator[tuple[str, str]]:
    if run.waiting_on:
        yield "waiting", f"because {run.waiting_on}"
    if run.slowed_by:
        yield "slowed", f"because {run.slowed_by}"
    if run.will_miss_deadline:
        yield "late", TOO_SLOW
    if run.unattended:
        command = f"restore {run.run_id}" if run.restore else f"run {run.policy}"
        yield "waiting", UNATTENDED.format(command)


def _schemas(run: Receipt) -> list[str]:
    if not run.schemas_covered:
        return []
    lines = []
    for one in run.schemas or []:
        said = [count(one.rows_deleted + one.rows_scrubbed, "row")]
        said += [f"{one.rows_blocked:,} blocked"] if one.rows_blocked else []
        if stuck := one.ranges_quarantined:
            said.append(f"{count(stuck, 'range')} quarantined")
        said += [f"refused. {one.refusal}"] if one.refusal else []
        lines.append(f"{one.schema}: {', '.join(said)}")
    quiet = run.schemas_covered - len(lines)
    had = "had nothing to do" if run.finished_at else "with no row so far"
    return [*lines, f"{quiet:,}{' more' * bool(lines)} {had}"] if quiet else lines


def _facts(run: Receipt) -> Iterator[tuple[str, str]]:
    yield from delays(run)
    if run.cleared:
        yield "cleared", "It was dismissed or made good, and needs nobody now."
    if not run.verb or run.state == "skipped":
        last = f" to {moment(run.last_slot, EXACT)}" if run.last_slot else ""
        yield "slot", moment(run.slot, EXACT) + (last if run.last_slot != run.slot else "")
        if run.state == "complete":
            yield "took", span(run.seconds)
        return
    ranges = run.ranges
    yield "table", run.table or ("not planned" if run.action else "")
    yield from [("cutoff", moment(run.cutoff, EXACT))] if run.cutoff else _asked(run)
    if run.finished_at:
        yield run.verb, f"{count(run.rows, 'row')} in {span(run.seconds)}"
    else:
        yield "progress" if run.planning else run.verb, pace(run)
    children = [f"{count(n, 'row')} of {table}" for table, n in run.children.items()]
    for place, line in enumerate(some(children, _MOST_CHILDREN)):
        yield "" if place else "children", line
    if run.restore:
        yield from _left_out(run, run.restore)
    if expired := run.expiry:
        held = (
            f". {expired.archives_held:,} stayed for exempt rows" if expired.archives_held else ""
        )
        runs = first_few([f"run {n}" for n in expired.runs_removed], 10) or "no run"
        yield "archives", f"those of {runs}, with {size(expired.bytes_removed)}{held}"
    if run.moved_to:
        yield "moved to", f"the schema {run.moved_to}"
    if run.rows_unlinked:
        yield "unlinked", count(run.rows_unlinked, "row")
    if (archive := run.archive) and archive.location:
        pending = archive.pending_bytes
        spooled = f", and {size(pending)} still in the spool" if pending else ""
        yield "archive", archive.location
        yield "", f"{count(archive.files, 'file')} with {size(archive.bytes)}{spooled}"
        if archive.removed_at:
            yield "", f"It has expired, and was removed at {moment(archive.removed_at)} UTC."
        if archive.error and not run.waiting_on:
            yield "", archive.error
    if whole := run.partitions:
        rows = count(sum(row.estimated_rows for row in whole), "row")
        yield "removed", f"{count(len(whole), 'whole partition')} as well, with about {rows}"
    quarantined = f", {ranges.quarantined:,} quarantined" if ranges.quarantined else ""
    yield "ranges", f"{ranges.done:,} of {ranges.total:,} done{quarantined}"
    if run.rows_blocked:
        yield "blocked", count(run.rows_blocked, "archive" if run.expiry else "row")


def _left_out(run: Receipt, asked: Restored) -> Iterator[tuple[str, str]]:
    def each(noun: str, counts: Mapping[str | None, int] | Mapping[str, int]) -> list[str]:
        return [f"{count(n, noun)} of {table}" for table, n in counts.items() if n]

    if links := each("link", asked.links):
        yield "linked", ", ".join(links)
    said = each("row", {run.table: run.rows_present}) + each("row", asked.children_left_out)
    if said := said + each("link", asked.links_left_out):
        yield "left out", ", ".join(said)
        yield from (("", f"{n:,} {_WHY_LEFT_OUT[why]}") for why, n in asked.why_left_out.items())


def _asked(run: Receipt) -> Iterator[tuple[str, str]]:
    if not (asked := run.restore):
        return
    first, *more = asked.sources
    yield "from", first + (f" and {count(len(more), 'earlier run')}" if more else "")
    if asked.into:
        yield "into", f"the schema {asked.into}"
    if asked.keys_not_found and run.state == "complete":
        yield "not found", "; ".join(some([",".join(key) for key in asked.keys_not_found]))


def _place(error: InError) -> str:
    """Which rows a range covers, and how far it came."""
    walk, lo, hi, at = error.walk, error.lo, error.hi, error.checkpoint
    if walk == "retry":
        return f" It tries the blocked rows of {error.table} again."
    if not all(isinstance(position, list | None) for position in (lo, hi, at)):
        return ""  # They are damaged.
    if walk == "pages" and lo and all(isinstance(n, int) for n in [*lo, *(hi or [])]):
        pages = f"{lo[0]:,} to {max(hi[0] - 1, lo[0]):,}" if hi else f"{lo[0]:,} to the end"
        done = f", and stopped at the ctid ({','.join(map(str, at))})" if at and at != lo else ""
        return f" It covers pages {pages} of {error.table}{done}."
    if walk not in ("key", "expiry"):
        return ""
    ends = [
        f"{word} {', '.join(map(str, key))}" for word, key in (("above", lo), ("up to", hi)) if key
    ]
    rows = f" with {', '.join(error.columns)} {' and '.join(ends)}" if ends else ""
    done = f", and is done up to {', '.join(map(str, at))}" if at and at != lo else ""
    return f" It covers the rows of {error.table}{rows}{done}."


def _lists(run: Receipt) -> dict[str, list[str]]:
    def named(table: str | None) -> str:
        return "" if table == run.table else f"{table}: "

    blocked, last = [], None
    for row in run.blocked:
        why = "The same." if run.restore and row.reason == last else row.reason
        blocked.append(f"{named(row.table)}{', '.join(map('='.join, row.key.items()))}: {why}")
        last = row.reason
    errors = [
        f"Range {row.range_id}, {row.state} after {count(row.attempts, 'attempt')} "
        f"({row.error_class}): {row.error}" + (_place(row) if run.action else "")
        for row in run.errors
    ]
    walks = [f"{named(t.table)}{t.walk}, because {t.why}" for t in run.tables]
    return {
        "": some(blocked, total=run.rows_blocked),
        "errors": some(errors),
        "schemas": _schemas(run),
        "walk": [] if run.schemas_covered else some(walks, 3),
        "whole": some([f"{row.table} was {row.outcome}" for row in run.partitions]),
        "exempt": some(
            [f"{name} has a row that must be kept, and stays" for name in run.partitions_exempt]
        ),
    }
