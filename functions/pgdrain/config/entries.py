"""The entries of `children` and `scrub`, which policies and subjects share."""

import math
from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec
from msgspec import Meta

MAX_RELATED = 100  # entries in each list of tables or columns

Text = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=1, le=1_000_000_000)]


class Child(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """An entry of `children` that is joined by a condition instead of a foreign key."""

    table: Text
    on: Text
    parent: Text | None = None


class NewValue(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """An entry of `scrub` whose column gets a constant or a computed value, instead of NULL."""

    column: Text
    value: str | bool | int | float | None = None
    expression: Text | None = None


def table_of(entry: str | Child) -> str:
    return entry if isinstance(entry, str) else entry.table


def scrub_faults(entries: Iterable[str | NewValue]) -> Iterator[tuple[str, str]]:
    for one in (one for one in entries if isinstance(one, NewValue)):
        if (one.value is None) == (one.expression is None):
            yield "scrub", f"the entry for {one.column} needs `value` or `expression`. Give one."
        if isinstance(one.value, float) and not math.isfinite(one.value):
            yield "scrub", 'holds inf or nan. Put it in quotes, as in value = "NaN".'


def too_many(key: str, entries: object, most: int = MAX_RELATED) -> Iterator[tuple[str, str]]:
    if isinstance(entries, tuple) and len(entries) > most:
        yield key, f"has {len(entries):,} entries, and the limit is {most}."
