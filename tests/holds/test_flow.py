"""A hold keeps every row that refers to its row, at any depth and under every policy."""

import pytest

from pgdrain.errors import Refused
from pgdrain.rows.holds import bearing, exemptions
from tests.archive import folders
from tests.families.support import THREE, exempt, ids, outcome
from tests.holds.support import HELPDESK, hold
from tests.support import faults
from tests.support.command import call
from tests.support.project import POLICY
from tests.support.waiting import wait_until


@pytest.fixture(params=[10, 0], ids=["listed from the top", "climbed to"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(bearing, "SECONDS_TO_LIST", request.param)


UNKEYED = "alter table t drop constraint t_ticket_id_fkey;"
REMAKE = "alter table t rename to was; alter table was drop constraint t_ticket_id_fkey;"
SHAPES = {
    "three keys": "",
    "cycles": """
        alter table tickets add copy_of int references tickets;
        alter table customers add first_ticket int references tickets on delete set null;
        update tickets set copy_of = id; update customers set first_ticket = id;
        insert into tickets values (4, null, 2), (5, null, 4);
        update t set ticket_id = 5 where id = 2""",
    "a composite key": f"""{UNKEYED}
        alter table tickets add unique (project_id, id); alter table t add project int;
        update t set project = id;
        alter table t add foreign key (ticket_id, project) references tickets (id, project_id)""",
    "a partition that lacks the key": f"""{REMAKE}
        create table t (like was) partition by list (id);
        create table t_1 partition of t (foreign key (ticket_id) references tickets)
            for values in (1);
        create table t_rest partition of t default; insert into t table was""",
    "an inheritance child whose sibling has the key": f"""{UNKEYED}
        create table keyed (foreign key (ticket_id) references tickets) inherits (t);
        create table heir () inherits (t); insert into heir select * from t where id = 2;
        delete from only t where id = 2""",
    "an inheritance child": """
        create table heir () inherits (t); insert into heir select * from t where id = 2;
        delete from only t where id = 2""",
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_it_flows_down(project, either_way, shape):
    hold(project, HELPDESK + shape)

    assert outcome(project.run(workers=1)) == ("complete", 2, 0)
    assert ids(project) == [2]
    verified = project.do("verify", name="p")
    assert (verified["rows_overdue"], verified["rows_exempt"]) == (0, 1)


def joined(project, **keys):
    """Only another policy says that events belong to tickets."""
    project.sql(f"{HELPDESK} {UNKEYED} alter table tickets add at timestamptz")
    children = [{"table": "t", "on": "ticket_id::text = tickets.id::text"}]
    other = POLICY | {"table": "tickets", "children": children} | keys
    project.apply(policies={"p": POLICY, "other": other})


@pytest.mark.parametrize("keys", [{}, {"enabled": False}, {"schemas": "pub*"}])
def test_it_flows_down_a_join_that_another_policy_names(project, either_way, keys):
    joined(project, **keys)
    exempt(project, "customers", "name", "Zoë")

    assert outcome(project.run(workers=1)) == ("complete", 2, 0)
    assert ids(project) == [2]


def test_a_join_whose_cast_fits_only_some_rows_fails_for_no_other(project, either_way):
    project.sql("""
        create table pages (id int primary key, at timestamptz); insert into pages values (1), (2);
        create table t (id int, kind text, ref text, at timestamptz default '2020-01-01Z');
        insert into t values (1, 'page', '1'), (2, 'page', '2'), (3, 'url', 'home')""")
    children = [{"table": "t", "on": "t.kind = 'page' and t.ref::int = pages.id"}]
    project.apply(policies={"p": POLICY, "q": POLICY | {"table": "pages", "children": children}})
    exempt(project, "pages", "id", 2)

    assert (outcome(project.run(workers=1)), ids(project)) == (("complete", 2, 0), [2])


def test_only_holds_the_row_and_what_a_policy_lists_below_it(project, either_way):
    joined(project)
    exempt(project, "customers", "id", 1, only=True)
    exempt(project, "tickets", "id", 3, only=True)

    project.run(workers=1)

    assert ids(project) == [3]
    assert [one["only"] for one in project.do("exempt.list")] == [True, True]


@pytest.mark.parametrize("action", ["set null", "cascade", "no action"])
def test_no_delete_changes_a_row_that_a_hold_reaches(project, either_way, action):
    setup = f"""{HELPDESK} {UNKEYED}
        alter table projects add last_event int references t on delete {action};
        update projects set last_event = id"""
    setup += "; delete from tickets" * (action == "cascade")
    hold(project, setup, **{"unlink": ["projects.last_event"]} if action == "no action" else {})

    assert outcome(project.run(workers=1)) == ("complete", 2, 0)
    assert project.rows("select id from projects where last_event is not null") == [(2,)]


def test_a_scrub_spares_it(project, either_way):
    hold(project, f"{HELPDESK} alter table t add ip text default 'a'", scrub=["ip"])

    assert project.run(workers=1)["rows_scrubbed"] == 2
    assert project.rows("select id from t where ip = 'a'") == [(2,)]


def test_a_key_that_is_added_in_mid_run_carries_it_from_the_next_batch(project):
    faults.start(project)
    project.sql("""
        create table customers (id int primary key); insert into customers values (2);
        create table projects (id int primary key, customer_id int);
        insert into projects values (1, 2);
        alter table t add project_id int references projects;
        update t set project_id = 1 where id = 599""")
    exempt(project, "customers", "id", 2)
    assert folders.work(project)

    project.sql("alter table projects add foreign key (customer_id) references customers")

    assert outcome(project.run(workers=1)) == ("complete", faults.EXPIRED - 1, 0)


def test_a_row_that_is_moved_under_a_new_held_row_during_its_batch_stays(project, either_way):
    hold(project)
    application = project.connect()
    application.execute(
        "insert into tickets values (4, 2); update t set ticket_id = 4 where id = 1"
    )

    with faults.meanwhile(project.run, workers=1) as run:
        wait_until(lambda: run.done() or faults.waiting_for_a_lock(project))
        application.commit()

    assert ids(project) == [1, 2]


def test_adding_it_shows_what_it_keeps_and_what_it_cannot_reach(project):
    project.sql(f"""{HELPDESK}
        create table audit ("customerId" int, ticket_id int, other_id int);
        insert into t values (4, 2, now())""")
    project.policy()

    said = call(project, "exempt", "add", "customers", "id", 2, "--reason", "Audit").stdout

    assert said.splitlines()[1:5] == [
        "p.",
        "  keeps     1 row of public.projects, by customer_id",
        "              1 row of public.tickets, by project_id",
        "                2 rows of public.t, by ticket_id",
    ]
    assert "reach public.audit.customerId, public.audit.ticket_id, b" in " ".join(said.split())


def test_a_table_on_the_way_that_cannot_be_read_stops_the_policy_with_the_grant(project):
    hold(project)
    project.sql("revoke select on projects from app")

    with pytest.raises(Refused, match=r"GRANT SELECT ON public\.projects TO app"):
        project.run()


@pytest.mark.parametrize("key", ["id, shop", "shop, id"])
def test_a_restored_key_holds_that_row_and_no_other(project, key):
    project.sql(f"""
        create table t (id int, shop text, at timestamptz, primary key ({key}));
        insert into t values (1, 'eu', '2020-01-01Z')""")
    folders.archive(project)
    project.sql("insert into t values (1, 'us', '2020-01-01Z'), (2, 'eu', '2020-01-01Z')")
    wanted, missing = ("1,eu", "1,us") if key.startswith("id") else ("eu,1", "us,1")

    folders.restore(project, "p", "--key", wanted, "--key", missing, exits=1)
    project.run(workers=1)

    assert project.rows("select id, shop from t") == [(1, "eu")]
    assert "with      shop = eu" in call(project, "exempt", "list").stdout


@pytest.mark.slow
def test_the_holds_of_other_tenants_are_not_read(project):
    for name in ("own", *(f"other_{n}" for n in range(5))):
        project.sql(f"create schema {name}; set search_path = {name}; {THREE} reset search_path")
    project.policy(schemas="own")
    for name in ("own", *(f"other_{n}" for n in range(5))):
        exempt(project, f"{name}.t", "id", 1)
    for n in range(5):
        project.sql(f"drop schema other_{n} cascade")

    assert outcome(project.run(workers=1)) == ("complete", 1, 0)


def test_a_holds_table_is_found_without_reading_every_table_of_its_name(project):
    hold(project)
    project.sql("".join(f"create schema own_{n} create table customers ();" for n in range(100)))
    read = "select pg_stat_get_xact_tuples_returned('pg_class_relname_nsp_index'::regclass)"

    with project.db.transaction() as tx:
        exemptions.in_force(tx)  # The first parse reads that index too.
        (before,) = tx.connection.execute(read).fetchone()
        assert [one.label for one in exemptions.in_force(tx)] == ["public.customers"]
        (after,) = tx.connection.execute(read).fetchone()
    assert 0 < after - before < 10


def test_one_command_also_holds_the_tables_that_no_key_leads_to(project):
    project.table(expired=4, live=0)
    project.sql("""
        create table orgs (id int primary key); insert into orgs values (1), (2);
        create table teams (id int primary key, org_id int references orgs);
        create table notes (team_id int);
        alter table t add org_id bigint; update t set org_id = id % 2 + 1""")
    project.policy()
    command = ["exempt", "add", "orgs", "id", "1", "--reason", "Case"]
    assert project.pgdrain(*command, "--also", "t.nothing").returncode == 2
    assert "keys of public.teams" in project.pgdrain(*command, "--also", "notes.team_id").stderr
    assert project.do("exempt.list") == []
    flag = project.pgdrain(*command).stdout.split()[-1]

    said = project.pgdrain(*command, flag).stdout

    assert "2 rows of public.t, by org_id" in said
    assert "does not reach public.notes.team_id, because" in said
    assert (project.run()["rows_deleted"], project.value("select max(org_id) from t")) == (2, 1)
