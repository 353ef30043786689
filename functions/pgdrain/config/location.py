"""Where an archive lies: under a prefix in S3, or in a folder."""

import re

from pgdrain.errors import BadConfig

S3 = "s3://"
EACH_DATABASE = "{database}"  # In a fleet, this stands for a database's name.
# No character that IAM or CloudFormation would read as a wildcard or a variable.
BUCKET_AND_PREFIX = re.compile(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/(?!\.\.?(/|$))[\w!.'()=+@-]+)*")


def canonical(text: str) -> str:
    text = text.strip()
    if text[: len(S3)].lower() == S3:
        rest = text[len(S3) :].rstrip("/")
        if len(rest) > 500 or not BUCKET_AND_PREFIX.fullmatch(rest.replace(EACH_DATABASE, "one")):
            raise BadConfig(
                f'"{text[:80]}" will not do. Write s3://bucket/prefix, with the bucket in lower '
                "case, and with letters, digits and !.'()=+@_- between the prefix's slashes."
            )
        return S3 + rest
    if not text or text.startswith("~") or re.match(r"[A-Za-z][A-Za-z0-9+.-]+:", text):
        raise BadConfig(
            f'"{text[:80]}" will not do. Write s3://bucket/prefix, or the path of a folder without '
            "a ~ or a scheme."
        )
    return text.rstrip("/") or "/"


def in_s3(location: str) -> tuple[str, str] | None:
    """The bucket and the prefix. None for a folder."""
    bucket, _, prefix = location.removeprefix(S3).partition("/")
    return (bucket, prefix) if location.startswith(S3) else None


def of_database(location: str, name: str) -> str:
    return canonical(location.replace(EACH_DATABASE, name))
