"""Kills an erasure at each of its steps, with another person for each step, and lets it go on.

A step is a commit, or a change to a file. Run as a module, this is the process that is killed.
"""

import gzip
import os
import signal
import subprocess
import sys
import uuid
from collections import Counter
from dataclasses import dataclass
from itertools import count

import boto3

from pgdrain.archive import folder
from pgdrain.archive.s3 import Bucket
from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from pgdrain.store import Database, Transaction
from tests.erase.support import requests, work

MUST_BE_ZERO = (
    "archives unreadable after a kill",
    "requests not erased",
    "requests with wrong counts",
    "mentions of the erased",
    "mentions of others lost",
)
_TABLES = """
create schema people;
create table people.users (id int primary key, email text not null);
create table people.orders (id int primary key, user_id int not null references people.users,
                            at timestamptz);
create table people.items (order_id int not null references people.orders, note text);
create table people.logs (id int primary key, actor int, email text, at timestamptz);
create table people.versions (user_id int, email text);
create index on people.orders (user_id); create index on people.items (order_id);
insert into people.users select g, '<' || g || '@example.com>' from generate_series(1, {people}) g;
insert into people.orders
select 4 * id + n, id, case when n < 2 then '2020-01-01Z' else now() end
from people.users, generate_series(0, 3) n;
insert into people.items
select o.id, email from people.orders o join people.users u on u.id = user_id;
insert into people.logs select o.id, u.id, email, at
from people.orders o join people.users u on u.id = user_id;
create function people.keep() returns trigger language plpgsql as $$ begin
    insert into people.versions values (old.id, old.email); return null; end $$;
create trigger keep after delete on people.users for each row execute function people.keep()"""
_SUBJECT = {
    "table": "people.users",
    "children": [
        "people.orders",
        "people.items",
        {"table": "people.versions", "on": "versions.user_id = users.id"},
    ],
    "scrub": [{"table": "people.logs", "on": "logs.actor = users.id", "columns": ["email"]}],
    "ledger": "ledger",
}
_COUNTS = {
    "people.users": {"deleted": 1},
    "people.versions": {"deleted": 1},
    "people.orders": {"deleted": 2, "deleted_in_archives": 2},
    "people.items": {"deleted": 2, "deleted_in_archives": 2},
    "people.logs": {"scrubbed": 2, "scrubbed_in_archives": 2},
}
_MENTIONS = 9  # of each person
_PEOPLE = 600  # Those with an odd id are erased, as far as there are steps.


@dataclass(frozen=True)
class Killed:
    kills: int
    counted: Counter[str]

    def violations(self):
        return [f"{what}: {self.counted[what]:,}" for what in MUST_BE_ZERO if self.counted[what]]


def one_round(project, *, every=1):
    """One archive is a folder, and one a versioned bucket. `every` leaves out steps."""
    s3, bucket, counted = boto3.client("s3"), uuid.uuid4().hex, Counter()
    s3.create_bucket(Bucket=bucket)
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    project.sql(_TABLES.format(people=_PEOPLE))
    old = {"column": "at", "keep": "30 days"}
    policies = {
        "orders": old | {"table": "people.orders", "children": ["people.items"], "archive": "a"},
        "logs": old | {"table": "people.logs", "archive": f"s3://{bucket}"},
    }
    project.apply(subjects={"user": _SUBJECT}, policies=policies)
    for name in policies:
        project.run(name)
    erased = []
    for person, step in zip(range(1, _PEOPLE, 2), count(1, every)):
        erased.append(person)
        project.do("erase", subject="user", keys=[str(person)])
        victim = subprocess.run(
            [sys.executable, "-m", __name__, project.dsn, str(step)], check=False
        )
        problems = [project.do("archive.check", run=name)["problems"] for name in policies]
        counted["archives unreadable after a kill"] += any(problems)
        project.sql("update pgdrain.ranges set lease_expires_at = now() where state = 'leased'")
        work(project)
        if victim.returncode != -signal.SIGKILL:
            assert victim.returncode == 0
            break
    else:
        raise AssertionError("An erasure has more steps than there are people.")
    ended = requests(project)
    counted["requests not erased"] = sum(one["state"] != "erased" for one in ended)
    counted["requests with wrong counts"] = sum(one["tables"] != _COUNTS for one in ended)
    everything = b"".join(_texts(project, s3, bucket))
    for person in range(1, _PEOPLE + 1):
        found = everything.count(f"<{person}@example.com>".encode())
        if person in erased:
            counted["mentions of the erased"] += found
        else:
            counted["mentions of others lost"] += abs(_MENTIONS - found)
    return Killed(len(erased) - 1, counted)


def _texts(project, s3, bucket):
    """A dump, every file under the archive and the ledger, and every version in the bucket."""
    dsn = project.postgres.dsn(project.database)
    yield subprocess.check_output([project.postgres.program("pg_dump"), dsn])
    paths = [*(project.folder / "a").rglob("*"), *(project.folder / "ledger").rglob("*")]
    files = [one.read_bytes() for one in paths if one.is_file()]
    for page in s3.get_paginator("list_object_versions").paginate(Bucket=bucket):
        for one in page["Versions"]:
            found = s3.get_object(Bucket=bucket, Key=one["Key"], VersionId=one["VersionId"])
            files.append(found["Body"].read())
    yield from (gzip.decompress(one) if one.startswith(b"\x1f\x8b") else one for one in files)


def _work_until_killed(dsn, last_step):
    steps = count(1)

    def step():
        if next(steps) == last_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def watch(owner, name, is_a_step=lambda *arguments, **options: True):
        real = getattr(owner, name)

        def watched(*arguments, **options):
            is_one = is_a_step(*arguments, **options)
            is_one and step()
            result = real(*arguments, **options)
            is_one and step()
            return result

        setattr(owner, name, watched)

    def commits_a_write(tx, failed):
        is_open = not failed and tx.will_commit and tx.connection.info.transaction_status
        return is_open and tx.one(str, "select pg_current_xact_id_if_assigned()::text")

    watch(Transaction, "end", commits_a_write)
    watch(folder, "_name_once")
    for store in (folder.Folder, Bucket):
        for name in ("put", "replace", "remove"):
            watch(store, name)
    with Database(dsn) as db:
        while Worker(db, WorkerContext()).work_on_next():
            pass


if __name__ == "__main__":
    _work_until_killed(sys.argv[1], int(sys.argv[2]))
