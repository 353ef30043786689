"""CloudFormation's events, through the deploy function. A rollback is one more Update."""

import pytest

from pgdrain.handlers.deploy import SECONDS_TO_ANSWER
from tests.support.project import POLICY
from tests.support.waiting import wait_until

OLD = {
    "policies": {"p": POLICY | {"schedule": "0 2 * * *"}},
    "jobs": {"report": {"sql": "select 1", "schedule": "0 0 * * *"}},
}
NEW = {
    "policies": {"q": POLICY | {"table": "u", "keep": "7 days", "schedule": "0 3 * * *"}},
    "database": {"history": "10 days"},
}


def applied(project):
    return [
        project.rows("select name, spec from pgdrain.definitions order by 1"),
        project.rows("select id, cron_expression from pgdrain.cron_schedules order by 1"),
        project.value("select limits from pgdrain.settings"),
    ]


@pytest.fixture
def old(stack, project):
    """What the database holds after a first deploy."""
    project.table(expired=10, live=10)
    project.sql("create table u (at timestamptz)")
    stack.apply(**OLD)
    return applied(project)


def test_create_does_what_apply_does(project, old):
    assert old[1] == [("p", "0 2 * * *"), ("report", "0 0 * * *")]
    changes = project.apply(**OLD)
    assert not any(changes[key] for key in ("added", "changed", "removed", "migrations"))


def test_update_applies_the_new_config_and_keeps_the_resources_id(stack, project, old):
    answer = stack.request("Update", NEW)
    assert (answer["Status"], answer["PhysicalResourceId"]) == ("SUCCESS", "given-at-create")
    _, schedules, limits = applied(project)
    assert (schedules, limits["history"]) == ([("q", "0 3 * * *")], "10 days")


def test_a_refused_create_says_why_and_leaves_no_schema(stack, project):
    answer = stack.request("Create", OLD)
    assert answer["Status"] == "FAILED"
    assert "[policies.p]" in answer["Reason"]
    assert answer["PhysicalResourceId"]
    assert project.value("select to_regnamespace('pgdrain')") is None


def test_a_refused_update_fails_in_the_words_of_apply_and_changes_nothing(stack, project, old):
    faulty = NEW | {"policies": NEW["policies"] | {"p": POLICY | {"column": "größe"}}}
    answer = stack.request("Update", faulty)
    project.configure(**faulty)
    assert answer["Status"] == "FAILED"
    assert "größe" in answer["Reason"]
    assert answer["Reason"] == project.pgdrain("apply").stderr.strip()
    assert applied(project) == old


def test_a_rollback_restores_the_old_config(stack, project, old):
    stack.apply("Update", **NEW)
    stack.apply("Update", **OLD)
    assert applied(project) == old


def test_the_rollback_of_a_refused_update_passes_though_a_table_is_gone(stack, project, old):
    project.sql("drop table t, u")
    assert stack.request("Update", NEW)["Status"] == "FAILED"
    stack.apply("Update", **OLD)
    assert applied(project) == old


def test_a_rollback_restores_a_policy_whose_table_is_gone(stack, project, old):
    project.sql("drop table t")
    stack.apply("Update", **NEW)
    stack.apply("Update", **NEW)  # Lambda may deliver an event twice.
    stack.apply("Update", **OLD)
    assert applied(project) == old


def test_a_rollback_over_a_newer_schema_succeeds_and_changes_nothing(stack, project, old):
    project.sql("insert into pgdrain.migrations values (999, 999); drop table u")
    stack.apply("Update", **NEW)
    assert applied(project) == old
    assert "version 999" in stack["deploy"].log


def test_a_new_stack_over_a_newer_schema_fails(stack, project, old):
    project.sql("insert into pgdrain.migrations values (999, 999)")
    answer = stack.request("Create", OLD)
    assert (answer["Status"], "Upgrade pgdrain" in answer["Reason"]) == ("FAILED", True)


def test_delete_removes_nothing(stack, project, old):
    stack.apply("Delete", **OLD)
    assert applied(project) == old
    assert project.value("select count(*) from t") == 20


def test_with_the_database_down_an_update_fails_and_a_delete_succeeds(stack, rds, old):
    rds.stop()
    try:
        update, delete = stack.request("Update", NEW), stack.request("Delete", OLD)
    finally:
        rds.start()
    assert (update["Status"], delete["Status"]) == ("FAILED", "SUCCESS")
    assert "Cannot reach the database" in update["Reason"]
    assert "`database_security_group_ids`" in update["Reason"]


def test_an_apply_that_would_outlast_the_function_is_stopped_and_answered(stack, project, old):
    with project.connect("postgres") as holder:
        holder.execute("select from pgdrain.settings for update")  # The last thing it writes.
        answer = stack.request("Update", NEW, seconds=SECONDS_TO_ANSWER + 2)
        wait_until(lambda: not project.rows("select from pg_locks where not granted"), timeout=20)
    assert answer["Status"] == "FAILED"
    assert "ran out of time" in answer["Reason"]
    assert applied(project) == old
    stack.apply("Update", **NEW)


def test_a_reason_too_long_for_cloudformation_is_cut_and_logged_whole(stack):
    policies = {f"p{n}": POLICY | {"table": f"表{n}" * 5} for n in range(60)}
    reason = stack.request("Create", {"policies": policies})["Reason"]
    assert reason.startswith("Nothing was applied:\n  [policies.p0]")
    assert reason.endswith("The function's log has the rest.")
    assert "[policies.p59]" not in reason
    assert "[policies.p59]" in stack["deploy"].log


def test_the_answer_is_sent_again_when_s3_fails(stack):
    assert stack.request("Create", s3_fails=2)["Status"] == "SUCCESS"
