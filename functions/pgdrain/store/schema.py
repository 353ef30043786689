"""Brings the control schema up to date, and checks that this code can use it."""

from importlib.resources import files

import psycopg

from pgdrain.errors import MissingPrivilege, Refused
from pgdrain.notices import Code
from pgdrain.store import ledger
from pgdrain.store.database import brief
from pgdrain.store.quoting import quoted
from pgdrain.store.transaction import Transaction
from pgdrain.store.versions import MIGRATIONS, VERSION

_LOCK = int.from_bytes(b"pgdrain")


class TooOld(Refused):
    """The control schema is newer than this code, which therefore does no work on it."""

    code = Code.WRONG_VERSION


def migrate(tx: Transaction) -> list[int]:
    """Applies what is missing, and returns its numbers. Others wait until `tx` ends."""
    ledger.lock(tx, _LOCK)
    found = ledger.find(tx)
    try:
        if not found.has_schema:
            ledger.create_schema(tx)
        if not found.has_ledger:
            ledger.create(tx)
        missing = list(range(_version(tx) + 1, VERSION + 1))
        if missing and found.has_ledger:
            ledger.lock_all(tx)
        for version in missing:
            ledger.record(tx, version)
            file = files("pgdrain.store").joinpath("migrations", MIGRATIONS[version - 1])
            tx.run(file.read_text(encoding="utf-8"))
        if missing:
            ledger.take_leases(tx)
    except psycopg.errors.InsufficientPrivilege as error:
        raise MissingPrivilege(
            f"Cannot set up the schema pgdrain: {brief(error)} Connect as the role that owns it "
            f"or, the first time, run:",
            sql=f"GRANT CREATE ON DATABASE {found.database} TO {found.role};",
        ) from None
    return missing


def require(tx: Transaction) -> None:
    try:
        version = _version(tx)
    except (psycopg.errors.UndefinedTable, psycopg.errors.InvalidSchemaName):
        raise Refused(
            "pgdrain is not set up in this database. Run `pgdrain apply`.", code=Code.NOT_APPLIED
        ) from None
    except psycopg.errors.InsufficientPrivilege:
        role = quoted(tx.role)
        raise MissingPrivilege(
            "This role may not use the schema pgdrain. Connect as the role that ran `apply`. "
            "For `status` alone, it is enough to run:",
            sql=f"GRANT USAGE ON SCHEMA pgdrain TO {role}; "
            f"GRANT SELECT ON ALL TABLES IN SCHEMA pgdrain TO {role};",
        ) from None
    if version < VERSION:
        raise Refused(
            f"The control schema is at version {version}, and this pgdrain needs {VERSION}. "
            "Run `pgdrain apply`.",
            code=Code.WRONG_VERSION,
        )


def _version(tx: Transaction) -> int:
    if (version := ledger.newest(tx)) > VERSION:
        raise TooOld(
            f"The control schema is at version {version}, which this pgdrain "
            f"(schema version {VERSION}) cannot use. Upgrade pgdrain."
        )
    return version


def is_there(tx: Transaction) -> bool:
    """False before the first `apply`. It refuses a control schema of another version."""
    if has_ledger := ledger.find(tx).has_ledger:
        require(tx)
    return has_ledger
