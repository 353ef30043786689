"""`erasures replay`, on databases that have come back from backups."""

import subprocess

import pytest

from tests.erase.support import (
    POLICIES,
    as_json,
    erase,
    mentions,
    requests,
    shop,
    states,
    subject,
    work,
)
from tests.support.command import call

USERS = """create table users (id int primary key, email text{});
    insert into users values (1, 'a'), (2, 'b')"""
CREATED = ", created_at timestamptz default clock_timestamp()"


def dump(project):
    return subprocess.check_output([project.postgres.program("pg_dump"), project.dsn])


def go_back_to(project, backup):
    project.sql(
        """drop schema pgdrain cascade; reset role; drop schema public cascade;
        create schema public authorization app"""
    )
    psql = [project.postgres.program("psql"), "-q", project.dsn]
    subprocess.run(psql, input=backup, check=True, capture_output=True)


def verdicts(project, *flags):
    code, result = as_json(project, "erasures", "replay", *flags)
    return code, {one["key"]: one["verdict"] for one in result["people"]}


@pytest.mark.parametrize(("created", "third"), [("", "unsure"), (CREATED, "another")])
def test_it_erases_those_who_are_back_and_nobody_who_got_their_key_since(project, created, third):
    subject(project, USERS.format(created), ledger="ledger")
    backup = dump(project)
    project.sql("insert into users values (3, 'c')")
    erase(project, 1, 3, 9)
    go_back_to(project, backup)
    project.sql("insert into users values (3, 'someone else')")

    assert verdicts(project) == (1, {"1": "back", "3": third})
    assert project.value("select count(*) from users") == 3
    assert verdicts(project, "--approve")[0] == (third == "unsure")
    assert project.rows("select id from users order by 1") == [(2,), (3,)]
    assert verdicts(project)[1] == {"3": third}


def test_without_a_backup_a_new_holder_of_the_key_is_another(project):
    subject(project, USERS.format(""), ledger="ledger", grace="0 seconds")
    erase(project, 1)
    project.sql("insert into users values (1, 'someone else')")

    assert verdicts(project, "--approve") == (0, {"1": "another"})
    assert project.value("select count(*) from users") == 2


def test_the_archives_that_were_rewritten_since_the_backup_stay_readable(project):
    shop(project, policies=POLICIES, ledger="ledger")
    backup = dump(project)
    erase(project, 1)
    go_back_to(project, backup)

    assert verdicts(project, "--approve") == (0, {"1": "back"})
    assert call(project, "restore", "events").returncode == 0
    assert mentions(project, "user1@x") == (0, 0)


def test_a_ledger_that_cannot_be_written_keeps_the_request_open(project):
    subject(project, USERS.format(""), ledger="ledger")
    (project.folder / "ledger").write_text("a file")

    (request,) = erase(project, 1)

    assert (request["state"], "not in the ledger" in request["reason"]) == ("blocked", True)
    (project.folder / "ledger").unlink()
    assert call(project, "erasures", "replay").returncode == 1
    assert states(erase(project, 1)) == ["erased"]
    assert verdicts(project) == (0, {})


def test_a_request_that_was_cancelled_since_the_backup_is_cancelled_again(project):
    subject(project, USERS.format(""), ledger="ledger", grace="1 day")
    project.sql("insert into pgdrain.erasure_requests (subject, key) values ('user', ' 1 ')")
    work(project)
    backup = dump(project)
    assert call(project, "erasures", "cancel", "user", "1").returncode == 0
    go_back_to(project, backup)

    assert verdicts(project) == (1, {"1": "cancelled"})
    assert verdicts(project, "--approve")[0] == 0
    assert states(requests(project)) == ["cancelled"]
