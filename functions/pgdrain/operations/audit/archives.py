"""Sums up one policy's archives. It reads their manifests, so it sees those that are missing."""

from datetime import datetime, timedelta

from msgspec import Struct

from pgdrain.archive import owners, records
from pgdrain.control import settings
from pgdrain.operations.archive_list import list_all
from pgdrain.store import Database

_TIME_TO_REMOVE = timedelta(days=1)


class Archives(Struct):
    policy: str
    places: list[str]
    runs: int
    rows: int
    bytes: int
    oldest: datetime | None
    next_expiry: datetime | None
    without_expiry: int
    held: int  # expired, and kept for an exempt row
    overdue: int  # expired, and still there for no such reason
    removed: int  # in the period
    missing: list[int]
    problems: list[str]


def archives(db: Database, policy: str, since: str) -> Archives:
    listing, start = list_all(db, policy), datetime.fromisoformat(since)
    with db.transaction(read_only=True) as tx:
        now, known = settings.get(tx).now, records.listing(tx, owners.route(tx), policy=policy)
    runs = listing.runs
    expiries = [one.expires_at for one in runs if one.expires_at and not one.is_held]
    return Archives(
        policy=policy,
        places=sorted({one.location.rsplit("/", 1)[0] for one in runs}),
        runs=len(runs),
        rows=sum(one.rows for one in runs),
        bytes=sum(one.bytes for one in runs),
        oldest=min((one.started_at for one in runs), default=None),
        next_expiry=min(expiries, default=None),
        without_expiry=sum(not one.expires_at for one in runs),
        held=sum(one.is_held for one in runs),
        overdue=sum(at + _TIME_TO_REMOVE < now for at in expiries),
        removed=sum(not r.is_disowned and r.removed_at >= start for r in known if r.removed_at),
        missing=listing.missing,
        problems=listing.problems,
    )
