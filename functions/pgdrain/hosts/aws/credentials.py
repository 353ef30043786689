"""The database's address and login, from the function's environment."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from psycopg.conninfo import make_conninfo

from pgdrain.errors import BadConnection, PgdrainError, Unreachable

if TYPE_CHECKING:
    from aws_lambda_powertools.utilities.parameters import SecretsProvider
    from mypy_boto3_rds import RDSClient

# These variables override the secret's fields, because the secret names the database instance even
# when connections should go through a proxy.
VARIABLES = {
    "host": "PGDRAIN_DB_HOST",
    "port": "PGDRAIN_DB_PORT",
    "dbname": "PGDRAIN_DB_NAME",
    "sslmode": "PGDRAIN_SSLMODE",
    "sslrootcert": "PGDRAIN_CA_BUNDLE",
}
_SECRET_MAX_AGE_SECONDS = 300


def conninfo(fresh: bool, login: Mapping[str, str] = os.environ) -> str:
    """A libpq connection string. `fresh` reads the secret again, as after a rotation."""
    if dsn := login.get("PGDRAIN_DSN"):
        return dsn
    given = {key: value for key, name in VARIABLES.items() if (value := login.get(name))}
    if arn := login.get("PGDRAIN_SECRET_ARN"):
        return make_conninfo(**_require_address(_secret(arn, fresh) | given))
    if user := login.get("PGDRAIN_IAM_USER"):
        # RDS accepts a token only over TLS.
        address = _require_address({"port": "5432", "sslmode": "require"} | given)
        token = _rds().generate_db_auth_token(address["host"], _port(address["port"]), user)
        return make_conninfo(**address, user=user, password=token)
    raise BadConnection(
        "No database is named. Set PGDRAIN_DSN, PGDRAIN_SECRET_ARN or PGDRAIN_IAM_USER."
    )


def _require_address(settings: dict[str, str]) -> dict[str, str]:
    # Without these, libpq would default to a local socket and a database named after the user.
    for key in ("host", "dbname"):
        if key not in settings:
            raise BadConnection(
                f"The database's {key} is not known: a secret that RDS manages holds none, nor "
                f"does an IAM login. Set `{key}` in [aws], or {VARIABLES[key]}."
            )
    return settings


def _port(text: str) -> int:
    if not text.isdecimal():
        raise BadConnection(f'{VARIABLES["port"]} is "{text}". Set it to a number, such as 5432.')
    return int(text)


def _secret(arn: str, fresh: bool) -> dict[str, str]:
    from aws_lambda_powertools.utilities.parameters import GetParameterError

    try:
        region = arn.split(":")[3] if arn.startswith("arn:") and arn.count(":") > 3 else None
        text: Any = _provider(region).get(arn, max_age=_SECRET_MAX_AGE_SECONDS, force_fetch=fresh)
    except GetParameterError as error:
        raise _unreadable(arn, error.__context__ or error) from None
    try:
        fields = json.loads(text)
    except ValueError:  # Raise outside this block, because this error holds the secret's text.
        fields = None
    if not isinstance(fields, dict) or not all(map(fields.get, ("username", "password"))):
        raise BadConnection(
            f"The secret {arn} is not JSON with `username` and `password`. "
            'Store it as {"username": "...", "password": "..."}.'
        )
    address = {key: str(fields[key]) for key in ("host", "port", "dbname") if fields.get(key)}
    return address | {"user": str(fields["username"]), "password": str(fields["password"])}


def _unreadable(arn: str, cause: BaseException) -> PgdrainError:
    from botocore.exceptions import ClientError, ConnectionError, HTTPClientError

    if isinstance(cause, ConnectionError | HTTPClientError):
        return Unreachable(
            f"Secrets Manager did not answer ({type(cause).__name__}). The functions' subnets "
            "need a NAT or a VPC endpoint for it: see `endpoints` in [aws]."
        )
    if isinstance(cause, ClientError):
        status = cause.response["ResponseMetadata"]["HTTPStatusCode"]
        if status >= 500 or "Throttl" in cause.response["Error"]["Code"]:
            return Unreachable(f"Secrets Manager is failing: {cause}. Try again shortly.")
    return BadConnection(
        f"Cannot read the secret {arn}: {str(cause).rstrip('.')}. Check `secret_arn` in [aws], "
        "and name the key in `secret_key_arn` if the secret is under your own KMS key."
    )


@cache
def _provider(region: str | None) -> SecretsProvider:
    import boto3
    from aws_lambda_powertools.utilities.parameters import SecretsProvider
    from botocore.config import Config

    # With no route to the service, boto3's defaults would outlast the function, which would
    # then die without saying why.
    timeouts = Config(
        connect_timeout=3, read_timeout=5, retries={"mode": "standard", "total_max_attempts": 2}
    )
    client = boto3.Session().client("secretsmanager", region_name=region, config=timeouts)
    return SecretsProvider(boto3_client=client)


@cache
def _rds() -> RDSClient:
    """The client is used only to sign IAM tokens, which needs no network access."""
    import boto3

    return boto3.Session().client("rds")
