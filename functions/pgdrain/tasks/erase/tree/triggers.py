"""The tables into which triggers insert while an erasure works, as far as their sources tell."""

import re
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import NamedTuple

from pgdrain.errors import Refused
from pgdrain.rows.family import mentioned
from pgdrain.store import Transaction
from pgdrain.tables import names, updates
from pgdrain.tables.catalog import FoundColumn, FoundTable

_INSERT = re.compile(r'(?i)\binsert\s+into\s+((?:(?:"[^"]+"|\w+)\.)?(?:"[^"]+"|\w+))')
_WHOLE_ROW = re.compile(r"(?i)\bold\b(?!\s*\.\s*[\w\"])(?!\s*\)\s*->>)")
_NOT_COPIES = re.compile(r"(?i)--.*|\breturn\b[^;]*|\b(els)?if\b[^;]*?\bthen\b")
_IMPERSONAL = re.compile(r"\w*int\w*|uuid|boolean|time.*|date|numeric")


class Insert(NamedTuple):
    trigger: str
    table: FoundTable
    copies_values: bool  # that the erasure takes


def inserts(
    tx: Transaction, oids: list[int], columns: dict[str, FoundColumn], overwritten: list[str] | None
) -> Iterator[Insert]:
    """For a delete from these tables or, with `overwritten`, for an update of those columns."""
    taken = [name for name, one in columns.items() if not _IMPERSONAL.fullmatch(one.bare)]
    for one in updates.row_triggers(tx, oids, updated=overwritten):
        source = _NOT_COPIES.sub("", one.source)
        read = " ".join(re.findall(rf"(?i)\bold\s*\.\s*{updates.NAME}", source))
        copies = bool(_WHOLE_ROW.search(source) or mentioned(overwritten or taken, read))
        for written in _INSERT.findall(source):
            with suppress(Refused):  # It may be a view, or a name that the function makes up.
                yield Insert(one.name, names.find_table(tx, written), copies)


def unnamed(found: list[Insert], named: Container[int]) -> list[Insert]:
    return [one for one in found if one.copies_values and one.table.whole not in named]
