"""What the catalog says about the tables that a change reaches, and about its effects there.

With `updated`, a query is about updating the tables. Otherwise it is about deleting from them.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from pgdrain.store import Transaction, literal, query


class LargeObjects(NamedTuple):
    """A column that may refer to some."""

    label: str  # of its table
    column: str
    is_array: bool
    is_managed: bool  # A lo_manage trigger removes them with the row.
    is_declared: bool  # Its type is lo.


class Placed(NamedTuple):
    oid: int
    schema: str
    name: str


def like(patterns: Iterable[str]) -> list[str]:
    """The patterns of `schemas`, for LIKE."""
    return [re.sub(r"[\\%_]", r"\\\g<0>", one).replace("*", "%") for one in patterns]


def hypertables(tx: Transaction, oids: list[int]) -> list[tuple[str, bool]]:
    """The label of each that is, or has as a chunk, one of these, and whether it is compressed.

    One counts as compressed unless TimescaleDB's catalog says that it is not.
    """
    found = (
        "SELECT format('%I.%I', schema_name, table_name) AS label,"
        " to_jsonb(h) ->> 'compression_state' IS DISTINCT FROM '0' AS is_compressed"
        " FROM _timescaledb_catalog.hypertable h JOIN pg_namespace n ON n.nspname = schema_name"
        " JOIN pg_class c ON (c.relnamespace, c.relname) = (n.oid, table_name)"
        " WHERE c.oid = ANY ({0}::oid[])"
        " OR c.oid IN (SELECT inhparent FROM pg_inherits WHERE inhrelid = ANY ({0}::oid[]))"
    )
    return tx.all(tuple[str, bool], found.format(literal(oids)))


@query
def features(tx: Transaction) -> tuple[bool, bool]:
    """Whether the database has any publication, and whether it has TimescaleDB."""


@query
def large_object_columns(tx: Transaction, oids: list[int]) -> list[LargeObjects]:
    """Those that hold oids, or that a lo_manage trigger looks after."""


@query
def among_or_above(tx: Transaction, oids: list[int], names: list[str]) -> list[Placed]:
    """Of these tables and their ancestors, those with one of the names."""


@query
def extent(tx: Transaction, oids: list[int]) -> tuple[int, int]:
    """Their pages, and their rows by the statistics or by a guess."""


@query
def falling_through(
    tx: Transaction, schema: str, names: list[str], like: list[str]
) -> tuple[str, str, str] | None:
    """A name that `schema` finds elsewhere, what it finds, and a schema that has its own."""


@query
def triggers(tx: Transaction, oids: list[int], updated: bool = False) -> list[tuple[str, str]]:
    """The word "trigger" or "rule", and the name of each."""


@query
def can_move_rows(
    tx: Transaction, own: list[int], others: list[int], updated: bool
) -> list[int]: ...
@query
def violated(tx: Transaction, schema: str, table: str, name: str) -> int | None: ...
@query
def may_have_triggers(tx: Transaction, oid: int) -> bool: ...
