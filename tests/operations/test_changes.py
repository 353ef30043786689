"""`check`, and how `plan` and `start --stack` show the file against what is applied."""

import json

from tests.support.command import call
from tests.support.project import POLICY

JOB = {"sql": "select 1"}


def changes(project, *arguments):
    return json.loads(call(project, "plan", *arguments, "--json").stdout)["changes"]


def test_check_needs_no_database(project):
    project.dsn = project.postgres.dsn("absent")
    project.configure(policies={"p": POLICY | {"where": "at < now()"}}, jobs={"j": JOB})
    done = call(project, "check")
    assert (done.returncode, "It has 1 policy and 1 job." in done.stdout) == (0, True)
    assert "reads the clock" in done.stdout

    project.configure(policies={"p": POLICY | {"schedule": "0 0 * * * UTC"}})
    done = call(project, "check")
    assert (done.returncode, "`timezone`" in done.stderr) == (2, True)


def test_plan_foretells_what_apply_then_does(project):
    project.table(expired=1, live=0)
    policies = dict.fromkeys(["same", "edited", "dropped"], POLICY)
    project.configure(policies=policies)
    assert changes(project)["added"] == list(policies)
    project.apply(policies=policies, jobs={"mended": JOB, "off": JOB})
    assert "This is what is applied." in call(project, "plan").stdout
    for name in [*policies, "mended", "off"]:
        project.do("start", name=name)
    project.configure(
        policies={
            "same": POLICY,
            "edited": POLICY | {"keep": "60d", "keep_last": 2},
            "new": POLICY,
        },
        jobs={"mended": {"sql": "select 2"}, "off": JOB | {"enabled": False}},
        database={"history": "1 year"},
    )

    foretold, said = changes(project), " ".join(call(project, "plan").stdout.split())
    assert changes(project, "same") == dict(
        foretold, added=[], changed={}, removed=[], database={}, cancels=[]
    )
    applied = json.loads(call(project, "apply", "--json").stdout)

    assert [foretold[key] for key in ("added", "removed")] == [["new"], ["dropped"]]
    assert sorted(foretold["changed"]) == sorted(applied["changed"]) == ["edited", "mended", "off"]
    assert (
        [run["run_id"] for run in foretold["cancels"]]
        == sorted(applied["cancelled_runs"])
        == [2, 3, 5]
    )
    assert 'edited: keep from "30 days" to "60 days"; keep_last from unset to 2' in said
    assert '[database]: history from "400 days" to "1 year"' in said
    assert "would cancel run 2 of edited" in said


def test_a_role_that_may_not_read_what_is_applied_still_gets_a_plan(project):
    project.table(expired=1, live=0)
    project.policy()
    project.sql("grant select, delete on t to other")
    project.dsn = project.postgres.dsn(project.database, "other")

    assert (call(project, "plan").returncode, changes(project)) == (0, None)


def test_start_through_a_stack_warns_if_the_file_is_not_what_is_deployed(
    project, pipeline, monkeypatch
):
    pipeline.stand_in_for_lambda(monkeypatch)
    project.table(expired=1, live=0)
    project.policy()
    assert call(project, "start", "p", "--stack", "s").stderr == ""

    project.configure(policies={"p": POLICY | {"keep": "1 year"}})
    done = call(project, "start", "p", "--stack", "s")

    assert (done.returncode, 'keep from "30 days" to "1 year"' in done.stderr) == (0, True)
