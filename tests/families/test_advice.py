"""`plan`, `init` and a run that stops early say what a family needs, in lines that work."""

import json
import re
import tomllib

import pytest

from pgdrain.store import Database
from tests.families.support import BOTH, THREE, forest, ids, outcome, plan, sizes
from tests.support.command import call
from tests.support.project import POLICY


def pasted(text):
    return tomllib.loads("\n".join(re.findall(r"(?m)^ *(?:children|unlink) = \[.*", text)))


def codes(found):
    return [notice["code"] for notice in found["notices"]]


@pytest.mark.unmigrated
def test_plan_draws_the_family_with_estimates_and_needs_no_control_schema(project):
    forest(project, expired=50)
    project.sql("""
        create table pins (id int references t); insert into pins values (1), (2), (55);
        create table logs (id int references marks on delete cascade); create index on logs (id);
        analyze""")

    found = plan(project, children=BOTH, unlink=["pins.id"])
    text = call(project, "plan").stdout

    assert [line.strip() for line in text.splitlines() if "+- " in line] == [
        "+- public.parts (t_id): deletes about 100",
        "+- public.marks (part_id): deletes about 100",
        "+- public.logs (id): cascades to none",
        "+- public.pins (id): unlinks about 2, no index",
    ]
    assert [link["depth"] for link in found["family"]] == [1, 2, 3, 1]
    assert "CREATE INDEX CONCURRENTLY ON public.pins (id);" in text
    assert "blocked_by_key" not in codes(found)
    assert project.value("select to_regnamespace('pgdrain')") is None
    assert sizes(project) == [60, 120, 120]


def test_plan_says_about_how_many_rows_a_key_blocks(project):
    project.table(expired=80, live=20)
    project.sql("""
        create table claims (id int references t); create table unused (id int references t);
        insert into claims select id from t, generate_series(1, 3) where id % 4 = 0; analyze""")

    (notice,) = (one for one in plan(project)["notices"] if one["code"] == "blocked_by_key")

    assert "about 20 by public.claims (id)." in notice["text"]


def test_a_key_that_blocks_no_expired_row_draws_no_advice(project):
    project.sql(f"{THREE} create table claims (id int references t); insert into claims values (3)")

    assert "blocked_by_key" not in codes(plan(project))


# Each has a schema, the keys that the policy has already, and the keys that it then needs.
ADVICE = {
    "a chain, a peer and two levels": (
        """create table buyers (id int primary key, last int references t);
        alter table t add buyer int references buyers, add prior int references t;
        create table a (id int primary key references t);
        create table b (id int not null references a);
        insert into buyers values (1, 1); update t set buyer = 1, prior = nullif(id - 1, 0);
        insert into a select id from t; insert into b table a""",
        {},
        {"children": ["public.a", "public.b"], "unlink": ["public.buyers.last", "public.t.prior"]},
    ),
    "a pointer in a composite key, and a child that its parent points to": (
        """alter table t add shop int default 1, add unique (shop, id);
        create table shops (id int primary key, last_t int, foreign key (id, last_t)
            references t (shop, id));
        create table a (id int primary key, t_id int not null references t);
        insert into shops values (1, 1); insert into a values (1, 1);
        alter table t add best int references a""",
        {},
        {"children": ["public.a"], "unlink": ["public.shops.last_t", "public.t.best"]},
    ),
    "a nullable owner, and a table with a part and a reviewer": (
        """create table orgs (id int primary key, owner_id int references t);
        create table invoices (org_id int not null references orgs, t_id int references t);
        create table notes ("tId" int not null references t, reviewer int references t);
        insert into orgs values (1, 1); insert into invoices values (1, 1);
        insert into notes values (1, 2), (3, 2)""",
        {},
        {
            "children": ["public.notes"],
            "unlink": ["public.invoices.t_id", "public.notes.reviewer", "public.orgs.owner_id"],
        },
    ),
    "odd names": (
        """create table "A ""b"".c\\" (id int not null references t);
        insert into "A ""b"".c\\" values (1);
        alter table t add "Prior.Row" int references t; update t set "Prior.Row" = 1""",
        {},
        {"children": ['public."A ""b"".c\\"'], "unlink": ['public.t."Prior.Row"']},
    ),
    "a partitioned table below a joined one": (
        """create table a (id int primary key); insert into a select id from t;
        create table b (id int not null references a) partition by list (id);
        create table b0 partition of b default; insert into b table a""",
        {"children": [{"table": "a", "on": 'a.id = "t".id\n-- ours'}]},
        {"children": [{"table": "a", "on": 'a.id = "t".id\n-- ours'}, "public.b"]},
    ),
}


@pytest.mark.parametrize(("setup", "keys", "needed"), ADVICE.values(), ids=ADVICE)
def test_the_lines_that_plan_prints_free_every_row_when_pasted(project, setup, keys, needed):
    project.sql(THREE + setup)
    project.configure(policies={"p": POLICY | keys})

    lines = pasted(call(project, "plan").stdout)

    assert lines == needed
    project.policy(**keys | lines)
    assert (outcome(project.run(workers=1)), ids(project)) == (("complete", 2, 0), [3])


@pytest.mark.parametrize(
    "columns",
    ["owner_id {0}", "created_by_t {0}", "boss {0}", "t_id {0}, approver_id {0}"],
)
def test_no_line_deletes_rows_that_only_name_a_role(project, columns):
    project.sql(f"""{THREE}
        create table orgs ({columns.format("int not null default 1 references t")});
        insert into orgs default values""")

    (notice,) = (one for one in plan(project)["notices"] if one["code"] == "blocked_by_key")

    assert notice["config"] is None
    assert "Make such a key nullable" in notice["text"]


@pytest.mark.slow
@pytest.mark.parametrize("owner", ["int", "int not null"])
def test_init_never_proposes_to_delete_what_a_row_owns(project, owner):
    project.sql(f"""
        create table sessions (id int primary key, expires_at timestamptz);
        create table widgets (id int primary key, owner_id {owner} references sessions);
        insert into sessions select n, now() + (n - 60.5) * interval '1 day'
        from generate_series(1, 100) n;
        insert into widgets values (1, 1); analyze""")

    call(project, "init")

    text = (project.folder / "pgdrain.toml").read_text("utf-8")
    (policy,) = tomllib.loads(text)["policies"].values()
    project.apply(policies={"p": policy | {"enabled": True}})
    assert outcome(project.run()) == ("complete", 59, 0)
    assert project.rows("table widgets") == [(1, 1)]


@pytest.mark.slow
def test_a_run_whose_rows_are_nearly_all_blocked_stops_early_with_the_same_advice(project):
    forest(project, expired=2000)
    project.sql("""alter table parts alter t_id set not null;
                   alter table marks alter part_id set not null; analyze""")
    project.policy()

    done = call(project, "run", "p", "--approve")

    receipt = project.receipt()
    assert (done.returncode, receipt["state"]) == (1, "failed")
    assert receipt["reason_code"] == "blocked_by_key"
    assert receipt["rows_blocked"] < 2000
    lines = pasted(done.stdout + done.stderr)
    assert lines == {"children": ["public.parts", "public.marks"]}
    project.policy(**lines)
    assert outcome(project.run()) == ("complete", 2000, 0)


@pytest.mark.slow
def test_a_run_goes_on_when_only_its_first_rows_are_blocked(project):
    project.table(expired=1500, live=0)
    project.sql("""
        create table claims (id int primary key references t);
        insert into claims select generate_series(1, 150); analyze""")
    project.policy(walk="key", batch_rows=150)

    assert outcome(project.run(workers=1)) == ("complete", 1350, 150)


@pytest.mark.slow
@pytest.mark.unmigrated
def test_init_suggests_the_family_and_its_grants_are_enough(project):
    project.sql("""
        create schema shop; create schema extra;
        create table shop.sessions (id int primary key, expires_at timestamptz);
        create table extra.baskets (id int primary key references shop.sessions);
        create table extra.pins (basket_id int references extra.baskets);
        insert into shop.sessions
        select n, case when n <= 60 then '2020-01-01Z' else now() + interval '1 day' end
        from generate_series(1, 100) n;
        insert into extra.baskets select id from shop.sessions; analyze""")

    grants = json.loads(call(project, "init", "--role", "other", "--json").stdout)["grants"]

    text = (project.folder / "pgdrain.toml").read_text("utf-8")
    (policy,) = tomllib.loads(text)["policies"].values()
    assert (policy["children"], policy["unlink"]) == (
        ["extra.baskets"],
        ["extra.pins.basket_id"],
    )
    for grant in grants:
        if "pg_monitor" not in grant:  # A role's memberships would outlive this database.
            project.admin.execute(grant)
    project.db = Database(project.postgres.dsn(project.database, "other"))
    project.apply(policies={"p": policy | {"enabled": True}})
    receipt = project.run(workers=1)
    assert (outcome(receipt), receipt["children"]) == (("complete", 60, 0), {"extra.baskets": 60})
