"""An erasure touches no exempt row, and goes on when the hold ends."""

import pytest

from tests.erase.support import POLICIES, erase, mentions, requests, shop, states, work
from tests.support.command import call


def hold(project, *what):
    assert call(project, "exempt", "add", *what, "--reason", "a case").returncode == 0


@pytest.mark.parametrize(
    "what",
    [
        ("users", "id", "1"),
        ("items", "id", "8"),
        ("invoices", "id", "1"),
        ("events", "id", "3"),  # It is archived.
        ("orders", "id", "3"),  # So is this.
    ],
    ids=" ".join,
)
def test_a_request_that_meets_a_hold_waits_whole_until_it_ends(project, what):
    shop(project, policies=POLICIES)
    hold(project, *what)
    before = mentions(project, "user1@x")

    done = call(project, "erase", "user", "1", "2")

    assert (done.returncode, states(requests(project))) == (1, ["exempt", "erased"])
    assert (mentions(project, "user1@x"), requests(project)[0]["tables"]) == (before, {})
    assert call(project, "exempt", "remove", *what).returncode == 0
    work(project)
    assert mentions(project, "user1@x") == (0, 0)


def test_a_hold_flows_down_a_subjects_join(project):
    shop(project)
    hold(project, "users", "id", "1")
    applied = project.value("select spec from pgdrain.subjects")
    policy = {"table": "events", "column": "at", "keep": "30 days"}
    project.apply(subjects={"user": applied}, policies={"p": policy})

    assert project.run()["rows_deleted"] == 10


def test_a_trigger_may_not_change_an_exempt_row_for_it(project):
    shop(
        project,
        """create table totals (id int primary key, n int); insert into totals values (1, 12);
        create function down() returns trigger language plpgsql as $$ begin
            update totals set n = n - 1; return null; end $$;
        create trigger down after delete on orders for each row execute function down()""",
    )
    hold(project, "totals", "id", "1")

    (request,) = erase(project, 1)

    assert (request["state"], "exempt row" in request["reason"]) == ("blocked", True)
    assert project.value("select n from totals") == 12


def test_a_new_hold_prints_the_grant_that_an_erasure_now_needs(project):
    project.admin.execute("""
        create table orgs (id int primary key); create table users (id int primary key);
        create table teams (id int primary key, org_id int references orgs);
        create table members (team_id int references teams, user_id int not null references users);
        insert into orgs values (1); insert into users values (1);
        grant select, delete on users, members, orgs to app""")
    project.apply(subjects={"user": {"table": "users", "children": ["members"]}})

    added = project.do("exempt.add", table="orgs", column="id", values=["1"], reason="a", by="b")
    project.admin.execute(added["notices"][0]["sql"])

    assert project.pgdrain("erase", "user", "1", "--yes").returncode == 0
