"""Names and values as SQL. Whatever is not fixed text enters a statement through one of these."""

from collections.abc import Iterable
from functools import lru_cache

from psycopg import sql


@lru_cache(4096)
def quoted(*names: str) -> str:
    return sql.Identifier(*names).as_string()


def literal(value: object) -> str:
    return sql.quote(value)


def typed(value: object, type_name: str) -> str:
    """`type_name` comes from the catalog, already quoted."""
    return f"{literal(value)}::{type_name}"


def enclosed(text: str) -> str:
    """A user's SQL in parentheses. It may end with a comment."""
    return f"({text}\n)" if "--" in text else f"({text})"


def opaque(condition: str) -> str:
    """The same test, which Postgres can neither serve by an index nor estimate.

    To estimate a comparison with an early time, it looks for the first live entry of the column's
    index. In mid-drain, that means passing every deleted row's entry, for each statement.
    """
    return f"COALESCE({condition}, false)"


def listed(parts: Iterable[str]) -> str:
    return ", ".join(parts)
