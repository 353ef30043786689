"""The `[aws]` section: the stack's settings."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, field

from pgdrain.config.location import BUCKET_AND_PREFIX, S3
from pgdrain.config.section import Section
from pgdrain.config.units import Duration

_ARN = r"arn:aws[a-z-]*:{}:[a-z0-9-]+:[0-9]{{12}}:{}"
_ID = r"{}-([0-9a-f]{{8}}|[0-9a-f]{{17}})"
_TAG = r"[\w .:/=+@-]"

# Each key's pattern, and how an error describes it. They are checked here because CloudFormation
# would reject a bad value only minutes into a deploy.
_FORMATS = {
    "stack_name": (r"[A-Za-z][A-Za-z0-9-]{0,127}", "a letter, then letters, digits and hyphens"),
    "region": (r"[a-z]+(-[a-z]+)+-[0-9]+", 'a region, such as "eu-west-1"'),
    "vpc_id": (_ID.format("vpc"), 'an id, such as "vpc-0123456789abcdef0"'),
    "subnet_ids": (_ID.format("subnet"), 'ids, such as "subnet-0123456789abcdef0"'),
    "security_group_ids": (_ID.format("sg"), 'ids, such as "sg-0123456789abcdef0"'),
    "database_security_group_ids": (_ID.format("sg"), 'ids, such as "sg-0123456789abcdef0"'),
    "route_table_ids": (_ID.format("rtb"), 'ids, such as "rtb-0123456789abcdef0"'),
    "endpoints": ("sqs|secretsmanager|s3", 'any of "sqs", "secretsmanager" and "s3"'),
    "secret_arn": (
        _ARN.format("secretsmanager", r"secret:[\w/+=.@!-]+-[A-Za-z0-9]{6}"),
        "the secret's complete ARN, which ends in a hyphen and six characters",
    ),
    "secret_key_arn": (_ARN.format("kms", r"key/[\w-]+"), "the ARN of a KMS key, not of an alias"),
    "archive_key_arn": (_ARN.format("kms", r"key/[\w-]+"), "the ARN of a KMS key, not of an alias"),
    "moved_from": (S3 + BUCKET_AND_PREFIX.pattern + "/?", 'places, such as "s3://acme/archive"'),
    "iam_user": (r"[\w+=,.@-]{1,63}", "the name of one database role"),
    "iam_resource_id": (
        r"(db|cluster|prx)-[A-Za-z0-9]+",
        'the resource id that starts with "db-", "cluster-" or "prx-", not the name',
    ),
    "host": (r"[\w.-]{1,253}", "a host name alone, with no scheme, login or port"),
    "dbname": (r"[^{}]{1,63}", "a database's name, without braces"),
    "alarm_emails": (r"[\w.%+'-]+@[\w-]+(\.[\w-]+)+", 'addresses, such as "oncall@example.com"'),
    "alarm_topic_arn": (_ARN.format("sns", r"[\w-]+"), "the ARN of a standard SNS topic"),
    "requirements": (r"[A-Za-z0-9][^\r\n]*", 'one package in each, such as "httpx==0.28.1"'),
}


class Aws(Section, frozen=True):
    stack_name: str = "pgdrain"
    region: str | None = None
    tags: dict[str, str] = field(default_factory=dict)

    vpc_id: str | None = None
    subnet_ids: tuple[str, ...] = ()
    security_group_ids: tuple[str, ...] = ()
    database_security_group_ids: tuple[str, ...] = ()
    endpoints: tuple[str, ...] = ()
    route_table_ids: tuple[str, ...] = ()

    secret_arn: str | None = None
    secret_key_arn: str | None = None
    iam_user: str | None = None
    iam_resource_id: str | None = None
    host: str | None = None
    port: Annotated[int, Meta(ge=1, le=65_535)] | None = None
    dbname: str | None = None
    sslmode: Literal["verify-full", "verify-ca", "require"] = "verify-full"
    ca_bundle: str | None = None

    archive_key_arn: str | None = None
    moved_from: tuple[str, ...] = ()

    workers: Annotated[int, Meta(ge=2, le=1000)] = 4
    tick: Duration = Duration("1 minute")
    memory_mb: Annotated[int, Meta(ge=256, le=10_240)] = 512
    architecture: Literal["arm64", "x86_64"] = "arm64"
    python_version: Literal["3.11", "3.12", "3.13", "3.14"] = "3.13"
    requirements: tuple[str, ...] = ()
    include: tuple[str, ...] = ()

    alarm_emails: tuple[str, ...] = ()
    alarm_topic_arn: str | None = None
    slow_drain_after: Duration | None = None
    log_retention: Duration = Duration("30 days")

    def faults(self) -> Iterator[tuple[str, str]]:
        """Reports wrong values, but not missing ones that could be passed to the CDK construct."""
        yield from self._format_faults()
        yield from self._login_faults()
        if len(self.subnet_ids) > 16:
            yield "subnet_ids", "Lambda takes at most 16. Give one for each availability zone."
        if len(self.security_group_ids) > 5:
            yield "security_group_ids", "Lambda takes at most 5. Remove some."
        if self.tick.seconds % 60 or not 60 <= self.tick.seconds <= 300:
            yield "tick", "must be a whole number of minutes, from 1 to 5."
        if self.slow_drain_after and self.slow_drain_after.seconds < 60:
            yield "slow_drain_after", "must be at least 1 minute."
        if not 1 <= self.log_retention.seconds / 86_400 <= 3653:
            yield "log_retention", "must be from 1 day to 10 years."

    def _format_faults(self) -> Iterator[tuple[str, str]]:
        for key, (pattern, wanted) in _FORMATS.items():
            value = getattr(self, key)
            items = [value] if isinstance(value, str) else value or []
            # The error omits the value, which could be a password pasted in by mistake.
            if not all(re.fullmatch(pattern, item) for item in items):
                yield key, f"will not do. Write {wanted}."
            elif len(set(items)) < len(items):
                yield key, "names something twice. Keep one."
        for name, text in self.tags.items():
            if not re.fullmatch(
                rf"(?!(?i:aws):){_TAG}{{1,128}}\n{_TAG}{{1,256}}", f"{name}\n{text}"
            ):
                yield (
                    "tags",
                    f'AWS refuses "{name}" or its value. Use letters, digits, spaces and '
                    '_.:/=+@-, up to 128 in a name and 256 in a value, and no "aws:" prefix.',
                )

    def _login_faults(self) -> Iterator[tuple[str, str]]:
        if self.iam_user and self.secret_arn:
            yield "iam_user", "and `secret_arn` are two ways to log in. Keep one."
        if self.iam_resource_id and not self.iam_user:
            yield "iam_resource_id", "means nothing without `iam_user`. Add that, or remove this."
        if self.iam_user and not self.iam_resource_id:
            yield "iam_resource_id", "is missing, and IAM authentication needs it. Add it."
        if self.iam_user or ":secret:rds!" in (self.secret_arn or ""):
            login = "an IAM login" if self.iam_user else "a secret that RDS manages"
            for key in ("host", "dbname"):
                if getattr(self, key) is None:
                    yield key, f"is missing, and {login} does not hold it. Add it."
        if self.sslmode == "verify-ca" and not self.ca_bundle:
            yield "sslmode", '"verify-ca" would accept any public certificate. Add `ca_bundle`.'
        if self.sslmode == "require" and self.ca_bundle:
            yield "sslmode", '"require" verifies nothing, so `ca_bundle` has no use. Remove one.'
