"""Guesses from a foreign key's names whether its rows are a part of the row that they refer to."""

import re
from collections.abc import Iterable

_ROLES = {
    *("last", "latest", "current", "first", "default", "active", "prev", "previous", "next"),
    *("by", "owner", "creator", "author", "editor", "assignee", "reviewer", "approver"),
    *("manager", "admin", "founder", "primary"),
}


def names_a_role(columns: Iterable[str], parent: str) -> bool:
    """As in owner_id, created_by and last_order_id. Such rows have a life of their own."""
    own = _words(parent)
    return any(
        word in _ROLES and not any(one.startswith(word) for one in own)
        for column in columns
        for word in _words(column)
    )


def names_the_parent(pairs: Iterable[tuple[str, str]], parent: str) -> bool:
    """As order_id does for orders. Each pair is a column and the one that it refers to."""
    stems = {re.sub("(ies|es|s|y|e)$", "", word) or word for word in _words(parent)}
    pairs = list(pairs)
    said = {word for column, _ in pairs for word in _words(column)}
    is_named = any(word.startswith(stem) for word in said for stem in stems)
    return is_named or all(column == referred for column, referred in pairs)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())
