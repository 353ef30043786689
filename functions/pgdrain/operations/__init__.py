"""What an operator can ask for. Each takes and returns plain JSON, so that a command gives the
same result whether it runs here or in the deployed stack."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import psycopg

from pgdrain.errors import PgdrainError, Refused
from pgdrain.notices import Code
from pgdrain.operations import (
    archive_check,
    changes,
    control,
    exemptions,
    history,
    plan,
    restore,
    schedules,
    start,
    status,
    verify,
    version,
)
from pgdrain.store import Database, brief

OPERATIONS: dict[str, Callable[..., Any]] = {
    "version": version.version,
    "plan": plan.plan,
    "start": start.start,
    "status": status.status,
    "changes": changes.changes,
    "verify": verify.verify,
    "history": history.history,
    "pause": control.pause,
    "resume": control.resume,
    "cancel": control.cancel,
    "approve": control.approve,
    "replay": control.replay,
    "restore": restore.restore,
    "archive.check": archive_check.check,
    "exempt.add": exemptions.add,
    "exempt.remove": exemptions.remove,
    "exempt.list": exemptions.list_all,
    "schedule.list": schedules.list_all,
    "schedule.set_active": schedules.set_active,
    "schedule.backfill": schedules.backfill,
}
_RECORD_WHO = ("start", "approve", "schedule.backfill")


def perform(db: Database, operation: str, arguments: dict[str, Any], by: str | None = None) -> Any:
    """`by` names who asks. The operations that keep a record of that get it as an argument."""
    if by and operation in _RECORD_WHO:
        arguments = {"by": by} | arguments
    if operation not in OPERATIONS:
        said = f"This pgdrain has no operation {operation}. Deploy the version you run."
        raise Refused(said, code=Code.WRONG_VERSION)
    try:
        result = OPERATIONS[operation](db, **arguments)
    except psycopg.Error as error:
        raise explain(error) from error
    return json.loads(json.dumps(result, default=_instant))


def explain(error: psycopg.Error) -> PgdrainError:
    """For an error of the database that nothing closer to it expected."""
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        said = f"This role may not do that: {brief(error)} Use the role that ran `apply`."
        return Refused(said, code=Code.MISSING_PRIVILEGE)
    if isinstance(error, psycopg.errors.LockNotAvailable):
        return PgdrainError(
            "Another session holds a lock on pgdrain's control tables. End its transaction, and "
            "try again.",
            code=Code.BUSY,
        )
    said = f"The database answered: {brief(error)} Mend that, and try again."
    return PgdrainError(said, code=Code.DATABASE_ERROR)


def _instant(value: datetime) -> str:
    return value.astimezone(UTC).isoformat()
