"""The record of erasures outside the database, and who in it has come back with a backup."""

import io
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from enum import StrEnum, auto

import msgspec

from pgdrain.archive import stores
from pgdrain.archive.manifest import Damaged
from pgdrain.archive.store import Missing
from pgdrain.control import settings
from pgdrain.store import Database, Json, Transaction, query
from pgdrain.tasks.erase.requests.people import People
from pgdrain.tasks.erase.requests.records import Working


class Entry(msgspec.Struct, frozen=True):
    key: str
    requested_at: datetime
    created_at: datetime | None  # of the person's row, if its table says
    recorded_at: datetime
    origin: str  # an opaque name for the database, which its backups share
    is_cancelled: bool = False  # A backup may have the request from before that.


class Verdict(StrEnum):
    BACK = auto()  # This database is from before the erasure.
    ERASED = auto()
    ANOTHER = auto()  # has the key now
    UNSURE = auto()
    CANCELLED = auto()  # The request is back, although it was cancelled.


def place(tx: Transaction, ledger: str) -> str:
    return stores.resolved(ledger, settings.get(tx).folder)


def write(
    db: Database, ledger: str, subject: str, requests: list[Working], cancelled: bool = False
) -> None:
    now, own = datetime.now(UTC), db.read(origin)
    entries = [Entry(r.key, r.requested_at, r.row_created, now, own, cancelled) for r in requests]
    _put(db.read(place, ledger), subject, entries)


def carry_over(old: str, new: str, subject: str) -> None:
    """A backup from before two moves would not know the place between them."""
    if stores.is_here(old) and (entries := list(_entries(old, subject))):
        _put(new, subject, entries)


def _put(root: str, subject: str, entries: list[Entry]) -> None:
    name = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}.jsonl"
    stores.at(f"{root}/{subject}").put(
        name, io.BytesIO(msgspec.json.Encoder().encode_lines(entries))
    )


def read(root: str, subject: str, earlier: dict[str, datetime]) -> list[Entry]:
    """The latest erasure of each key, and every cancellation.

    `earlier` has the places that the ledger has left, and when. Another may use them since.
    """
    places = earlier | {root: datetime.max.replace(tzinfo=UTC)}
    if not (places := {at: until for at, until in places.items() if stores.is_here(at)}):
        raise Missing(
            f"There is no ledger in {root}. The first erasure makes it. If there was one, put it "
            "back."
        )
    entries = [e for at, to in places.items() for e in _entries(at, subject) if e.recorded_at <= to]
    entries.sort(key=lambda one: one.recorded_at)
    return list({(e.origin, e.key, e.is_cancelled and e.requested_at): e for e in entries}.values())


def _entries(root: str, subject: str) -> Iterator[Entry]:
    store = stores.at(f"{root}/{subject}")
    for path in (path for path in store.files() if path.endswith(".jsonl")):
        try:
            yield from msgspec.json.Decoder(Entry).decode_lines(b"".join(store.read(path)))
        except msgspec.DecodeError as error:
            said = f"{root}/{subject}/{path} cannot be read: {error}. Put the original file back."
            raise Damaged(said) from None


def judge(
    tx: Transaction, subject: str, people: People, entries: list[Entry]
) -> Iterator[tuple[Entry, Verdict]]:
    yield from (
        (one, Verdict.CANCELLED)
        for one in entries
        if one.is_cancelled and revived(tx, subject, one)
    )
    entries = [one for one in entries if not one.is_cancelled]
    keys = people.read(tx, [one.key for one in entries])
    seen = people.sightings(tx, [key.text for key in keys if not key.fault])
    facts, own = on_record(tx, subject, entries), origin(tx)
    for entry, key, (is_on_record, backup_age) in zip(entries, keys, facts, strict=True):
        row = seen.get(key.text)
        is_same = people.is_same(entry.created_at, entry.requested_at, row) if row else None
        if key.fault:
            yield entry, Verdict.UNSURE
        elif is_on_record and not people.row_goes:
            yield entry, Verdict.ERASED
        elif is_same is False or (row and is_on_record and is_same is None):
            yield entry, Verdict.ANOTHER
        elif is_on_record and not row:
            yield entry, Verdict.ERASED
        elif entry.origin != own:  # Another database wrote it, or pgdrain is newer than the backup.
            is_exact = is_same and (entry.created_at or people.keys_are_unique_for_ever)
            yield entry, Verdict.BACK if is_exact else Verdict.UNSURE
        elif not row or is_same or (backup_age is not None and row.age >= backup_age):
            yield entry, Verdict.BACK
        else:
            yield entry, Verdict.UNSURE


@query
def origin(tx: Transaction) -> str: ...
@query
def revived(tx: Transaction, subject: str, entry: Entry) -> int | None:
    """The request that this entry cancelled, if it is open here."""


@query
def on_record(tx: Transaction, subject: str, entries: Json) -> list[tuple[bool, int | None]]:
    """For each, whether this database knows of that request, and the age of its latest write that
    is certain to be from before it. A row that is older than that came with the backup."""
