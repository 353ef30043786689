"""An archive in S3, or in any store that AWS_ENDPOINT_URL names and that speaks as S3 does."""

from __future__ import annotations

import base64
import hashlib
import os
import re
from collections.abc import Container, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from io import BytesIO
from typing import IO, TYPE_CHECKING, Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from pgdrain.archive.store import Missing, Store, StoreError, Taken, sha256

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_CURES = {
    "NoSuchBucket": "Correct the bucket's name, or create it.",
    "InvalidObjectState": "It has been moved to Glacier. Restore the object in S3 first.",
    "ConditionalRequestConflict": "Another worker was writing it just then. Try again.",
}
_HEADERS = {"IfNoneMatch": "If-None-Match", "IfMatch": "If-Match"}


class Bucket(Store):
    def __init__(self, name: str, prefix: str) -> None:
        self._name, self._prefix = name, f"{prefix}/" if prefix else ""

    def put(self, path: str, file: IO[bytes]) -> None:
        if not self._send(path, file, "IfNoneMatch", "*") and not self.holds(path, file):
            raise Taken(self._url(path))

    def replace(self, path: str, data: bytes, known: Container[str]) -> None:
        """It sends even the same bytes, which shows whether the store can replace a file."""
        digest, etag = self._look(path)
        if not etag:
            raise self._lacks("If-Match", path, "it has no ETag")
        if digest in known:
            if self._send(path, BytesIO(data), "IfMatch", etag):
                return
            digest, present = self._look(path)
            if present == etag:
                raise self._lacks("If-Match", path, "its own ETag was rejected")
        if digest != sha256([data]):
            raise Taken(self._url(path))

    def _look(self, path: str) -> tuple[str, str | None]:
        """The object's SHA-256 and its ETag."""
        with self._explained(path, "read"):
            found = _client().get_object(Bucket=self._name, Key=self._prefix + path)
            with closing(found["Body"]) as body:
                return sha256(body.iter_chunks(2**20)), found.get("ETag")

    def _send(self, path: str, file: IO[bytes], condition: str, value: str) -> bool:
        """False if the condition failed. It also fails when boto3 repeats a stored PUT."""
        file.seek(0)
        digest = hashlib.md5(usedforsecurity=False)
        for piece in iter(lambda: file.read(2**20), b""):
            digest.update(piece)
        options: dict[str, Any] = {"ContentMD5": base64.b64encode(digest.digest()).decode()}
        if key := os.environ.get("PGDRAIN_ARCHIVE_KEY_ARN"):
            options |= {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": key}
        options[condition] = value
        file.seek(0)
        with self._explained(path, "written"):
            try:
                _client().put_object(
                    Bucket=self._name, Key=self._prefix + path, Body=file, **options
                )
            except ClientError as error:
                if _status(error) == 412:
                    return False
                if _rejects(error, header := _HEADERS[condition]):
                    raise self._lacks(header, path, _said(error)) from None
                raise
        return True

    def _lacks(self, header: str, path: str, sign: str) -> StoreError:
        return StoreError(
            f"{self._url(path)} cannot be written ({sign}). This store lacks {header} on a PUT, "
            "without which one file could replace another. Set `archive` to a store that has it, "
            "or to a folder."
        )

    def _url(self, path: str) -> str:
        return f"s3://{self._name}/{self._prefix}{path}"

    def read(self, path: str) -> Iterator[bytes]:
        with self._explained(path, "read"):
            found = _client().get_object(Bucket=self._name, Key=self._prefix + path)
            with closing(found["Body"]) as body:
                yield from body.iter_chunks(2**20)

    def folders(self) -> list[str]:
        with self._explained("", "read"):
            listing = _client().get_paginator("list_objects_v2")
            pages = listing.paginate(Bucket=self._name, Prefix=self._prefix, Delimiter="/")
            found = [one["Prefix"] for page in pages for one in page.get("CommonPrefixes", [])]
        return [one.removeprefix(self._prefix).rstrip("/") for one in found]

    def files(self) -> list[str]:
        return list(dict.fromkeys(path for path, _ in self._versions("")))

    def remove(self, path: str) -> None:
        """In a versioned bucket, a plain delete would only hide the object."""
        for is_first in (True, False):
            versions = [version for found, version in self._versions(path) if found == path]
            is_plain = is_first and versions == ["null"]
            for version in versions:
                which: dict[str, Any] = {} if is_plain else {"VersionId": version}
                with self._explained(path, "removed"):
                    _client().delete_object(Bucket=self._name, Key=self._prefix + path, **which)
            if not is_plain:
                return

    def _versions(self, start: str) -> list[tuple[str, str]]:
        """Each path that starts so, with each of its versions. Without versioning, that is null."""
        where: dict[str, Any] = {"Bucket": self._name, "Prefix": self._prefix + start}
        with self._explained(start, "removed"):
            try:
                pages: list[Any] = [
                    *_client().get_paginator("list_object_versions").paginate(**where)
                ]
            except ClientError as error:
                if _status(error) != 501:  # Some other stores have no versions.
                    raise
                pages = [*_client().get_paginator("list_objects_v2").paginate(**where)]
        kinds = "Versions", "DeleteMarkers", "Contents"
        found = (one for page in pages for kind in kinds for one in page.get(kind, []))
        return [(o["Key"].removeprefix(self._prefix), o.get("VersionId") or "null") for o in found]

    @contextmanager
    def _explained(self, path: str, verb: str) -> Iterator[None]:
        url = self._url(path)
        try:
            yield
        except ClientError as error:
            code = error.response["Error"].get("Code", "")
            if code == "NoSuchKey":
                raise Missing(f"{url} does not exist. Check the path, or put it back.") from None
            raise StoreError(
                f"{url} cannot be {verb} ({_said(error)}). {_CURES.get(code) or _cure(error, verb)}"
            ) from None
        except (BotoCoreError, ValueError) as error:
            cure = "Check the network's way to S3, and AWS_ENDPOINT_URL if it is set."
            if isinstance(error, NoCredentialsError):
                cure = "Set AWS_PROFILE, or give this process a role."
            raise StoreError(f"{url} cannot be {verb} ({error}). {cure}") from None


def _status(error: ClientError) -> int | None:
    return error.response["ResponseMetadata"].get("HTTPStatusCode")


def _said(error: ClientError) -> str:
    return "{Code}: {Message}".format_map(
        {"Code": "", "Message": ""} | error.response["Error"]
    ).rstrip(".")


def _rejects(error: ClientError, header: str) -> bool:
    """Most stores answer 501 and name no header. Some answer 400 and name it."""
    told = str(error.response["Error"]).lower()
    if "encryption" in told:
        return False
    is_named = _status(error) == 400 and re.search(f"{header.lower()}|conditional", told)
    return bool(_status(error) == 501 or "notimplemented" in told or is_named)


def _cure(error: ClientError, verb: str) -> str:
    if _status(error) != 403 and "KMS" not in _said(error):
        return "Check S3's health, and the bucket's policy."
    if verb == "removed":
        return (
            "Allow s3:ListBucketVersions, s3:DeleteObject and s3:DeleteObjectVersion there, and "
            "check that no Object Lock forbids it."
        )
    if verb == "written":
        return "Allow s3:PutObject and s3:GetObject there, and kms:GenerateDataKey on any KMS key."
    return (
        "Allow s3:GetObject and s3:ListBucket there, and kms:Decrypt on any KMS key. S3 may also "
        "answer so for a file that does not exist."
    )


def _client() -> S3Client:
    return _client_for(
        *map(os.environ.get, ("AWS_REGION", "AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID"))
    )


@lru_cache(maxsize=1)
def _client_for(region: str | None, *settings: str | None) -> S3Client:
    config = Config(
        connect_timeout=5,
        read_timeout=20,
        retries={"mode": "standard", "total_max_attempts": 2},
        request_checksum_calculation="when_required",  # Many other stores know only Content-MD5.
        response_checksum_validation="when_required",
    )
    return boto3.Session(region_name=region or None).client("s3", config=config)
