"""What the catalog says about overwriting some columns of a table and of the tables under it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pgdrain.store import Json, Transaction, query

NAME = r'"?(\w+)"?'
_STAMP = re.compile(rf"(?i)(?:;|\b(?:begin|then|else))\s*new\.{NAME}\s*:?=")


class Column(NamedTuple):
    declared: str  # its type with any length, as SQL
    is_a_time: bool
    is_never_null: bool
    is_computed: bool
    may_update: bool
    partitions_by_it: str | None  # a table that does
    referred_to_by: str | None  # a table whose foreign key does


class Unique(NamedTuple):
    name: str
    columns: list[str]
    is_whole: bool  # It covers every row, and has no expression.
    nulls_clash: bool


class Trigger(NamedTuple):
    name: str
    is_before: bool
    source: str  # of its function
    arguments: list[str]  # if that is moddatetime, which stamps the column that it is given
    # The same of tsvector_update_trigger, which fills the first from the rest.
    searchable: list[str]


def stamps(tx: Transaction, oids: list[int], written: set[str]) -> Iterator[tuple[str, set[str]]]:
    """Each trigger that an update of these columns sets off, and what it sets in the same row."""
    for one in row_triggers(tx, oids, updated=sorted(written)):
        stamped = _STAMP.findall(re.sub("--.*", "", one.source))
        if one.is_before and (columns := spelt([*stamped, *one.arguments]) - written):
            yield one.name, columns


def derived(tx: Transaction, oids: list[int], written: set[str]) -> Iterator[str]:
    """The columns that triggers compute from these."""
    for one in row_triggers(tx, oids, updated=sorted(written)):
        yield from one.searchable[:1] if written.intersection(one.searchable[1:]) else ()
        source = re.sub("--.*", "", one.source) * one.is_before
        for name, value in re.findall(f"{_STAMP.pattern}(?=([^;]*))", source):
            if written & spelt(re.findall(rf"(?i)\bnew\.{NAME}", value)):
                yield from spelt([name])


def spelt(names: list[str]) -> set[str]:
    """What names in a function's source may stand for, with quotes or without."""
    return {*names, *map(str.lower, names)}


@query
def column(tx: Transaction, oids: list[int], name: str) -> Column:
    """The first of `oids` is the table at the top."""


@query
def unique_indexes(tx: Transaction, oids: list[int], columns: list[str]) -> list[Unique]:
    """Those that have any of these columns."""


@query
def checks(tx: Transaction, oid: int, columns: list[str]) -> list[tuple[str, str]]:
    """The name and condition of each that reads no other column."""


@query
def row_triggers(tx: Transaction, oids: list[int], updated: list[str] | None) -> list[Trigger]:
    """Those that an update of these columns sets off or, without any, a delete."""


@query
def overwritten(tx: Transaction, changes: Json) -> list[list[str]]:
    """The columns that each change writes, with the generated ones that follow them.

    A change has a table's `oid`, its `columns`, and the foreign `key` if ON DELETE SET makes it.
    """
