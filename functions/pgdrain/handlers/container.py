"""What one Lambda container keeps between invocations."""

import os
from functools import partial

from aws_lambda_powertools import Logger

from pgdrain import fleet
from pgdrain.hosts.aws import credentials, members
from pgdrain.store import Database
from pgdrain.store.naming import Name

# The other modules' loggers are its children, so they too write JSON.
logger = Logger(service="pgdrain")
logger.registered_handler.addFilter(fleet.label)
_kept: dict[tuple[str | None, ...], Database] = {}


def database(name: str | None = None) -> Database:
    """One connection, for as long as the same database is asked for."""
    key = name, *map(os.environ.get, ("PGDRAIN_DSN", "PGDRAIN_SECRET_ARN", members.VARIABLE))
    if key not in _kept:
        if _kept:
            _kept.popitem()[1].close()
        _kept[key] = connect(name, Name(name))
    return _kept[key]


def connect(name: str | None, expected: Name) -> Database:
    """A connection that the caller closes."""
    login = members.read().logins[name] if name else os.environ
    return Database(partial(credentials.conninfo, login=login), expected)
