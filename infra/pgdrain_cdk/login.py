"""Where the functions log in and how: the variables that `credentials.py` reads, and the grants."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from aws_cdk import Annotations, ArnFormat, Stack, Token
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_secretsmanager as secretsmanager
from constructs import Construct

from pgdrain.config import Aws, Config
from pgdrain.hosts.aws.members import VARIABLE, Members
from pgdrain_cdk.bundle.build import LAMBDA_ROOT
from pgdrain_cdk.bundle.trust import DOWNLOAD, ca_file
from pgdrain_cdk.permissions import Right

_FLEET_FILE = "pgdrain-fleet.json"
_PROXY_PORT = 5432  # RDS Proxy listens here, whatever the port of the database behind it.


@dataclass(frozen=True)
class Address:
    host: str | None  # If either is None, the functions read it from the secret.
    port: int | str | None
    is_proxy: bool = False


def address(aws: Aws, database: ec2.IConnectable | None) -> Address:
    if aws.host:
        return Address(aws.host, aws.port, is_proxy=".proxy-" in aws.host)
    # Tell the kinds of database apart by their attributes. An imported one has only a jsii
    # interface, which isinstance cannot test.
    if proxy := getattr(database, "endpoint", None):
        return Address(proxy, aws.port or _PROXY_PORT, is_proxy=True)
    for name in ("cluster_endpoint", "instance_endpoint"):
        try:
            endpoint = getattr(database, name, None)
        except RuntimeError:  # A cluster that was imported without its endpoint.
            break
        if endpoint:
            port = endpoint.port
            known = Token.as_string(port) if Token.is_unresolved(port) else int(port)
            return Address(endpoint.hostname, aws.port or known)
    return Address(None, aws.port)


def login_faults(config: Config, secret_given: bool, database_given: bool) -> Iterator[str]:
    if config.databases and (secret_given or database_given):
        yield "`secret` and `database` stand for one database. Use the keys of [databases.NAME]."
    sections = {f"[databases.{name}]": one.aws for name, one in config.databases.items()}
    first: dict[tuple[object, ...], str] = {}
    for section, aws in (sections or {"[aws]": config.aws}).items():
        if not (secret_given or aws.secret_arn or aws.iam_user):
            yield (
                f"{section} secret_arn: is missing. Name the secret that holds the database's "
                "login, or set `iam_user` for IAM authentication."
            )
        place = aws.host or aws.secret_arn or section, aws.port, aws.dbname or aws.secret_arn
        if (other := first.setdefault(place, section)) != section:
            yield f"{section}: is the same database as {other}. Correct it, or remove one of them."


@dataclass(frozen=True)
class Logins:
    """Those of all the stack's databases."""

    environment: dict[str, str]
    rights: list[Right]
    files: dict[str, bytes]  # for the asset
    is_a_fleet: bool = False


def logins(
    scope: Construct,
    config: Config,
    secret: secretsmanager.ISecret | None,
    database: ec2.IConnectable | None,
) -> Logins:
    if not config.databases:
        only = Login(scope, "Login", config.aws, secret, address(config.aws, database))
        return Logins(only.environment, only.rights, {})
    each = {
        name: Login(scope, f"Login-{name}", one.aws, None, address(one.aws, None), in_a_fleet=True)
        for name, one in config.databases.items()
    }
    listed = Members({name: one.environment for name, one in each.items()}, config.only_in)
    rights = [right for one in each.values() for right in one.rights]
    files = {_FLEET_FILE: msgspec.json.encode(listed)}
    return Logins({VARIABLE: f"{LAMBDA_ROOT}/{_FLEET_FILE}"}, rights, files, is_a_fleet=True)


class Login(Construct):
    def __init__(
        self,
        scope: Construct,
        id: str,
        aws: Aws,
        secret: secretsmanager.ISecret | None,
        address: Address,
        in_a_fleet: bool = False,
    ) -> None:
        super().__init__(scope, id)
        self.rights: list[Right] = []
        secret_arn = secret.secret_arn if secret else aws.secret_arn
        variables = {
            "PGDRAIN_SECRET_ARN": secret_arn,
            "PGDRAIN_IAM_USER": None if secret_arn else aws.iam_user,
            "PGDRAIN_DB_HOST": address.host,
            "PGDRAIN_DB_PORT": address.port,
            "PGDRAIN_DB_NAME": aws.dbname,
            "PGDRAIN_SSLMODE": aws.sslmode,
            "PGDRAIN_CA_BUNDLE": None
            if aws.sslmode == "require"
            else f"{LAMBDA_ROOT}/{ca_file(aws, in_a_fleet)}",
        }
        self.environment = {name: str(value) for name, value in variables.items() if value}
        if secret:
            key = secret.encryption_key
            # A secret imported by name lacks the six characters that end its ARN.
            arn = secret.secret_full_arn or f"{secret.secret_arn}-??????"
            self._allow_secret(arn, key.key_arn if key else aws.secret_key_arn)
        elif aws.secret_arn:
            self._allow_secret(aws.secret_arn, aws.secret_key_arn)
        else:
            self._allow_token(aws)
        self._warn_about_tls(aws, address)

    def _allow_secret(self, arn: str, key_arn: str | None) -> None:
        self.rights.append(Right(arn, ("secretsmanager:GetSecretValue",)))
        if key_arn:
            only_for_secrets = "kms:ViaService", "secretsmanager.*.amazonaws.com"
            self.rights.append(Right(key_arn, ("kms:Decrypt",), only_for_secrets))

    def _allow_token(self, aws: Aws) -> None:
        user = Stack.of(self).format_arn(
            service="rds-db",
            resource="dbuser",
            resource_name=f"{aws.iam_resource_id}/{aws.iam_user}",
            arn_format=ArnFormat.COLON_RESOURCE_NAME,
        )
        self.rights.append(Right(user, ("rds-db:connect",)))

    def _warn_about_tls(self, aws: Aws, address: Address) -> None:
        if aws.sslmode == "require":
            Annotations.of(self).add_warning_v2(
                "pgdrain:unverifiedTls",
                'With sslmode = "require", nothing checks that the server is your database.',
            )
        elif not aws.ca_bundle and not address.is_proxy:
            Annotations.of(self).add_warning_v2(
                "pgdrain:noCaBundle",
                "[aws] has no `ca_bundle`, so only public roots are trusted, and a deploy to RDS "
                f"or Aurora will fail to verify the server. Download {DOWNLOAD} and name it there.",
            )
