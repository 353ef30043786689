"""`pgdrain worker --listen`."""

import re
import signal
import socket
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from pgdrain.engine.context import WorkerContext
from pgdrain.hosts.standalone import exporter, serving
from pgdrain.hosts.standalone.listening import listening
from pgdrain_cli.sandbox.host import LOOPBACK, free_port
from tests.support.command import call
from tests.support.project import POLICY
from tests.support.waiting import wait_until

RUNBOOK = (Path(__file__).parents[3] / "docs/runbook.md").read_text()


def get(port, path):
    with closing(HTTPConnection(LOOPBACK, port, timeout=3)) as connection:
        connection.request("GET", path)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def scrape(port):
    """Each sample's value, by its name and its policy."""
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return {(s.name, s.labels.get("policy")): s.value for f in families for s in f.samples}


@contextmanager
def serving_in_a_thread(project, monkeypatch):
    """Yields the port, once the worker is healthy. It ticks faster than a real one."""
    monkeypatch.setattr(serving, "TICK_SECONDS", 0.05)
    monkeypatch.setattr(exporter, "READ_SECONDS", 0)
    port, context = free_port(), WorkerContext()
    with listening(f"{LOOPBACK}:{port}") as watcher, project.db.clone() as db:
        assert get(port, "/healthz") == (503, "No tick has ended yet.\n")
        after_tick = watcher.of[None].after_tick
        thread = threading.Thread(target=serving.serve, args=[db, 1, context, after_tick])
        thread.start()
        try:
            wait_until(lambda: get(port, "/healthz") == (200, "ok\n"))
            yield port
        finally:
            context.stopping.set()
            thread.join()


@pytest.fixture
def port(project, monkeypatch):
    project.table(1, 1)
    project.policy()
    with serving_in_a_thread(project, monkeypatch) as port:
        yield port


@pytest.mark.slow
def test_the_command_serves_every_metric_and_counts_each_policys_rows_apart(project):
    project.table(42, 8)
    project.sql("create table u as select *, 'secret' as note from t where id <= 5")
    scrub = POLICY | {"table": "u", "scrub": ["note"]}
    project.apply(policies={"p": POLICY, "größe": scrub, "idle": POLICY | {"max_behind": "1 ms"}})
    for name in ("p", "größe"):
        project.do("start", name=name)
    worker = project.spawn("worker", "--listen", f"{LOOPBACK}:{(port := free_port())}")
    assert "listening" in worker.stderr.readline()
    expected = {
        ("pgdrain_rows_deleted_total", "p"): 42,
        ("pgdrain_rows_deleted_total", "größe"): 0,
        ("pgdrain_rows_deleted_total", "idle"): 0,
        ("pgdrain_rows_scrubbed_total", "größe"): 5,
        ("pgdrain_policies_behind", None): 1,
        ("pgdrain_max_behind_seconds", "idle"): 0.001,
    }
    wait_until(lambda: expected.items() <= scrape(port).items())
    wait_until(lambda: get(port, "/healthz")[0] == 200)

    seen = scrape(port)
    served = {re.sub("_(bucket|count|sum|created)$", "", name) for name, _ in seen}
    documented = set(re.findall(r"`(pgdrain_\w+)`", RUNBOOK)) - {"pgdrain_databases_down"}
    assert {name for name in served if name.startswith("pgdrain_")} == documented
    assert seen["pgdrain_batch_duration_seconds_count", "p"] >= 1
    assert seen["pgdrain_ticks_total", None] >= 1
    assert get(port, "/")[0] == 404
    with socket.create_connection((LOOPBACK, port)):  # A silent client delays nothing.
        worker.send_signal(signal.SIGTERM)
        assert worker.wait(timeout=5) == 0
    assert "Traceback" not in worker.stderr.read()


def test_a_name_stays_text_in_a_label():
    name = 'a"} 1\nforged{b="\\'
    with listening(f"{LOOPBACK}:{(port := free_port())}") as watcher:
        for rows in (3, 4):  # As two worker threads would.
            watcher.of[None].new_counters(name).rows_deleted += rows
        assert scrape(port)["pgdrain_rows_deleted_total", name] == 7


@pytest.mark.slow
def test_a_hung_tick_fails_the_health_check_which_still_answers(project, port, monkeypatch):
    monkeypatch.setattr(exporter, "STALE_SECONDS", 0.5)
    with project.connect() as holder:
        holder.execute("lock table pgdrain.settings")
        wait_until(lambda: "No tick has ended for" in get(port, "/healthz")[1], timeout=4)
        assert get(port, "/healthz")[0] == 503
        assert scrape(port)["pgdrain_runs_failed", None] == 0
    wait_until(lambda: get(port, "/healthz")[0] == 200)


@pytest.mark.slow
def test_a_failing_tick_is_unhealthy_and_is_not_counted_but_its_fault_is_served(project, port):
    project.sql("""
        create function fail() returns trigger language plpgsql as $$ begin raise 'No.'; end $$;
        create trigger fail before delete on pgdrain.runs execute function fail()""")
    wait_until(lambda: scrape(port)["pgdrain_tick_faults", None] == 1)
    ticks, ticked_at = scrape(port)["pgdrain_ticks_total", None], project.do("status")["last_tick"]
    wait_until(lambda: project.do("status")["last_tick"] != ticked_at)
    assert get(port, "/healthz") == (503, "The last tick failed. The worker's log says why.\n")
    assert scrape(port)["pgdrain_ticks_total", None] == ticks
    project.sql("drop trigger fail on pgdrain.runs")
    wait_until(lambda: get(port, "/healthz")[0] == 200)


@pytest.mark.slow
def test_a_lost_database_is_unhealthy_and_its_gauges_are_dropped(project, port, monkeypatch):
    monkeypatch.setattr(exporter, "KEEP_SECONDS", 0.3)
    project.admin.execute(f"revoke connect on database {project.database} from public, app")
    project.rows("""select pg_terminate_backend(pid) from pg_stat_activity
                    where datname = current_database() and usename = 'app'""")
    wait_until(lambda: get(port, "/healthz")[0] == 503, timeout=10)
    wait_until(lambda: ("pgdrain_runs_failed", None) not in scrape(port), timeout=10)
    project.admin.execute(f"grant connect on database {project.database} to app")
    wait_until(lambda: get(port, "/healthz")[0] == 200)
    wait_until(lambda: ("pgdrain_runs_failed", None) in scrape(port))


def test_what_cannot_be_served_is_refused_with_the_cure(project):
    with socket.create_server((LOOPBACK, 0)) as other:
        cures = {
            **dict.fromkeys(["", "9810", ":9810", LOOPBACK, "::1:9810"], "is not HOST:PORT. Write"),
            f"http://{LOOPBACK}:9810": "is not HOST:PORT. Write",
            f"{LOOPBACK}:0": "from 1 to 65535",
            f"{LOOPBACK}:65536": "from 1 to 65535",
            "127..1:9810": "that is no host name",
            f"{LOOPBACK}:{other.getsockname()[1]}": "choose another port",
            f"{LOOPBACK}:9810 --once": "Remove one of the two",
        }
        for words, cure in cures.items():
            done = call(project, "worker", "--listen", *words.split(" "))
            assert (done.returncode, cure in " ".join(done.stderr.split())) == (2, True), done
