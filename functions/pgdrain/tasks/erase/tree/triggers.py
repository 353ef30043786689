"""What the sources of triggers tell of the copies that they make while an erasure works."""

import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from pgdrain.errors import Refused
from pgdrain.rows.family import mentioned
from pgdrain.store import Transaction
from pgdrain.tables import names, trigger_needs, updates
from pgdrain.tables.catalog import FoundColumn, FoundTable
from pgdrain.tasks.erase.tree import Step

_WHOLE_ROW = re.compile(r"(?i)\bold\b(?!\s*\.\s*[\w\"])(?!\s*\)\s*->>)")
_NOT_COPIES = re.compile(r"(?i)--.*|\breturn\b[^;]*|\b(els)?if\b[^;]*?\bthen\b")
_IMPERSONAL = re.compile(r"\w*int\w*|uuid|boolean|time.*|date|numeric")
_PLPGSQL = re.compile(r"(?i)\bbegin\b")
_QUERY = re.compile(r"(?i)\b(select|table|using|execute)\b")


class Reading(NamedTuple):
    trigger: str
    inserts_into: list[FoundTable]
    copies_values: bool  # that the erasure takes
    is_indirect: bool  # It may get at a row without naming OLD, or write where it does not say.

    @property
    def is_harmless(self) -> bool:
        return not (self.copies_values or self.is_indirect)


def of_step(tx: Transaction, step: Step) -> list[Reading]:
    """Those that could see something of the person."""
    if not (step.sets_off_triggers and step.is_personal):
        return []
    return list(read(tx, step.table.tree, step.columns, step.overwritten or None))


def read(
    tx: Transaction, oids: list[int], columns: dict[str, FoundColumn], overwritten: list[str] | None
) -> Iterator[Reading]:
    """For a delete from these tables or, with `overwritten`, for an update of those columns."""
    taken = [name for name, one in columns.items() if not _IMPERSONAL.fullmatch(one.bare)]
    for one in updates.triggers(tx, oids, updated=overwritten):
        source = _NOT_COPIES.sub("", one.source)
        old = " ".join(re.findall(rf"(?i)\bold\s*\.\s*{updates.NAME}", source))
        is_plain = _PLPGSQL.search(source) and not _QUERY.search(source)
        yield Reading(
            one.name,
            [] if one.may_spare_pgdrain else list(_tables(tx, source)),
            copies_values=bool(_WHOLE_ROW.search(source) or mentioned(overwritten or taken, old)),
            is_indirect=not is_plain or bool(trigger_needs.functions_called(tx, one.source)),
        )


def unnamed(found: Iterable[Reading], named: Container[int]) -> Iterator[tuple[str, FoundTable]]:
    """Each trigger that is sure to copy into a table which the subject does not name."""
    for one in found:
        for table in one.inserts_into:
            if one.copies_values and table.whole not in named:
                yield one.trigger, table


def _tables(tx: Transaction, source: str) -> Iterator[FoundTable]:
    for written in trigger_needs.inserted_into(source):
        with suppress(Refused):  # It may be a view, or a name that the function makes up.
            yield names.find_table(tx, written)
