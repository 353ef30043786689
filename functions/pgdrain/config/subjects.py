"""`[subjects.NAME]`: a kind of person or customer whose data can be erased or exported."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

import msgspec
from msgspec import Meta

from pgdrain.config.entries import Child, Count, NewValue, Text, scrub_faults, table_of, too_many
from pgdrain.config.section import Section
from pgdrain.config.units import Duration


class TableScrub(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Rows that stay, but lose these columns."""

    table: Text
    columns: Annotated[tuple[Text | NewValue, ...], Meta(min_length=1)]
    on: Text | None = None
    parent: Text | None = None


class Subject(Section, frozen=True, kw_only=True):
    kind: ClassVar[str] = "subject"
    schemas: ClassVar[None] = None  # Unlike a policy's table, its own lies in one schema.

    table: Text
    enabled: bool = True
    children: tuple[Text | Child, ...] = ()
    unlink: tuple[Text, ...] = ()
    scrub: tuple[TableScrub, ...] = ()
    ignore: tuple[Text, ...] = ()
    allow_shared: tuple[Text, ...] = ()
    added_later: tuple[Text, ...] = ()
    created: Text | None = None
    grace: Duration = Duration("0 seconds")
    max_behind: Duration = Duration("1 day")
    ledger: str | None = None
    hold_above: Annotated[float, Meta(ge=0, le=1)] = 0.9
    pace: Literal["gentle", "normal", "fast"] = "normal"
    window: str | None = None
    timezone: str = "UTC"
    max_rows_per_second: Count | None = None
    deadline: Duration = Duration("7 days")

    @property
    def child_tables(self) -> list[str]:
        return list(map(table_of, self.children))

    @property
    def joined(self) -> list[Child]:
        """Every entry that has an `on`."""
        scrubs = [Child(one.table, one.on, one.parent) for one in self.scrub if one.on]
        return [one for one in self.children if isinstance(one, Child)] + scrubs

    def faults(self) -> Iterator[tuple[str, str]]:
        for key in ("children", "unlink", "scrub", "ignore", "allow_shared", "added_later"):
            yield from too_many(key, getattr(self, key))
        for one in self.scrub:
            yield from scrub_faults(one.columns)
            yield from too_many("scrub", one.columns)
        for key in ("max_behind", "deadline"):
            if not getattr(self, key).seconds:
                yield key, 'is zero, so every erasure would be late. Write one like "1 day".'
