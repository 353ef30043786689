"""What an operator can ask for. Each takes plain JSON and returns a typed value that can
travel as JSON, so that a command gives the same result here as through the deployed stack."""

import json
from datetime import UTC, datetime
from pkgutil import resolve_name
from typing import Any

import msgspec
import psycopg

from pgdrain.errors import Code, MissingPrivilege, PgdrainError, Refused
from pgdrain.store import Database, brief

# Each function's module is imported when it is first asked for.
OPERATIONS = {
    **{name: f"{name}:{name}" for name in ("plan", "start", "status", "changes")},
    **{name: f"{name}:{name}" for name in ("verify", "history", "restore")},
    **{name: f"control:{name}" for name in ("pause", "resume", "cancel", "approve", "replay")},
    "archive.check": "archive_check:check",
    "archive.list": "archive_list:list_all",
    "archive.adopt": "archive_list:adopt",
    "archive.disown": "archive_list:disown",
    "audit": "audit:audit",
    "audit.archives": "audit.archives:archives",
    "erase": "erasures:erase",
    "erase.preview": "exports:preview",
    "export": "exports:export",
    "erasures.list": "erasures:list_all",
    "erasures.cancel": "erasures:cancel",
    "erasures.replay": "erasures:replay",
    "exempt.add": "exemptions:add",
    "exempt.remove": "exemptions:remove",
    "exempt.list": "exemptions:list_all",
    "schedule.list": "schedules:list_all",
    "schedule.set_active": "schedules:set_active",
    "schedule.backfill": "schedules:backfill",
}
_RECORD_WHO = (
    "start",
    "approve",
    "schedule.backfill",
    "erase",
    "erasures.cancel",
    "erasures.replay",
)


def perform(db: Database, operation: str, arguments: dict[str, Any], by: str | None = None) -> Any:
    """`by` names who asks. The operations that keep a record of that get it as an argument."""
    if by and operation in _RECORD_WHO:
        arguments = {"by": by} | arguments
    if operation not in OPERATIONS:
        said = f"This pgdrain has no operation {operation}. Deploy the version you run."
        raise Refused(said, code=Code.WRONG_VERSION)
    try:
        return plain(resolve_name(f"{__name__}.{OPERATIONS[operation]}")(db, **arguments))
    except psycopg.Error as error:
        raise explain(error) from error


def plain(result: object) -> Any:
    """As JSON has it."""
    built = msgspec.to_builtins(result, builtin_types=[datetime], str_keys=True)
    return json.loads(json.dumps(built, default=lambda at: at.astimezone(UTC).isoformat()))


def explain(error: psycopg.Error) -> PgdrainError:
    """For an error of the database that nothing closer to it expected."""
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        said = f"This role may not do that: {brief(error)} Use the role that ran `apply`."
        return MissingPrivilege(said)
    if isinstance(error, psycopg.errors.LockNotAvailable):
        return PgdrainError(
            "Another session holds a lock on pgdrain's control tables. End its transaction, and "
            "try again.",
            code=Code.BUSY,
        )
    said = f"The database answered: {brief(error)} Mend that, and try again."
    return PgdrainError(said, code=Code.DATABASE_ERROR)
