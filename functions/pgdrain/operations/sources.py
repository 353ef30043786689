"""Finds the archives that a person means by a run, a policy's name or a location."""

from contextlib import suppress
from typing import NamedTuple

from pgdrain.archive import archives, manifest, owners, records, rewrites, stores, writer
from pgdrain.archive.manifest import Damaged, File, Manifest
from pgdrain.archive.store import Missing, StoreError
from pgdrain.config import Policy, location
from pgdrain.config.stored import Unreadable, stored_policy
from pgdrain.control import definitions, runs, settings
from pgdrain.errors import BadArgument, BadConfig, NotFound, Refused
from pgdrain.operations.lookup import control_tables, find_run
from pgdrain.store import Database, Transaction, schema
from pgdrain.tasks.drain import archiving


class Source(NamedTuple):
    location: str
    manifest: Manifest


def find(db: Database, run: str | None, place: str | None, *, every: bool = False) -> list[Source]:
    """The newest first. With `every`, a name means each of the policy's runs that is there."""
    if (run is None) == (place is None):
        raise BadArgument("Give either a RUN (its id, or a policy's name) or --from LOCATION.")
    if run is None:
        return [_against_record(db, at(place or ""))]
    if run.isascii() and run.isdigit():
        with control_tables(db) as tx:
            run_id = find_run(tx, run).id
        return [_of_run(db, run_id)]
    with control_tables(db) as tx:
        run_ids, policy = archives.with_rows(tx, run), applied_policy(tx, run)
        folder = settings.get(tx).folder
    if policy and policy.move_to and not run_ids:
        said = f"{run} has no archive. It moves its rows to the schema {policy.move_to}"
        raise NotFound(f"{said}, so copy them back from there with SQL.")
    found = []
    for run_id in run_ids if every else run_ids[:1]:
        with suppress(*[Missing] * every):  # A lifecycle rule may have removed it.
            found.append(_of_run(db, run_id))
    if policy and policy.archive and (every or not found):  # It outlives the runs' history.
        root = stores.resolved(policy.archive, folder)
        found += own_under(db, root, run, {one.location for one in found})
    if not (found := [one for one in found if one.manifest.tables]):
        raise NotFound(
            f"No run of {run} in this database has archived any row, or its archives have expired. "
            "Check the name. For another database's archive, give the run's folder with --from."
        )
    found.sort(key=lambda one: one.manifest.started_at.timestamp(), reverse=True)
    return found if every else found[:1]


def finished(db: Database, source: Source) -> Source:
    """The same archive, with whatever this database still had in its spool."""
    is_ours = db.once(_is_recorded, source)
    return _of_run(db, source.manifest.run_id) if is_ours else source


def applied_policy(tx: Transaction, name: str) -> Policy | None:
    return definitions.policies(tx).get(name, [None])[0]


def frozen_policies(tx: Transaction, found: list[Source]) -> list[Policy]:
    """As the runs had them, for as long as those are in the history."""
    policies = []
    for source in (one for one in found if _is_recorded(tx, one)):
        with suppress(Unreadable):
            policies.append(stored_policy(runs.get(tx, source.manifest.run_id).spec))
    return list(dict.fromkeys(policies))


def is_in_the_record(tx: Transaction, source: Source) -> bool:
    """Whether one of this database's runs wrote it, even if that has left the history."""
    known = records.listing(tx, owners.route(tx), source.manifest.run_id)
    return any(one.name == source.manifest.id for one in known)


def at(place: str) -> Source:
    try:
        where = location.canonical(place.strip().removesuffix(f"/{manifest.NAME}"))
        return Source(where, manifest.read(where))
    except BadConfig as error:
        raise BadArgument(f"--from: {error}") from None
    except Missing:
        inside = sorted(stores.at(where).folders(), reverse=True)[:3]
        hint = f" This one holds {', '.join(inside)}." if inside else ""
        raise NotFound(
            f"--from: {where}/{manifest.NAME} does not exist. Name the folder of one run.{hint}"
        ) from None


def _is_recorded(tx: Transaction, source: Source) -> bool:
    """Whether it is the folder of a run in the history, or one that such a run left unfinished."""
    found = source.manifest
    known = records.listing(tx, owners.route(tx), found.run_id)
    if not (archive := archives.find(tx, found.run_id)) or any(one.is_disowned for one in known):
        return False
    is_same_run = runs.get(tx, found.run_id).created_at == found.started_at
    return archive.location == source.location or (is_same_run and not found.tables)


def _against_record(db: Database, source: Source) -> Source:
    """A folder that this database knows is read as its run is. Any other is taken as it is."""
    with db.transaction() as tx:
        if not schema.is_there(tx):
            return source
        run = runs.find(tx, source.manifest.run_id)
    if run and not run.is_over and not source.manifest.tables:
        return source  # A whole restore stops the run first, and then calls `finished`.
    return finished(db, source)


def _of_run(db: Database, run_id: int) -> Source:
    archiving.finish(db, run_id, everything=True)
    with db.transaction() as tx:
        archive, is_over = archives.find(tx, run_id), runs.get(tx, run_id).is_over
        known = records.listing(tx, owners.route(tx), run_id)
    if known and known[0].is_disowned:
        raise NotFound(
            f"The archive of run {run_id} belongs to the database from which this one was copied, "
            "so it may have rows that were erased here. To read it anyway, use "
            f"--from {known[0].location}."
        )
    if known and (removed_at := known[0].removed_at):
        raise NotFound(
            f"The archive of run {run_id} was removed on {removed_at:%Y-%m-%d}, when its "
            "archive_keep had passed. Only a backup has its rows now."
        )
    if not (archive and archive.opened_at):
        said = f"Run {run_id} has archived nothing. Name a run whose receipt shows an archive."
        raise NotFound(said)
    if not archive.is_closed and (archive.error or is_over):
        why = archive.error or "A worker that can reach it must finish it. Then try again."
        raise StoreError(f"The archive of run {run_id} is not whole yet. {why}")
    recorded = db.once(writer.manifest_of, run_id, archive.location, None)
    if not is_over:  # Its manifest lists the files only at its end.
        return Source(archive.location, recorded)
    rewrites.catch_up(db, archive.location)
    found = manifest.read(archive.location)
    if not _is_as_recorded(found, recorded):
        raise Damaged(
            f"{archive.location}/{manifest.NAME} is not the manifest that this database wrote for "
            f"run {run_id}: it lists {_summary(found)}, and the database has a record of "
            f"{_summary(recorded)}. Put the original file back. {owners.way_out(run_id)}"
        )
    return Source(archive.location, found)


def _is_as_recorded(found: Manifest, recorded: Manifest) -> bool:
    """A database that comes from a backup has no record of the rewrites since then."""
    if (found.id, found.policy, found.run_id) != (recorded.id, recorded.policy, recorded.run_id):
        return False
    now, before = (
        {(table.shape, file.segment): file for table in one.tables for file in table.files}
        for one in (found, recorded)
    )

    def is_same(new: File, old: File) -> bool:
        return new == old or (new.is_rewritten and new.path != old.path and new.rows <= old.rows)

    return now.keys() == before.keys() and all(is_same(now[key], before[key]) for key in now)


def _summary(one: Manifest) -> str:
    files = [file for table in one.tables for file in table.files]
    return f"{sum(file.rows for file in files):,} row(s) in {len(files):,} file(s)"


def own_under(db: Database, root: str, policy: str, known: set[str]) -> list[Source]:
    """A copy has this database's origins, so they count only for runs older than its record."""
    with db.transaction() as tx:
        each = records.listing(tx, owners.route(tx), policy=policy)
        names = {(one.run_id, one.started_at): one.name for one in each}
        origins, since = set(archives.origins(tx)), records.since(tx)

    def is_own(found: Manifest) -> bool:
        if name := names.get((found.run_id, found.started_at)):
            return name == found.id
        is_older = found.started_at.timestamp() < since.timestamp()
        return is_older and bool(origins.intersection(found.origins))

    listed, own, folder = [], set(names.values()), f"{root}/{policy}"
    for name in stores.at(folder).folders():
        # Another database's folder may be closed to this one. A name begins with its run's date.
        is_foreign = name not in own and name >= since.date().isoformat()
        with suppress(Missing, *[StoreError, Refused] * is_foreign):
            if (where := f"{folder}/{name}") not in known:
                listed.append(Source(where, manifest.read(where)))
    return [one for one in listed if is_own(one.manifest)]
