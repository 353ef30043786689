"""The policies and subjects of a period, each with every change that it has had."""

from contextlib import suppress
from datetime import datetime
from itertools import groupby
from typing import Any

from msgspec import Struct

from pgdrain.config import Policy, Subject
from pgdrain.config.stored import Unreadable, read_stored
from pgdrain.control import versions
from pgdrain.operations import changes


class Version(Struct):
    at: datetime
    by: str | None
    role: str | None  # None if no `apply` of this release or a later one has recorded it
    config: dict[str, Any] | None  # None if it was removed
    changed: dict[str, tuple[Any, Any]]  # each key, with its old value and its new one

    def read(self, kind: type[changes.S]) -> changes.S | None:
        """None if it was removed, or is damaged."""
        with suppress(Unreadable):
            return read_stored(kind, self.config, "record") if self.config else None
        return None


class Rule(Struct):
    name: str
    versions: list[Version]  # the oldest first


def in_force_since(rows: list[versions.Version], since: datetime) -> tuple[list[Rule], list[Rule]]:
    """The policies and the subjects, except those that had been removed by then."""
    policies, subjects = list[Rule](), list[Rule]()
    for (kind, name), group in groupby(rows, lambda row: (row.kind, row.name)):
        own = list(group)
        if own[-1].spec or own[-1].applied_at >= since:
            into, section = (subjects, Subject) if kind == Subject.kind else (policies, Policy)
            into.append(Rule(name, _versions(own, section)))
    return policies, subjects


def _versions(rows: list[versions.Version], kind: type[Policy | Subject]) -> list[Version]:
    found = [Version(row.applied_at, row.applied_by, row.role, row.spec, {}) for row in rows]
    for before, after, was, now in zip(found, found[1:], rows, rows[1:], strict=False):
        if (old := before.read(kind)) and (new := after.read(kind)):
            keys = changes.compared(old, new, was.search_path, now.search_path)
            after.changed = {key: (one.applied, one.file) for key, one in keys.items()}
    return found
