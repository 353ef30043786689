"""The custom resource that makes `cdk deploy` do what `apply` does."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from aws_lambda_powertools.utilities.typing import LambdaContext

from pgdrain import fleet
from pgdrain.config import Config, from_json
from pgdrain.engine.faults import describe
from pgdrain.errors import NotTried, PgdrainError, Unreachable, WrongDatabase
from pgdrain.handlers.container import connect, logger
from pgdrain.hosts.aws import cloudformation
from pgdrain.operations import explain, plain
from pgdrain.operations.apply import Applied, apply
from pgdrain.operations.apply_fleet import apply_to_each
from pgdrain.store import schema
from pgdrain.store.naming import Name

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
        with _interrupted_after(seconds):
            config = from_json(Config, json.loads(event["ResourceProperties"]["Config"]))
            to_all = _apply_to_each if config.databases else _apply_to_one
            to_all(config, _fleet_before(event), _deployer(event))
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
    except WrongDatabase as error:
        return f'{error} For a stack, write that as was = "NAME" under [databases.NAME].'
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


def _deployer(event: dict[str, Any]) -> str:
    """The event names no person. CloudTrail does, for that stack and time."""
    return f"a deploy of the stack {event['StackId'].split('/')[1]}"


def _fleet_before(event: dict[str, Any]) -> Config:
    """Only the databases of the earlier config, which a newer pgdrain may have written."""
    sections = json.loads(event.get("OldResourceProperties", {}).get("Config", "{}"))
    return from_json(Config, {"databases": sections.get("databases", {})})


def _apply_to_one(config: Config, before: Config, by: str) -> None:
    """If the stack has served a fleet until now, the database leaves it, as in a rollback."""
    with connect(None, Name(None, list(before.databases))) as db:
        logger.info("applied", extra=plain(apply(db, config, check_unchanged=False, by=by)))


def _apply_to_each(config: Config, before: Config, by: str) -> None:
    """A rollback gives a renamed database its earlier name again."""
    renamed = {n: one.was for n, one in before.databases.items() if n not in config.databases}
    was = {old: new for new, old in renamed.items() if old and old not in before.databases}
    results = apply_to_each(connect, config, config.databases, was, by, check_unchanged=False)
    applied = [name for name, one in results.items() if isinstance(one, Applied)]
    for name in applied:
        with fleet.about(name):
            logger.info("applied", extra=plain(results[name]))
    errors = {n: e for n, e in results.items() if not isinstance(e, Applied | NotTried)}
    if errors:
        said = [f"[databases.{name}] {describe(error)}" for name, error in errors.items()]
        got_to = f"It was applied to {', '.join(applied)}." if applied else "Nothing was applied."
        is_too_old = all(isinstance(one, schema.TooOld) for one in errors.values())
        raise (schema.TooOld if is_too_old else PgdrainError)("\n".join([got_to, *said]))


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
