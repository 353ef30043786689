"""What an earlier release has stored goes on under this code."""

import json
from pathlib import Path

import pytest

from tests.archive import folders
from tests.families.support import BOTH, TREE, outcome
from tests.policies.test_schemas import tenants
from tests.support.command import call
from tests.support.project import POLICY
from tests.upgrade.support import (
    EXPIRED,
    FIRST,
    LIVE,
    SECOND,
    YEARLY,
    count,
    each_run_stops_after_a_batch,
    make_due,
    second_only,
    upgrade,
)

pytestmark = pytest.mark.slow

MARK = {"sql": "insert into marks values (current_setting('pgdrain.payload'))"}
# The keys of each policy, and how many rows it takes.
KNOWN_TO_BOTH = {
    "by_key": ({}, EXPIRED),
    "by_time": ({"walk": "expiry"}, EXPIRED),
    "by_pages": ({"walk": "pages"}, EXPIRED),
    "filtered": ({"where": "id % 2 = 0"}, EXPIRED // 2),
}
KNOWN_TO_THE_SECOND = {
    "computed": ({"column": None, "expression": "coalesce(at, at)"}, EXPIRED),
    "nanos": ({"column": "ns", "column_unit": "ns"}, EXPIRED),
    "family": ({"children": ["kids"], "unlink": ["pins.id"]}, EXPIRED),
    "newest": ({"keep_last": LIVE + 10}, EXPIRED - 10),
}


def policy(table, **keys):
    return {key: value for key, value in (YEARLY | {"table": table} | keys).items() if value}


def copies_of_t(project, *names):
    project.table(EXPIRED, LIVE)
    project.sql("""
        alter table t add ns bigint; update t set ns = extract(epoch from at) * 1e9;
        create index on t (at)""")
    for name in names:
        project.sql(f"create table {name} (like t including all); insert into {name} table t")


def half_drained(project, old):
    make_due(project)
    with each_run_stops_after_a_batch(project):
        old.succeeds("worker", "--once", "--workers", 1)


def finished(project, name):
    """The receipt of the run that the old code began."""
    run_id = project.receipt(name)["run_id"]
    receipt = project.run(name)
    assert receipt["run_id"] == run_id
    return receipt


def test_half_drained_runs_go_on_from_their_checkpoints(project, old):
    cases = KNOWN_TO_BOTH | (KNOWN_TO_THE_SECOND if old.commit == SECOND else {})
    copies_of_t(project, *KNOWN_TO_BOTH, *KNOWN_TO_THE_SECOND)
    project.sql("""
        create table kids (id int primary key references family);
        create table pins (id int references family);
        insert into kids select id from family; insert into pins table kids""")
    project.configure(policies={name: policy(name, **keys) for name, (keys, _) in cases.items()})
    old.succeeds("apply")
    half_drained(project, old)
    for name, (_, rows) in cases.items():
        assert 0 < EXPIRED + LIVE - count(project, name) < rows, name

    upgrade(project)

    for name, (_, rows) in cases.items():
        assert outcome(finished(project, name)) == ("complete", rows, 0), name
        assert count(project, name) == EXPIRED + LIVE - rows
    assert count(project, "kids") == count(project, "pins where id > 0") == count(project, "family")
    assert [call(project, command).returncode for command in ("verify", "status")] == [0, 0]


def test_schedules_jobs_blocked_rows_and_the_history_go_on(project, old):
    project.table(EXPIRED, LIVE)
    project.sql("""
        create table marks (payload text);
        create table child (id int references t); insert into child values (7)""")
    project.configure(policies={"p": YEARLY}, jobs={"j": MARK})
    old.succeeds("apply")
    assert old.pgdrain("run", "p").returncode == 1
    old.succeeds("start", "j")
    project.sql("""
        insert into pgdrain.cron_schedules (id, type, cron_expression, payload, next_run_at)
        values ('tenant', 'j', '@yearly', '{"tenant": 7}', now())""")
    schedules = project.rows("table pgdrain.cron_schedules order by id")

    upgrade(project)

    assert project.rows("table pgdrain.cron_schedules order by id") == schedules
    assert outcome(project.receipt("p")) == ("complete", EXPIRED - 1, 1)
    project.sql("delete from child")
    make_due(project)
    project.tick()
    folders.work_until_idle(project)
    assert project.rows("table marks order by length(payload)") == [("{}",), ('{"tenant": 7}',)]
    assert count(project) == LIVE


@second_only
def test_holds_keep_their_rows_in_runs_over_schemas_and_families(project, old):
    kids = """
        create table {s}.kids (id int primary key references {s}.t);
        insert into {s}.kids select id from {s}.t"""
    tenants(project, "s1", "s2", expired=100, more=kids)
    keys = {"schemas": "s*", "children": ["kids"], "where": "id <> 98", "hold_above": 1}
    project.configure(policies={"p": YEARLY | keys})
    old.succeeds("apply")
    old.succeeds("exempt", "add", "s1.t", "id", 99, "--reason", "Audit")
    old.succeeds(
        "exempt", "add", "s2.kids", "id", 100, "--reason", "Audit", "--until", "2999-01-01"
    )
    half_drained(project, old)
    assert 6 < count(project, "s1.t") + count(project, "s2.t") < 202

    upgrade(project)

    assert outcome(finished(project, "p")) == ("complete", 196, 0)
    for table, held in {"s1.t": 99, "s1.kids": 99, "s2.t": 100, "s2.kids": 100}.items():
        assert project.rows(f"select id from {table} order by id") == [(0,), (98,), (held,)]


@second_only
def test_a_stored_hold_flows_down_into_a_run_that_has_begun(project, old):
    project.table(EXPIRED, LIVE)
    project.sql("""
        create table orgs (id int primary key); insert into orgs values (1), (2);
        alter table t add org int references orgs default 1;
        update t set org = 2 where id between 591 and 600""")
    project.configure(policies={"p": YEARLY})
    old.succeeds("apply")
    old.succeeds("exempt", "add", "orgs", "id", 2, "--reason", "Audit")
    half_drained(project, old)

    upgrade(project)

    assert outcome(finished(project, "p")) == ("complete", EXPIRED - 10, 0)
    assert count(project, "t where org = 2") == 10


PLANS_NOTHING = """
from pgdrain.engine import slots
slots.claim_due(db, 60)
"""
PLANS_ONE_TABLE_AND_DIES = """
from pgdrain.control import planning
from pgdrain.runs import plans
from pgdrain.scheduler.tick import tick
tick(db, planning_seconds=0)
for run_id in (1, 2):
    with db.transaction() as tx:
        claim = planning.claim(tx, run_id, 3600)
    plans.work(db, claim, goes_on=lambda: False)
    with db.transaction() as tx:
        assert planning.claim(tx, run_id, 3600)
"""


def test_a_run_that_is_not_wholly_planned_is_planned_to_its_end(project, old):
    project.sql("create table t (id int, at timestamptz) partition by hash (id)")
    for n in range(3):
        project.sql(f"create table t{n} partition of t for values with (modulus 3, remainder {n})")
    project.sql("insert into t select generate_series(1, 30), '2020-01-01Z'")
    tenants(project, "s1", "s2", "s3", expired=10)
    keys = {"where": "id % 2 = 0", "walk": None}
    policies = {"p": policy("t", **keys), "q": policy("t", schemas="s*", **keys)}
    project.configure(policies={"p": policies["p"]} if old.commit == FIRST else policies)
    old.succeeds("apply")
    make_due(project)
    done = old.python(PLANS_NOTHING if old.commit == FIRST else PLANS_ONE_TABLE_AND_DIES)
    assert done.returncode == 0, done.stderr
    assert count(project, "pgdrain.ranges") == 0

    upgrade(project)

    if old.commit == SECOND:
        assert [project.receipt(name)["planning"] for name in "pq"] == [{"done": 1, "total": 3}] * 2
        assert outcome(finished(project, "q")) == ("complete", 15, 0)
    assert outcome(finished(project, "p")) == ("complete", 15, 0)


BEGINS_A_RESTORE = """
from pgdrain.operations import perform
perform(db, "restore", {"run": "restoring"})
"""


@second_only
def test_a_spool_an_archive_and_an_unfinished_restore_go_on(project, old):
    names = ["spooling", "archived", "restoring"]
    copies_of_t(project, *names)
    project.sql("".join(folders.padding(name, hashes=4) for name in names) + "select")
    before = folders.contents(project, *names)
    policies = {name: policy(name, archive="archive", schedule=None) for name in names}
    policies["spooling"]["schedule"] = "@yearly"
    project.configure(policies=policies, database=folders.SMALL_SPOOL)
    old.succeeds("apply")
    old.succeeds("run", "archived")
    old.succeeds("run", "restoring")
    done = old.python(BEGINS_A_RESTORE)
    assert done.returncode == 0, done.stderr
    half_drained(project, old)
    assert count(project, "pgdrain.spool") > 0
    assert LIVE < count(project, "restoring") < EXPIRED + LIVE
    restore_id = project.value("select id from pgdrain.runs where kind = 'restore'")

    upgrade(project)

    folder = Path(finished(project, "spooling")["archive"]["location"])
    assert folders.archived_ids(folder, "spooling") == list(range(1, EXPIRED + 1))
    for run in ("spooling", "archived", restore_id):
        assert folders.counts(folders.restore(project, run)) == (EXPIRED, 0)
    assert project.receipt(restore_id)["state"] == "complete"
    assert folders.contents(project, *names) == before


@second_only
def test_an_archive_of_format_1_restores_whole_and_once_and_expires_when_adopted(project, old):
    project.sql(
        f"""{TREE} create table tags (t_id int references t); insert into tags values (1), (1)"""
    )
    before = folders.contents(project, "t", *BOTH, "tags")
    keys = POLICY | {"children": [*BOTH, "tags"], "archive": "archive"}
    project.configure(policies={"p": keys})
    for command in (["apply"], ["run", "p"], ["restore", "p", "--into", "look"]):
        old.succeeds(*command)
    (folder,) = project.folder.glob("archive/p/*")
    assert folders.manifest_of(folder)["format"] == 1

    upgrade(project)

    assert folders.counts(folders.restore(project, "p", "--into", "look")) == (0, 2)
    assert count(project, "look.tags") == 2
    assert folders.counts(folders.restore(project)) == (2, 0)
    assert folders.contents(project, *before) == before
    project.apply(policies={"p": keys | {"archive_keep": "1 day"}})
    project.do("archive.adopt", policy="p")
    project.travel("3 days")
    project.tick()
    folders.work_until_idle(project)
    assert not folder.exists()


def test_a_report_has_the_earlier_runs_and_says_that_earlier_changes_are_unknown(project, old):
    project.table(EXPIRED, LIVE)
    for keep in ("47 days", "33 days"):
        project.configure(policies={"p": POLICY | {"keep": keep}})
        old.succeeds("apply")
        old.succeeds("run", "p")
    upgrade(project)

    result = json.loads(call(project, "report", "--out", "audit.html", "--json").stdout)

    (found,) = result["policies"]
    assert (result["verdict"], found["runs"]["rows_deleted"]) == ("holds", EXPIRED)
    assert found["runs"]["keeps"] == {"47 days": 1, "33 days": 1}
    assert [one["role"] for one in found["changes"]] == [None]
    assert ["older pgdrain" in one["text"] for one in result["findings"]] == [True]
