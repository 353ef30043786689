"""What a restore freezes when it is created: what was asked for, and the segments to load."""

from collections.abc import Container, Iterator, Sequence
from itertools import groupby
from typing import Literal

import msgspec
from msgspec.structs import replace

from pgdrain.archive.fit import Choices
from pgdrain.archive.manifest import File, Manifest
from pgdrain.config import Duration
from pgdrain.config.entries import Count
from pgdrain.config.section import Section
from pgdrain.rows.shapes import Shape

# A run's counts: these two of the policy's table, and the rows restored under each child's name.
RESTORED, PRESENT = "restored", "present"
# Each of these starts a count of another table.
LEFT_OUT, LINKED, NOT_LINKED = ".left out ", ".linked ", ".not linked "
WHY_LEFT_OUT = ".why "  # starts each of these
THERE, REPLACED, BACK_BEFORE = "there", "replaced", "back_before"
SET_AGAIN, UNDER_BLOCKED = "set_again", "under_blocked"
Key = tuple[str, ...]


class Restore(Section, frozen=True, kw_only=True):
    """What a restore's run keeps in place of a policy. It is not a section of the file."""

    policy: str
    sources: tuple[str, ...]  # runs' folders, the newest first
    into: str | None = None
    keys: tuple[Key, ...] = ()
    schema: str | None = None  # only the rows that the policy took in this schema
    choices: Choices = Choices()
    renamed: tuple[str, ...] = ()  # those of its maps that are of tables
    # A family that was split may have parts in earlier runs. So this many sources are searched for
    # the parts of `keys` or, in a whole restore of the first source, for those of `split`.
    with_parts: int = 0
    split: tuple[Key, ...] = ()
    pace: Literal["gentle", "normal", "fast"] = "normal"
    max_attempts: Count = 5
    max_blocked_rows: Count = 100_000
    deadline: Duration = Duration("7 days")


class Target(msgspec.Struct, frozen=True):
    label: str
    exemptions: tuple[tuple[int, str], ...] = ()  # that it placed for its keys: each id and key


class Join(msgspec.Struct, frozen=True):
    """A child's `on`, with both tables as schema and name. It comes from an applied policy."""

    table: tuple[str, str]
    parent: tuple[str, str]
    on: str


class Entry(msgspec.Struct, frozen=True):
    shape: Shape
    file: File
    into: str | None = None  # the name of its table in the schema of --into
    was: str | None = None  # its table in the archive, if `shape` has a new name


class Segment(msgspec.Struct, frozen=True):
    """Files that hold the same batches, of one tenant."""

    source: int  # its place among the restore's sources
    archive: str
    may_be_split: bool
    entries: tuple[Entry, ...]
    joins: tuple[Join, ...] = ()
    tenant: str | None = None  # the schema that comes first in the search path


def segments_of(manifests: Sequence[Manifest], is_one_range: bool) -> list[Segment]:
    """In the order of loading. Each tenant's stand together, unless the sources must."""
    found = []
    for source, manifest in enumerate(manifests):
        for files in manifest.segments():
            for home in dict.fromkeys(table.home for table, _ in files):
                own = tuple(Entry(t.shape, file) for t, file in files if t.home == home)
                tenant = home if manifest.has_schemas else None
                found.append(Segment(source, manifest.id, manifest.split_families, own, (), tenant))
    return found if is_one_range else sorted(found, key=lambda one: one.tenant or "")


def renamed(segments: list[Segment], maps: Sequence[str]) -> tuple[list[Segment], list[str]]:
    """Gives the tables the names that some of the maps say. Returns those maps too."""
    new, used = dict(one.partition("=")[::2] for one in reversed(maps) if "=" in one), set()

    def named(schema: str, name: str) -> str:
        for old in (f"{schema}.{name}", name):
            if new.get(old):
                used.add(f"{old}={new[old]}")
                return new[old].removeprefix(f"{schema}.")
        return name

    def entry(one: Entry) -> Entry:
        was, part = one.shape, one.shape.partition
        parents = tuple(replace(p, name=named(p.schema, p.name)) for p in was.parents)
        part = part and replace(part, parent=(part.parent[0], named(*part.parent)))
        shape = replace(was, name=named(*was.names), parents=parents, partition=part)
        return replace(one, shape=shape, was=was.label)

    if new:
        segments = [replace(one, entries=tuple(map(entry, one.entries))) for one in segments]
    return segments, sorted(used)


def bounds_of(segments: list[Segment], is_one_range: bool) -> Iterator[tuple[object, int]]:
    """Each is a first checkpoint and a place to stop before. Rows in an order share one."""
    start = 0
    for _, group in groupby(segments, key=lambda one: is_one_range or one.tenant):
        own = list(group)
        in_order = is_one_range or any(e.shape.in_order for one in own for e in one.entries)
        step = len(own) if in_order else 1
        yield from (((n, None), n + step) for n in range(start, start + len(own), step))
        start += len(own)


def found_key(place: int) -> str:
    return f"key {place}"


def missing_keys(restore: Restore, counts: Container[str]) -> dict[int, Key]:
    return {n: key for n, key in enumerate(restore.keys) if found_key(n) not in counts}
