"""What `history` prints."""

import csv
import unicodedata
from collections.abc import Iterator
from datetime import datetime
from typing import TextIO

from msgspec import Struct

from pgdrain.control.history import Entry
from pgdrain_cli.render.text import moment, printable, table


class History(Struct):
    runs: list[Entry]
    has_more: bool


def history(result: History) -> Iterator[str]:
    if not result.runs:
        yield "There is no such run in the history."
        return
    heads = ["NAME", "RUN", "STARTED, UTC", "STATE", "ROWS", "BY", "APPROVED BY"]
    yield from table([heads, *map(_cells, result.runs)])
    if result.has_more:
        yield "There are earlier runs. --since, --csv and --json list them."


def _cells(run: Entry) -> list[str]:
    rows = run.rows_deleted + run.rows_scrubbed + run.rows_restored + run.archived_rows_removed
    return [
        run.schedule or run.name,
        str(run.run_id),
        moment(run.started_at),
        run.state,
        f"{rows:,}" if run.table or run.cutoff else "-",
        _one_line(run.started_by or ("schedule" if run.schedule else "unknown")),
        _one_line(run.approved_by or ("unknown" if run.approved_at else "-")),
    ]


def _one_line(text: str) -> str:
    return " ".join(text.split())


def write_csv(runs: list[Entry], file: TextIO) -> None:
    """Every cell is quoted, so that a spreadsheet that splits at semicolons finds no new one."""
    writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(Entry.__struct_fields__)
    writer.writerows(
        [_as_text(getattr(run, name)) for name in Entry.__struct_fields__] for run in runs
    )


def _as_text(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe makes it text."""
    if not isinstance(value, str):
        return value.isoformat() if isinstance(value, datetime) else value
    text = printable(_one_line(value))
    return f"'{text}" if unicodedata.normalize("NFKC", text[:1]) in tuple("=+-@") else text
