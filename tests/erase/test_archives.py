"""What an erasure does to archives, to the spool, and to the copies that pgdrain has made."""

import json
import shutil
import uuid
import zipfile
from pathlib import Path

import boto3
import pytest

from pgdrain.archive import rewrites, writer
from pgdrain.archive.folder import Folder
from pgdrain.archive.store import StoreError
from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from tests.archive.test_format import SCHEMA
from tests.erase.support import (
    EVENTS,
    OLD,
    POLICIES,
    USER,
    erase,
    mentions,
    requests,
    shop,
    states,
    work,
)
from tests.support.command import call


def files(project):
    return set((project.folder / "archive").rglob("*.gz"))


def assert_erased(project, others_before):
    assert states(erase(project, 1)) == ["erased"]
    assert (mentions(project, "user1@x"), mentions(project, "user2@x")) == ((0, 0), others_before)


def test_rows_that_only_archived_rows_lead_to_go_and_the_rest_can_be_restored(project):
    shop(project, policies=POLICIES)

    assert_erased(project, mentions(project, "user2@x"))

    assert requests(project)[0]["tables"]["public.items"] == {
        "deleted": 4,
        "deleted_in_archives": 4,
    }
    for policy in POLICIES:
        assert call(project, "archive", "check", policy).returncode == 0
        assert call(project, "restore", policy).returncode == 0
    assert project.rows("select count(*), count(*) filter (where note = 'user1@x') from items") == [
        (16, 0)
    ]


def test_a_file_without_a_match_is_left_as_it_is(project):
    shop(
        project,
        "insert into users values (4, 'd'); insert into events values (99, 4, '', '2020-01-01Z')",
        POLICIES,
    )
    before = files(project)

    erase(project, 4)

    assert [one.parent.name for one in before - files(project)] == ["public.events"]


def test_the_persons_own_row_may_be_archived_already(project):
    users = OLD | {"table": "users", "children": ["orders", "items"], "unlink": ["invoices.buyer"]}
    shop(
        project,
        "alter table users add at timestamptz; update users set at = '2020-01-01Z' where id < 3",
        {"users": users},
        children=["orders", "items", {"table": "events", "on": "events.what = users.email"}],
    )

    assert_erased(project, mentions(project, "user2@x"))
    # Only the archive knew whose invoice this was.
    assert project.rows("select name from invoices order by id") == [
        ("erased",),
        ("user2@x",),
        ("user3@x",),
    ]
    assert call(project, "restore", "users").returncode == 0


def test_values_that_a_policy_has_scrubbed_and_kept_go_too(project):
    scrub = OLD | {"table": "events", "scrub": ["what"], "archive_keep": "9 days"}
    shop(project, policies={"p": scrub})

    assert_erased(project, mentions(project, "user2@x"))


@pytest.mark.parametrize("on", [EVENTS["on"], "events.user_id::text = users.id::text"])
def test_a_scrub_in_an_archive_changes_only_its_fields(project, on):
    columns = [{"column": "what", "expression": "regexp_replace(what, 'user.@x', 'a \"b\",\nc')"}]
    shop(
        project,
        """alter table events add odd text, add loud text generated always as (upper(what)) stored;
        update events set odd = (array[E'x\\n1,"\\n', '', null, '\\.', E',1,\\r'])[id % 5 + 1]""",
        children=["orders", "items"],
        scrub=[*USER["scrub"], {"table": "events", "on": on, "columns": columns}],
    )
    wanted = project.rows(
        "select id, replace(what, 'user1@x', E'a \"b\",\\nc'), odd from events order by 1"
    )
    applied = project.value("select spec from pgdrain.subjects")
    project.apply(subjects={"user": applied}, policies={"events": POLICIES["events"]})
    project.run("events")

    assert_erased(project, mentions(project, "user2@x"))
    assert mentions(project, "USER1@X") == (0, 0)
    assert call(project, "restore", "events").returncode == 0
    assert project.rows("select id, what, odd from events order by 1") == wanted


def test_renamed_and_dropped_columns_hide_nothing(project):
    shop(project, "alter table events add old text; update events set old = what", POLICIES)
    project.sql(
        """alter table events rename user_id to who; alter table events drop old;
        alter table events rename to log"""
    )
    scrub = {"table": "log", "on": "log.who = users.id", "columns": ["what"]}
    project.apply(
        subjects={
            "user": USER | {"children": ["orders", "items"], "scrub": [*USER["scrub"], scrub]}
        }
    )

    assert_erased(project, mentions(project, "user2@x"))


def test_rows_that_are_still_in_the_spool_are_reached(project):
    shop(project)
    project.apply(subjects={"user": USER}, policies=POLICIES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "write", lambda *arguments, **options: False)
        project.do("start", name="events")
        while Worker(project.db, WorkerContext()).work_on_next():
            pass
    assert project.value("select sum(rows) from pgdrain.spool") == 15

    assert states(erase(project, 1)) == ["erased"]
    work(project)

    assert (mentions(project, "user1@x"), mentions(project, "user2@x")[1]) == ((0, 0), 5)
    assert call(project, "archive", "check", "events").returncode == 0


def test_an_archive_that_cannot_be_rewritten_keeps_only_its_requests_open(project, monkeypatch):
    shop(project, "insert into users values (4, 'd')", POLICIES)
    before = mentions(project, "user2@x")

    def refuse(self, path, file):
        raise StoreError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "put", refuse)
        first, fourth = erase(project, 1, 4)

    assert (first["state"], "The disk is full" in first["reason"], fourth["state"]) == (
        "blocked",
        True,
        "erased",
    )
    assert "could bring its rows back" in call(project, "restore", "events").stderr
    # The key is given to someone else before the archive is mended.
    project.sql("insert into users values (1, 'new'); insert into events values (77, 1, 'new')")
    assert_erased(project, before)
    assert (
        project.value("select count(*) from events join users u on u.id = user_id where u.id = 1")
        == 1
    )


@pytest.mark.parametrize("step", ["decide", "_switch_manifest", "forget"])
def test_a_crash_in_a_rewrite_leaves_a_readable_archive(project, monkeypatch, step):
    shop(project, policies=POLICIES)
    before = mentions(project, "user2@x")

    def crash(*arguments):
        raise StoreError("It died here.")

    with monkeypatch.context() as patch:
        patch.setattr(rewrites, step, crash)
        assert states(erase(project, 1)) == ["blocked"]

    assert [call(project, "archive", "check", name).returncode for name in POLICIES] == [0, 0]
    assert_erased(project, before)
    assert requests(project)[0]["tables"]["public.events"] == {
        "deleted": 5,
        "deleted_in_archives": 5,
    }


def test_what_a_killed_writer_left_is_removed(project):
    shop(project, policies=POLICIES)
    before, file = mentions(project, "user2@x"), min(files(project))
    shutil.copy(file, file.with_name(".0123abcd.partial"))

    assert_erased(project, before)


def test_a_restore_still_knows_which_rows_of_a_table_without_a_key_are_back(project):
    shop(project, "alter table events drop constraint events_pkey", {"events": POLICIES["events"]})
    project.sql("alter table events add check (id <> 14) not valid")
    assert call(project, "restore", "events").returncode == 1
    project.sql("alter table events drop constraint events_id_check")

    erase(project, 1)

    assert call(project, "restore", "events").returncode == 0
    assert project.rows("select count(*), count(distinct id) from events") == [(20, 20)]


def test_an_archive_of_format_1_without_an_owner_is_rewritten_once_it_is_adopted(project):
    source = Path(__file__).parents[1] / "archive/format_1"
    found = json.loads((source / "manifest.json").read_text())
    shutil.copytree(source, folder := project.folder / "archive" / found["policy"] / found["id"])
    project.sql(SCHEMA)
    family = {"table": "shop.orders", "children": ["shop.items"]}
    project.apply(subjects={"user": family}, policies={found["policy"]: OLD | family})
    project.sql(f"""insert into pgdrain.archive_folders (run_id, started_at, name, policy, location)
        values (1, '{found["started_at"]}', '{found["id"]}', 'p', '{folder}')""")

    (request,) = erase(project, 1)
    assert (request["state"], "archive adopt" in request["reason"]) == ("blocked", True)
    assert call(project, "archive", "adopt", found["policy"]).returncode == 0

    assert states(erase(project, 1)) == ["erased"]
    assert call(project, "restore", "--from", folder).returncode == 0
    assert project.rows("select id from shop.orders order by 1") == [(2,), (3,)]


def test_old_versions_in_a_versioned_bucket_go(project, moto):
    s3, bucket = boto3.client("s3"), uuid.uuid4().hex
    s3.create_bucket(Bucket=bucket)
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    shop(
        project,
        policies={"p": POLICIES["events"] | {"archive": f"s3://{bucket}/a"}},
        ledger=f"s3://{bucket}/l",
    )

    assert states(erase(project, 1)) == ["erased"]

    for n, one in enumerate(s3.list_object_versions(Bucket=bucket)["Versions"]):
        body = s3.get_object(Bucket=bucket, Key=one["Key"], VersionId=one["VersionId"])["Body"]
        (project.folder / str(n)).write_bytes(body.read())
    assert (mentions(project, "user1@x"), mentions(project, "user2@x")[1]) == ((0, 0), 5)
    assert call(project, "erasures", "replay").stdout.startswith("The ledger has 1 erasure, and 0")


def test_the_tables_of_move_to_are_reached_even_once_the_policy_is_gone(project):
    past = """create schema past; create table past.orders (like orders);
        create table past.items (like items)"""
    policy = {"table": "orders", "column": "at", "keep": "30 days", "children": ["items"]}
    shop(project, past, {"p": policy | {"move_to": "past"}})
    project.apply(subjects={"user": USER})

    assert_erased(project, mentions(project, "user2@x"))
    assert requests(project)[0]["tables"]["past.items"] == {"deleted": 4}


def test_the_tables_of_restore_into_are_reached(project):
    scrub = OLD | {"table": "events", "scrub": ["what"], "archive_keep": "9 days"}
    shop(project, policies={"orders": POLICIES["orders"], "p": scrub})
    for name in ("orders", "p"):
        assert call(project, "restore", name, "--into", "look").returncode == 0

    assert_erased(project, mentions(project, "user2@x"))


@pytest.mark.parametrize(
    "how", [{"partitions": "detach"}, {"partitions": "drop", "archive": "archive"}]
)
def test_partitions_that_a_policy_has_taken_whole_are_reached(project, how):
    shop(
        project,
        """alter table events rename to flat;
        create table events (like flat) partition by range (at);
        create table old partition of events for values from ('2019-01-01Z') to ('2021-01-01Z');
        create table new partition of events for values from ('2021-01-01Z') to (maxvalue);
        insert into events table flat; drop table flat""",
        {"p": {"table": "events", "column": "at", "keep": "30 days"} | how},
    )
    assert project.value("select count(*) from events") == 15

    assert_erased(project, mentions(project, "user2@x"))


def test_an_export_has_the_live_and_the_archived_rows(project):
    shop(project, policies=POLICIES)
    before = mentions(project, "user1@x")

    assert call(project, "export", "user", "1", "--out", "one.zip").returncode == 0

    with zipfile.ZipFile(out := project.folder / "one.zip") as packed:
        index = json.loads(packed.read("index.json"))
        texts = {one["table"]: packed.read(one["file"]).decode() for one in index["tables"]}
    assert {t["table"]: (t["live_rows"], t["archived_rows"]) for t in index["tables"]} == {
        "public.events": (5, 5),
        "public.invoices": (1, 0),
        "public.items": (4, 4),
        "public.orders": (2, 2),
        "public.users": (1, 0),
    }
    assert json.loads(texts["public.users"]) == {"id": 1, "email": "user1@x"}
    assert "".join(texts.values()).count("user1@x") == sum(before)
    assert (out.stat().st_mode & 0o777, mentions(project, "user1@x")) == (0o600, before)
    for key, name in (("1", "one.zip"), ("9", "other.zip")):
        assert call(project, "export", "user", key, "--out", name).returncode == 2
    assert not (project.folder / "other.zip").exists()
