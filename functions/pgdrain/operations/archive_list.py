"""`archive list`, `archive adopt` and `archive disown`."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec import Struct

from pgdrain.archive import archives, manifest, owners, places, records, stores
from pgdrain.archive.manifest import RUNNING, Manifest
from pgdrain.archive.store import Missing, StoreError
from pgdrain.control import definitions, settings
from pgdrain.errors import NotFound, Refused, nearest
from pgdrain.operations import sources
from pgdrain.operations.lookup import control_tables
from pgdrain.operations.sources import Source
from pgdrain.store import Database

_A_RUNS_TIME = timedelta(days=1)  # Format 1 does not say when a run ended.


class Listed(Struct):
    policy: str
    run_id: int
    location: str
    started_at: datetime
    state: str
    rows: int
    files: int
    bytes: int
    expires_at: datetime | None
    is_held: bool
    needs_adoption: bool


class Listing(Struct):
    runs: list[Listed]
    problems: list[str]
    missing: list[int]  # runs whose archive something else has removed, such as a lifecycle rule


def list_all(db: Database, policy: str | None = None) -> Listing:
    """The latest first."""
    result = Listing([], [], [])
    with control_tables(db, read_only=True) as tx:
        known = {one.name: one for one in records.listing(tx, owners.route(tx), policy=policy)}
        keeps = {name: one.archive_keep for name, (one, _) in definitions.policies(tx).items()}
    for location, found in _sources(db, policy, result):
        record, keep = known.get(found.id), keeps.get(found.policy)
        expires_at = record.expires_at if record else None
        if keep and not expires_at and (ended_at := _ended_at(found)):
            expires_at = db.read(records.expiry, ended_at, str(keep))
        files = [file for table in found.tables for file in table.files]
        result.runs.append(
            Listed(
                *(found.policy, found.run_id, location, found.started_at, found.state),
                rows=sum(file.rows for file in files),
                files=len(files),
                bytes=sum(file.bytes for file in files),
                expires_at=expires_at,
                is_held=bool(record and record.is_held and record.has_expired),
                needs_adoption=bool(expires_at) and not (record and record.is_own),
            )
        )
    result.runs.sort(key=lambda one: one.started_at, reverse=True)
    return result


def adopt(db: Database, policy: str | None = None) -> Listing:
    for location, found in _sources(db, policy, Listing([], [], [])):
        with db.transaction() as tx:
            # While the run is in the history, the tick notes its real end.
            ended_at = None if archives.find(tx, found.run_id) else _ended_at(found)
            about = found.run_id, found.policy, location, found.started_at, ended_at
            records.adopt(tx, *about, owners.route(tx))
    db.once(records.follow_the_config)
    return list_all(db, policy)


def disown(db: Database) -> list[int]:
    with control_tables(db) as tx:
        return places.disown(tx, owners.route(tx))


def _ended_at(found: Manifest) -> datetime | None:
    return None if found.state == RUNNING else found.ended_at or found.started_at + _A_RUNS_TIME


def _sources(db: Database, only: str | None, faults: Listing) -> Iterator[Source]:
    """Those on record, wherever they lie, and any other of this database's under each `archive`."""
    with control_tables(db, read_only=True) as tx:
        every_root, folder = places.of_archives(tx), settings.get(tx).folder
        known = [one for one in records.listing(tx, owners.route(tx), policy=only) if one.location]
    roots = [(name, root) for name, root in every_root if only in (None, name)]
    if only is not None and not (roots or known):
        hint = nearest(only, dict(every_root)) or " Set `archive` on it, and apply that."
        raise NotFound(f"No policy named {only} has an archive.{hint}")
    recorded = {one.location or "": one.run_id for one in known if not one.removed_at}
    for place, run_id in recorded.items():
        try:
            yield Source(place, manifest.read(place))
        except Missing:
            faults.missing.append(run_id)
        except (StoreError, Refused) as error:
            faults.problems.append(str(error))
    seen = set(recorded)
    for name, root in roots:
        try:
            yield from (found := sources.own_under(db, stores.resolved(root, folder), name, seen))
            seen |= {one.location for one in found}
        except (StoreError, Refused) as error:
            faults.problems.append(str(error))
