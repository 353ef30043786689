"""Erasures after what applications and migrations do: keys used again, new owners, new tables."""

import re
import tomllib

import pytest

from pgdrain.errors import Refused
from tests.erase.support import (
    EVENTS,
    OLD,
    POLICIES,
    USER,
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

SCRUB = OLD | {"table": "events", "scrub": ["what"], "archive_keep": "9 days"}
SCRUBBING = {
    "children": ["orders", "items"],
    "scrub": [*USER["scrub"], EVENTS | {"columns": ["what"]}],
}
ASK = "insert into pgdrain.erasure_requests (subject, key) values ('user', {})"


def assert_erased(project):
    others = mentions(project, "user2@x")
    assert states(erase(project, 1)) == ["erased"]
    assert (mentions(project, "user1@x"), mentions(project, "user2@x")) == ((0, 0), others)


def test_a_value_that_a_policy_scrubbed_before_there_was_a_subject_goes(project):
    shop(project)
    project.apply(policies={"p": SCRUB})
    project.run(approve=True)
    project.apply(subjects={"user": USER | SCRUBBING}, policies={"p": SCRUB})

    assert_erased(project)
    assert call(project, "restore", "p").returncode == 0
    assert mentions(project, "user1@x") == (0, 0)


def test_a_scrubbed_value_goes_although_the_application_has_deleted_its_row(project):
    shop(project, policies={"p": SCRUB})
    project.sql("delete from events where id = 3; update events set user_id = 3 where id = 1")

    assert_erased(project)
    assert call(project, "restore", "p").returncode == 0
    assert project.value("select what from events where id = 1") == "user2@x"


def test_an_address_that_a_policy_has_scrubbed_still_leads_to_its_rows(project):
    scrub = [{"column": "email", "expression": "id || '@no'"}]
    shop(
        project,
        "alter table users add at timestamptz default '2020-01-01Z'",
        {"p": SCRUB | {"table": "users", "scrub": scrub}},
        children=["orders", "items", {"table": "events", "on": "events.what = users.email"}],
    )

    assert_erased(project)


@pytest.mark.parametrize("key", [1, 2])
def test_archived_items_belong_to_the_order_that_they_went_with(project, key):
    shop(project, policies=POLICIES)
    project.sql("insert into orders values (3, 2, now()); insert into items values (99, 3, 'new')")

    erase(project, key)

    assert mentions(project, "user1@x")[1] == (0 if key == 1 else 9)
    assert project.value("select count(*) from items where id = 99") == (key == 1)


def test_parents_that_the_application_deletes_during_the_grace_still_lead_to_archives(project):
    items = OLD | {"table": "items"}
    shop(
        project,
        "alter table items add at timestamptz default '2020-01-01Z'",
        {"p": items},
        grace="1 day",
    )
    assert states(erase(project, 1)) == ["waiting"]
    project.sql("delete from orders where user_id = 1")
    project.travel("25 hours")

    work(project)

    assert mentions(project, "user1@x") == (0, 0)


def test_an_earlier_holder_of_the_key_stays_in_the_archive(project):
    users = OLD | {
        "table": "users",
        "column": "created_at",
        "children": ["orders", "items"],
        "unlink": USER["unlink"],
    }
    shop(
        project, "alter table users add created_at timestamptz default '2020-01-01Z'", {"p": users}
    )
    project.sql("insert into users values (1, 'new', now())")
    before = mentions(project, "user1@x")[1]

    assert erase(project, 1)[0]["tables"]["public.users"] == {"deleted": 1}
    assert mentions(project, "user1@x")[1] == before


def test_a_row_with_an_address_that_is_now_anothers_stays(project):
    project.sql("""create table users (id int primary key, email text unique, at timestamptz);
        create table mails (address text); insert into users values (1, 'a', '2020-01-01Z')""")
    user = {"table": "users", "children": [{"table": "mails", "on": "address = email"}]}
    project.apply(subjects={"user": user}, policies={"p": OLD | {"table": "users"}})
    project.run()
    project.sql("insert into users values (9, 'a'); insert into mails values ('a')")

    assert erase(project, 1)[0]["tables"] == {"public.users": {"deleted_in_archives": 1}}


def test_a_message_is_shared_even_if_its_other_owner_has_no_live_row(project):
    subject(
        project,
        """create table users (id int primary key); insert into users values (1);
        create table messages (a int, b int); insert into messages values (1, 2)""",
        children=[{"table": "messages", "on": f"{column} = users.id"} for column in "ab"],
    )

    assert states(erase(project, 1)) == ["blocked"]


@pytest.mark.parametrize("kind", ["timestamptz", "timestamp", "date"])
def test_a_newcomer_is_told_apart_whatever_the_type_of_the_time(project, kind):
    now = "clock_timestamp()" + " - interval '5 h'" * (kind == "timestamp")
    subject(
        project,
        f"""create table users (id int primary key, email text, created_at {kind} default {now});
        insert into users values (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd')""",
        ledger="ledger",
    )
    erase(project, 3)
    project.sql(f"{ASK.format(1)}; {ASK.format(2)}; delete from users where id = 1")
    project.sql("insert into users values (1, 'new'), (3, 'newer')")

    work(project)

    assert states(requests(project)) == ["erased", "blocked", "erased"]
    assert (
        as_json(project, "erasures", "replay", "--approve")[1]["people"][0]["verdict"] == "another"
    )
    assert project.rows("select id from users order by 1") == [(1,), (3,), (4,)]


@pytest.mark.parametrize(
    "then", ["create view events as table log", "create table events (like log)"]
)
def test_a_renamed_tables_archive_is_reached_although_its_name_is_taken(project, then):
    shop(project, policies=POLICIES)
    project.sql(f"alter table events rename to log; {then}")
    log = {"table": "log", "on": "log.user_id = users.id"}
    project.apply(subjects={"user": USER | {"children": ["orders", "items", log]}})

    assert_erased(project)


def test_a_dropped_tables_archive_keeps_the_request_open_until_a_person_decides(project):
    shop(project, policies=POLICIES)
    project.sql("drop table items, events")
    project.apply(subjects={"user": USER | {"children": ["orders"], "ignore": ["events"]}})

    (request,) = erase(project, 1)

    assert (request["state"], "public.items, which has been dropped" in request["reason"]) == (
        "blocked",
        True,
    )
    project.sql(request["reason"].rpartition("subject: ")[2])
    items = {"table": "items", "on": "order_id = orders.id", "parent": "orders"}
    project.apply(subjects={"user": USER | {"children": ["orders", items], "ignore": ["events"]}})
    assert states(erase(project, 1)) == ["erased"]
    assert mentions(project, "user1@x") == (0, 5)


def test_an_archive_that_is_older_than_the_link_does_too(project):
    shop(project, policies=POLICIES)
    project.sql("alter table events add owner int; update events set owner = user_id")
    user = USER | {"children": ["orders", "items", {"table": "events", "on": "owner = users.id"}]}
    project.apply(subjects={"user": user})

    (request,) = erase(project, 1)

    assert (request["state"], 'added_later = ["events.owner"]' in request["reason"]) == (
        "blocked",
        True,
    )
    project.apply(subjects={"user": user | {"added_later": ["events.owner"]}})
    assert states(erase(project, 1)) == ["erased"]


def test_copies_are_reached_after_a_rebuild_and_lose_dropped_columns(project):
    move = {"table": "events", "column": "at", "keep": "30 days", "move_to": "past"}
    shop(
        project,
        """alter table events add old text; update events set old = what; create schema past;
        create table past.events (like events, moved_at timestamptz not null default now())""",
        {"p": move},
        **SCRUBBING,
    )
    project.sql("""create table new as select id, user_id, what, at from events;
        drop table events; alter table new rename to events""")

    assert_erased(project)


def test_a_table_of_restore_into_is_reached_after_a_rename(project):
    shop(project, policies=POLICIES)
    call(project, "restore", "orders", "--into", "look")
    project.sql("alter table items rename to lines")
    project.apply(subjects={"user": USER | {"children": ["orders", "lines", EVENTS]}})

    assert_erased(project)


def test_what_triggers_compute_from_a_scrubbed_column_leaves_the_archive(project):
    shop(
        project,
        """alter table events add words tsvector, add loud text;
        create trigger words before update on events for each row
            execute function tsvector_update_trigger(words, 'pg_catalog.simple', what);
        create function shout() returns trigger language plpgsql as $$ begin
            new.loud := upper(new.what); return new; end $$;
        create trigger shout before update on events for each row execute function shout();
        update events set what = what || ' secret' || user_id""",
        POLICIES,
        **SCRUBBING,
    )

    assert_erased(project)
    assert (mentions(project, "secret1"), mentions(project, "SECRET1")) == ((0, 0), (0, 0))


def test_a_trigger_may_not_copy_the_person_into_a_table_that_is_not_named(project):
    history = """create table versions (user_id int, old jsonb);
        create function keep() returns trigger language plpgsql as $$ begin
            insert into versions values (old.id, to_jsonb(old)); return old; end $$;
        create trigger keep after delete on users for each row execute function keep()"""
    entry = '{table = "versions", on = "versions.user_id = users.id"}'
    with pytest.raises(Refused, match=re.escape(entry)):
        shop(project, history)

    project.configure(subjects={"user": {"table": "users"}})
    assert '"versions"' in as_json(project, "plan")[1]["subjects"][0]["notices"][0]["config"]
    assert project.apply(subjects={"user": USER | {"ignore": ["versions"]}})["added"] == ["user"]


def test_pgdrains_own_records_lose_an_address_that_was_a_key(project):
    shop(
        project,
        "create table mails (address text primary key, at timestamptz default '2020-01-01Z');"
        "insert into mails select email from users",
        {"p": OLD | {"table": "mails"}},
        children=[*USER["children"], {"table": "mails", "on": "address = users.email"}],
    )
    assert call(project, "restore", "p", "--key", "user1@x").returncode == 0
    assert call(project, "exempt", "remove", "mails", "address", "user1@x").returncode == 0

    assert_erased(project)


def test_a_row_that_breaks_a_join_leaves_the_other_tables_to_be_erased(project):
    on = "replace(replace(what, 'user', ''), '@x', '')::int = users.id"
    shop(project, children=["orders", "items", {"table": "events", "on": on}])
    project.sql("insert into events values (99, 2, 'odd')")

    (request,) = erase(project, 1)

    assert (request["state"], "public.events cannot be searched" in request["reason"]) == (
        "blocked",
        True,
    )
    project.sql("delete from events where id = 99")
    assert_erased(project)


def test_a_key_that_is_no_line_of_csv_stops_no_other_request(project):
    subject(project, "create table users (a text, b int, primary key (a, b))")
    project.sql(ASK.format("e'eu\\r,1'") + ";" + ASK.format("'eu,1'"))

    work(project)

    assert states(requests(project)) == ["invalid", "not_found"]


def test_a_history_that_would_copy_a_cut_link_must_be_named_as_plan_prints_it(project):
    project.sql("""
        create table people (id int primary key);
        create table cases (id int primary key, reporter_id int references people,
                            agent_id int references people);
        create table case_versions (old_row jsonb);
        create function keep() returns trigger language plpgsql
            as 'begin insert into case_versions values (to_jsonb(old)); return null; end';
        create trigger keep after update on cases for each row execute function keep();
        insert into people values (1), (2); insert into cases values (1, 1, 2), (2, 2, 2);
        update cases set id = id""")
    links = ["cases.reporter_id", "cases.agent_id"]
    with pytest.raises(Refused, match="would copy what an erasure takes"):
        project.apply(subjects={"p": {"table": "people", "unlink": links}})
    with pytest.raises(Refused) as refusal:
        project.apply(subjects={"p": {"table": "people"}})

    lines = tomllib.loads(refusal.value.notices[0].config)
    project.apply(subjects={"p": {"table": "people"} | lines})

    assert project.pgdrain("erase", "p", "1", "--yes").returncode == 0
    assert project.rows("select old_row ->> 'reporter_id' from case_versions") == [("2",)]
