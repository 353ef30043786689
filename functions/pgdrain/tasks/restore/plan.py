"""What a restore freezes when it is created: the manifests, and its ranges over their segments."""

from collections.abc import Container
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec

from pgdrain.archive.manifest import File, Manifest, Table
from pgdrain.config import Duration
from pgdrain.config.models import Count
from pgdrain.config.section import Section

# A run's counts: these two of the policy's table, and the rows restored under each child's name.
RESTORED, PRESENT = "restored", "present"
LEFT_OUT = ".left out "  # starts the count of a child's rows that were not restored


class Join(msgspec.Struct, frozen=True):
    """A child's `on`, with both tables as schema and name. It comes from the applied policy."""

    table: tuple[str, str]
    parent: tuple[str, str]
    on: str


class Restore(Section, frozen=True, kw_only=True):
    """What a restore's run keeps in place of a policy. It is not a section of the file."""

    policy: str
    sources: tuple[str, ...]  # runs' folders, the newest first
    into: str | None = None
    keys: tuple[tuple[str, ...], ...] = ()
    joins: tuple[Join, ...] = ()
    schema: str | None = None  # only the rows that the policy took in this schema
    pace: Literal["gentle", "normal", "fast"] = "normal"
    max_attempts: Count = 5
    deadline: Duration = Duration("7 days")


def found_key(place: int) -> str:
    return f"key {place}"


def missing_keys(restore: Restore, counts: Container[str]) -> list[tuple[str, ...]]:
    return [key for place, key in enumerate(restore.keys) if found_key(place) not in counts]


class Segment(NamedTuple):
    source: int  # its place among the restore's sources
    manifest: Manifest
    files: list[tuple[Table, File]]


class Plan(msgspec.Struct, frozen=True, dict=True):
    label: str
    manifests: tuple[Manifest, ...]
    exemptions: tuple[tuple[int, str], ...] = ()  # that it placed for its keys: each id and key

    @cached_property
    def segments(self) -> list[Segment]:
        return [
            Segment(source, manifest, files)
            for source, manifest in enumerate(self.manifests)
            for files in manifest.segments()
        ]

    @property
    def tables(self) -> list[Table]:
        return [table for manifest in self.manifests for table in manifest.tables]

    def bounds(self, by_key: bool) -> list[tuple[tuple[int, None], int]]:
        """Each is a first checkpoint and a place to stop before. Rows in an order share one."""
        count = len(self.segments)
        if by_key or any(table.in_order for table in self.tables):
            return [((0, None), count)] if count else []
        return [((place, None), place + 1) for place in range(count)]
