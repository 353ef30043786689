"""What the first release stored is finished by this code, and each leaves the other safe."""

import json
import subprocess

import pytest

from pgdrain.config import JobSpec, Limits, Policy
from pgdrain.config.models import KEYS_ADDED_IN
from pgdrain.config.stored import CODE_VERSION
from pgdrain.store import schema
from tests.archive import folders
from tests.families.support import exempt
from tests.policies.support import policy
from tests.support import faults
from tests.support.project import POLICY
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

EXPIRED, LIVE, HELD = 3000, 500, [7, 2950]
SMALL = POLICY | {"batch_rows": 50, "walk": "key"}
MARK = {"sql": "insert into marks values (current_setting('pgdrain.payload'))"}
GUARDED = SMALL | {"schedule": "* * * * *", "max_blocked_rows": 5}


@pytest.fixture
def guarded(monkeypatch):
    """Makes `max_blocked_rows` stand for a key that the first release must not meet."""
    monkeypatch.setitem(KEYS_ADDED_IN, "max_blocked_rows", CODE_VERSION)


def succeeds(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def make_due(project):
    project.sql("update pgdrain.cron_schedules set next_run_at = date_trunc('minute', now())")


def wait_for_a_tick(project):
    last = "select ticked_at from pgdrain.settings"
    before = project.value(last)
    wait_until(lambda: project.value(last) != before)


def count(project):
    return project.value("select count(*) from t")


def test_new_code_finishes_what_the_first_release_left(project, pipeline, old):
    project.table(EXPIRED, LIVE)
    project.sql(f"""
        create table marks (payload text);
        create table child (id int references t);
        insert into child select unnest(array{HELD})""")
    project.configure(policies={"p": SMALL | {"schedule": "* * * * *"}}, jobs={"j": MARK})
    succeeds(old.pgdrain("apply"))
    make_due(project)
    project.sql("""
        insert into pgdrain.cron_schedules (id, type, cron_expression, payload)
        values ('tenant', 'j', '@yearly', '{"tenant": 7}')""")
    old.handler("trigger", {})
    event = pipeline.receive(batch_size=2)
    pipeline.acknowledge(event, old.handler("worker", event))
    project.sql("update pgdrain.cron_schedules set is_active = false where id = 'p'")
    assert project.value("select max(version) from pgdrain.migrations") == 1
    assert project.value("select count(*) from pgdrain.blocked_rows") == 1
    assert LIVE + len(HELD) < count(project) < LIVE + EXPIRED
    assert pipeline.depth() > 0

    applied = json.loads(succeeds(project.pgdrain("apply", "--json")))
    assert applied["migrations"] == list(range(2, schema.VERSION + 1))
    assert applied["changed"] == applied["cancelled_runs"] == []
    before = count(project)
    assert pipeline.work() > 0  # No new tick has run: these are the first release's messages.
    assert count(project) < before
    project.sql("update pgdrain.cron_schedules set next_run_at = now() where id = 'tenant'")
    receipt = pipeline.drain()

    assert (receipt["state"], receipt["rows_deleted"]) == ("complete", EXPIRED - len(HELD))
    assert sorted(int(row["key"]["id"]) for row in receipt["blocked"]) == HELD
    assert count(project) == LIVE + len(HELD)
    assert project.rows("table marks") == [('{"tenant": 7}',)]

    project.configure(policies={"p": SMALL | {"keep": "31 days"}}, jobs={"j": MARK})
    assert json.loads(succeeds(old.pgdrain("apply", "--json")))["changed"] == ["p"]
    project.sql("delete from child")
    assert json.loads(succeeds(old.pgdrain("run", "p", "--json")))["rows_deleted"] == len(HELD)


def test_an_old_worker_leaves_a_guarded_policy_alone_and_does_its_other_work(project, old, guarded):
    project.table(EXPIRED, LIVE)
    project.sql("create table marks (payload text); create table u as table t")
    project.sql("alter table u add primary key (id)")
    project.configure(jobs={"j": MARK})
    succeeds(old.pgdrain("apply"))
    worker = old.spawn("worker", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_for_a_tick(project)

    def lets_the_worker_run_a_job():
        marks = project.value("select count(*) from marks")
        project.do("start", name="j")
        wait_until(lambda: project.receipt("j")["state"] == "complete")
        assert project.value("select count(*) from marks") == marks + 1

    project.apply(policies={"p": GUARDED, "plain": SMALL | {"table": "u"}}, jobs={"j": MARK})
    make_due(project)
    wait_for_a_tick(project)
    wait_for_a_tick(project)
    assert project.rows("select from pgdrain.runs where name = 'p'") == []

    project.do("start", name="p")
    project.do("start", name="plain")
    wait_until(lambda: project.receipt("plain")["state"] == "complete")
    lets_the_worker_run_a_job()

    assert worker.poll() is None
    assert project.value("select count(*) from u") == LIVE
    assert count(project) == EXPIRED + LIVE
    assert project.run()["rows_deleted"] == EXPIRED


def test_old_commands_and_handlers_do_nothing_under_a_guarded_policy(
    project, pipeline, old, guarded
):
    project.table(EXPIRED, LIVE)
    project.apply(policies={"p": GUARDED})
    refused = old.pgdrain("run", "p")
    assert refused.returncode != 0
    assert "Upgrade pgdrain" in refused.stderr

    make_due(project)
    pipeline.tick()
    event = pipeline.receive(batch_size=10)
    pipeline.acknowledge(event, old.handler("worker", event))
    old.handler("trigger", {})
    old.pgdrain("worker", "--once")
    assert count(project) == EXPIRED + LIVE

    receipt = pipeline.drain()
    assert (receipt["state"], receipt["rows_deleted"]) == ("complete", EXPIRED)


def test_a_rollback_replaces_a_guarded_policy_and_cancels_its_run(project, old, guarded):
    project.table(EXPIRED, LIVE)
    project.apply(policies={"p": GUARDED})
    run_id = project.do("start", name="p")["run_id"]

    # The same file: in a real rollback, it differs only in keys that the first release ignores.
    applied = json.loads(succeeds(old.pgdrain("apply", "--json")))

    assert (applied["changed"], applied["cancelled_runs"]) == (["p"], [run_id])
    assert json.loads(succeeds(old.pgdrain("run", "p", "--json")))["rows_deleted"] == EXPIRED


def test_each_key_that_the_first_release_lacks_is_guarded(first_release, project, old):
    project.table(1, 1)
    project.configure(policies={"p": POLICY}, jobs={"j": MARK})
    succeeds(old.pgdrain("apply"))
    stored = dict(project.rows("select name, spec from pgdrain.definitions"))
    stored["limits"] = project.value("select limits from pgdrain.settings")

    for name, section in {"p": Policy, "j": JobSpec, "limits": Limits}.items():
        assert set(section.__struct_fields__) - KEYS_ADDED_IN.keys() == stored[name].keys()
    assert all(1 < version <= CODE_VERSION for version in KEYS_ADDED_IN.values())


def copies_of_t(project, *names):
    project.table(expired=20, live=5)
    for name in names:
        project.sql(f"create table {name} (like t including all); insert into {name} table t")


def sizes(project, names):
    return {name: project.value(f"select count(*) from {name}") for name in names}


def old_code_tries_everything(project, pipeline, old):
    """Its tick, its worker on this code's messages, and its command without AWS."""
    make_due(project)
    old.handler("trigger", {})
    pipeline.tick()
    project.sql("update pgdrain.cron_schedules set is_active = false")
    event = pipeline.receive(batch_size=10)
    pipeline.acknowledge(event, old.handler("worker", event))
    old.pgdrain("worker", "--once")


def test_the_first_release_deletes_nothing_under_the_keys_of_a_family(project, pipeline, old):
    keys = {
        "listing": {"children": ["listing_kids"]},
        "unlinking": {"unlink": ["unlinking_kids.id"]},
        "splitting": {"children": ["splitting_kids"], "split_families": True},
        "plain": {},
    }
    copies_of_t(project, *keys)
    for name in keys:
        project.sql(f"create table {name}_kids (id int references {name} on delete cascade)")
    every_minute = POLICY | {"schedule": "* * * * *"}
    project.apply(policies={name: every_minute | {"table": name} | keys[name] for name in keys})
    # It refuses a file with these keys, so it gets the file as it was before them.
    project.configure(policies={name: every_minute | {"table": name} for name in keys})

    assert "Upgrade pgdrain" in old.pgdrain("run", "unlinking").stderr
    old_code_tries_everything(project, pipeline, old)

    assert sizes(project, keys) == dict.fromkeys(keys, 25) | {"plain": 5}
    assert [project.run(name)["rows_deleted"] for name in list(keys)[:3]] == [20, 20, 20]


def test_the_first_release_deletes_nothing_that_an_exemption_bears_on(project, pipeline, old):
    names = ["direct", "cascading", "sliced", "slice", "nulling", "plain"]
    copies_of_t(project, "direct", "cascading", "nulling", "plain")
    project.sql("""
        create table kids (id int primary key references cascading on delete cascade);
        create table grandkids (id int references kids on delete cascade);
        insert into kids values (1); insert into grandkids values (1);
        create table pins (id int references nulling on delete set null);
        insert into pins values (1);
        create table sliced (like t) partition by range (at);
        create table sliced_old partition of sliced for values from (minvalue) to ('2021-01-01Z');
        create table sliced_new partition of sliced default;
        create table whole (like t) partition by range (at);
        create table slice partition of whole default;
        insert into sliced table t; insert into whole table t""")
    policies = {name: POLICY | {"table": name, "schedule": "* * * * *"} for name in names}
    policies["sliced"]["partitions"] = "drop"
    project.apply(policies=policies)
    for table in ("direct", "grandkids", "sliced_old", "whole", "pins"):
        exempt(project, table, "id", 1)

    assert "Upgrade pgdrain" in old.pgdrain("run", "cascading").stderr
    old_code_tries_everything(project, pipeline, old)

    assert sizes(project, names) == dict.fromkeys(names, 25) | {"plain": 5}
    assert [project.run(name)["rows_deleted"] for name in names[:5]] == [19] * 5


def test_an_exemption_stops_a_batching_worker_of_the_first_release(project, old):
    project.table(faults.EXPIRED, faults.LIVE)
    snag = faults.Snag(project)
    project.apply(policies={"p": SMALL}, database=faults.PATIENT)
    succeeds(old.pgdrain("start", "p"))
    worker = old.spawn("worker", "--once", "--workers", 1)
    snag.wait()

    with faults.meanwhile(exempt, project, "t", "id", 100, faults.EXPIRED) as added:
        wait_until(lambda: added.done() or faults.waiting_for_a_lock(project))
        snag.release()
    then = count(project)
    worker.communicate(timeout=60)

    assert count(project) == then
    assert project.run()["rows_deleted"] == faults.EXPIRED - 2
    assert project.rows("select id from t where at < '2021-01-01Z' order by id") == [(100,), (600,)]


def test_the_first_release_neither_drains_into_an_archive_nor_restores_one(project, pipeline, old):
    names = ["archiving", "restored", "plain"]
    copies_of_t(project, *names)
    plain = {name: POLICY | {"table": name, "schedule": "* * * * *"} for name in names}
    archiving = {name: plain[name] | {"archive": "archive"} for name in names[:2]}
    archiving["restored"].pop("schedule")
    project.apply(policies=plain | archiving)
    project.run("restored")
    run_id = project.do("restore", run="restored")["run_id"]
    project.configure(policies=plain)

    assert "Upgrade pgdrain" in old.pgdrain("run", "archiving").stderr
    old_code_tries_everything(project, pipeline, old)

    assert sizes(project, names) == {"archiving": 25, "restored": 5, "plain": 5}
    receipt = project.receipt(run_id)
    assert (receipt["state"], receipt["errors"]) == ("running", [])
    receipt = folders.restore(project, run_id)
    assert (receipt["run_id"], receipt["rows_restored"]) == (run_id, 20)
    assert project.run("archiving")["rows_deleted"] == 20


def test_the_first_release_neither_completes_nor_trims_a_run_with_spooled_rows(project, old):
    project.table(expired=20, live=5)
    folder = folders.opened(project)
    obstacle = folders.obstruct(folder)
    folders.work_until_idle(project)
    succeeds(old.pgdrain("worker", "--once"))
    assert project.receipt()["state"] == "draining"

    project.configure(policies={"p": POLICY})
    assert json.loads(succeeds(old.pgdrain("apply", "--json")))["cancelled_runs"] == [1]
    project.travel("100 days")
    succeeds(old.pgdrain("worker", "--once"))

    receipt = project.receipt(1)
    assert receipt["archive"]["pending_bytes"] > 0
    assert receipt["rows_deleted"] == 20
    obstacle.unlink()
    folders.work_until_idle(project)
    assert folders.archived_ids(folder) == list(range(1, 21))
    assert folders.manifest_of(folder)["state"] == "cancelled"


def test_the_first_release_deletes_nothing_under_the_newer_ways_to_pick_rows(
    project, pipeline, old
):
    keys = {
        "computed": {"expression": "coalesce(at, at)"},
        "newest": {"keep_last": 10, "per": ["page"]},
        "scrubbing": {"scrub": ["page"]},
        "tenants": {"schemas": "pub*"},
        "nanos": {"column": "ns", "column_unit": "ns"},
        "reading": {"where": "coalesce(current_setting('pgdrain.cutoff', true), '') = ''"},
        "plain": {},
    }
    copies_of_t(project, *keys)
    for name in keys:
        project.sql(f"alter table {name} add page int default 1, add ns bigint default 1.5e18")
    minutely = {name: {"table": name, "schedule": "* * * * *"} for name in keys}
    project.apply(policies={name: policy(**minutely[name], **keys[name]) for name in keys})
    project.configure(policies={name: POLICY | minutely[name] for name in keys})

    for name in list(keys)[:-1]:
        assert old.pgdrain("run", name).returncode != 0
    old_code_tries_everything(project, pipeline, old)

    assert sizes(project, keys) == dict.fromkeys(keys, 25) | {"plain": 5}
    assert project.value("select count(page) from scrubbing") == 25
    assert "computed" in old.pgdrain("status").stdout
    assert [project.run(name)["rows_deleted"] for name in list(keys)[:3]] == [20, 15, 0]

    rolled_back = json.loads(succeeds(old.pgdrain("apply", "--json")))
    assert rolled_back["changed"] == list(keys)[:-1]
    assert len(rolled_back["cancelled_runs"]) == 2
    assert json.loads(succeeds(old.pgdrain("run", "nanos", "--json")))["rows_deleted"] == 20
