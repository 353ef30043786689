"""How much a drain reads, by Postgres's own counters."""

import pytest

from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from tests.support.faults import sessions
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

READ = """select seq_tup_read + coalesce(idx_tup_fetch, 0), n_tup_del
          from pg_stat_user_tables where relid = 't'::regclass"""


def rows_read(project, deleted):
    """A backend reports its counters at the latest when it ends."""
    project.db.close()
    wait_until(lambda: not sessions(project) and project.rows(READ)[0][1] >= deleted)
    return project.value(READ)


def test_a_few_rows_that_share_one_time_are_found_without_reading_the_table(project):
    project.sql("""
        create table t (id int, at timestamptz);
        create index on t (at);
        insert into t select g, case when mod(g, 250) = 0 then '2020-01-01Z' else now() end
        from generate_series(1, 150000) g""")
    project.policy(batch_rows=50)
    project.do("start", name="p")
    before = rows_read(project, 0)

    receipt = project.run(workers=1)

    assert receipt["rows_deleted"] == 600
    assert [table["walk"] for table in receipt["tables"]] == ["expiry"]
    assert rows_read(project, 600) - before < 10 * 600


@pytest.mark.parametrize(
    ("walk", "change"),
    [("expiry", "drop index t_at_idx"), ("key", "alter table t drop constraint t_pkey")],
)
def test_a_walk_whose_index_is_dropped_goes_on_by_pages(project, walk, change):
    project.table(expired=10_000, live=10_000)
    project.sql("create index on t (at)")
    project.policy(walk=walk, batch_rows=200)
    project.do("start", name="p")
    assert Worker(project.db, WorkerContext()).work_on_next()
    project.sql(change)
    before = rows_read(project, project.receipt()["rows_deleted"])

    receipt = project.run()

    assert (receipt["state"], receipt["rows_deleted"]) == ("complete", 10_000)
    assert [table["walk"] for table in receipt["tables"]] == [walk, "pages"]
    assert rows_read(project, 10_000) - before < 5 * 20_000


def test_planning_a_batch_does_not_search_the_index_past_the_deleted_rows(project):
    project.table(expired=50_000, live=50_000)
    project.sql("create index on t (at); analyze t")
    project.policy(walk="pages", batch_rows=500)
    project.do("start", name="p")
    pages = """select idx_blks_hit + idx_blks_read from pg_statio_user_indexes
               where indexrelname = 't_at_idx'"""
    rows_read(project, 0)
    before = project.value(pages)

    assert project.run(workers=1)["rows_deleted"] == 50_000

    rows_read(project, 50_000)
    assert project.value(pages) - before < 1000
