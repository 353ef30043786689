"""Indexes that do not simply start with the expiry column still spare a full scan."""

import pytest

from tests.support.faults import sessions
from tests.support.project import POLICY
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow
READ = "select seq_tup_read from pg_stat_user_tables where relid = 't'::regclass"
CASES = {
    "few values first": ("(tenant, at)", {}, "expiry"),
    "descending, with a collation": ('(name collate "POSIX" desc, at desc)', {}, "expiry"),
    "fixed by where": ("(state, tenant, at)", {"where": "state = 'done' and tenant = 1"}, "expiry"),
    "partial": ("(at) where state = 'done'", {"where": "state = 'done' and id > 0"}, "expiry"),
    "partial, not implied": ("(at) where state = 'done'", {"where": "id > 0"}, "pages"),
    "many values first": ("(id, at)", {}, "pages"),
    "brin": ("using brin (at) with (pages_per_range = 4)", {}, "pages"),
}


def fill(project, index):
    project.sql(f"""
        create table t as
        select g as id, mod(g, 4) as tenant, 'n''' || mod(g, 3) as name,
               case when mod(g, 5) = 0 then 'open' else 'done' end as state,
               case when g <= 300 or g between 30001 and 30200
                    then '2020-01-01Z'::timestamptz + g / 2 * interval '1 s' else now() end as at
        from generate_series(1, 60000) g;
        create index the_index on t {index};
        analyze t""")


def expired(project, where="true"):
    return project.value(f"select count(*) from t where at < '2021-01-01Z' and {where}")


@pytest.mark.parametrize(("index", "keys", "walk"), CASES.values(), ids=CASES)
def test_exactly_the_expired_rows_go(project, index, keys, walk):
    fill(project, index)
    before = expired(project, keys.get("where", "true"))
    project.policy(batch_rows=20, **keys)

    receipt = project.run()

    assert [table["walk"] for table in receipt["tables"]] == [walk]
    assert (receipt["rows_deleted"], expired(project, keys.get("where", "true"))) == (before, 0)
    assert project.value("select count(*) from t") == 60_000 - before


def test_a_brin_index_leaves_most_pages_out_of_the_ranges(project):
    fill(project, CASES["brin"][0])
    assert project.policy()["warnings"] == []
    project.do("start", name="p")

    covered = project.value("select sum((hi ->> 0)::int - (lo ->> 0)::int) from pgdrain.ranges")

    assert covered < project.value("select pg_relation_size('t') / 8192") / 4


@pytest.mark.parametrize("walk", ["auto", "expiry"])
def test_old_rows_with_no_value_in_the_first_column_are_not_missed(project, walk):
    fill(project, "(tenant, at)")
    project.policy(walk=walk)
    project.sql("update t set tenant = null where id = 1")

    receipt = project.run()

    assert receipt["rows_deleted"] == 500
    assert receipt["tables"][0]["why"] == "the_index cannot be used: an old row has NULL in tenant"


@pytest.mark.parametrize(
    ("index", "why"),
    [
        ("(id, at)", "id has over 1,000 values"),
        ("(at) where state = 'done'", "it is partial, and `where` does not imply its condition"),
        ("(state, tenant, at)", "it starts with columns that `where` does not fix"),
    ],
)
def test_a_plan_says_why_it_passes_an_index_over(project, index, why):
    fill(project, index)

    (plan,) = project.do("plan", policies={"p": POLICY})["policies"]

    assert plan["tables"][0]["why"] == f"the_index cannot be used: {why}"
    assert [notice["code"] for notice in plan["notices"]] == ["no_expiry_index"]


def test_a_run_goes_on_by_pages_if_such_an_index_is_dropped(project):
    fill(project, "(tenant, at)")
    project.policy()
    project.do("start", name="p")
    project.sql("drop index the_index")

    receipt = project.run()

    assert [table["walk"] for table in receipt["tables"]] == ["expiry", "pages"]
    assert receipt["rows_deleted"] == 500


def test_trying_where_on_a_sample_scans_no_whole_table(project, monkeypatch):
    monkeypatch.setattr("pgdrain.tasks.drain.planning.analysis.MOST_SAMPLED_PAGES", 64)
    fill(project, "(at)")
    project.admin.close()
    wait_until(lambda: project.value(READ))
    before = project.value(READ)

    project.policy(where="state = 'done'")
    project.db.close()
    wait_until(lambda: not sessions(project))

    assert project.value(READ) - before < 60_000 / 2
