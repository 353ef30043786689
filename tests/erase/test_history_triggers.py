"""Triggers that copy the person in ways that one look at their source does not show."""

import re
from itertools import pairwise

import pytest

from pgdrain.errors import Refused
from tests.erase.support import erase, mentions, states, subject

TABLES = """
    create table users (id int primary key, email text, born date, visits int, last_session int);
    insert into users values (1, 'user1@x', '1980-02-03', 1, 1), (2, 'user2@x', null, 1, 2);
    create table sessions (id int primary key, user_id int not null references users);
    insert into sessions values (1, 1), (2, 2);
    create table users_history (user_id int, email text) partition by hash (user_id);
    create table part partition of users_history for values with (modulus 1, remainder 0);
    create table totals as select 2 as users, 'all' as name;
    create function copy_of(who int) returns void language sql security definer
        as 'insert into users_history select id, email from users where id = who';
    create function logged(who users) returns bool language sql
        as 'insert into users_history values (who.id, who.email) returning true';"""
HISTORY = {"table": "users_history", "on": "users_history.user_id = users.id"}
ENTRY = '{table = "users_history", on = "users_history.user_id = users.id"}'
COPY = "insert into users_history values (old.id, old.email)"


def trigger(body, when="after delete on users", name="keep", each="for each row", arguments=""):
    return f"""
        create function {name}() returns trigger language plpgsql
            as $$ begin {body}; return coalesce(new, old); end $$;
        create {"constraint " * ("deferred" in when)}trigger {name} {when} {each}
            execute function {name}({arguments});"""


def into(name):
    return f"execute format('insert into %I values ($1, $2)', {name}) using old.id, old.email"


def user(project, triggers, **keys):
    subject(project, TABLES + triggers, **{"children": ["sessions"]} | keys)


def name_it(project, **keys):
    project.apply(subjects={"user": {"table": "users", "children": ["sessions"]} | keys})


def relays(count):
    """A trigger that passes the row through so many functions before the last one copies it."""
    names = ["logged", *(f"relay_{n}" for n in range(count))]
    made = "create function {1}(who users) returns bool language sql as 'select {0}(who)';"
    return "".join(made.format(*pair) for pair in pairwise(names)) + trigger(
        f"perform {names[-1]}(old)"
    )


UNGUESSABLE = into("reverse('yrotsih_sresu')")
COUNTER = trigger(
    "update users set visits = visits - 1 where id = old.user_id", "after delete on sessions", "n"
)
SHOWN = {
    "a function that is given the row": trigger("perform logged(old)"),
    "the last of many functions": relays(60),
    "a name with a suffix": trigger(into("tg_table_name || '_history'")),
    "a name in an argument": trigger(into("tg_argv[0]"), arguments="users_history"),
    "a value out of JSON": trigger("insert into users_history values (1, to_jsonb(old)->>'email')"),
    "a birthday": trigger("insert into users_history values (old.id, old.born)"),
}
HIDDEN = {
    "a function that is given the key": trigger(
        "perform copy_of(old.id)", "before delete on users"
    ),
    "a name that cannot be guessed": trigger(UNGUESSABLE),
    "a deferred trigger": trigger(UNGUESSABLE, "after delete on users initially deferred"),
    "a source that names pgdrain": trigger(COPY.replace("email", "email || ' pgdrain'")),
    "a transition table, beside a harmless trigger": trigger(
        "insert into users_history select id, email from gone", each="referencing old table gone"
    )
    + trigger("insert into users_history values (old.id)", name="harmless"),
    "the history of a counter": COUNTER + trigger(COPY, "after update on users"),
    "a rule on a counter": f"{COUNTER} create rule keep as on update to users do also {COPY}",
    "a row that another trigger fills in": trigger(
        "insert into users_history values (old.id)", "before delete on users", "outbox"
    )
    + trigger(
        "new.email := (select email from users where id = new.user_id)",
        "before insert on users_history",
    ),
    "a view": "create view log as table users_history;"
    + trigger("insert into log values (old.id, old.email)"),
}


@pytest.mark.parametrize("triggers", SHOWN.values(), ids=SHOWN)
def test_a_copy_that_the_sources_show_is_refused_before_any_request(project, triggers):
    with pytest.raises(Refused, match=re.escape(ENTRY)):
        user(project, triggers)


@pytest.mark.parametrize("triggers", HIDDEN.values(), ids=HIDDEN)
def test_a_hidden_copy_blocks_the_request_until_its_table_is_named(project, triggers):
    user(project, triggers)

    (request,) = erase(project, 1)

    assert request["state"] == "blocked"
    assert re.search(r"The trigger keep would copy .* into public.users_history", request["reason"])
    assert project.rows("select id from users order by id") == [(1,), (2,)]
    assert project.rows("table users_history") == []

    name_it(project, children=["sessions", HISTORY])
    assert states(erase(project, 1)) == ["erased"]
    assert (mentions(project, "user1@x"), mentions(project, "user2@x")) == ((0, 0), (1, 0))


def test_a_copy_into_a_row_that_is_there_blocks_the_request_unless_it_is_ignored(project):
    user(project, trigger("update totals set name = old.email"))
    assert states(erase(project, 1)) == ["blocked"]
    assert project.value("select name from totals") == "all"

    name_it(project, ignore=["totals"])

    assert states(erase(project, 1)) == ["erased"]
    assert project.value("select name from totals") == "user1@x"


def test_cutting_a_link_in_the_persons_own_row_may_not_copy_that_row(project):
    link = "alter table users add foreign key (last_session) references sessions;"

    with pytest.raises(Refused, match="The trigger keep would copy"):
        user(project, link + trigger(COPY, "after update on users"), unlink=["users.last_session"])


def test_no_join_is_offered_by_a_column_that_says_who_made_the_change(project):
    audit = "create table audit (user_id int, row_id int, old_row jsonb);"

    with pytest.raises(Refused, match=r"into public.audit\. .* or in `ignore`\.$"):
        user(project, audit + trigger("insert into audit values (null, old.id, to_jsonb(old))"))


def test_a_plain_copy_is_joined_by_its_id_whatever_its_other_columns_are_called(project):
    copy = "alter table users add target_id int; create table old_users (like users);"

    with pytest.raises(Refused, match=re.escape('on = "old_users.id = users.id"')):
        user(project, copy + trigger("insert into old_users select old.*"))


def test_a_history_on_another_server_is_refused_until_it_is_ignored(project):
    project.admin.execute("""
        create foreign data wrapper nowhere; create server far foreign data wrapper nowhere;
        create foreign table far_history (user_id int, email text) server far;
        grant all on far_history to app""")
    with pytest.raises(Refused, match=r"into public\.far_history"):
        user(project, trigger(COPY.replace("users_history", "far_history")))

    name_it(project, ignore=["far_history"])


def test_a_merge_is_refused_as_an_insert_is(project):
    if project.postgres.version < 15:
        pytest.skip("MERGE came with PostgreSQL 15.")
    merge = """merge into users_history using totals on false
        when not matched then insert values (old.id, old.email)"""

    with pytest.raises(Refused, match="The trigger keep would copy"):
        user(project, trigger(merge))


HARMLESS = {
    "only the key": trigger("insert into users_history values (old.id)"),
    "a counter": trigger("update totals set users = (select count(*) from users)"),
    "the history of another table's counter": trigger("update totals set users = users - 1")
    + trigger("insert into users_history values (0, old.name)", "after update on totals", "log"),
    "on a replica": trigger(COPY) + "alter table users enable replica trigger keep",
}


@pytest.mark.parametrize("triggers", HARMLESS.values(), ids=HARMLESS)
def test_a_trigger_that_copies_nothing_of_the_person_stops_nothing(project, triggers):
    user(project, triggers)

    assert states(erase(project, 1)) == ["erased"]
    assert mentions(project, "user1@x") == (0, 0)


def test_a_request_whose_rows_are_copied_stops_no_other(project):
    user(project, trigger(f"if old.id = 2 then {UNGUESSABLE}; end if"))

    assert states(erase(project, 1, 2)) == ["erased", "blocked"]


LOG = "create table log (user_id int, email text)"
MADE = {
    "a partition": (f"{LOG} partition by list (user_id);", "partition of log default"),
    "an heir": (f"{LOG};", "() inherits (log)"),
}


@pytest.mark.parametrize(("log", "part"), MADE.values(), ids=MADE)
def test_a_trigger_may_make_the_part_of_a_history_that_it_writes(project, log, part):
    body = f"""create table if not exists log_now {part};
        insert into log_now values (old.id, old.email)"""
    user(project, log + trigger(body))
    assert states(erase(project, 1)) == ["blocked"]

    name_it(project, children=["sessions", {"table": "log", "on": "log.user_id = users.id"}])

    assert states(erase(project, 1)) == ["erased"]
    assert mentions(project, "user1@x") == (0, 0)
    assert project.rows("table log_now") == []
