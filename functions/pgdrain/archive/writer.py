"""Writes a run's spooled rows out as files, and writes its manifest first and last.

A segment's batches are fixed before its files are written, and leave the spool only afterwards.
So after a crash, or beside a second writer, the same bytes are written under the same name.
"""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import lru_cache
from itertools import groupby
from tempfile import TemporaryFile
from typing import IO

import msgspec
from msgspec.structs import asdict, replace

from pgdrain.archive import archives, files, manifest, owners, parked, records, spool, stores
from pgdrain.archive.store import StoreError, Taken, sha256
from pgdrain.config import Limits
from pgdrain.control import ranges, runs
from pgdrain.errors import Code, Refused, Unreachable
from pgdrain.rows.shapes import Column, Shape
from pgdrain.store import Database, Transaction

log = logging.getLogger(__name__)
_SEGMENT_BYTES = 32 * 2**20
_MOST_BATCHES = 20_000  # in a segment
_BATCHES_AT_ONCE = 64


def segment_bytes(limits: Limits) -> int:
    """Well under the spool's bound, so that the drain can go on while a file is written."""
    return min(_SEGMENT_BYTES, limits.max_spool.bytes // 4)


def open_archive(db: Database, run_id: int) -> StoreError | None:
    """Makes the run's folder with its first manifest, which proves that the archive is writable."""
    with db.transaction(synchronous_commit="on") as tx:
        if not (archive := archives.lock(tx, run_id, owners.route(tx))):
            return StoreError("The run has no archive. Start a new run.")
        location, is_open, is_own, is_full = archive
        if is_full:
            raise Refused(
                f"archive: run {run_id} has written as many files as one manifest can list. Start "
                "a new run, which takes the rest.",
                code=Code.BAD_ARCHIVE,
            )
        if is_open:
            return None
        records.greet(tx, owners.route(tx))
        if not is_own:
            location = owners.new_location(tx, location)
            archives.move(tx, run_id, location, owners.route(tx))
        text = _first_manifest(tx, run_id, location)
        known = archives.add_manifest(tx, run_id, sha256([text]))
    try:
        manifest.write_first(location, text, known)
    except StoreError as error:
        now = db.once(archives.find, run_id)
        # If this took long, another worker may have opened the archive, and even finished it.
        return None if now and now.opened_at else _note(db, run_id, error)
    return None if db.once(archives.note_opened, run_id, location) else open_archive(db, run_id)


def write(
    db: Database,
    run_id: int,
    limits: Limits,
    *,
    everything: bool = False,
    goes_on: Callable[[], bool] = lambda: True,
) -> bool:
    """Writes each full segment, and all the rest once the run has ended. True if that was done.

    It does nothing while another writer is at work. A failure is noted, and tried again later.
    """
    with db.transaction() as tx:
        held = archives.claim(tx, run_id, limits.lease.seconds, owners.route(tx))
    if not held:
        return False
    try:
        own = _in_own_folder(db, held)
        return own is not None and _write_out(
            db, own, limits, everything or bool(held.ending), goes_on
        )
    except StoreError as error:
        _note(db, run_id, error)
    except OSError as error:
        said = f"A temporary file cannot be written: {error.strerror}. Make room in TMPDIR."
        _note(db, run_id, StoreError(said))
    finally:
        with suppress(Unreachable):  # Otherwise the lease runs out.
            db.once(archives.release, held)
    return False


def _in_own_folder(db: Database, held: archives.Claim) -> archives.Claim | None:
    """The claim, with a new folder if this database did not make the run's. None if it is lost."""
    if held.is_own:
        _require_here(held.location)
        manifest.require_known(held.location, held.manifests)
        return held
    with db.transaction() as tx:
        location = owners.new_location(tx, held.location)
        text = _first_manifest(tx, held.run_id, location)
    if location.rpartition("/")[0] == held.location.rpartition("/")[0]:
        _require_here(held.location)
    manifest.write_first(location, text, [digest := sha256([text])])
    with db.transaction(synchronous_commit="on") as tx:
        if not archives.renew(tx, held):
            return None
        archives.move(tx, held.run_id, location, owners.route(tx))
        known = archives.add_manifest(tx, held.run_id, digest)
    about = {"run_id": held.run_id, "left": held.location, "folder": location}
    log.warning("archive goes on in a new folder", extra=about)
    return held._replace(location=location, is_own=True, manifests=known)


def _require_here(location: str) -> None:
    """Making the folder anew would scatter the run's files."""
    if not stores.is_here(location):
        raise StoreError(
            f"The folder {location} is gone, lies on another machine, or is another user's. Put "
            "it back, and give every worker the same folder and the same user."
        )


def _write_out(
    db: Database,
    held: archives.Claim,
    limits: Limits,
    everything: bool,
    goes_on: Callable[[], bool],
) -> bool:
    run_id, text, known = held.run_id, b"", held.manifests
    if held.ending:  # A batch that began before the run was cancelled may still commit.
        ranges.wait_for_batches(db, [run_id])
    least = 1 if everything else segment_bytes(limits)
    while (segment := _next_segment(db, held, limits, least)) is not None:
        _write_segment(db, held, segment)
    if held.ending and not parked.unload(db, held, segment_bytes(limits), goes_on):
        return False
    if everything:
        owners.bring_files(db, held)
    with db.transaction(synchronous_commit="on") as tx:
        if not archives.renew(tx, held):
            return False
        if held.ending:
            text = manifest.encoded(manifest_of(tx, run_id, held.location, held.ending))
            known = archives.add_manifest(tx, run_id, sha256([text]))
    if text:
        manifest.write_last(held.location, text, known)
    with db.transaction() as tx:
        if not archives.note_manifest(tx, held) and text:
            archives.doubt_manifest(tx, run_id)
    return True


def _next_segment(db: Database, held: archives.Claim, limits: Limits, least: int) -> int | None:
    # Durable whatever the server's default: a name that is in use must never get other batches.
    with db.transaction(synchronous_commit="on") as tx:
        if not archives.renew(tx, held):
            return None
        if (segment := spool.unwritten_segment(tx, held.run_id)) is not None:
            return segment
        batches, size, tables = spool.unassigned(tx, held.run_id)
        if size < least and batches < _MOST_BATCHES and tables <= archives.MOST_TABLES:
            return None
        first = _first_batches(_unassigned(tx, held.run_id), segment_bytes(limits))
        return spool.make_segment(tx, held.run_id, first)


def _unassigned(tx: Transaction, run_id: int) -> Iterator[spool.Entry]:
    after = 0
    while entries := spool.entries(tx, run_id, None, after, _BATCHES_AT_ONCE):
        yield from entries
        after = entries[-1].batch


def _first_batches(entries: Iterable[spool.Entry], most_bytes: int) -> list[int]:
    """A segment ends early where a table's columns change, because a file has one header."""
    forms: dict[tuple[str, ...], str] = {}
    batches, size = list[int](), 0
    for batch, group in groupby(entries, key=lambda one: one.batch):
        own = list(group)
        tables = {one[:2] for one in forms} | {_shape(one.shape).names for one in own}
        is_wider = len(tables) > max(archives.MOST_TABLES, len({one[:2] for one in forms}))
        if size >= most_bytes or len(batches) >= _MOST_BATCHES or (batches and is_wider):
            break
        if any(forms.setdefault(_shape(one.shape).entry, one.shape) != one.shape for one in own):
            break
        batches.append(batch)
        size += sum(one.bytes for one in own)
    return batches


def _write_segment(db: Database, held: archives.Claim, segment: int) -> None:
    written = []
    with ExitStack() as stack:
        with db.transaction(idle_in_transaction_session_timeout="'1min'") as tx:
            entries = spool.entries(tx, held.run_id, segment)
            shapes = dict.fromkeys(one.shape for one in entries)
            copies = {text: stack.enter_context(TemporaryFile()) for text in shapes}
            if not _join(tx, held.run_id, segment, entries, copies):
                return  # Another writer has just finished it.
        for text, copy in copies.items():
            size, shape = copy.tell(), _shape(text)
            copy.seek(0)
            digest = hashlib.file_digest(copy, "sha256").hexdigest()
            stores.at(held.location).put(path := manifest.path_of(shape, segment), copy)
            rows = sum(one.rows for one in entries if one.shape == text)
            written.append(archives.File(path, segment, shape, rows, size, digest))
    with db.transaction() as tx:
        if not archives.lock_at(tx, held.run_id, held.location):
            return  # The run has left this folder meanwhile, so the rows must go to its new one.
        if archives.add_files(tx, held.run_id, written) > 2 * manifest.FULL_BYTES:
            size = len(manifest.encoded(manifest_of(tx, held.run_id, held.location, None)))
            archives.note_size(tx, held.run_id, size, size > manifest.FULL_BYTES)
        spool.forget_segment(tx, held.run_id, segment)
    log.info("archive written", extra={"run_id": held.run_id, "segment": segment})


def _join(
    tx: Transaction,
    run_id: int,
    segment: int,
    entries: list[spool.Entry],
    copies: Mapping[str, IO[bytes]],
) -> bool:
    """Fills each table's file. False if the segment has left the spool."""
    shapes, met = {(one.batch, one.place): one.shape for one in entries}, 0
    for text, copy in copies.items():
        copy.write(files.header(_shape(text)))
    for _, group in groupby(spool.read(tx, run_id, segment), key=lambda one: one[0]):
        without_rows = dict(copies)
        for batch, place, data in group:
            without_rows.pop(shapes[batch, place]).write(data)
            met += 1
        for copy in without_rows.values():
            copy.write(files.EMPTY)
    return 0 < met == len(entries)


def manifest_of(
    tx: Transaction, run_id: int, location: str, ending: str | None
) -> manifest.Manifest:
    tx.set(idle_in_transaction_session_timeout="'1min'")
    run, known = runs.get(tx, run_id), dict[Column, Column]()
    by_shape: dict[Shape, list[manifest.File]] = defaultdict(list)
    for text, listed in archives.files(tx, run_id):
        shape = _shape(text)  # Thousands of tenants share their columns, to save memory.
        shape = replace(shape, columns=tuple(known.setdefault(c, c) for c in shape.columns))
        by_shape[shape] += msgspec.convert(listed, list[manifest.File])
    tables = [manifest.Table(**asdict(shape), files=tuple(own)) for shape, own in by_shape.items()]
    return manifest.Manifest(
        id=location.rpartition("/")[2],
        origins=tuple(archives.origins(tx)),
        policy=run.name,
        run_id=run_id,
        cutoff=run.cutoff,
        started_at=run.created_at,
        ended_at=(run.finished_at or run.now) if ending else None,
        state=ending or manifest.RUNNING,
        reason=run.reason if ending else None,
        has_schemas=run.sets("schemas"),
        split_families=run.sets("split_families"),
        tables=tuple(sorted(tables, key=lambda table: not table.is_own)),
    )


def _first_manifest(tx: Transaction, run_id: int, location: str) -> bytes:
    first = replace(manifest_of(tx, run_id, location, None), tables=())
    return manifest.encoded(first)


def _note(db: Database, run_id: int, error: StoreError) -> StoreError:
    if isinstance(error, Taken):
        error = StoreError(f"{error} {owners.way_out(run_id)}")
    log.warning("archive not written", extra={"run_id": run_id, "error": str(error)})
    db.once(archives.note_error, run_id, str(error))
    return error


@lru_cache(maxsize=256)
def _shape(text: str) -> Shape:
    return msgspec.json.decode(text, type=Shape)
