"""A small shop with users, and ways to erase them and to look for what is left."""

import gzip
import json
import subprocess

from pgdrain.engine import settling
from pgdrain.engine.context import WorkerContext
from pgdrain.hosts.standalone import serving
from tests.support.command import call

SHOP = """
    create table users (id int primary key, email text not null unique);
    create table orders (id int primary key, user_id int not null references users, at timestamptz);
    create table items (id int primary key, order_id int not null references orders, note text);
    create table invoices (id int primary key, buyer int references users, name text not null);
    create table events (id int primary key, user_id int, what text, at timestamptz);
    create index on orders (user_id); create index on items (order_id);
    create index on invoices (buyer);
    insert into users select g, 'user' || g || '@x' from generate_series(1, 3) g;
    insert into orders select g, g % 3 + 1, case when g <= 6 then '2020-01-01Z' else now() end
    from generate_series(1, 12) g;
    insert into items select g, o.id, 'user' || user_id || '@x'
    from generate_series(1, 24) g join orders o on o.id = g % 12 + 1;
    insert into invoices select id, id, email from users;
    insert into events select g, g % 3 + 1, 'user' || g % 3 + 1 || '@x',
        case when g <= 15 then '2020-01-01Z' else now() end from generate_series(1, 30) g"""
EVENTS = {"table": "events", "on": "events.user_id = users.id"}
USER = {
    "table": "users",
    "children": ["orders", "items", EVENTS],
    "unlink": ["invoices.buyer"],
    "scrub": [{"table": "invoices", "columns": [{"column": "name", "value": "erased"}]}],
}
OLD = {"column": "at", "keep": "30 days", "archive": "archive"}
POLICIES = {
    "orders": OLD | {"table": "orders", "children": ["items"]},
    "events": OLD | {"table": "events"},
}


def shop(project, more="", policies=None, database=None, **keys):
    """Makes the shop, applies the subject `user`, and runs the policies."""
    project.sql(f"{SHOP}; {more}")
    project.apply(subjects={"user": USER | keys}, policies=policies or {}, database=database or {})
    for name in policies or ():
        assert project.run(name, approve=True)["state"] == "complete"


def subject(project, schema, **keys):
    project.sql(schema)
    return project.apply(subjects={"user": {"table": "users"} | keys})


def erase(project, *keys, **more):
    """What `pgdrain erase user` does, in this process. Returns the requests."""
    asked = project.do("erase", subject="user", keys=list(map(str, keys)), **more)
    for run_id in asked["runs"]:

        def goes_on(run_id=run_id):
            settling.settle(project.db, run_id)
            return project.receipt(run_id)["state"] in ("running", "draining")

        serving.finish_run(project.db, 1, WorkerContext(only_run=run_id), goes_on)
    return project.do("erasures.list", ids=[one["id"] for one in asked["requests"]])


def states(requests):
    return [one["state"] for one in requests]


def requests(project):
    return project.do("erasures.list")


def work(project):
    serving.serve_once(project.db, 1, WorkerContext())


def as_json(project, *arguments):
    done = call(project, *arguments, "--json")
    return done.returncode, json.loads(done.stdout)


def mentions(project, text):
    """How often it stands in a dump of the database, and in the files under the project."""
    dump = subprocess.check_output(
        [project.postgres.program("pg_dump"), project.postgres.dsn(project.database)]
    )
    files = [one for one in project.folder.rglob("*") if one.is_file() and one.suffix != ".toml"]
    texts = (one.read_bytes() for one in files)
    texts = (gzip.decompress(one) if one.startswith(b"\x1f\x8b") else one for one in texts)
    return dump.count(text.encode()), sum(one.count(text.encode()) for one in texts)
