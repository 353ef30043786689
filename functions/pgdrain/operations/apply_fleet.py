"""`apply` for a fleet. It checks every database before it changes any."""

from collections.abc import Callable, Collection, Mapping

import psycopg

from pgdrain import fleet
from pgdrain.config import Config
from pgdrain.errors import (
    Notice,
    NotTried,
    PgdrainError,
    WrongDatabase,
    first_few,
)
from pgdrain.operations import apply, explain
from pgdrain.operations.apply import Applied
from pgdrain.store import Database, naming, schema
from pgdrain.store.database import not_the_primary
from pgdrain.store.naming import Name

_SECONDS_TO_ANSWER = 15
Connect = Callable[[str, Name], Database]


def apply_to_each(
    connect: Connect,
    config: Config,
    chosen: Collection[str],
    was: Mapping[str, str],
    by: str | None,
    check_unchanged: bool = True,
) -> dict[str, Applied | Exception]:
    """`was` has the names under which some may still answer, besides those that the config has."""
    was = {name: one.was for name, one in config.databases.items() if one.was} | dict(was)

    def opened(name: str) -> Database:
        return connect(name, Name(name, [was.get(name)]))

    def rehearse(name: str) -> list[Notice]:
        with opened(name) as db:
            own = config.for_database(name)
            warnings = apply.check(db, own, check_unchanged)
            apply.store(db, own, warnings, by, config.databases, lasts=False)
            return warnings

    # Only its original's own address can show that a clone is not that original.
    originals = [was[name] for name in chosen if was.get(name) in config.databases]
    faults = _faults_of_addresses(opened, [*chosen, *originals])
    checked = {} if faults else fleet.each(chosen, rehearse)
    faults |= {name: one for name, one in checked.items() if isinstance(one, Exception)}
    if faults:
        skipped = NotTried(
            f"Nothing was applied, because of {first_few(list(faults))}. Mend that, or name only "
            "the others with --database."
        )
        return {**dict.fromkeys(chosen, skipped), **faults}
    results: dict[str, Applied | Exception] = {}
    for name, warnings in checked.items():
        assert isinstance(warnings, list)
        try:
            with opened(name) as db:
                results[name] = apply.store(
                    db, config.for_database(name), warnings, by, config.databases
                )
        except (PgdrainError, psycopg.Error) as error:
            results[name] = explain(error) if isinstance(error, psycopg.Error) else error
            skipped = NotTried(f"Nothing was applied here, because {name} failed before.")
            return {**dict.fromkeys(chosen, skipped), **results}
    return results


def _faults_of_addresses(
    opened: Callable[[str], Database], names: list[str]
) -> dict[str, Exception]:
    def identify(name: str) -> str:
        with opened(name) as db, db.transaction() as tx:
            identity, is_read_only = naming.identity(tx)
            schema.refuse_a_newer_one_if_any(tx)
            stored[name] = naming.stored(tx)
        if is_read_only:
            raise not_the_primary()
        return identity

    faults, first_names, stored = dict[str, Exception](), dict[str, str](), dict[str, str | None]()
    for name, found in fleet.each(names, identify, _SECONDS_TO_ANSWER).items():
        if isinstance(found, Exception):
            faults[name] = found
        elif (first := first_names.setdefault(found, name)) != name:
            said = (
                f"{first} and {name} are one database. Correct an address, or remove one of them."
            )
            faults[name] = WrongDatabase(said)
        elif (old := stored[name]) and stored.get(old, old) != old:
            faults[name] = WrongDatabase(
                f"{name} answers as {old}, and {old} does not, so it is no clone. Correct the "
                f"addresses or, for a rename, apply it before you give the name {old} to another."
            )
    return faults
