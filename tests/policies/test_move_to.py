"""With `move_to`, each row is in exactly one of the two tables, as it was."""

import json

import pytest

from tests.archive.folders import contents, refusal
from tests.families.support import BOTH, THREE, TREE, ids
from tests.support.command import call
from tests.support.project import POLICY

pytestmark = pytest.mark.slow

TRIGGER = "create trigger a before insert on past.t for each row when (new.id = 1) execute function"
PAST = "create schema past; create table past.t (like t including all);"


def test_the_tables_that_plan_prints_take_a_split_family(project):
    project.sql(TREE)
    before = contents(project, "t", *BOTH)
    keys = {"children": BOTH, "move_to": "past", "split_families": True, "batch_rows": 3}
    project.configure(policies={"p": POLICY | keys})
    (refused,) = json.loads(call(project, "plan", "--json").stdout)["policies"]
    project.sql(refused["notices"][0]["sql"] + "select")
    project.policy(**keys)

    receipt = project.run()

    assert (receipt["rows_deleted"], ids(project), ids(project, "past.t")) == (2, [3], [1, 2])
    for table, rows in before.items():
        live, moved = contents(project, table, f"past.{table}").values()
        assert sorted(live + moved) == sorted(rows)


@pytest.mark.parametrize(
    "obstacle",
    [
        "insert into past.t values (1, null)",
        f"{TRIGGER} drops()",
        f"{TRIGGER} stamps()",
        f"{TRIGGER.replace('before', 'after')} clears()",
    ],
    ids=["key", "dropped", "changed", "changed afterwards"],
)
def test_a_row_that_its_destination_does_not_take_as_it_is_stays(project, obstacle):
    project.sql(f"""{THREE} {PAST}
        create function drops() returns trigger language plpgsql as 'begin return null; end';
        create function stamps() returns trigger language plpgsql
            as 'begin new.at = now(); return new; end';
        create function clears() returns trigger language plpgsql
            as 'begin update past.t set at = null where id = new.id; return null; end';
        {obstacle}""")
    project.policy(move_to="past")

    receipt = project.run()

    assert (receipt["rows_deleted"], receipt["rows_blocked"], ids(project)) == (1, 1, [1, 3])
    assert project.rows("select id from past.t where at is not null") == [(2,)]


def test_what_could_lose_a_row_or_a_value_is_refused(project):
    project.sql(f"{THREE} alter table t add price numeric(9, 4)")
    for table, keys, word in [
        ("table past.t (id int, at timestamptz)", {}, "lacks the column price"),
        ("table past.t (id int, at timestamptz, price numeric(9, 2))", {}, "could alter"),
        ("table past.t (like t, more int not null)", {}, "Give it a default"),
        ("unlogged table past.t (like t)", {}, "could lose"),
        ("table past.t () inherits (t)", {}, "part of what the policy drains"),
        ("table past.t (like t)", {"move_to": "public"}, "part of what the policy drains"),
        ("table past.t (like t)", {"archive": "archive"}, "Keep one"),
        ("table past.t (like t)", {"scrub": ["price"]}, "scrub"),
        ("table past.t (like t)", {"schemas": "pub*"}, "{schema}"),
        ("table past.t (like t)", {"schemas": "pub*", "move_to": "{schema}_x"}, "taken again"),
    ]:
        project.sql(f"drop schema if exists past cascade; create schema past; create {table}")
        project.configure(policies={"p": POLICY | {"move_to": "past"} | keys})
        assert word in refusal(project, "apply"), word


def test_a_column_that_is_added_in_mid_run_is_not_lost(project):
    project.sql(f"{THREE} {PAST} select")
    project.policy(move_to="past")
    project.do("start", name="p")
    project.sql("alter table t add note text default 'kept'")

    assert "lacks the column note" in project.run()["reason"]
    assert ids(project) == [1, 2, 3]


def test_each_tenant_has_its_own(project):
    for name in ("s1", "s2"):
        project.sql(f"""create schema {name}; set search_path = {name}; {THREE}
            create schema past_{name}; create table past_{name}.t (like t); reset search_path""")
    project.policy(schemas="s*", move_to="past_{schema}")

    project.run()

    assert [ids(project, f"{name}.t") for name in ("s1", "past_s1", "past_s2")] == [
        [3],
        [1, 2],
        [1, 2],
    ]
