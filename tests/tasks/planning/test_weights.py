"""`hold_above` weighs each table of the family, and all of a policy's schemas together."""

import pytest

from tests.policies.support import apply, plan
from tests.policies.test_schemas import tenants

MANY = "generate_series(1, 12000)"
JOINED = {"children": [{"table": "items", "on": "items.t_id = t.id"}]}


def one_large_family(project, owner, key=""):
    """One row in a thousand has expired, and `owner` has every item."""
    project.table(expired=1, live=999)
    project.sql(f"""create table items (t_id int {key}); create index on items (t_id);
                    insert into items select {owner} from {MANY}""")


@pytest.mark.parametrize(
    ("key", "keys"),
    [
        ("references t", {"children": ["items"]}),
        ("references t on delete cascade", {}),
        ("", JOINED),
    ],
)
def test_a_run_that_would_empty_a_child_is_held(project, key, keys):
    one_large_family(project, 1, key)
    apply(project, **keys)

    held = project.run()

    assert (held["state"], held["rows_deleted"]) == ("held", 0)
    assert "12,000 of the 12,000 rows of public.items" in held["reason"]
    assert project.run(approve=True)["rows_deleted"] == 1


@pytest.mark.parametrize(
    ("owner", "keys"),
    [(2, {}), (1, {"where": "id > 1"}), (1, {"hold_above": 1}), (1, {"keep_last": 1000})],
)
def test_children_that_stay_hold_nothing(project, owner, keys):
    one_large_family(project, owner, "references t on delete cascade")

    assert plan(project, **keys)["hold"] is None


def test_a_grandchild_is_weighed_by_each_way_that_leads_to_it(project):
    project.table(expired=1, live=9)
    project.sql(f"""
        create table parts (id int primary key references t on delete cascade);
        create table marks (t_id int references t on delete cascade,
                            part_id int references parts on delete cascade);
        insert into parts values (1); insert into marks select null, 1 from {MANY}""")

    assert "rows of public.marks" in plan(project)["hold"]


def test_a_cascade_that_cannot_be_read_loses_the_share_of_the_policys_table(project):
    project.table(expired=100, live=0)
    project.admin.execute(f"""create table items (t_id int references t on delete cascade);
                              insert into items select 1 from {MANY}; analyze items""")

    assert "up to 12,000 of the 12,000 rows of public.items" in plan(project)["hold"]


ITEMS = """create table {s}.items (t_id int references {s}.t on delete cascade);
           insert into {s}.items select 1 from generate_series(1, 4000)"""


@pytest.mark.parametrize(("table", "each"), [("t", {"expired": 4000}), ("items", {"more": ITEMS})])
def test_small_schemas_are_weighed_together(project, table, each):
    tenants(project, "s1", "s2", "s3", **each)
    apply(project, schemas="s*")

    held = project.run()

    assert (held["state"], held["rows_deleted"]) == ("held", 0)
    assert f"rows of {table} in 3 schemas" in held["reason"]
    assert plan(project, schemas="s*")["hold"] in held["reason"]


def test_a_schema_with_nothing_to_do_counts_in_the_sum(project):
    tenants(project, "s1", "s2", "s3", more=ITEMS)
    project.sql("update s3.t set at = now()")
    apply(project, schemas="s*")

    assert project.do("start", name="p")["state"] != "held"
