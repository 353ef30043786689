"""Reads the names of tables and columns, by the lists in words.toml."""

import re
import tomllib
from enum import StrEnum, auto
from functools import cache
from pathlib import Path

_MIGRATIONS = re.compile(
    "migration|alembic|flyway|databasechangelog|sequelizemeta|versioninfo"
    "|(schema|db|database)(version|history|change|revision|evolution)"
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
    LASTING = auto()
    UNKNOWN = auto()


@cache
def listed(section: str, key: str) -> frozenset[str]:
    text = Path(__file__).with_suffix(".toml").read_text("utf-8")
    return frozenset(tomllib.loads(text)[section][key].split())


def bare(name: str) -> str:
    return re.sub("[-_ ]", "", name).lower()


def split(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def kind_of(table: str) -> Kind:
    said = [word for word in split(table) if not _is("filler", word)]
    if "idempotency" in said:  # Its last word is usually "keys", which last.
        return Kind.SHORT_LIVED
    kinds = (kind for kind in Kind if kind is not Kind.UNKNOWN and said and _is(kind, said[-1]))
    return next(kinds, Kind.UNKNOWN)


def has_word(key: str, table: str, *, at_end: bool = False) -> bool:
    return any(_is(key, word) for word in split(table)[-1 if at_end else 0 :])


def is_migrations(table: str, columns: list[str]) -> bool:
    names = [bare(column) for column in columns]
    has_signature = any(map(_APPLIED.match, names)) and any(map(_VERSION.match, names))
    return has_signature or bool(_MIGRATIONS.search(bare(table)))


def _is(key: str, word: str) -> bool:
    singulars = {word, word.removesuffix("s"), word.removesuffix("es"), re.sub("ies$", "y", word)}
    return not singulars.isdisjoint(listed("tables", key))
