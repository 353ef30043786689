"""manifest.json, which is enough for a restore. It comes from outside, so reading it checks it."""

import io
import re
import secrets
import zlib
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from pgdrain.archive import stores
from pgdrain.archive.store import Missing, Taken, sha256
from pgdrain.errors import Code, Refused
from pgdrain.rows.shapes import Column, Shape
from pgdrain.store import quoted

FORMAT = 2  # Raise it with any change that an earlier reader would get wrong.
NAME = "manifest.json"
RUNNING = "running"
_LONGEST_NAME = 255  # in bytes, of a folder on disk
MOST_BYTES = 512 * 2**20
FULL_BYTES = MOST_BYTES // 4  # A run stops here, which leaves room for what it has spooled.
_OURS = re.compile(
    r"manifest\.json|[^/]+/[0-9]+(\.[0-9a-f]{12})?\.csv\.gz|([^/]+/)?\.[0-9a-f]{8}\.partial"
)
Count = Annotated[int, Meta(ge=0, le=2**62)]


class Damaged(Refused):
    code = Code.ARCHIVE_DAMAGED


class File(msgspec.Struct, frozen=True):
    path: str  # from the manifest's folder
    segment: Annotated[int, Meta(ge=0, lt=2**31)]  # The files of one segment hold the same batches.
    rows: Count
    bytes: Count
    sha256: str

    @property
    def is_rewritten(self) -> bool:
        """Whether an erasure has put it in the place of the file that its run wrote."""
        return not self.path.endswith(f"/{self.segment}.csv.gz")


class Table(Shape, frozen=True):
    """A table whose columns changed during the run is listed once for each form."""

    files: tuple[File, ...] = ()
    # Only in the file: the place of an earlier table, whose columns it has in place of its own.
    like: Count | None = None

    @property
    def shape(self) -> Shape:
        return Shape(*msgspec.structs.astuple(self)[:-2])


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    id: str
    origins: tuple[str, ...] = ()  # opaque names of the database that wrote it
    policy: str
    run_id: Count
    cutoff: datetime | None
    started_at: datetime
    ended_at: datetime | None = None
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
        taken = [one for one in self.tables if one.home == schema]
        return replace(self, tables=tuple(taken))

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

    folder = ".".join(map(escaped, shape.names))
    if shape.changed:
        folder += f".changed-{zlib.crc32(repr(shape.changed).encode()):08x}"
    if len(whole := folder.encode()) > _LONGEST_NAME:
        folder = f"{whole[:200].decode(errors='ignore')}.{sha256([whole])[:16]}"
    return f"{folder}/{segment}.csv.gz"


def next_path(file: File) -> str:
    """For the file that takes this one's place. No name is used twice."""
    return f"{file.path.partition('/')[0]}/{file.segment}.{secrets.token_hex(6)}.csv.gz"


def own_files(location: str) -> list[str]:
    """The paths in a run's folder that pgdrain may have written, with the manifest last."""
    return sorted(filter(_OURS.fullmatch, stores.at(location).files()), key=NAME.__eq__)


def encoded(manifest: Manifest) -> bytes:
    """Tables with the same columns list them once, so that many tenants cost little."""
    tables, first_with = list(manifest.tables), dict[object, int]()
    for place, table in enumerate(tables):
        columns = _moved(table.columns, table.schema, "")
        model = tables[like := first_with.setdefault(columns, place)]
        if like < place and _moved(model.columns, model.schema, table.schema) == table.columns:
            tables[place] = replace(table, columns=(), like=like)
    whole = msgspec.json.encode(replace(manifest, tables=tuple(tables)))
    return msgspec.json.format(whole, indent=1) + b"\n"


def _moved(columns: tuple[Column, ...], schema: str, to: str) -> tuple[Column, ...]:
    """The same columns in another schema, which has its own copy of each type of theirs."""
    old, new = (f"{s if re.fullmatch('[a-z_][a-z0-9_]*', s) else quoted(s)}." for s in (schema, to))
    if not any(one.type.startswith(old) for one in columns):
        return columns
    return tuple(
        replace(one, type=new + one.type.removeprefix(old)) if one.type.startswith(old) else one
        for one in columns
    )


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
        if not re.match(rb'\s*\{\s*"', text):
            break
    if re.search(rb"(?<!\\)(\\\\)*\\u0000", text) if b"\\u0000" in text else None:
        raise _damaged(location, "it holds a NUL character")
    try:
        if not 1 <= (found := msgspec.json.decode(text, type=_Head).format) <= FORMAT:
            raise Refused(
                f"{location} has the archive format {found}, and this pgdrain reads up to "
                f"{FORMAT}. Upgrade pgdrain.",
                code=Code.WRONG_VERSION,
            )
        manifest = msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _damaged(location, str(error)) from None
    tables = list(manifest.tables)
    for place, table in enumerate(tables):
        if table.like is not None and table.like < place:
            columns = _moved(tables[table.like].columns, tables[table.like].schema, table.schema)
            tables[place] = replace(table, columns=columns, like=None)
    manifest = replace(manifest, tables=tuple(tables))
    for fault in _faults(manifest):
        raise _damaged(location, fault)
    return manifest


def _faults(manifest: Manifest) -> Iterator[str]:
    if not re.fullmatch(r"\w[\w.-]{0,62}", manifest.policy) or not re.fullmatch(
        r"[\w-]{1,99}", manifest.id
    ):
        yield "its policy or its id is not a name"
    for table in manifest.tables:
        own = [column.name for column in table.columns]
        used = [*table.key, *(name for parent in table.parents for name in parent.columns)]
        used += table.changed
        part = [*table.partition.names, *table.partition.parent] if table.partition else []
        for name in [*table.names, table.home, *own, *part]:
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
        if len({table.entry for table, _ in files}) < len(files):
            yield f"a table has two files in segment {files[0][1].segment}"


def _damaged(location: str, why: str) -> Damaged:
    return Damaged(f"{location}/{NAME} cannot be used: {why:.300}. Put the original file back.")
