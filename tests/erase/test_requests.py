"""Requests by command, by file and by INSERT, and who a key means."""

import csv
import io
import os
import pty
import subprocess

import pytest

from tests.erase.support import as_json, erase, requests, shop, states, subject, work
from tests.support.command import call

ASK = "insert into pgdrain.erasure_requests (subject, key) values "


def users(project):
    return [id for (id,) in project.rows("select id from users order by 1")]


def test_each_kind_of_bad_input_gets_its_answer_and_stops_no_other(project):
    shop(project)

    code, result = as_json(project, "erase", "user", "one", " 01", "1", "77")

    assert (code, users(project)) == (1, [2, 3])
    assert [(r["key"], r["state"]) for r in result["requests"]] == [
        ("1", "erased"),
        ("77", "not_found"),
    ]
    assert result["refused"] == [
        {"key": "one", "reason": "That is no key of public.users, whose key is id (integer)."}
    ]
    again = call(project, "erase", "user", "1")
    assert (again.returncode, "Request 1 erased it on" in again.stdout) == (0, True)
    for wrong, words in (
        (["users", "2"], "Did you mean user?"),
        (["user", "x"], "no key"),
        (["user"], "Give a KEY"),
    ):
        done = call(project, "erase", *wrong)
        assert (done.returncode, words in done.stderr) == (2, True)


def test_the_application_asks_with_an_insert_and_two_grants(project):
    shop(project)
    project.sql("grant usage on schema pgdrain to other")
    project.sql("grant insert (subject, key) on pgdrain.erasure_requests to other")
    project.connect("other", autocommit=True).execute(
        ASK + "('user', 'x'), ('nobody', '1'), ('user', '02'), ('user', '2')"
    )

    work(project)

    assert states(requests(project)) == ["invalid", "invalid", "erased", "repeated"]
    assert (users(project), requests(project)[2]["requested_by"]) == ([1, 3], "other")
    code, status = as_json(project, "status")
    assert (code, status["metrics"]["ErasuresStuck"]) == (1, 2)
    for trouble in status["needs_a_person"]:
        assert call(project, *trouble["next_step"]["command"].split()[1:]).returncode == 0
    assert call(project, "status").returncode == 0


def test_due_requests_share_one_run(project):
    shop(project)
    project.sql(ASK + "('user', 1), ('user', 3)")

    work(project)

    assert [(r["state"], r["run_id"]) for r in requests(project)] == [("erased", 1)] * 2


def test_a_request_waits_for_its_grace_and_can_be_cancelled_until_then(project):
    shop(project, grace="7 days")
    assert call(project, "erase", "user", "1", "2").returncode == 0
    assert call(project, "erasures", "cancel", "user", "02").returncode == 0
    project.travel("6 days")
    work(project)
    assert users(project) == [1, 2, 3]

    project.travel("3 days")
    _, status = as_json(project, "status")
    assert status["metrics"]["ErasuresOverdue"] == 1
    assert [one["code"] for one in status["needs_a_person"]] == ["erasure_overdue"]
    work(project)

    assert (states(requests(project)), users(project)) == (["erased", "cancelled"], [2, 3])
    assert call(project, "erasures", "cancel", "user", "1").returncode == 2


def test_a_file_may_have_a_header_and_a_dry_run_changes_nothing(project):
    shop(project)
    (project.folder / "ids.csv").write_bytes(b'\xef\xbb\xbfuser_id\r\n"1"\r\n 3 \r\n')

    code, shown = as_json(project, "erase", "user", "--file", "ids.csv", "--dry-run")

    assert (code, users(project), requests(project)) == (0, [1, 2, 3], [])
    assert project.value("select count(*) from pgdrain.erasure_parents") == 0
    _, done = as_json(project, "erase", "user", "--file", "ids.csv")
    assert [one["tables"] for one in shown["people"]] == [one["tables"] for one in done["requests"]]


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "code", "left"), [(b"n\n", 2, [1, 2, 3]), (b"y\n", 0, [2, 3])])
def test_at_a_terminal_it_shows_what_it_will_take_and_asks(project, answer, code, left):
    shop(project)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)

    process = project.spawn("erase", "user", "1", stdin=terminal)
    _, said = process.communicate(timeout=60)
    os.close(keyboard), os.close(terminal)

    assert (process.returncode, users(project)) == (code, left)
    assert "8 rows of public.items" in said


@pytest.mark.slow
def test_keys_that_are_piped_in_at_a_terminal_need_yes(project):
    shop(project)
    screen, terminal = pty.openpty()

    process = project.spawn("erase", "user", "--file", "-", stdin=subprocess.PIPE, stderr=terminal)
    process.communicate("1\n", timeout=60)

    assert (process.returncode, users(project)) == (2, [1, 2, 3])
    assert b"--yes" in os.read(screen, 1000)
    os.close(screen), os.close(terminal)


def test_the_list_is_safe_csv(project):
    subject(project, "create table users (id text primary key); insert into users values ('=1+1')")
    erase(project, "=1+1")

    (row,) = csv.DictReader(io.StringIO(call(project, "erasures", "--csv").stdout))

    assert (row["key"], row["state"], row["tables"]) == (
        "'=1+1",
        "erased",
        "public.users deleted 1",
    )
    assert "no request" in call(project, "erasures", "--since", "2999-01-01").stdout


def test_a_key_of_several_columns_has_commas(project):
    subject(
        project,
        """create table users (realm text, id int, primary key (realm, id));
        insert into users values ('a,b', 1), ('a', 1)""",
    )

    assert [(r["key"], r["state"]) for r in erase(project, '"a,b", 01')] == [('"a,b",1', "erased")]
    assert project.rows("table users") == [("a", 1)]


@pytest.mark.parametrize("created", ["", ", created_at timestamptz default clock_timestamp()"])
def test_a_person_who_gets_the_key_during_the_grace_is_not_taken(project, created):
    subject(
        project,
        f"""create table users (id int primary key, email text, name text, role text default 'x'
                                {created});
        insert into users values (1, 'a', 'A'), (2, 'b', 'B')""",
        grace="1 day",
    )
    erase(project, 1, 2, 3)
    project.sql("""
        delete from users where id = 1; insert into users values (1, 'new', 'New'), (3, 'c', 'C');
        update users set email = 'moved' where id = 2""")
    project.travel("25 hours")

    work(project)

    assert (states(requests(project)), users(project)) == (["blocked", "erased", "blocked"], [1, 3])


def test_a_cancelled_run_leaves_its_requests_open(project):
    shop(project)
    (run_id,) = project.do("erase", subject="user", keys=["1"])["runs"]
    project.do("cancel", run=str(run_id))

    work(project)
    assert states(requests(project)) == ["blocked"]
    assert states(erase(project, 1)) == ["erased"]


def test_plan_shows_the_tree_and_the_lines_to_start_from(project):
    shop(project)
    assert "   +- public.items (order_id): deletes" in call(project, "plan", "user").stdout
    project.configure(subjects={"user": {"table": "users"}})

    code, planned = as_json(project, "plan")

    (plan,) = planned["subjects"]
    assert (code, plan["not_reached"]) == (2, [{"table": "public.events", "column": "user_id"}])
    lines = plan["notices"][0]["config"]
    assert lines == 'children = ["orders", "items"]\nunlink = ["invoices.buyer"]'
    (project.folder / "pgdrain.toml").write_text(f'[subjects.user]\ntable = "users"\n{lines}')
    assert call(project, "erase", "user", "1").returncode == 2  # It is not applied yet.
    assert as_json(project, "apply")[1]["changed"] == ["user"]
