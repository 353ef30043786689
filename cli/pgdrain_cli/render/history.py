"""What `history` prints."""

from collections.abc import Iterator
from datetime import datetime
from typing import TextIO

from msgspec import Struct
from msgspec.structs import astuple

from pgdrain.control.history import Entry
from pgdrain_cli.render import sheets
from pgdrain_cli.render.text import moment, one_line, table, wrapped


class History(Struct):
    runs: list[Entry]
    has_more: bool
    gone_to: datetime | None


def history(result: History) -> Iterator[str]:
    heads = ["NAME", "RUN", "STARTED, UTC", "STATE", "KEEP", "ROWS", "BY", "APPROVER"]
    if result.runs:
        yield from table([heads, *map(_cells, result.runs)])
    else:
        yield "There is no such run in the history."
    if result.has_more:
        yield "There are earlier runs. --since, --csv and --json list them."
    else:
        yield from gone(result.gone_to)


def gone(until: datetime | None) -> Iterator[str]:
    if until:
        yield from wrapped(
            f"The records of runs that ended by {moment(until)} UTC are gone. `history` in "
            "[database] says how long they are kept."
        )


def _cells(run: Entry) -> list[str]:
    rows = run.rows_deleted + run.rows_scrubbed + run.rows_restored + run.archived_rows_removed
    return [
        run.schedule or run.name,
        str(run.run_id),
        moment(run.started_at),
        run.state,
        run.keep or "-",
        f"{rows:,}" if rows or run.cutoff else "-",
        one_line(run.started_by or ("schedule" if run.schedule else "unknown")),
        one_line(run.approved_by or ("unknown" if run.approved_at else "-")),
    ]


def write_csv(runs: list[Entry], file: TextIO) -> None:
    sheets.write(Entry.__struct_fields__, map(astuple, runs), file)
