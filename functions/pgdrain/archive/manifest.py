"""manifest.json, which is enough for a restore. It comes from outside, so reading it checks it."""

import io
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta

from pgdrain.archive import stores
from pgdrain.archive.store import Missing, Taken, sha256
from pgdrain.errors import Code, Refused
from pgdrain.rows.shapes import Shape

FORMAT = 1  # Raise it with any change that an earlier reader would get wrong.
NAME = "manifest.json"
RUNNING = "running"
MOST_BYTES = 32 * 2**20
Count = Annotated[int, Meta(ge=0, le=2**62)]


class Damaged(Refused):
    code = Code.ARCHIVE_DAMAGED


class File(msgspec.Struct, frozen=True):
    path: str  # from the manifest's folder
    segment: Annotated[int, Meta(ge=0, lt=2**31)]  # The files of one segment hold the same batches.
    rows: Count
    bytes: Count
    sha256: str


class Table(Shape, frozen=True):
    """A table whose columns changed during the run is listed once for each form."""

    files: tuple[File, ...] = ()


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    id: str
    origins: tuple[str, ...] = ()  # opaque names of the database that wrote it
    policy: str
    run_id: Count
    cutoff: datetime | None
    started_at: datetime
    state: str  # how the run ended, or RUNNING
    reason: str | None = None
    split_families: bool = False
    has_schemas: bool = False  # Its policy had `schemas`.
    tables: tuple[Table, ...]

    @property
    def own_rows(self) -> int:
        return sum(file.rows for table in self.tables if table.is_own for file in table.files)

    def of_schema(self, schema: str) -> "Manifest":
        """The part that went with one schema's rows. A child may lie in another schema."""
        taken = [one for one in self.tables if (one.went_with or one.schema) == schema]
        return msgspec.structs.replace(self, tables=tuple(taken))

    def segments(self) -> list[list[tuple[Table, File]]]:
        """The last first. In that order, no row comes before one that it refers to."""
        found = defaultdict(list)
        for table in self.tables:
            for file in table.files:
                found[file.segment].append((table, file))
        return [found[number] for number in sorted(found, reverse=True)]


class _Head(msgspec.Struct):
    format: int


def path_of(shape: Shape, segment: int) -> str:
    def escaped(name: str) -> str:
        return re.sub(r"[^\w-]", lambda m: "".join(f"%{b:02X}" for b in m[0].encode()), name)

    return f"{escaped(shape.schema)}.{escaped(shape.name)}/{segment}.csv.gz"


def encoded(manifest: Manifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n"


def write_first(location: str, text: bytes, known: Container[str]) -> None:
    """It is also read back and replaced, so that no row is deleted where that cannot be done."""
    with suppress(Taken):  # An earlier try may have sent other bytes.
        stores.at(location).put(NAME, io.BytesIO(text))
    stores.at(location).replace(NAME, text, known)


def write_last(location: str, text: bytes, known: Container[str]) -> None:
    """It replaces only a manifest whose SHA-256 is `known`."""
    try:
        stores.at(location).replace(NAME, text, known)
    except Missing:
        stores.at(location).put(NAME, io.BytesIO(text))


def require_known(location: str, known: Container[str]) -> None:
    with suppress(Missing):
        if sha256(stores.at(location).read(NAME)) not in known:
            raise Taken(f"{location}/{NAME}")


def read(location: str) -> Manifest:
    text = bytearray()
    for piece in stores.at(location).read(NAME):
        text += piece
        if len(text) > MOST_BYTES:
            raise _damaged(location, f"it is over {MOST_BYTES // 2**20} MB")
    try:
        if (found := msgspec.json.decode(text, type=_Head).format) != FORMAT:
            raise Refused(
                f"{location} has the archive format {found}, and this pgdrain reads {FORMAT}. "
                "Upgrade pgdrain.",
                code=Code.WRONG_VERSION,
            )
        manifest = msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _damaged(location, str(error)) from None
    for fault in _faults(manifest):
        raise _damaged(location, fault)
    return manifest


def _faults(manifest: Manifest) -> Iterator[str]:
    if not re.fullmatch(r"\w[\w.-]{0,62}", manifest.policy) or not re.fullmatch(
        r"[\w-]{1,99}", manifest.id
    ):
        yield "its policy or its id is not a name"
    if b"\\u0000" in msgspec.json.encode(manifest).replace(b"\\\\", b""):
        yield "it holds a NUL character"
    for table in manifest.tables:
        own = [column.name for column in table.columns]
        used = [*table.key, *(name for parent in table.parents for name in parent.columns)]
        for name in [*table.names, *own]:
            if not 0 < len(name.encode()) < 64:
                yield f"{name[:80]!r} cannot be a name in Postgres"
        if not own or len(set(own)) < len(own) or not set(used) <= set(own):
            yield f"the columns of {table.label} do not fit together"
        if any(not 0 < len(one.columns) == len(one.parent_columns) for one in table.parents):
            yield f"a parent of {table.label} lacks a column"
        for file in table.files:
            if not re.fullmatch(r"[^/\\\0]+/[^/\\\0]+", file.path) or {".", ".."} & {
                *file.path.split("/")
            }:
                yield f"the path {file.path[:80]!r} leaves its table's folder"
    for files in manifest.segments():
        if len({table.names for table, _ in files}) < len(files):
            yield f"a table has two files in segment {files[0][1].segment}"


def _damaged(location: str, why: str) -> Damaged:
    return Damaged(f"{location}/{NAME} cannot be used: {why:.300}. Put the original file back.")
