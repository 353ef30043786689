"""A hold survives a migration, or the policies that it bore on stop until a person decides."""

import subprocess

import pytest

from pgdrain.errors import Refused
from tests.families.support import exempt, ids, outcome
from tests.families.test_exemptions import removal_in, say
from tests.holds.support import HELPDESK, hold
from tests.holds.test_flow import joined
from tests.support.command import call
from tests.support.project import POLICY, Project

REBUILD = """create table new (like {0} including all); insert into new table {0};
    drop table {0} cascade; alter table new rename to {0};"""
KEYS = """alter table tickets add foreign key (project_id) references projects;
    alter table t add foreign key (ticket_id) references tickets;"""


@pytest.mark.parametrize(
    "change",
    [
        REBUILD.format("tickets") + KEYS,
        "alter table tickets rename to cases; alter table t rename ticket_id to case_id",
        "alter table t rename constraint t_ticket_id_fkey to fk",
        "alter table customers rename id to number",
    ],
)
def test_it_survives_a_migration_that_keeps_its_ways(project, change):
    hold(project)
    project.sql(change)

    assert (outcome(project.run(workers=1)), ids(project)) == (("complete", 2, 0), [2])


SWAP = """create table new (like t including all); insert into new table t;
    alter table t rename to old; alter table new rename to t"""
LOSSES = {
    "its table is dropped": ("drop table customers cascade", "exempt_table_gone"),
    "its column is dropped": ("alter table customers drop id cascade", "exempt_way_gone"),
    "its column is retyped": (
        "alter table customers alter id type numeric",
        "exempt_column_gone",
    ),
    "a key is dropped": (
        "alter table tickets drop constraint tickets_project_id_fkey",
        "exempt_way_gone",
    ),
    "a table between is rebuilt without keys": (REBUILD.format("tickets"), "exempt_way_gone"),
    "the policy's table is swapped for one without keys": (SWAP, "exempt_way_gone"),
}


@pytest.mark.parametrize(("change", "code"), LOSSES.values(), ids=LOSSES)
def test_a_loss_stops_its_policies_and_no_other_until_the_printed_command(project, change, code):
    project.sql(f"{HELPDESK} create table logs as table t")
    policies = {"p": POLICY, "logs": POLICY | {"table": "logs"}}
    project.apply(policies=policies)
    exempt(project, "customers", "id", 2)
    project.sql(change)

    for attempt in (project.run, lambda: project.do("verify", name="p"), project.run):
        with pytest.raises(Refused) as refused:
            attempt()
        assert refused.value.code == code
        project.apply(policies={"logs": policies["logs"], "p": POLICY | {"enabled": False}})
        project.sql("update pgdrain.definitions set spec = spec || '{\"enabled\": true}'")
    assert project.run("logs")["rows_deleted"] == 3

    exempt(project, "t", "id", 2)
    say(project, *removal_in(str(refused.value)))
    project.run(workers=1)
    assert ids(project) == [2]


def test_a_held_child_that_is_rebuilt_under_another_name_stops_its_parents_policy(project):
    project.sql(f"""{HELPDESK}
        create table items (t_id int references t on delete cascade, sku text);
        create table lines (like items, foreign key (t_id) references t on delete cascade)""")
    project.policy()
    exempt(project, "items", "sku", "recalled")
    project.sql("drop table items")

    with pytest.raises(Refused, match=r"public\.items are exempt by sku, but that table is gone"):
        project.run()


def test_a_table_that_takes_the_rows_under_another_name_without_the_key_is_refused(project):
    hold(project)
    project.sql("create table events as table t; drop table t")

    with pytest.raises(Refused, match=r"no longer reaches public\.events"):
        project.policy(table="events")

    project.sql("alter table events add foreign key (ticket_id) references tickets")
    project.policy(table="events")
    project.run(workers=1)
    assert ids(project, "events") == [2]


def test_removing_the_policy_that_named_a_join_stops_the_one_below_it(project):
    joined(project)
    exempt(project, "customers", "id", 2)

    assert "no longer reaches public.t," in str(project.apply(policies={"p": POLICY})["warnings"])
    with pytest.raises(Refused, match=r"no longer reaches public\.t,"):
        project.run()


@pytest.mark.slow
@pytest.mark.parametrize("applies", [True, False])
def test_it_survives_a_dump_into_another_encoding(project, tmp_path, applies):
    postgres, name = project.postgres, f"{project.database}_latin"
    project.admin.execute(
        f"create database {name} owner app encoding 'LATIN1' locale 'C' template template0"
    )
    with Project(postgres, name, tmp_path) as old:
        old.admin.execute("set client_encoding = utf8; grant all on schema public to app")
        old.sql(f"{HELPDESK} alter table t add name text; update t set name = 'Noë' where id = 1")
        old.policy()
        exempt(old, "customers", "name", "Zoë")
        exempt(old, "t", "name", "Noë")
    dump = subprocess.check_output([postgres.program("pg_dump"), postgres.dsn(name)])
    load = [postgres.program("psql"), "-q", postgres.dsn(project.database)]
    subprocess.run(load, input=dump, check=True, capture_output=True)
    project.admin.execute(f"drop database {name} with (force)")
    if applies:
        project.policy()

    assert (outcome(project.run(workers=1)), ids(project)) == (("complete", 1, 0), [1, 2])


def test_a_renamed_label_stops_the_policy_until_the_rows_are_exempted_again(project):
    project.table(expired=2, live=0)
    project.sql("""create type state as enum ('ok', 'disputed'); alter table t add state state;
                   update t set state = 'disputed' where id = 1""")
    project.policy()
    exempt(project, "t", "state", "disputed")
    project.sql("alter type state rename value 'disputed' to 'in dispute'")

    with pytest.raises(Refused, match="other labels") as refused:
        project.run()

    exempt(project, "t", "state", "in dispute")
    say(project, *removal_in(str(refused.value)))
    assert (outcome(project.run(workers=1)), ids(project)) == (("complete", 1, 0), [1])


TWO_ROLES = """
    create table customers (id int primary key, at timestamptz);
    create table t (id int, buyer int references customers, seller int, at timestamptz);
    insert into customers values (1), (2);
    insert into t values (1, 1, 2, '2020-01-01Z'), (2, 2, 1, '2020-01-01Z');"""
SELLERS = POLICY | {
    "table": "customers",
    "children": [{"table": "t", "on": "t.seller = customers.id"}],
}
MASKED = {
    "a key, beside a join": ("alter table t drop constraint t_buyer_fkey", {"q": SELLERS}),
    "a join, beside a key": ("select", {}),
    "a column, whose key stays on the old one": (
        "alter table t rename buyer to old_buyer; alter table t add buyer bigint",
        {"q": SELLERS},
    ),
}


@pytest.mark.parametrize(("change", "others"), MASKED.values(), ids=MASKED)
def test_another_way_to_the_same_table_does_not_hide_a_loss(project, change, others):
    project.sql(TWO_ROLES)
    project.apply(policies={"p": POLICY, "q": SELLERS})
    exempt(project, "customers", "id", 2)
    if not others:
        project.policy()
    project.sql(change)

    with pytest.raises(Refused, match=r"no longer reaches public\.t,"):
        project.run()
    assert ids(project) == [1, 2]


def test_a_narrow_hold_stops_a_policy_when_its_table_is_no_longer_listed(project):
    project.sql(TWO_ROLES)
    project.apply(policies={"p": POLICY, "q": POLICY | {"table": "customers", "children": ["t"]}})
    exempt(project, "customers", "id", 2, only=True)
    project.policy()

    with pytest.raises(Refused, match=r"no longer reaches public\.t,") as refused:
        project.run()

    exempt(project, "t", "buyer", 2)
    say(project, *removal_in(str(refused.value)))
    assert (outcome(project.run(workers=1)), ids(project)) == (("complete", 1, 0), [2])


def test_the_refusal_names_each_table_that_its_cure_gives_up(project):
    hold(project, f"{HELPDESK} create table bills (customer_id int references customers)")
    project.sql("""alter table bills drop constraint bills_customer_id_fkey;
                   alter table t drop constraint t_ticket_id_fkey;
                   alter table t rename to events""")

    with pytest.raises(Refused, match=r"reaches public\.events, .* way to public\.bills too"):
        project.policy(table="events")


def test_a_new_hold_names_the_columns_and_policies_that_it_misses(project):
    project.sql(f"""{HELPDESK} alter table projects rename customer_id to cust_id;
        alter table t add cust_id int; create table logs (id int, cust_id int, at timestamptz)""")
    project.apply(policies={"p": POLICY, "logs": POLICY | {"table": "logs"}})

    added = exempt(project, "customers", "id", 2)

    assert [one["table"] for one in added["not_reached"]] == ["public.logs", "public.t"]
    assert (added["policies"], added["other_policies"]) == (["p"], ["logs"])


@pytest.mark.parametrize(
    ("detached", "table"), [("messages", "t"), ("t", "t0")], ids=["the parent's", "the child's"]
)
def test_a_join_follows_a_partition_that_is_detached(project, detached, table):
    project.sql("""
        create table customers (id int primary key); insert into customers values (1), (2);
        create table messages (id int, customer int references customers, at timestamptz)
            partition by range (id);
        create table t (id int, message int, at timestamptz) partition by range (id);
        create table messages0 partition of messages default;
        create table t0 partition of t default;
        insert into messages values (1, 1), (2, 2);
        insert into t select id, id, '2020-01-01Z' from messages""")
    join = {"table": "t", "on": "t.message = messages.id"}
    above = POLICY | {"table": "messages", "children": [join]}
    project.apply(policies={"q": above})
    exempt(project, "customers", "id", 2)
    project.sql(f"alter table {detached} detach partition {detached}0")
    project.apply(policies={"q": above, "p": POLICY | {"table": table}})

    assert (outcome(project.run(workers=1)), ids(project, table)) == (("complete", 1, 0), [2])


def test_the_list_shows_a_lost_way_and_then_who_gave_it_up(project):
    hold(project)
    project.sql("alter table t drop constraint t_ticket_id_fkey")

    (lost,) = project.do("exempt.list")
    warned = call(project, "exempt", "list").stdout
    call(project, "exempt", "remove", "customers", "id", "--stale", "--by", "legal")
    (after,) = project.do("exempt.list")

    assert (lost["cut_off"], lost["given_up"]) == (["public.t"], [])
    assert "It has lost a way to public.t" in warned
    assert after["cut_off"] == []
    assert [(one["table"], one["by"]) for one in after["given_up"]] == [("public.t", "legal")]
    assert "gave up   its lost way to public.t" in call(project, "exempt", "list").stdout
