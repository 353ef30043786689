"""Puts a new file in the place of one of an archive's, so that a crash leaves it readable.

The new file is announced, written under a name of its own, and then decided on in a transaction.
Only after that does the manifest name it, and does the old one go. Whoever meets a rewrite that
another process has left gives it up if it is undecided, and finishes it otherwise.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import IO, NamedTuple

import msgspec
from msgspec.structs import replace

from pgdrain.archive import archives, manifest, stores
from pgdrain.archive.manifest import File
from pgdrain.archive.store import Missing, sha256
from pgdrain.store import Database, Json, Transaction, query


class Rewrite(NamedTuple):
    location: str
    old_path: str
    new_file: Json
    is_decided: bool


def prepare(db: Database, location: str, old: File, new: IO[bytes], rows: int) -> File | None:
    """Stores the new file. None if another rewrite has come in between."""
    finish(db, location)
    size = new.seek(0, 2)
    new.seek(0)
    digest = sha256(iter(lambda: new.read(2**20), b""))
    file = File(manifest.next_path(old), old.segment, rows, size, digest)
    with db.transaction(synchronous_commit="on") as tx:
        if not announce(tx, location, old.path, file):
            return None
    next(stores.at(location).read(old.path))  # An earlier rewrite would have removed it.
    stores.at(location).put(file.path, new)
    return file


def decide(tx: Transaction, location: str, old: File, new: File) -> bool:
    """False if the rewrite has been given up."""
    tx.set(synchronous_commit="on")
    if not mark_decided(tx, location, new.path):
        return False
    for run_id in swap_file(tx, location, old.path, new):
        archives.doubt_manifest(tx, run_id)
    return True


def renumber(
    tx: Transaction, location: str, segment: int, destinations: list[str], gone: Sequence[int]
) -> None:
    """Keeps the record of the restored lines right for a file that has lost those in `gone`."""
    about = location.rpartition("/")[2], segment
    for destination, spans in restored_lines(tx, *about, destinations):
        moved = (",".join(str(end - bisect_left(gone, end)) for end in span) for span in spans)
        lines = ",".join(f"[{span})" for span in moved)
        set_restored_lines(tx, *about, destination, f"{{{lines}}}")


def catch_up(db: Database, location: str) -> None:
    """For a reader. It makes the manifest name the file that has been decided on."""
    for one in (one for one in db.once(pending, location) if one.is_decided):
        _switch_manifest(db, location, one.old_path, msgspec.convert(one.new_file, File))


def finish(db: Database, location: str) -> None:
    for one in db.once(pending, location):
        new, store = msgspec.convert(one.new_file, File), stores.at(one.location)
        if one.is_decided:
            _switch_manifest(db, one.location, one.old_path, new)
            store.remove(one.old_path)
            db.once(forget, one.location, new.path, True)
        elif db.once(forget, one.location, new.path, False):
            store.remove(new.path)


def _switch_manifest(db: Database, location: str, old_path: str, new: File) -> None:
    """The manifest of a run that is not over lists no file yet."""
    store = stores.at(location)
    try:
        before, found = sha256(store.read(manifest.NAME)), manifest.read(location)
    except Missing:  # It has expired meanwhile.
        if manifest.own_files(location) == [new.path]:
            store.remove(new.path)
        return
    tables = tuple(
        replace(table, files=tuple(new if one.path == old_path else one for one in table.files))
        for table in found.tables
    )
    if tables != found.tables:
        text = manifest.encoded(replace(found, format=manifest.FORMAT, tables=tables))
        with db.transaction(synchronous_commit="on") as tx:
            archives.add_manifest(tx, found.run_id, sha256([text]))
        store.replace(manifest.NAME, text, [before])


@query
def announce(tx: Transaction, location: str, old_path: str, new_file: Json) -> bool: ...
@query
def mark_decided(tx: Transaction, location: str, path: str) -> bool: ...
@query
def swap_file(tx: Transaction, location: str, old_path: str, new: File) -> list[int]:
    """In the run's own list. It returns the run, if that may be writing its manifest just now."""


@query
def pending(tx: Transaction, location: str) -> list[Rewrite]: ...
@query
def forget(tx: Transaction, location: str, path: str, is_decided: bool) -> bool: ...
@query
def restored_lines(
    tx: Transaction, archive: str, segment: int, destinations: list[str]
) -> list[tuple[str, list[list[int]]]]: ...
@query
def set_restored_lines(
    tx: Transaction, archive: str, segment: int, destination: str, lines: str
) -> None: ...
