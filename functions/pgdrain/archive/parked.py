"""Archives and drops the partitions that a run has detached for that.

Nobody can write to such a table, so it keeps its rows as safely as the spool does, and its pages
give the same file again after a crash.
"""

import hashlib
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import msgspec
import psycopg

from pgdrain.archive import archives, files, manifest, stores
from pgdrain.archive.store import StoreError
from pgdrain.rows.shapes import Shape
from pgdrain.store import Database, Json, Transaction, brief, listed, query, quoted
from pgdrain.tables import catalog

log = logging.getLogger(__name__)
_MEMBER_BYTES = 8 * 2**20  # of the table. A restore puts each member back as one batch.
_PIECE_BYTES = 2**18  # of CSV, which is compressed while the next is read
_SEAL = "pgdrain_archives_and_drops_this_table"


class Parked(NamedTuple):
    oid: int
    label: str
    name: str | None  # as SQL. None if the table is gone.
    top: int
    top_name: str | None
    shape: Json
    step: int
    next_page: int | None
    is_rewritten: bool
    is_attached: bool


def park(tx: Transaction, run_id: int, oid: int, name: str, shape: Shape) -> None:
    """For a partition that this transaction has detached."""
    members = catalog.members(tx, oid, "", [])
    # A key's cascade could take a row out of it, and a key without one would block other deletes.
    for table, key in foreign_keys(tx, [one.oid for one in members]):
        tx.run(f"ALTER TABLE {table} DROP CONSTRAINT {quoted(key)}")
    tx.run(f"ALTER TABLE {name} ADD CONSTRAINT {_SEAL} CHECK (false) NOT VALID")
    leaves = [one.oid for one in members if one.kind == "r"] or [oid]
    add(tx, run_id, oid, leaves, shape, _MEMBER_BYTES)


def unload(
    db: Database, held: archives.Claim, most_bytes: int, goes_on: Callable[[], bool]
) -> bool:
    """False if it stopped before all of the run's tables were dropped."""
    while table := db.once(first, held.run_id):
        if not (goes_on() and db.once(archives.renew, held)):
            return False
        try:
            _step(db, held, table, most_bytes)
        except psycopg.Error as error:
            said = f"{table.label} is detached, and cannot be archived and dropped: {brief(error)}"
            raise StoreError(f"{said} Its rows are safe in that table.") from None
    return True


def _step(db: Database, held: archives.Claim, table: Parked, most_bytes: int) -> None:
    if table.is_attached or (table.is_rewritten and table.next_page is not None):
        _take_back(db, held, table)
    elif table.next_page is None:
        with db.transaction() as tx:
            if archives.renew(tx, held):
                tx.run(f"DROP TABLE {table.top_name}" if table.top_name else "SELECT")
                forget(tx, table.top)
        log.info("partition dropped", extra={"run_id": held.run_id, "table": table.label})
    elif table.name is None:
        raise StoreError(
            f"{table.label} was dropped before its rows were archived, and only a backup has them "
            "now. To finish the archive without them, run "
            f"`DELETE FROM pgdrain.parked_tables WHERE top = {table.top}::oid`."
        )
    else:
        _write_file(db, held, table, table.next_page, most_bytes)


def _take_back(db: Database, held: archives.Claim, table: Parked) -> None:
    """Its files so far no longer count, because its rows have moved or it is attached again."""
    with db.transaction(synchronous_commit="on") as tx:
        if not archives.renew(tx, held):
            return
        segments = start_again(tx, held.run_id, table.top)
        if table.is_attached:
            tx.run(f"ALTER TABLE {table.top_name} DROP CONSTRAINT IF EXISTS {_SEAL}")
            forget(tx, table.top)
    with suppress(StoreError):  # No manifest lists them, so they need not go.
        for segment in segments:
            path = manifest.path_of(msgspec.convert(table.shape, Shape), segment)
            stores.at(held.location).remove(path)


def _write_file(db: Database, held: archives.Claim, table: Parked, page: int, most: int) -> None:
    shape, rows = msgspec.convert(table.shape, Shape), 0
    with db.transaction(synchronous_commit="on") as tx:
        if not archives.renew(tx, held):
            return
        segment, pages = next_segment(tx, table.oid), catalog.size(tx, table.oid).pages
    with TemporaryFile() as copy, ThreadPoolExecutor(1) as packer:
        copy.write(files.header(shape))
        while page < pages and copy.tell() < most:
            with db.transaction(enable_seqscan="off", max_parallel_workers_per_gather="0") as tx:
                rows += _add_member(tx, table, shape, page, copy, packer)
                if not archives.renew(tx, held):
                    return
            page += table.step
        size, path = copy.tell(), manifest.path_of(shape, segment)
        copy.seek(0)
        digest = hashlib.file_digest(copy, "sha256").hexdigest()
        if rows:
            stores.at(held.location).put(path, copy)
    with db.transaction() as tx:
        next_page = page if page < pages else None
        if archives.renew(tx, held) and advance(tx, table.oid, segment, next_page) and rows:
            archives.add_files(
                tx, held.run_id, [archives.File(path, segment, shape, rows, size, digest)]
            )


def _add_member(
    tx: Transaction,
    table: Parked,
    shape: Shape,
    page: int,
    copy: IO[bytes],
    packer: ThreadPoolExecutor,
) -> int:
    tx.set(bytea_output="hex")
    query = (
        f"SELECT {listed(quoted(one.name) for one in shape.columns)} FROM ONLY {table.name}"
        f" WHERE ctid >= '({page},0)' AND ctid < '({page + table.step},0)'"
    )
    compressor, rows, piece = files.compressor(), 0, bytearray()
    packing: Future[int] = packer.submit(int)
    for arrived in tx.copy_out(f"COPY ({query}) TO STDOUT (FORMAT csv)"):
        rows += len(arrived)
        piece += b"".join(arrived)
        if len(piece) >= _PIECE_BYTES:
            packing.result()
            packing = packer.submit(lambda text: copy.write(compressor.compress(text)), piece)
            piece = bytearray()
    packing.result()
    copy.write(compressor.compress(piece) + compressor.flush())
    return rows


@query
def foreign_keys(tx: Transaction, oids: list[int]) -> list[tuple[str, str]]:
    """Each one's table as SQL, and its name."""


@query
def add(
    tx: Transaction, run_id: int, top: int, leaves: list[int], shape: Json, member_bytes: int
) -> None: ...
@query
def first(tx: Transaction, run_id: int) -> Parked | None:
    """Of the first partition, a leaf that is not in files yet, if there is one."""


@query
def next_segment(tx: Transaction, oid: int) -> int: ...
@query
def advance(tx: Transaction, oid: int, segment: int, next_page: int | None) -> bool:
    """False if the table has been rewritten meanwhile."""


@query
def start_again(tx: Transaction, run_id: int, top: int) -> list[int]:
    """Takes a partition's files off the run's list, and returns their numbers."""


@query
def forget(tx: Transaction, top: int) -> None: ...
