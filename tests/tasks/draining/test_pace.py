"""How large the batches are, and how many run at once, as the table's own triggers see it."""

import pytest

from pgdrain.engine.batches import listening, pace
from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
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
    monkeypatch.setattr(pace, "BESIDE_OTHERS", pace.BESIDE_OTHERS._replace(wal_bytes=(20_000,) * 3))


@pytest.mark.parametrize(("asked", "is_small"), [("normal", True), ("fast", False)])
def test_beside_an_application_only_fast_takes_large_batches(
    project, application, tiny_wal_beside_others, asked, is_small
):
    assert (largest_batch(project, pace=asked) < 2000) == is_small


def test_normal_takes_large_batches_until_something_else_works(own_server, tiny_wal_beside_others):
    project = own_server.project
    project.admin.execute("grant pg_monitor to app")
    project.table(expired=ROWS, live=0)
    note_batches(project)
    snag = faults.Snag(project, row=ROWS // 2)
    project.policy(database=faults.PATIENT, batch_rows=5000)
    project.do("start", name="p", approve=True)
    faults.sessions(project)  # Monitoring does not count as work.

    with faults.meanwhile(project.run, workers=1) as run:
        held = "wait_event = 'PgSleep'"
        wait_until(lambda: faults.sessions(project, held))
        project.connect().pgconn.send_query(b"select pg_sleep(600)")
        wait_until(
            lambda: faults.sessions(project, f"{held} and xact_start < now() - '1 s'::interval")
        )
        began = project.value("select now()")
        snag.release()

    assert run.result()["rows_deleted"] == ROWS
    before = project.value("select max(deleted) from batches where began < %s", began)
    _, *after = project.rows("select deleted from batches where began > %s order by began", began)
    assert before > 2000 > max(after)[0]


def test_gentle_workers_rest_together(project, monkeypatch):
    monkeypatch.setattr(listening, "TURN_SECONDS", 0.001)
    project.table(expired=3000, live=0)
    note_batches(project, nap=0.03)
    project.policy(pace="gentle", batch_rows=100)

    assert project.run(workers=3)["rows_deleted"] == 3000
    assert project.value("select sum(ended - began) * 1.7 < max(ended) - min(began) from batches")


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({}, "other sessions are working"),
        ({"pace": "gentle"}, "its pace is gentle"),
        ({"pace": "fast"}, None),
    ],
)
def test_status_says_what_slows_a_run(project, keys, why):
    project.connect().pgconn.send_query(b"select pg_sleep(600)")
    wait_until(lambda: faults.sessions(project, "wait_event = 'PgSleep'"))
    faults.start(project, **keys)

    assert Worker(project.db, WorkerContext()).work_on_next()

    assert project.receipt()["slowed_by"] == why
    project.travel("1 minute")
    assert project.receipt()["slowed_by"] is None


def test_a_role_that_cannot_see_the_others_is_told_the_cure(project):
    faults.start(project)
    assert Worker(project.db, WorkerContext()).work_on_next()
    assert "without pg_monitor" in project.receipt()["slowed_by"]


def test_a_run_that_is_too_slow_for_its_deadline_says_so_early(project):
    project.table(expired=100_000, live=100_000)
    project.policy(max_rows_per_second=500, deadline="25 seconds")
    process = project.spawn("run", "p")
    said = iter(process.stderr)

    assert "Slowed because max_rows_per_second is 500.\n" in said
    assert "At this pace, it will miss its deadline.\n" in said

    (trouble,) = project.do("status")["needs_a_person"]
    assert (trouble["code"], project.receipt()["state"]) == ("slow_drain", "running")
    assert "It is slowed because max_rows_per_second is 500." in trouble["problem"]
    assert project.receipt()["next_step"] == trouble["next_step"]


def test_time_that_a_run_has_waited_is_not_held_against_its_pace(project):
    faults.start(project)
    for wait in ("10 hours", "3 seconds", "3 seconds"):
        project.travel(wait)
        assert Worker(project.db, WorkerContext()).work_on_next()

    assert project.receipt()["seconds_left"] < 3600
    assert not project.receipt()["will_miss_deadline"]


@pytest.mark.parametrize("keys", [{}, {"archive": "archive"}], ids=["plain", "archived"])
def test_pages_read_from_outside_the_buffers_are_counted(own_server, monkeypatch, keys):
    project, read, note = own_server.project, [], listening.Listener.note
    monkeypatch.setattr(listening.Listener, "note", lambda *a: (read.append(a[3]), note(*a)))
    project.table(expired=ROWS, live=0)
    project.policy(**keys)
    project.do("start", name="p", approve=True)
    size = project.value("select pg_relation_size('t')")
    project.admin.close()
    project.postgres.restart()

    assert project.admin and project.run(workers=1)["rows_deleted"] == ROWS
    assert sum(one.bytes_read for one in read) == pytest.approx(size, rel=0.05)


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
    monkeypatch.setattr(pace, "BESIDE_VACUUM", pace.BESIDE_VACUUM._replace(wal_bytes=(20_000,) * 3))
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
