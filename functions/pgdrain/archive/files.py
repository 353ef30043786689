"""An archive's file: CSV as COPY writes it, in gzip members.

The first member is the header line. Then comes one for each batch of the segment, which is empty if
the batch took no row of this table. A restore can so put each batch back as one transaction.
"""

import csv
import hashlib
import io
import zlib
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from pgdrain.archive import stores
from pgdrain.archive.manifest import Damaged, File
from pgdrain.rows.shapes import Shape

_GZIP = 31  # zlib's wbits. Its header has no time, so the same rows give the same bytes.
_PIECE = 2**20
_Counting = Callable[[bytes, bool], tuple[int, bool]]
EMPTY = bytes.fromhex("1f8b080000000000000303000000000000000000")


class Member(NamedTuple):
    start: int
    end: int
    csv_bytes: int
    rows: int


def compressor() -> "zlib._Compress":
    return zlib.compressobj(1, wbits=_GZIP)


def header(shape: Shape) -> bytes:
    """It is stored without compression, so that every version of zlib gives the same bytes."""
    line = io.StringIO()
    csv.writer(line).writerow(column.name for column in shape.fields)
    return zlib.compress(f"{line.getvalue()[:-2]}\n".encode(), 0, wbits=_GZIP)


def download(location: str, file: File, copy: IO[bytes]) -> None:
    """Copies a file, and checks its bytes against the manifest."""
    digest = hashlib.sha256()
    for piece in stores.at(location).read(file.path):
        digest.update(piece)
        copy.write(piece)
        if copy.tell() > file.bytes:
            break
    if (copy.tell(), digest.hexdigest()) != (file.bytes, file.sha256):
        raise damaged(location, file, "its size or its SHA-256 is not the manifest's")


def fetch(location: str, file: File, copy: IO[bytes]) -> list[Member]:
    """The same. It also checks the number of rows, and finds the members."""
    download(location, file, copy)
    try:
        # Counting every newline is much quicker, and is right unless a value has one.
        for lines_in in (_newlines, _lines):
            members = list(_members(copy, file.bytes, lines_in))
            if (rows := sum(one.rows for one in members) - 1) == file.rows:
                return members
    except (zlib.error, EOFError):
        raise damaged(location, file, "it is not whole gzip") from None
    raise damaged(location, file, f"it has {rows:,} rows, and not {file.rows:,}")


def text_of(copy: IO[bytes], members: list[Member]) -> Iterator[bytes]:
    for member in members:
        yield from inflate(copy, member.start)


def _members(copy: IO[bytes], size: int, lines_in: _Counting) -> Iterator[Member]:
    start = 0
    while start < size:
        csv_bytes = lines = 0
        is_quoted = False
        for piece in inflate(copy, start):
            more, is_quoted = lines_in(piece, is_quoted)
            csv_bytes, lines = csv_bytes + len(piece), lines + more
        yield Member(start, start := copy.tell(), csv_bytes, lines)


def _newlines(piece: bytes, is_quoted: bool) -> tuple[int, bool]:
    return piece.count(b"\n"), False


def _lines(piece: bytes, is_quoted: bool) -> tuple[int, bool]:
    """How many lines end in it, and whether it ends within quotes."""
    parts = piece.split(b'"')
    return b"".join(parts[is_quoted::2]).count(b"\n"), is_quoted == bool(len(parts) % 2)


def inflate(copy: IO[bytes], start: int) -> Iterator[bytes]:
    """One member, in pieces of bounded size. It leaves the file at the member's end."""
    copy.seek(start)
    inflater = zlib.decompressobj(_GZIP)
    while not inflater.eof:
        packed = inflater.unconsumed_tail or copy.read(2**16)
        if not (text := inflater.decompress(packed, _PIECE)) and not packed:
            raise EOFError
        yield text
    copy.seek(-len(inflater.unused_data), io.SEEK_CUR)


def damaged(location: str, file: File, why: str) -> Damaged:
    return Damaged(f"{location}/{file.path} is damaged: {why}. Put a good copy in its place.")
