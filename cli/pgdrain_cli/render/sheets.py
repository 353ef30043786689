"""CSV that is safe to open in a spreadsheet."""

import csv
import unicodedata
from collections.abc import Iterable
from datetime import datetime
from typing import TextIO

from pgdrain_cli.render.text import one_line, printable


def write(heads: Iterable[str], rows: Iterable[Iterable[object]], file: TextIO) -> None:
    """Every cell is quoted, so that a spreadsheet that splits at semicolons finds no new one."""
    writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(heads)
    writer.writerows(map(_as_text, row) for row in rows)


def _as_text(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe makes it text."""
    if not isinstance(value, str):
        return value.isoformat() if isinstance(value, datetime) else value
    text = printable(one_line(value))
    return f"'{text}" if unicodedata.normalize("NFKC", text[:1]) in tuple("=+-@") else text
