"""Both kinds of store write a file once, and say what stands in the way."""

import errno
import hashlib
import os
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO
from pathlib import Path

import boto3
import pytest

from pgdrain.archive import manifest, stores
from pgdrain.archive.store import StoreError, Taken, sha256
from pgdrain_cli.sandbox.host import LOOPBACK
from tests.archive.folders import archive, refusal
from tests.families.support import THREE, ids

pytestmark = pytest.mark.slow


@pytest.fixture(params=["folder", "folder without hard links", "s3"])
def store(request, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EPERM, "Operation not permitted")

    if request.param == "s3":
        request.getfixturevalue("moto")
        boto3.client("s3").create_bucket(Bucket=(name := uuid.uuid4().hex))
        return stores.at(f"s3://{name}/run")
    if request.param != "folder":
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    return stores.at(str(tmp_path / "run"))


def test_a_file_is_written_once_and_only_the_same_bytes_may_follow(store):
    for _ in range(2):
        store.put("t/1", BytesIO(b"rows"))
    for other in [b"ROWS", b"row", b"rows and more", b""]:
        with pytest.raises(Taken, match="t/1 holds other bytes"):
            store.put("t/1", BytesIO(other))
    assert b"".join(store.read("t/1")) == b"rows"


def test_only_a_known_file_is_replaced(store):
    known = [hashlib.sha256(b"first").hexdigest()]
    store.put("m", BytesIO(b"first"))
    for _ in range(2):
        store.replace("m", b"last", known)
    with pytest.raises(Taken):
        store.replace("m", b"a copy's", known)
    assert b"".join(store.read("m")) == b"last"


@pytest.mark.parametrize("umask", [0, 0o022, 0o777])
def test_only_the_owner_can_read_what_is_written(tmp_path, umask):
    tmp_path.chmod(0o755)
    location, before = str(tmp_path / "archive/p/run"), os.umask(umask)
    try:
        manifest.write_first(location, b"first", [])
        manifest.write_last(location, b"last", [sha256([b"first"])])
        stores.at(location).put("t/1", BytesIO(b"rows"))
    finally:
        os.umask(before)

    modes = sorted(path.stat().st_mode & 0o777 for path in tmp_path.rglob("*"))
    assert modes == [0o600] * 2 + [0o700] * 4
    assert tmp_path.stat().st_mode & 0o777 == 0o755


def test_a_run_leaves_nothing_that_others_can_read(project):
    project.sql(THREE)
    root = archive(project).parents[1]
    assert {path.stat().st_mode & 0o077 for path in [root, *root.rglob("*")]} == {0}


@pytest.fixture
def refusing(monkeypatch):
    """Makes S3 a store of one object, which refuses the requests with a given method or header."""
    rule, stored = [], [b""]

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            what, status, code, message = rule
            body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
            if what != self.command and what not in self.headers:
                stored[0] = sent or stored[0]
                status, body = 200, b"" if sent else stored[0]
            self.send_response(status)
            for header in {"Content-Length": len(body), "ETag": "1", "Connection": "close"}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT

        def log_message(self, *arguments):
            pass

    with HTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in [name for name in os.environ if name.startswith("AWS_ENDPOINT_URL")]:
            monkeypatch.setenv(name, f"http://{LOOPBACK}:{server.server_port}")
        yield lambda *given: rule.extend(given)
        server.shutdown()


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (("If-None-Match", 501, "NotImplemented", "A header"), "store lacks If-None-Match"),
        (("If-None-Match", 400, "InvalidArgument", "If-None-Match"), "store lacks If-None-Match"),
        (("If-Match", 501, "NotImplemented", "A header"), "store lacks If-Match"),
        (("If-Match", 412, "PreconditionFailed", "Always"), "store lacks If-Match"),
        (("PUT", 400, "BadDigest", "No"), "Check S3's health"),
        (("PUT", 403, "AccessDenied", "No"), "kms:GenerateDataKey"),
        (("GET", 403, "AccessDenied", "No"), "s3:GetObject and s3:ListBucket there, and kms:Decr"),
    ],
)
def test_no_row_is_deleted_with_a_store_that_cannot_keep_an_archive(project, refusing, rule, words):
    project.sql(THREE)
    project.policy(archive="s3://elsewhere/db")
    refusing(*rule)

    assert words in refusal(project, "run", "p")
    assert ids(project) == [1, 2, 3]


def test_a_file_in_glacier_is_not_blamed_on_a_grant(refusing):
    refusing("GET", 403, "InvalidObjectState", "Not valid for the storage class")
    with pytest.raises(StoreError, match=r"Restore the object in S3 first\.$"):
        list(stores.at("s3://elsewhere/db").read("t/1"))
