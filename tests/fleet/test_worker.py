import os
import signal
import urllib.request
from contextlib import contextmanager

import pytest

from pgdrain.control import waits
from pgdrain.engine.batches import throttle
from pgdrain.engine.batches.listening import Listener
from pgdrain.engine.batches.pace import Pacer
from pgdrain.engine.batches.sizing import BatchSize
from pgdrain.engine.context import LastLook
from pgdrain.engine.rules import Rules
from pgdrain.monitoring import views
from pgdrain.store import call
from pgdrain_cli.sandbox.host import LOOPBACK, free_port
from tests.support.project import POLICY
from tests.support.waiting import wait_until

JOBS = {"j": {"sql": "delete from t where id = 5"}}
MORE = "insert into t select g, '2020-01-01Z' from generate_series(10, 9000) g"


@pytest.mark.parametrize("fault", ["down", "newer", "swapped"])
def test_once_serves_the_others_and_names_the_one_that_it_could_not(fleet, fault):
    fleet.apply()
    fleet.call("start", "p", "--all-databases")
    if fault == "down":
        fleet.take_down("eu")
    elif fault == "newer":
        fleet.eu.sql("insert into pgdrain.migrations values (999, 999)")
    else:
        fleet.point("eu", fleet.us.dsn)

    done = fleet.eu.pgdrain("worker", "--once")

    assert (done.returncode, "It failed in eu" in done.stdout) == (1, True)
    assert fleet.values() == [5, 2, 2]


def test_one_that_hangs_stops_no_other_and_shows_in_the_metrics(fleet, silent_dsn):
    fleet.apply()
    fleet.call("start", "p", "--all-databases")
    fleet.point("eu", silent_dsn)
    worker = fleet.eu.spawn("worker", "--listen", address := f"{LOOPBACK}:{free_port()}")

    def page(path):
        with urllib.request.urlopen(f"http://{address}/{path}") as answer:
            return answer.read().decode()

    wait_until(lambda: fleet.values() == [5, 2, 2])
    wait_until(lambda: 'rows_deleted_total{database="us",policy="p"} 3.0' in page("metrics"))
    for name, is_down in (("eu", 1.0), ("us", 0.0)):
        assert f'pgdrain_databases_down{{database="{name}"}} {is_down}' in page("metrics")
    assert page("healthz") == "ok\n"
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(60) == 0
    assert 'database="us"' in worker.stderr.read()


def test_a_long_drain_leaves_turns_for_the_others_even_with_one_worker(fleet):
    fleet.eu.sql(MORE)
    fleet.apply(policies={"p": POLICY | {"max_rows_per_second": 20}}, jobs=JOBS)
    fleet.call("start", "p", "--database", "eu")
    fleet.eu.spawn("worker", "--workers", 1)
    wait_until(lambda: fleet.eu.receipt()["rows_deleted"])

    fleet.call("start", "p", "--database", "us")
    fleet.call("start", "j", "--database", "ap")

    wait_until(lambda: fleet.values()[1:] == [2, 4])
    deleted = fleet.eu.receipt()["rows_deleted"]
    wait_until(lambda: deleted < fleet.eu.receipt()["rows_deleted"] < 8000)


def test_jobs_that_wait_in_one_database_do_not_keep_the_others_waiting(fleet):
    fleet.apply(jobs=JOBS)
    fleet.call("start", "j", "--database", "eu")
    with fleet.eu.connect() as application:
        application.execute("select from t for update")
        fleet.eu.spawn("worker", "--workers", 1)
        wait_until(lambda: fleet.eu.receipt("j")["ranges"]["leased"])
        fleet.call("start", "p", "--database", "us")

        wait_until(lambda: fleet.values()[:2] == [5, 2])


def test_workers_that_get_no_connection_show_in_status_and_go_on_later(fleet):
    fleet.apply()
    fleet.call("start", "p", "--all-databases")
    limit = f"alter database {fleet.us.database} connection limit"
    fleet.eu.admin.execute(f"{limit} 2")  # for this test's own, and for the tick
    fleet.us.value("select 1")
    fleet.eu.spawn("worker")

    wait_until(
        lambda: "the workers" in fleet.us.value("select tick_faults::text from pgdrain.settings")
    )
    wait_until(lambda: fleet.values() == [2, 5, 2])
    fleet.eu.admin.execute(f"{limit} -1")
    wait_until(lambda: fleet.values() == [2, 2, 2])


def test_once_ends_although_its_workers_connection_is_stuck(fleet):
    fleet.eu.sql("""create function slow() returns trigger language plpgsql as
                        $$ begin perform pg_sleep(0.5); return null; end $$;
                    create trigger slow after delete on t for each row execute function slow()""")
    fleet.apply(database={"lease": "3 s", "statement_timeout": "20 s"})
    fleet.call("start", "p", "--all-databases")
    worker = fleet.eu.spawn("worker", "--once", "--workers", 1)
    sleeping = "select pid from pg_stat_activity where datname = %s and wait_event = 'PgSleep'"

    with stopped(wait_until(lambda: fleet.eu.rows(sleeping, fleet.eu.database))[0]):
        assert worker.wait(90) == 1

    assert fleet.values()[1:] == [2, 2]


def test_workers_that_are_stuck_in_one_database_are_replaced(fleet):
    fleet.eu.sql(MORE)
    fleet.apply(policies={"p": POLICY | {"max_rows_per_second": 20}})
    fleet.call("start", "p", "--database", "eu")
    fleet.eu.spawn("worker", "--workers", 1)
    wait_until(lambda: fleet.eu.receipt()["rows_deleted"])
    sessions = "select pid from pg_stat_activity where datname = %s and usename = 'app'"
    fleet.eu.db.close()
    wait_until(lambda: len(fleet.eu.rows(sessions, fleet.eu.database)) == 2)

    with stopped(pid for (pid,) in fleet.eu.rows(sessions, fleet.eu.database)):
        fleet.call("start", "p", "--database", "us")
        wait_until(lambda: fleet.us.value("select count(*) from t") == 2)


@contextmanager
def stopped(pids):
    pids = list(pids)
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def test_a_gentle_batch_waits_for_one_in_another_database(fleet):
    begin = "select outcome from pgdrain.begin_batch(0, 0, %s, null, '{}')"
    fleet.apply()

    with fleet.us.connect() as other:
        other.execute(begin, [True])
        assert [fleet.eu.value(begin, gentle) for gentle in (True, False)] == [
            "no_turn",
            "lease_lost",
        ]
    assert fleet.eu.value(begin, True) == "lease_lost"


@pytest.mark.parametrize(("pace", "neighbours"), [("gentle", 1), ("fast", 0)])
def test_gentle_work_is_seen_from_the_servers_other_databases(fleet, pace, neighbours):
    fleet.apply()
    rules, db = Rules.of({"pace": pace}), fleet.us.db

    Pacer(db, rules, BatchSize(rules), LastLook()).before_batch(1)
    db.read(views.buffer_bytes)

    assert fleet.eu.db.read(views.gentle_neighbours) == [neighbours]


def test_gentle_drains_on_one_server_each_book_time_for_the_others(fleet, monkeypatch):
    fleet.eu.sql(MORE)
    fleet.apply(policies={"p": POLICY | {"pace": "gentle"}})
    booked = []
    monkeypatch.setattr(Listener, "end_turn", lambda self, buffers: (0.001, 0.002))
    monkeypatch.setattr(Listener, "turn_is_over", True)
    monkeypatch.setattr(views, "gentle_neighbours", lambda tx: [2])
    monkeypatch.setattr(throttle, "call", lambda *asked: booked.append(asked) or call(*asked))

    assert fleet.eu.run()["rows_deleted"] == 8994
    assert {asked[2] for asked in booked if asked[0] is waits.book_turn} == {0.006}
