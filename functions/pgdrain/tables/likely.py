"""Finds the columns that look as if they refer to some tables, but have no foreign key."""

import re
from collections.abc import Iterable

from msgspec import Struct

from pgdrain.store import Transaction, query


class LikelyColumn(Struct):
    table: str
    column: str


def likely_columns(
    tx: Transaction, tables: dict[int, str], more: Iterable[str]
) -> list[LikelyColumn]:
    """`tables` has the name of each, and `more` has other names that such a column may have."""
    names = [name for table in tables.values() for name in names_for(table)]
    return unkeyed_columns(tx, list(tables), [*names, *more])


def names_for(table: str) -> list[str]:
    return [f"{stem}_id" for stem in singulars(table)]


def singulars(word: str) -> set[str]:
    return {word, word.removesuffix("s"), word.removesuffix("es"), re.sub("ies$", "y", word)}


@query
def unkeyed_columns(
    tx: Transaction, reached: list[int], names: list[str]
) -> list[LikelyColumn]: ...
