"""Reads the names of tables and columns, by the lists in words.toml."""

import re
import tomllib
from enum import StrEnum, auto
from functools import cache
from pathlib import Path

from pgdrain.tables.likely import singulars

_MIGRATIONS = re.compile(
    "migration|alembic|flyway|databasechangelog|sequelizemeta|versioninfo"
    "|(schema|db|database)(version|history|change|revision|evolution)|schema$"
)
_APPLIED = re.compile("(applied|installed|migrated)(at|on)?$")
_VERSION = re.compile("version(id|num)?$|checksum$|revision$")


class Kind(StrEnum):
    """What a table's name says of its rows. words.toml explains each."""

    LOG = auto()
    WORK = auto()
    LIKELY_LOG = auto()
    SHORT_LIVED = auto()
    BUSINESS = auto()
    PART = auto()
    PEOPLE = auto()
    LASTING = auto()
    UNKNOWN = auto()


@cache
def listed(section: str, key: str) -> tuple[str, ...]:
    text = Path(__file__).with_suffix(".toml").read_text("utf-8")
    return tuple(tomllib.loads(text)[section][key].split())


def bare(name: str) -> str:
    return re.sub("[-_ ]", "", name).lower()


def split(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def kind_of(table: str) -> Kind:
    said = [word for word in split(table) if not _is("filler", word)]
    if "idempotency" in said or "cache" in said[:1]:  # The last word says what is kept for a while.
        return Kind.SHORT_LIVED
    if has_word("step", table, -1) and has_word("signing_in", table, 0, -1):
        return Kind.SHORT_LIVED
    kinds = (kind for kind in Kind if kind is not Kind.UNKNOWN and said and _is(kind, said[-1]))
    return next(kinds, Kind.UNKNOWN)


def has_word(key: str, table: str, start: int = 0, end: int | None = None) -> bool:
    """Among that slice of the words of its name."""
    return any(_is(key, word) for word in split(table)[start:end])


def is_migrations(table: str, columns: list[str]) -> bool:
    names = [bare(column) for column in columns]
    has_signature = any(map(_APPLIED.match, names)) and any(map(_VERSION.match, names))
    return has_signature or bool(_MIGRATIONS.search(bare(table)))


def _is(key: str, word: str) -> bool:
    return not singulars(word).isdisjoint(listed("tables", key))
