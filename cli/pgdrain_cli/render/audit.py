"""What `verify` and `history` print."""

import csv
import unicodedata
from collections.abc import Iterator
from typing import Any, TextIO

from pgdrain.control.history import Entry
from pgdrain_cli.render.text import (
    COMMAND_SUFFIX,
    EXACT,
    advice,
    count,
    field,
    moment,
    printable,
    some,
    span,
    table,
)


def verified(result: dict[str, Any]) -> Iterator[str]:
    for place, one in enumerate(result["policies"]):
        yield from [""] if place else []
        if one["refusal"]:
            yield f"Policy {one['policy']}: not verified"
            yield from field("because", one["refusal"])
        else:
            yield from _verified(one)


def _verified(one: dict[str, Any]) -> Iterator[str]:
    verdict = "holds" if one["holds"] else "does not hold" if one["rows_overdue"] else "not proven"
    yield f"Policy {one['policy']}: {verdict}"
    yield from field("cutoff", moment(one["cutoff"], EXACT) + _source(one))
    oldest = f", the oldest from {moment(one['oldest'], EXACT)}" if one["oldest"] else ""
    yield from field("overdue", count(one["rows_overdue"], "row") + oldest)
    for line in some([f"{t['rows_overdue']:,} in {t['table']}" for t in one["tables"]]):
        yield from field("", line)
    yield from field("exempt", count(one["rows_exempt"], "row"))
    if failing := one["rows_failing"]:
        yield from field(
            "failing", f"{count(failing, 'row')}, for which `expression` gives an error"
        )
    for place, line in enumerate(some([f"{s['schema']}: {s['why']}" for s in one["unverified"]])):
        yield from field("" if place else "unproven", line)
    if one["rows_overdue"] or failing:
        said = "A run takes them, or says why they stay"
        command = f"pgdrain {'start' if COMMAND_SUFFIX.get() else 'run'} {one['policy']}"
        yield from advice({"advice": said, "command": command})


def _source(one: dict[str, Any]) -> str:
    if one["run_id"]:
        return f", that of run {one['run_id']}"
    allowed = one["max_behind_seconds"]
    return f", as it may be at most {span(allowed)} behind" if allowed else ""


def history(result: dict[str, Any]) -> Iterator[str]:
    if not result["runs"]:
        yield "There is no such run in the history."
        return
    heads = ["NAME", "RUN", "STARTED, UTC", "STATE", "ROWS", "BY", "APPROVED BY"]
    yield from table([heads, *map(_cells, result["runs"])])
    if result["has_more"]:
        yield "There are earlier runs. --since, --csv and --json list them."


def _cells(run: dict[str, Any]) -> list[str]:
    rows = run["rows_deleted"] + run["rows_scrubbed"] + run["rows_restored"]
    return [
        run["schedule"] or run["name"],
        str(run["run_id"]),
        moment(run["started_at"]),
        run["state"],
        "-" if run["kind"] == "job" else f"{rows:,}",
        _one_line(run["started_by"] or ("schedule" if run["schedule"] else "unknown")),
        _one_line(run["approved_by"] or ("unknown" if run["approved_at"] else "-")),
    ]


def _one_line(text: str) -> str:
    return " ".join(text.split())


def write_csv(runs: list[dict[str, Any]], file: TextIO) -> None:
    """Every cell is quoted, so that a spreadsheet that splits at semicolons finds no new one."""
    writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(Entry._fields)
    writer.writerows([_as_text(run[name]) for name in Entry._fields] for run in runs)


def _as_text(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe makes it text."""
    if not isinstance(value, str):
        return value
    text = printable(_one_line(value))
    return f"'{text}" if unicodedata.normalize("NFKC", text[:1]) in tuple("=+-@") else text
