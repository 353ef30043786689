"""`history`: past runs, who started and approved each, and the CSV."""

import csv
import getpass
import io
import json

import pytest

from pgdrain.handlers import control
from pgdrain.operations import history
from tests.archive import folders
from tests.families.support import forest
from tests.support.command import call
from tests.support.project import POLICY


def runs(project, *arguments):
    return json.loads(call(project, "history", *arguments, "--json").stdout)["runs"]


def test_it_says_who_started_and_who_approved(project):
    project.table(expired=11_000, live=0)
    project.policy(schedule="* * * * *")
    call(project, "start", "p", "--by", "legal")
    call(project, "approve", "p", "--by", "ops")
    call(project, "run", "p", "--approve", "--by", "later")
    project.sql("update pgdrain.cron_schedules set next_run_at = date_trunc('minute', now())")
    project.tick()
    call(project, "run", "p")

    found = [(run["started_by"], run["approved_by"], run["rows_deleted"]) for run in runs(project)]

    assert found == [(getpass.getuser(), None, 0), (None, None, 0), ("legal", "ops", 11_000)]
    lines = call(project, "history", "p").stdout.splitlines()
    assert [line.split()[-2:] for line in lines[2:]] == [["schedule", "-"], ["legal", "ops"]]


def test_the_name_reaches_a_stack_beside_the_arguments(project, pipeline):
    project.table(expired=1, live=0)
    project.policy()

    control.handler({"operation": "start", "arguments": {"name": "p"}, "by": "ops"}, None)

    assert pipeline.control("history", {})["runs"][0]["started_by"] == "ops"


def test_each_kind_of_row_has_its_own_count(project):
    forest(project, expired=5)
    project.sql("create table u as select at, 'x' as ip from t")
    policies = {
        "p": POLICY | {"children": ["parts", "marks"], "archive": "archive"},
        "forget": POLICY | {"table": "u", "scrub": ["ip"]},
    }
    project.apply(policies=policies)
    archive = project.run()["archive"]["location"]
    project.run("forget")
    folders.restore(project)

    names = ("name", "rows_deleted", "rows_scrubbed", "rows_restored", "child_rows", "archive")
    assert [tuple(map(run.get, names)) for run in runs(project)] == [
        ("restore:p", 0, 0, 5, 20, None),
        ("forget", 0, 5, 0, 0, None),
        ("p", 5, 0, 0, 20, archive),
    ]
    assert [run["name"] for run in runs(project, "p")] == ["restore:p", "p"]


def test_pages_and_since_lose_no_run(project, monkeypatch):
    monkeypatch.setattr(history, "PAGE", 2)
    project.apply(jobs={"j": {"sql": "select 1"}, "idle": {"sql": "select 1"}})
    for _ in range(5):
        project.run("j")
        project.travel("1 day")
    third = project.receipt(3)["finished_at"]

    assert [run["run_id"] for run in runs(project, "j")] == [5, 4, 3, 2, 1]
    assert [run["run_id"] for run in runs(project, "--since", third)] == [5, 4, 3]
    assert "There are earlier runs" in call(project, "history").stdout
    assert runs(project, "idle") == []
    assert "Did you mean idle?" in call(project, "history", "idel").stderr


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " \t=1", "\r\n=1", "\uff1d1"])
def test_a_cell_that_starts_like_a_formula_stays_text(project, text):
    project.table(expired=1, live=0)
    project.policy()
    project.do("start", name="p", by=text)
    project.admin.execute("update pgdrain.runs set reason = %s", [f'{text};"=2",\x1b[2J'])

    printed = call(project, "history", "--csv").stdout

    (row,) = csv.DictReader(io.StringIO(printed))
    assert row["started_by"] == f"'{text.strip()}"
    assert row["reason"] == f"""'{text.strip()};"=2",\\x1b[2J"""
    assert (row["run_id"], row["finished_at"]) == ("1", "")


def test_the_csv_has_its_times_as_the_json_has_them(project):
    project.table(expired=1, live=0)
    project.policy()
    project.run()

    (row,) = csv.DictReader(io.StringIO(call(project, "history", "--csv").stdout))

    (run,) = runs(project)
    assert (row["started_at"], row["cutoff"]) == (run["started_at"], run["cutoff"])
