"""What an erasure takes from the tables, and what it leaves."""

import pytest

from pgdrain.errors import Refused
from pgdrain.tasks.erase.search import tables
from tests.erase.support import EVENTS, USER, erase, mentions, requests, shop, states, subject, work

USERS = """create table users (id int primary key, email text);
    insert into users values (1, 'a'), (2, 'b')"""
HISTORY = """
    create table versions (user_id int, old jsonb);
    create function keep() returns trigger language plpgsql as $$ begin
        insert into versions values ((to_jsonb(old) ->> tg_argv[0])::int, to_jsonb(old));
        return null; end $$;
    create trigger keep after update or delete on users for each row execute function keep('id');
    create trigger keep after update on invoices for each row execute function keep('buyer')"""


def test_the_person_goes_with_exact_counts_and_the_others_stay(project):
    shop(project)
    before = mentions(project, "user2@x")

    (request,) = erase(project, 1)

    assert request["state"] == "erased"
    assert request["tables"] == {
        "public.events": {"deleted": 10},
        "public.invoices": {"scrubbed": 1, "unlinked": 1},
        "public.items": {"deleted": 8},
        "public.orders": {"deleted": 4},
        "public.users": {"deleted": 1},
    }
    assert (mentions(project, "user1@x"), mentions(project, "user2@x")) == ((0, 0), before)
    assert project.rows("table invoices order by 1 limit 1") == [(1, None, "erased")]
    assert project.value("select count(*) from pgdrain.erasure_parents") == 0


def test_what_history_triggers_write_meanwhile_goes_too(project):
    versions = {"table": "versions", "on": "versions.user_id = users.id"}
    shop(project, HISTORY, children=[*USER["children"], versions])

    assert states(erase(project, 1)) == ["erased"]
    assert mentions(project, "user1@x") == (0, 0)


def test_a_join_on_a_column_that_is_scrubbed_still_finds_its_rows(project):
    subject(
        project,
        f"{USERS}; create table mails (address text); insert into mails values ('A'), ('b')",
        children=[{"table": "mails", "on": "lower(address) = email"}],
        scrub=[{"table": "users", "columns": [{"column": "email", "expression": "id || '@no'"}]}],
    )

    assert states(erase(project, 1) + erase(project, 1)) == ["erased", "erased"]
    assert project.rows("select email from users order by id") == [("1@no",), ("b",)]
    assert project.rows("table mails") == [("b",)]


@pytest.mark.parametrize("limit", ["MOST_ROWS", "MOST_PARENTS"])
def test_a_large_family_goes_in_bounded_batches(project, monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 700)
    shop(
        project,
        """insert into orders select g, g % 2 + 1 from generate_series(101, 6100) g;
        insert into items select g, g / 2 from generate_series(202, 12201) g;
        create table seen (tx xid8);
        create function see() returns trigger language plpgsql as $$ begin
            insert into seen values (pg_current_xact_id()); return null; end $$;
        create trigger see after delete on items for each row execute function see()""",
    )

    (request,) = erase(project, 1)

    assert (request["state"], request["tables"]["public.items"]) == ("erased", {"deleted": 6008})
    assert project.value("select max(n) from (select count(*) n from seen group by tx) t") <= 5000
    assert project.value("select count(*) from items") == 6016


def test_partitions_and_inheritance_children_are_reached(project):
    subject(
        project,
        f"""{USERS}; create table parts (user_id int references users, n int) partition by list (n);
        create table p1 partition of parts for values in (1);
        create table p2 partition of parts for values in (2);
        insert into parts values (1, 1), (2, 1), (2, 2), (1, 2);
        create table logs (user_id int references users); create table old_logs () inherits (logs);
        insert into logs values (2), (1); insert into old_logs values (1), (2)""",
        children=["parts", "logs"],
    )

    assert states(erase(project, 1)) == ["erased"]
    assert (
        project.rows("select user_id from parts union all select user_id from logs") == [(2,)] * 4
    )


def test_a_deep_chain_of_replies_goes_from_its_end(project):
    subject(
        project,
        f"""{USERS}; create table posts (id int primary key, author int not null references users,
                                         reply_to int references posts on delete cascade);
        insert into posts select g, 1, nullif(g - 1, 0) from generate_series(1, 40) g""",
        children=["posts"],
    )

    assert erase(project, 1)[0]["tables"]["public.posts"] == {"deleted": 40}


MESSAGES = f"""{USERS}; insert into users values (3, 'c');
    create table messages (sender int not null references users,
                           recipient int not null references users);
    insert into messages values (1, 2), (3, 3)"""


def test_a_row_with_another_owner_stops_the_request_before_it_begins(project):
    subject(project, MESSAGES, children=["messages"])

    first, third = erase(project, 1, 3)

    assert (first["state"], first["tables"], third["state"]) == ("blocked", {}, "erased")
    assert "allow_shared" in first["reason"]
    assert states(erase(project, 1, 2)) == ["erased", "erased"]


def test_allow_shared_lets_it_go_with_either(project):
    subject(project, MESSAGES, children=["messages"], allow_shared=["messages"])

    assert states(erase(project, 1)) == ["erased"]
    assert project.rows("table messages") == [(3, 3)]


def test_a_rejected_row_blocks_only_its_request_and_its_error_quotes_nothing(project):
    shop(
        project,
        """create function no() returns trigger language plpgsql as $$ begin
            raise 'no: %', old.name; end $$;
        create trigger no before update of name on invoices for each row
            when (old.id = 1) execute function no()""",
    )

    first, second = erase(project, 1, 2)

    assert states([first, second]) == ["blocked", "erased"]
    assert "function no" in first["reason"] and "user1" not in first["reason"]
    # It keeps its link, so that it can be found again.
    assert project.value("select buyer from invoices where id = 1") == 1
    project.sql("drop trigger no on invoices")
    project.travel("2 min")
    work(project)
    assert states(requests(project)) == ["erased", "erased"]
    assert mentions(project, "user1@x") == (0, 0)


def test_a_trigger_that_keeps_the_row_never_passes_for_an_erasure(project):
    subject(
        project,
        f"""{USERS};
        create function no() returns trigger language plpgsql as 'begin return null; end';
        create trigger no before delete on users for each row execute function no()""",
    )

    (request,) = erase(project, 1)

    assert (request["state"], "A trigger keeps" in request["reason"]) == ("blocked", True)


def test_a_locked_row_makes_the_request_wait(project):
    shop(project)
    application = project.connect()
    application.execute("select from events where id = 30 for update")

    assert states(erase(project, 1, 2)) == ["waiting", "erased"]
    application.rollback()
    assert states(erase(project, 1)) == ["erased"]


def test_an_order_that_was_given_to_another_meanwhile_keeps_its_items(project):
    shop(
        project,
        """create function no() returns trigger language plpgsql as $$ begin raise 'no'; end $$;
        create trigger no before delete on items for each row execute function no()""",
    )
    assert states(erase(project, 1)) == ["blocked"]
    project.sql("drop trigger no on items; update orders set user_id = 2 where id = 3")

    assert states(erase(project, 1)) == ["erased"]
    assert project.value("select count(*) from items where order_id = 3") == 2


def test_a_key_that_a_migration_adds_stops_erasures_until_it_is_covered(project):
    shop(project, "")
    project.sql("create table cards (owner int references users on delete cascade)")

    (request,) = erase(project, 1)

    assert (request["state"], request["tables"]) == ("blocked", {})
    assert '"cards"' in request["reason"]
    project.apply(subjects={"user": USER | {"children": [*USER["children"], "cards"]}})
    work(project)
    assert states(requests(project)) == ["erased"]


def test_a_request_for_most_of_a_large_table_waits_for_approval(project):
    shop(project, "insert into events select g, 1 from generate_series(100, 20000) g")

    first, second = erase(project, 1, 2)

    assert (first["state"], first["tables"], second["state"]) == ("held", {}, "erased")
    assert "hold_above" in first["reason"]
    assert [(r["state"], r["approved_by"]) for r in erase(project, 1, approve=True, by="ops")] == [
        ("erased", "ops")
    ]


def test_other_runs_errors_lose_the_persons_values(project):
    policy = {"table": "events", "column": "at", "keep": "30 days"}
    shop(
        project,
        """create function no() returns trigger language plpgsql as $$ begin
            raise 'not yet, %', old.what; end $$;
        create trigger no before delete on events for each row execute function no()""",
        policies={"p": policy},
    )
    project.sql("drop trigger no on events")

    assert states(erase(project, 1)) == ["erased"]
    assert mentions(project, "user1@x") == (0, 0)
    assert project.receipt()["rows_blocked"] == 10


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"unlink": []}, "would keep the person's row"),
        ({"children": ["orders", EVENTS]}, 'children = ["orders", {table = "events"'),
        ({"children": ["orders", "items", "events"]}, "no foreign key"),
        ({"scrub": [{"table": "events", "columns": ["what"]}]}, "Say which of its rows"),
        ({"scrub": [{"table": "invoices", "columns": ["name"]}]}, "cannot be NULL"),
        ({"scrub": [{"table": "invoices", "columns": []}]}, "a list of tables with their columns"),
        ({"scrub": [EVENTS | {"on": "true", "columns": ["what"]}]}, "does not use"),
        ({"unlink": ["invoices.buyer", "events.user_id"]}, "in no foreign key"),
        ({"created": "email"}, "no timestamp"),
        ({"table": "nobody"}, "no table nobody"),
    ],
)
def test_a_subject_that_would_miss_or_lose_a_row_is_refused(project, keys, words):
    with pytest.raises(Refused) as raised:
        shop(project, **keys)
    assert words in str(raised.value)


def test_a_missing_privilege_gets_its_grant(project):
    with pytest.raises(Refused) as raised:
        shop(project, "reset role; alter table items owner to other; grant select on items to app")
    assert raised.value.notices[0].sql == "GRANT DELETE ON public.items TO app;"
    project.sql(
        "reset role; alter table invoices owner to other; alter table events owner to other"
    )
    with pytest.raises(Refused) as raised:
        project.apply(subjects={"user": USER})
    assert raised.value.notices[0].sql == (
        "GRANT DELETE ON public.items TO app; GRANT SELECT, DELETE ON public.events TO app; "
        'GRANT SELECT, UPDATE ("buyer", "name") ON public.invoices TO app;'
    )
