"""How large the batches are, and how many run at once, as the table's own triggers see it."""

import pytest

from pgdrain.engine.batches import pace
from tests.support import faults
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow
ROWS = 100_000


def note_batches(project, nap=0):
    project.sql(f"""
        create table batches (began timestamptz, ended timestamptz, deleted bigint);
        create function note() returns trigger language plpgsql as $$
        declare began timestamptz := clock_timestamp();
        begin
            perform pg_sleep({nap});
            insert into batches select began, clock_timestamp(), count(*) from gone;
            return null;
        end $$;
        create trigger note after delete on t referencing old table as gone
            for each statement execute function note()""")


def largest_batch(project, **keys):
    project.table(expired=ROWS, live=0)
    note_batches(project)
    project.policy(**keys)
    assert project.run(workers=1, approve=True)["rows_deleted"] == ROWS
    return project.value("select max(deleted) from batches")


@pytest.fixture
def application(project):
    connection = project.connect("other")
    connection.pgconn.send_query(b"select pg_sleep(600)")
    wait_until(lambda: faults.sessions(project, "wait_event = 'PgSleep'"))


@pytest.fixture
def tiny_wal_beside_others(monkeypatch):
    """So that the two paces differ by far more than any machine's timing could make them."""
    monkeypatch.setattr(pace, "BESIDE_OTHERS", pace.Pace(20_000))


@pytest.mark.parametrize(("asked", "is_small"), [("normal", True), ("fast", False)])
def test_beside_an_application_only_fast_takes_large_batches(
    project, application, tiny_wal_beside_others, asked, is_small
):
    assert (largest_batch(project, pace=asked) < 2000) == is_small


def test_with_nothing_else_at_work_normal_takes_large_batches(own_server, tiny_wal_beside_others):
    project = own_server.project
    project.admin.execute("grant pg_monitor to app")
    project.table(expired=ROWS, live=0)
    note_batches(project)
    project.policy()
    project.do("start", name="p", approve=True)
    project.admin.close()

    assert project.run(workers=1)["rows_deleted"] == ROWS
    assert project.value("select max(deleted) from batches") > 2000


@pytest.mark.parametrize(("asked", "overlap"), [("gentle", False), ("fast", True)])
def test_only_one_gentle_worker_acts_at_a_time(project, asked, overlap):
    project.table(expired=2000, live=0)
    note_batches(project, nap=0.02)
    project.policy(pace=asked, batch_rows=100)

    assert project.run(workers=4)["rows_deleted"] == 2000
    pairs = "select from batches a join batches b on a.began < b.began and b.began < a.ended"
    assert bool(project.rows(pairs)) == overlap


@pytest.mark.parametrize("keys", [{}, {"archive": "archive"}], ids=["plain", "archived"])
def test_wide_rows_among_narrow_ones_are_sized_by_their_bytes(project, monkeypatch, keys):
    monkeypatch.setattr(pace, "FAST", pace.Pace(2**20))
    project.sql("""
        create table t (id int, at timestamptz, body text);
        alter table t alter body set storage external;
        insert into t select g, '2020-01-01Z', case when g > 5000 then repeat('x', 200000) end
        from generate_series(1, 5100) g""")
    project.sql("""
        create table batches (bytes bigint);
        create function note() returns trigger language plpgsql as $$ begin
            insert into batches select sum(length(body)) from gone;
            return null;
        end $$;
        create trigger note after delete on t referencing old table as gone
            for each statement execute function note()""")
    project.policy(pace="fast", **keys)

    receipt = project.run()

    assert receipt["rows_deleted"] == 5100
    assert 0 < project.value("select max(bytes) from batches") <= 2 * 2**20
    assert receipt["disk"]["reusable_bytes"] == pytest.approx(100 * 200_000, rel=0.1)


def test_a_drain_gives_way_to_an_anti_wraparound_vacuum_and_says_so(own_server, monkeypatch):
    monkeypatch.setattr(pace, "BESIDE_VACUUM", pace.BESIDE_VACUUM._replace(wal_bytes=20_000))
    project = own_server.project
    project.table(expired=5000, live=50_000)
    project.sql("""
        alter table t set (autovacuum_enabled = off, autovacuum_freeze_max_age = 100000,
                           autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)""")
    note_batches(project)
    project.policy(pace="fast")
    project.admin.execute("""
        do $$ begin
            for n in 1..101000 loop perform pg_current_xact_id(); commit; end loop;
        end $$""")
    project.admin.execute("alter system set autovacuum_naptime = 1")
    project.admin.execute("select pg_reload_conf()")
    project.do("start", name="p")

    assert "anti-wraparound vacuum is on public.t" in wait_until(
        lambda: project.receipt()["slowed_by"]
    )
    assert project.receipt()["waiting_on"] is None
    assert project.run(workers=1)["rows_deleted"] == 5000
    assert project.value("select max(deleted) from batches") < 1600
