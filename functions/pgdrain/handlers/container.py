"""What one Lambda container keeps between invocations."""

import os
from functools import lru_cache

from aws_lambda_powertools import Logger

from pgdrain.hosts.aws import credentials
from pgdrain.store import Database

# The other modules' loggers are its children, so they too write JSON.
logger = Logger(service="pgdrain")


def database() -> Database:
    return _database(os.environ.get("PGDRAIN_DSN"), os.environ.get("PGDRAIN_SECRET_ARN"))


@lru_cache(maxsize=1)
def _database(*settings: str | None) -> Database:
    """One connection, for as long as the environment names the same database."""
    return Database(credentials.conninfo)
