"""The Lambda behind `--stack`, for a database that the operator's machine cannot reach."""

import base64
import gzip
import json
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from pgdrain.errors import Code, PgdrainError, Refused, Unreachable, WrongDatabase
from pgdrain.handlers.container import database, logger
from pgdrain.hosts.aws import members
from pgdrain.operations import perform
from pgdrain.operations.version import version

_MOST_BYTES = 6_000_000  # Lambda drops a response of over 6 MiB.


def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    logger.info("operation", extra={"operation": event["operation"]})
    try:
        known = members.read()
        if event["operation"] == "version":
            fleet = {"databases": list(known.logins), "only_in": known.only_in}
            return _response(version() | (fleet if known.logins else {}))
        db = database(known.resolve(event.get("database")))
        return _response(perform(db, event["operation"], event["arguments"], event.get("by")))
    except PgdrainError as error:
        kind = next(
            (k for k in (Refused, WrongDatabase, Unreachable) if isinstance(error, k)), type(error)
        )
        return error.as_json() | {"kind": kind.__name__}


def _response(result: Any) -> dict[str, Any]:
    if len(text := json.dumps(result).encode()) <= _MOST_BYTES:
        return {"result": result}
    if len(packed := base64.b64encode(gzip.compress(text, compresslevel=6))) <= _MOST_BYTES:
        return {"gzipped_result": packed.decode()}
    raise PgdrainError(
        f"The command was carried out, but its result of {len(text) / 1e6:,.0f} MB is more than "
        "Lambda can return. To see it, use --dsn from a machine that reaches the database.",
        code=Code.AWS_ERROR,
    )
