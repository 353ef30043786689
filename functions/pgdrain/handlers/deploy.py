"""The custom resource that makes `cdk deploy` do what `apply` does."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from aws_lambda_powertools.utilities.typing import LambdaContext

from pgdrain.config import Config, from_json
from pgdrain.errors import PgdrainError, Refused, Unreachable
from pgdrain.handlers.container import database, logger
from pgdrain.hosts.aws import cloudformation
from pgdrain.operations import explain, plain
from pgdrain.operations.apply import apply
from pgdrain.store import Database, schema

SECONDS_TO_ANSWER = 30


def handler(event: dict[str, Any], context: LambdaContext) -> None:
    """A rollback arrives as an Update with the old config. A Delete leaves the database alone."""
    if event["RequestType"] == "KeepAwake":
        return  # The stack's daily call, which is not CloudFormation's and needs no answer.
    failure = None
    if event["RequestType"] != "Delete":
        failure = _apply(event, context.get_remaining_time_in_millis() / 1000 - SECONDS_TO_ANSWER)
    if failure:
        logger.error("not applied", extra={"reason": failure})
    cloudformation.answer(event, failure)


def _apply(event: dict[str, Any], seconds: float) -> str | None:
    """Returns why it failed. Unanswered, CloudFormation would wait, and then give no reason."""
    try:
        with _interrupted_after(seconds), database() as db:
            _refuse_a_newer_schema(db)
            config = from_json(Config, json.loads(event["ResourceProperties"]["Config"]))
            logger.info("applied", extra=plain(apply(db, config, check_unchanged=False)))
    except KeyboardInterrupt:
        return (
            "Applying the config ran out of time. End any transaction that holds a lock on "
            "pgdrain's control tables, or add fewer policies at once, and deploy again."
        )
    except schema.TooOld as error:
        if event["RequestType"] == "Create":
            return str(error)
        # A rollback looks like any other Update, and one that fails would block the next deploy.
        # The alarm code-too-old tells the user.
        logger.error("not applied", extra={"reason": str(error)})
    except Unreachable as error:
        return (
            f"{error} In [aws], check the login, `host`, `port`, `subnet_ids`, "
            "`database_security_group_ids` and `ca_bundle`. RDS and Aurora need `ca_bundle`, and "
            "RDS Proxy does not."
        )
    except PgdrainError as error:
        return str(error)
    except psycopg.Error as error:
        return str(explain(error))
    except Exception as error:
        logger.exception("unexpected error")
        return f"{type(error).__name__}: {error}"
    return None


def _refuse_a_newer_schema(db: Database) -> None:
    """`apply` checks the policies first, and a refusal of one would hide this."""
    try:
        db.read(schema.require)
    except Refused as refusal:  # `apply` mends or repeats any other refusal.
        if isinstance(refusal, schema.TooOld):
            raise


@contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    """As by Ctrl-C, on which psycopg cancels its query. So nothing commits after the answer."""
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(max(int(seconds), 1))
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)
