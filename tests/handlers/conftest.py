import csv
import gzip
import io
import json
import uuid
from contextlib import contextmanager

import boto3
import pytest

from pgdrain.engine.batches import pace
from tests.support import faults


class Bucket:
    """A bucket in moto, which is read here without any of pgdrain's code."""

    def __init__(self, s3):
        self.s3, self.name = s3, uuid.uuid4().hex
        self.create()

    def create(self):
        self.s3.create_bucket(Bucket=self.name)

    def delete(self):
        for key in self.names():
            self.s3.delete_object(Bucket=self.name, Key=key)
        self.s3.delete_bucket(Bucket=self.name)

    @contextmanager
    def gone(self):
        """An outage, after which the bucket holds what it held before."""
        objects = {key: self.read(key) for key in self.names()}
        self.delete()
        yield
        self.create()
        for key, body in objects.items():
            self.s3.put_object(Bucket=self.name, Key=key, Body=body)

    def names(self):
        return [one["Key"] for one in self.s3.list_objects_v2(Bucket=self.name).get("Contents", [])]

    def read(self, key):
        return self.s3.get_object(Bucket=self.name, Key=key)["Body"].read()

    def manifest(self):
        (key,) = (key for key in self.names() if key.endswith("/manifest.json"))
        return json.loads(self.read(key))

    def rows(self):
        """The (id, body) of each row in each file, in order."""
        texts = [gzip.decompress(self.read(key)) for key in self.names() if key.endswith(".csv.gz")]
        rows = [row for text in texts for row in csv.DictReader(io.StringIO(text.decode()))]
        return sorted((int(row["id"]), row["body"]) for row in rows)

    def start_drain(self, project, database=None, **keys):
        """Like `faults.start`, with 500 bytes in each row that cannot be compressed."""
        project.table(faults.EXPIRED, faults.LIVE)
        project.sql("""
            alter table t add body text;
            update t set body = (select string_agg(md5(id || ' ' || n), '')
                                 from generate_series(1, 32) n)""")
        keys = faults.SMALL | {"archive": f"s3://{self.name}/db"} | keys
        project.policy(database=faults.PATIENT | (database or {}), **keys)
        project.do("start", name="p")


@pytest.fixture(scope="session")
def s3(moto):
    return boto3.client("s3", endpoint_url=moto)


@pytest.fixture
def bucket(s3, monkeypatch):
    # So small a drain could be over within the second between two looks at the spool.
    monkeypatch.setattr(pace, "CHECK_SECONDS", 0)
    return Bucket(s3)
