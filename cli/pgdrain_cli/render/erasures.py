"""Requests to erase, what they would take, and exports."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TextIO

from pgdrain.errors import count
from pgdrain.operations.erasures import Asked, BadKey, Replayed, Shown
from pgdrain.operations.exports import Index, Preview
from pgdrain.tasks.erase.requests.ledger import Verdict
from pgdrain_cli.render import sheets
from pgdrain_cli.render.text import EXACT, advice, field, fields, moment, some, table, wrapped

_Tables = Mapping[str, Mapping[str, int]]
_MOST_IN_FULL = 10
_STATES = {"not_found": "not found", "exempt": "waits for a hold", "held": "waits for approval"}
_DONE = ("erased", "cancelled")
_VERDICTS = {
    Verdict.BACK: "is back",
    Verdict.ANOTHER: "is another person now",
    Verdict.UNSURE: "may be back",
    Verdict.CANCELLED: "has an open request again",
}


def request(one: Shown) -> Iterator[str]:
    yield f"Request {one.id} for {one.subject} {one.key}: {_STATES.get(one.state, one.state)}"
    yield from field("reason", one.reason)
    if one.state == "waiting" and not one.reason:
        yield from field("due", f"{moment(one.due_at, EXACT)}. Until then it can be cancelled.")
    if one.state == "erasing":
        yield from field("run", f"{one.run_id} has it. A worker goes on with that.")
    yield from _counts([one.tables])
    if one.state == "erased":
        yield from field("proof", "Counted again, and no row that the subject reaches is left.")
    if one.next_step:
        yield from advice(one.next_step)


def asked(result: Asked) -> Iterator[str]:
    requests = result.requests
    if requests[_MOST_IN_FULL:]:
        states = Counter(_STATES.get(one.state, one.state) for one in requests)
        yield f"{len(requests):,} requests: " + ", ".join(f"{n:,} {s}" for s, n in states.items())
        yield from _counts(one.tables for one in requests)
        requests = [one for one in requests if one.reason][:_MOST_IN_FULL]
    for one in requests:
        yield from request(one)
    yield from _refused(result.refused)


def preview(result: Preview) -> Iterator[str]:
    people, when = result.people, f" after {result.grace}" if result.grace else ""
    if people[_MOST_IN_FULL:]:
        yield f"Erasing {len(people):,} keys of {result.subject}{when} would take:"
        yield from _counts(one.tables for one in people)
        people = [one for one in people if one.obstacle or not one.tables][:_MOST_IN_FULL]
    for one in people:
        outcome = "would take:" if one.tables else "would take nothing. No row has this key."
        yield f"Erasing {result.subject} {one.key}{when} {outcome}"
        yield from _counts([one.tables])
        yield from field("but", one.obstacle)
    yield from fields("problem", some(result.problems))
    yield from _refused(result.refused)


def listing(requests: list[Shown]) -> Iterator[str]:
    if not requests:
        yield "There is no request to erase anyone."
    for one in requests:
        first, *rest = request(one)
        yield first
        ended = f", and ended {moment(one.ended_at)}" if one.ended_at else ""
        yield from field("asked", f"{moment(one.requested_at)} by {one.requested_by}{ended}")
        yield from rest


def write_csv(requests: list[Shown], file: TextIO) -> None:
    names = ["id", "subject", "key", "state", "requested_at", "requested_by", "approved_by"]
    names += ["due_at", "begun_at", "ended_at", "reason", "run_id", "is_open", "is_overdue"]
    rows = ([*(getattr(one, name) for name in names), _in_one_cell(one.tables)] for one in requests)
    sheets.write([*names, "tables"], rows, file)


def replayed(result: Replayed) -> Iterator[str]:
    verdicts = Counter(one.verdict for one in result.people)
    back = verdicts[Verdict.BACK]
    yield f"The ledger has {count(result.entries, 'erasure')}, and {back:,} to repeat."
    said = [
        f"{p.subject} {p.key}, {_DONE[p.verdict is Verdict.CANCELLED]} {moment(p.recorded_at)}, "
        + _VERDICTS[p.verdict]
        for p in result.people
    ]
    yield from (f"  {line}" for line in some(said, 30))
    if verdicts[Verdict.UNSURE]:
        yield from wrapped(
            "Where it says may, pgdrain cannot tell that it is the same person. The row is newer "
            "than the backup and has no time of creation, or another database wrote that line. "
            "If it is the same person, erase them with `pgdrain erase`."
        )
    if (back or verdicts[Verdict.CANCELLED]) and not result.requests:
        yield "To repeat those erasures and cancellations, add --approve."
    yield from asked(result)
    yield from fields("problem", result.problems)


def exported(index: Index, out: Path) -> Iterator[str]:
    yield f"Wrote {out}{', which is not complete' if index.problems else ''}."
    rows = [[one.table, f"{one.live_rows:,}", f"{one.archived_rows:,}"] for one in index.tables]
    yield from table([["TABLE", "LIVE", "ARCHIVED"], *rows])
    yield from fields("problem", some(index.problems))


def _counts(each: Iterable[_Tables]) -> Iterator[str]:
    total = Counter[tuple[str, str]]()
    for tables in each:
        total.update({(name, fate): n for name, own in tables.items() for fate, n in own.items()})
    for fate in ("deleted", "scrubbed", "unlinked"):
        noun = "link" if fate == "unlinked" else "row"
        lines = [
            f"{count(rows, noun)} of {name}{' in archives' * (what != fate)}"
            for (name, what), rows in sorted(total.items())
            if what.startswith(fate)
        ]
        yield from fields(fate, some(lines, 100))


def _in_one_cell(tables: _Tables) -> str:
    return "; ".join(
        f"{name} {fate} {n}" for name, own in tables.items() for fate, n in own.items()
    )


def _refused(keys: list[BadKey]) -> Iterator[str]:
    for line in some([f"Refused {one.key[:80]}: {one.reason}" for one in keys]):
        yield from wrapped(line, rest="  ")
