"""An archive is stored data, and input from outside. These databases never had its run.

pgdrain wrote the folder format_1 from SCHEMA and ROWS, with `children = ["shop.items"]`. Never
change it: a later format gets a folder of its own.
"""

import gzip
import hashlib
import json
import shutil
from pathlib import Path

import pytest

from tests.archive.folders import contents, counts, manifest_of, refusal, restore
from tests.support.command import call

pytestmark = pytest.mark.slow

SCHEMA = """
    create schema shop;
    create table shop.orders (id int generated always as identity primary key, at timestamptz,
        note varchar(20), net numeric(6, 2), gross numeric generated always as (net * 2) stored);
    create table shop.items (order_id int references shop.orders, tags text[]);"""
ROWS = r"""
    insert into shop.orders (at, note, net) values
        ('2020-01-01 01:02:03.4Z', E'a "b",\né', 1.5), ('2020-01-02Z', '', null),
        ('2020-01-03Z', null, 0);
    insert into shop.items values (1, '{x,NULL}'), (1, '{x,NULL}'), (3, null);"""
TABLES = ["shop.orders", "shop.items"]
ORDERS = "shop.orders/1.csv.gz"


@pytest.fixture
def folder(project):
    project.sql(SCHEMA)
    return shutil.copytree(Path(__file__).with_name("format_1"), project.folder / "copy")


def edit(folder, path, value):
    """Writes the original manifest with one value replaced, as in "tables 0 name"."""
    whole = place = manifest_of(Path(__file__).with_name("format_1"))
    *steps, last = (int(step) if step.isdigit() else step for step in path.split())
    for step in steps:
        place = place[step]
    place[last] = value
    (folder / "manifest.json").write_text(json.dumps(whole))


def assert_untouched(project):
    assert not any(contents(project, *TABLES).values())


def test_format_1_restores_into_a_new_database_without_a_config(project, folder):
    checked = json.loads(call(project, "archive", "check", "--from", "copy", "--json").stdout)
    assert (checked["rows"], checked["problems"]) == (dict.fromkeys(TABLES, 3), [])

    assert counts(restore(project, "--from", "copy", "--key", 3)) == (1, 0)
    assert counts(restore(project, "--from", folder / "manifest.json")) == (2, 1)

    restored = contents(project, *TABLES)
    project.sql(f"drop schema shop cascade; {SCHEMA} {ROWS} select")
    assert restored == contents(project, *TABLES)


@pytest.mark.unmigrated
def test_a_manifest_that_is_junk_or_of_a_later_format_is_refused(project, folder):
    whole = (folder / "manifest.json").read_bytes()
    for junk in [b"", b"[]", b"\xff\xfe", b'{"format": 1}', b"[" * 100_000, whole[:-9]]:
        (folder / "manifest.json").write_bytes(junk)
        assert "Put the original file back" in refusal(project, "restore", "--from", folder)
    (folder / "manifest.json").write_text('{"format": 3, "tables": "other"}')
    assert "Upgrade pgdrain" in refusal(project, "restore", "--from", folder)
    assert "Upgrade pgdrain" in refusal(project, "archive", "check", "--from", folder)
    assert "folder of one run" in refusal(project, "restore", "--from", project.folder)
    assert project.value("select to_regnamespace('pgdrain')") is None


def test_a_manifest_whose_parts_do_not_fit_is_refused(project, folder):
    for path, value in [
        ("policy", "../p"),
        ("id", "a'b"),
        ("tables 0 name", "x" * 64),
        ("tables 0 name", "a\0"),
        ("tables 0 columns", []),
        ("tables 0 columns 1 name", "id"),
        ("tables 0 key", ["absent"]),
        ("tables 1 name", "orders"),
        ("tables 1 parents 0 parent_columns", []),
        ("tables 0 files 0 rows", -1),
        ("tables 0 files 0 path", f"../copy/{ORDERS}"),
        ("tables 0 files 0 path", "../outside"),
        ("tables 0 files 0 path", str(folder / ORDERS)),
        ("reason", "a\0"),
        ("tables 0 columns 0 type", "a\0"),
        ("tables 1 parents 0 name", "a\0"),
    ]:
        edit(folder, path, value)
        assert "cannot be used" in refusal(project, "restore", "--from", folder), (path, value)
    assert_untouched(project)


def test_a_manifests_names_stay_names_and_its_types_must_be_in_the_catalog(project, folder):
    project.sql("create table canary ()")
    text = 'x" int); drop table canary; --'
    for path, value, more, said in [
        ("tables 0 name", text, [], "There is no table"),
        ("tables 0 schema", text, [], "There is no table"),
        ("tables 0 columns 2 name", text, [], "--map"),
        ("tables 0 columns 2 type", "int; drop table canary", [], "--accept-changes"),
    ]:
        edit(folder, path, value)
        assert said in refusal(project, "restore", "--from", folder, *more), (path, value)
    own = manifest_of(folder)["tables"][0]
    edit(folder, "tables", [own | {"schema": "pgdrain", "name": "runs"}])
    assert "There is no table" in refusal(project, "restore", "--from", folder)

    for n, kind in enumerate(["int; drop table canary", "text default 'x'", "record"]):
        edit(folder, "tables 0 columns 2 type", kind)
        restore(project, "--from", folder, "--into", f"look_{n}")
        assert project.value(f"select pg_typeof(note)::text from look_{n}.orders") == "text"
    edit(folder, "tables 0 columns 2 name", text)
    restore(project, "--from", folder, "--into", "look")
    assert project.value("select to_jsonb(o) from look.orders o where id = 2")[text] == ""
    assert project.rows("table canary") == []
    assert_untouched(project)


@pytest.mark.parametrize("linked", [ORDERS, "shop.orders"])
def test_a_link_that_leaves_the_folder_is_not_followed(project, folder, linked):
    outside = (folder / linked).rename(project.folder / "outside")
    (folder / linked).symlink_to(outside)

    assert "leads out" in restore(project, "--from", folder, exits=1)["last_error"]
    assert call(project, "archive", "check", "--from", folder).returncode == 1
    assert_untouched(project)


def test_check_reads_a_file_even_if_its_hash_is_right(project, folder):
    listed = manifest_of(folder)["tables"][0]["files"][0]
    good = (folder / ORDERS).read_bytes()
    for data, said in [
        (b"not gzip", "not whole gzip"),
        (good[:-3], "not whole gzip"),
        (good + gzip.compress(b"9,,,,\n"), "4 rows, and not 3"),
    ]:
        (folder / ORDERS).write_bytes(data)
        fitting = {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        edit(folder, "tables 0 files 0", listed | fitting)
        checked = call(project, "archive", "check", "--from", folder, "--json")
        assert checked.returncode == 1
        assert said in json.loads(checked.stdout)["problems"][0]["problem"]
