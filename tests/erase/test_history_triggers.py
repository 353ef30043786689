"""Triggers whose sources do not show that they copy the person."""

import pytest

from pgdrain.errors import Refused
from tests.erase.support import erase, mentions, states, subject

USERS = """
    create table users (id int primary key, email text);
    insert into users values (1, 'user1@x'), (2, 'user2@x');
    create table users_history (user_id int, email text) partition by hash (user_id);
    create table part partition of users_history for values with (modulus 1, remainder 0);
    create table totals as select 2 as users;
    create function copy_of(who int) returns void language sql security definer
        as 'insert into users_history select * from users where id = who';
    create function logged(who users) returns bool language sql
        as 'insert into users_history values (who.id, who.email) returning true';"""
HISTORY = {"table": "users_history", "on": "users_history.user_id = users.id"}
AFTER = "trigger keep after delete on users for each row"
BEFORE = "trigger keep before delete on users for each row"
BY_NAME = "execute format('insert into %I select $1.*', tg_table_name || '_history') using old"
HIDDEN = {
    "a function that is given the row": (AFTER, "if logged(old) then null; end if"),
    "a function that is given the key": (BEFORE, "perform copy_of(old.id)"),
    "a name that it builds": (AFTER, BY_NAME),
    "a query": (BEFORE, "insert into users_history select * from users where id = old.id"),
    "a transition table": (
        "trigger keep after delete on users referencing old table as gone",
        "insert into users_history select * from gone",
    ),
    "a deferred trigger": (
        "constraint trigger keep after delete on users initially deferred for each row",
        BY_NAME,
    ),
    "a source that names pgdrain": (
        AFTER,
        "insert into users_history values (old.id, old.email || ' not by pgdrain')",
    ),
}


def with_trigger(trigger, body):
    return f"""{USERS}
        create function keep() returns trigger language plpgsql
            as $$ begin {body}; return old; end $$;
        create {trigger} execute function keep()"""


@pytest.mark.parametrize(("trigger", "body"), HIDDEN.values(), ids=HIDDEN)
def test_a_hidden_copy_blocks_the_request_until_its_table_is_named(project, trigger, body):
    subject(project, with_trigger(trigger, body))

    (request,) = erase(project, 1)

    assert request["state"] == "blocked"
    assert '{table = "users_history", on = "users_history.user_id = users.id"}' in request["reason"]
    assert project.rows("select id from users order by id") == [(1,), (2,)]
    assert project.rows("table users_history") == []

    project.apply(subjects={"user": {"table": "users", "children": [HISTORY]}})
    assert states(erase(project, 1)) == ["erased"]
    assert (mentions(project, "user1@x"), mentions(project, "user2@x")) == ((0, 0), (1, 0))


def test_a_hidden_copy_of_a_scrubbed_value_blocks_the_request_unless_it_is_ignored(project):
    scrub = [{"table": "users", "columns": ["email"]}]
    subject(project, with_trigger(AFTER.replace("delete", "update"), BY_NAME), scrub=scrub)
    assert states(erase(project, 1)) == ["blocked"]

    project.apply(
        subjects={"user": {"table": "users", "scrub": scrub, "ignore": ["users_history"]}}
    )

    assert states(erase(project, 1)) == ["erased"]
    assert project.rows("table users_history") == [(1, "user1@x")]


@pytest.mark.parametrize(
    "body",
    [
        "insert into users_history values (old.id)",
        "update totals set users = (select count(*) from users)",
        f"if old.id = 2 then {BY_NAME}; end if",
    ],
    ids=["only the key", "a counter", "only for someone else"],
)
def test_a_trigger_that_copies_nothing_of_the_person_stops_nothing(project, body):
    subject(project, with_trigger(AFTER, body))

    assert states(erase(project, 1)) == ["erased"]
    assert mentions(project, "user1@x") == (0, 0)


def test_a_request_whose_rows_are_copied_stops_no_other(project):
    subject(project, with_trigger(AFTER, f"if old.id = 2 then {BY_NAME}; end if"))

    assert states(erase(project, 1, 2)) == ["erased", "blocked"]


def test_a_merge_is_refused_as_an_insert_is(project):
    if project.postgres.version < 15:
        pytest.skip("MERGE came with PostgreSQL 15.")
    merge = """merge into users_history using totals on false
        when not matched then insert values (old.id, old.email)"""

    with pytest.raises(Refused, match="The trigger keep would copy"):
        subject(project, with_trigger(AFTER, merge))
