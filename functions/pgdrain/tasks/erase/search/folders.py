"""The archives that may have a person's rows, each with all of its rows in files."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from pgdrain.archive import archives, manifest, owners, places, records, rewrites, stores, writer
from pgdrain.archive.manifest import Manifest
from pgdrain.archive.store import Missing, StoreError
from pgdrain.config import Limits
from pgdrain.control import settings
from pgdrain.engine.endings import Wait
from pgdrain.errors import Refused
from pgdrain.rows.shapes import Shape
from pgdrain.store import Database, Json, Transaction, query

NOT_OURS = (
    "This database cannot tell that it wrote that archive. If it has taken the place of the one "
    "that did, run `pgdrain archive adopt`. If it is a copy, give it an `archive` of its own, and "
    "run `pgdrain archive disown`. If a copy wrote it, or it is newer than the backup that this "
    "database came from, take what you need with `pgdrain restore --from`, and remove the folder."
)


class Folder(NamedTuple):
    location: str
    run_id: int | None  # None if this database has no record of it
    is_own: bool  # This database may change it.


class NotYet(StoreError):
    """It will pass by itself."""


def find(db: Database) -> tuple[list[Folder], list[str]]:
    """Those on record, and the places under which more may lie."""
    with db.transaction() as tx:
        if not are_any(tx):
            return [], []
        records.greet(tx, route := owners.route(tx))
        folder = settings.get(tx).folder
        roots = {f"{stores.resolved(at, folder)}/{name}" for name, at in places.of_archives(tx)}
        listed = [one for one in records.listing(tx, route) if one.location and not one.removed_at]
    return [Folder(str(r.location), r.run_id, r.is_own) for r in reversed(listed)], sorted(roots)


def unrecorded(db: Database, root: str, known: list[Folder]) -> Iterator[Folder]:
    """Those from before the record began, or from a time that a backup has undone."""
    recorded, origins = {one.location for one in known}, set(db.read(archives.origins))
    for location in {f"{root}/{name}" for name in stores.at(root).folders()} - recorded:
        with suppress(StoreError, Refused):  # Another database's folder may be closed to this one.
            if origins.intersection(manifest.read(location).origins):
                yield Folder(location, None, is_own=False)


def read(
    db: Database, folder: Folder, limits: Limits, matters: Callable[[Shape], bool], tidies: bool
) -> Manifest | None:
    """None if it has no file. With `tidies`, it removes what a killed process has left there."""
    if folder.run_id is None:
        return _as_it_lies(folder)
    archive = db.once(archives.find, folder.run_id)
    if archive and not archive.opened_at:
        return None
    (rewrites.finish if tidies and folder.is_own else rewrites.catch_up)(db, folder.location)
    there = manifest.own_files(folder.location) if tidies and folder.is_own else []
    if archive and not archive.is_closed:
        found = _written_out(db, folder.run_id, folder.location, limits, matters)
        strays = [path for path in there if path.endswith(".partial")]
    else:
        try:
            found = manifest.read(folder.location)
        except Missing:
            _require_nothing_left(folder, there)
            return None
        listed = {file.path for table in found.tables for file in table.files}
        strays = [path for path in there if path not in listed and path != manifest.NAME]
    if not db.once(rewrites.pending, folder.location) and any(
        matters(t.shape) for t in found.tables
    ):
        for path in strays:
            stores.at(folder.location).remove(path)
    return found


def _as_it_lies(folder: Folder) -> Manifest:
    found = manifest.read(folder.location)
    if found.state == manifest.RUNNING and manifest.own_files(folder.location)[:-1]:
        raise StoreError(
            "A copy of this database is writing it, or its run has gone on in another folder. If "
            "nothing writes it any more, remove it."
        )
    return found


def _written_out(
    db: Database, run_id: int, location: str, limits: Limits, matters: Callable[[Shape], bool]
) -> Manifest:
    def waiting() -> set[bool]:
        each = db.read(unwritten, run_id)
        return {parked for shape, parked in each if matters(msgspec.convert(shape, Shape))}

    is_written = not waiting() or writer.write(db, run_id, limits, everything=True)
    archive, left = db.read(archives.find, run_id), waiting()
    if not is_written and archive and archive.error:
        raise StoreError(f"Some of its rows are not written out yet. {archive.error}")
    if (not is_written and False in left) or (archive and archive.location != location):
        raise Wait(f"a worker is writing the archive of run {run_id}", 0.5)
    if True in left:
        raise NotYet(f"Run {run_id} has detached a partition that is not in files yet.")
    return db.once(writer.manifest_of, run_id, location, None)


def _require_nothing_left(folder: Folder, paths: list[str]) -> None:
    """A lifecycle rule may have removed it, and left old versions."""
    if paths:
        raise StoreError(
            f"Its manifest is gone, but files such as {paths[0]}, or old versions of them, are "
            "left. Remove them all, or put the manifest back."
        )


@query
def are_any(tx: Transaction) -> bool: ...
@query
def unwritten(tx: Transaction, run_id: int) -> list[tuple[Json, bool]]:
    """The shapes of a run's rows that are in no file yet, and whether each is a partition's."""
