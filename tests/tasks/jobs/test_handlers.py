from concurrent.futures import ThreadPoolExecutor

import pytest

from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from pgdrain.tasks.job import runner
from tests.support.jobs import hour
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

# The body of a handler, its error's class, and some of what `status` says.
FAULTS = {
    "raises": ("raise ValueError('no \\0 \\ud800 way')", "ValueError", "tasks.py:"),
    "raises in a library": ("import json; json.loads('')", "JSONDecodeError", "tasks.py:"),
    "is cancelled": ("raise asyncio.CancelledError", "CancelledError", "raised"),
    "calls exit": ("sys.exit(0)", "SystemExit", "SystemExit(0)"),
    "vanishes": ("os._exit(0)", "exit", "exited with status 0"),
    "is killed": ("os.kill(os.getpid(), signal.SIGKILL)", "exit", "signal 9"),
    "yields": ("yield", "generator", "none of it ran"),
    "calls commit": ("job.connection.commit()", "ProgrammingError", "commit() forbidden"),
    "rolls back": ("job.connection.execute('rollback; begin')", "transaction", "ROLLBACK"),
    "closes": ("job.connection.close()", "closed", "Leave it open"),
    "swallows an error": (
        "import contextlib\n    with contextlib.suppress(Exception): job.connection.execute('?')",
        "aborted",
        "job.connection.transaction()",
    ),
}


def test_faulty_handlers_show_in_status_commit_nothing_and_stop_no_other_job(jobs):
    """All in one project, because each attempt starts a process."""
    names = {name: name.replace(" ", "_") for name in FAULTS}
    source = [f"def {names[n]}(job):\n    mark(job)\n    {FAULTS[n][0]}\n" for n in FAULTS]
    jobs.handlers("".join(source) + "def hangs(job):\n    mark(job); time.sleep(600)")
    (jobs.project.folder / "broken.py").write_text("def send(job:")
    (jobs.project.folder / "json.py").write_text("def send(job): pass")
    expected = {f"tasks:{names[name]}": fault[1:] for name, fault in FAULTS.items()} | {
        "tasks:hangs": ("timeout", "past its timeout"),
        "tasks:absent": ("ImportError", "no attribute 'absent'"),
        "absent:send": ("ImportError", "config file's folder"),
        "broken:send": ("ImportError", "SyntaxError"),
        "json:send": ("ImportError", "Rename yours"),
    }
    keys = {"schedule": "@hourly", "max_attempts": 1}
    config = {h.replace(":", "."): keys | {"handler": h} for h in [*expected, "tasks:mark"]}
    config["tasks.hangs"]["timeout"] = "1 second"
    jobs.hourly()
    jobs.project.apply(jobs=config)
    jobs.tick_at(hour(1))
    jobs.work()

    troubles = jobs.troubles()
    for handler, (error_class, says) in expected.items():
        receipt = jobs.project.receipt(handler.replace(":", "."))
        assert [error["error_class"] for error in receipt["errors"]] == [error_class], handler
        assert says in troubles[f"run {receipt['run_id']} of {receipt['policy']}"]
    assert jobs.project.receipt("tasks.mark")["state"] == "complete"
    assert jobs.effects() == [hour(1)]


def test_retry_gets_the_same_slot_and_run_and_has_the_only_effect(jobs):
    jobs.handlers("""
        def flaky(job):
            job.connection.execute("insert into effects values (%s, %s)",
                                   [job.slot, Jsonb([job.run_id, job.attempt])])
            assert job.attempt == 2""")
    jobs.hourly(handler="tasks:flaky", backoff="0 seconds")
    jobs.tick_at(hour(1))
    jobs.work()
    assert jobs.project.rows("select slot, payload from effects") == [(hour(1), [1, 2])]


def test_async_handler_may_print_and_leave_a_thread_behind(jobs, capfd):
    jobs.handlers("""
        async def chatty(job):
            await asyncio.sleep(0)
            print("by print"); os.write(1, b"by write")
            threading.Thread(target=time.sleep, args=[600]).start()
            mark(job)""")
    assert jobs.once(handler="tasks:chatty")["state"] == "complete"
    assert len(jobs.effects()) == 1
    assert capfd.readouterr() == ("", "by print\nby write")


@pytest.mark.parametrize("then", ["pass", "1 / 0", "job.connection.execute('begin; select 1 / 0')"])
def test_handler_that_commits_by_sql_is_not_tried_again(jobs, then):
    jobs.handlers(f"def commits(job): mark(job); job.connection.execute('commit'); {then}")
    receipt = jobs.once(handler="tasks:commits", max_attempts=5, backoff="0 seconds")
    assert (receipt["state"], len(jobs.effects())) == ("stalled", 1)


def test_without_a_transaction_a_failed_handlers_writes_stay(jobs):
    jobs.handlers("def flaky(job): mark(job); assert job.attempt == 2")
    receipt = jobs.once(handler="tasks:flaky", transaction=False, max_attempts=2, backoff="0s")
    assert (receipt["state"], len(jobs.effects())) == ("complete", 2)


@pytest.fixture
def stopped(jobs, monkeypatch):
    """Stops the worker once the handler `stuck` has got as far as `is_ready` says."""
    monkeypatch.setattr(runner, "_GRACE_SECONDS", 0)

    def stop(is_ready):
        jobs.define(handler="tasks:stuck", transaction=False, backoff="1 hour")
        jobs.project.do("start", name="j")
        context = WorkerContext()
        with ThreadPoolExecutor() as threads, jobs.project.db.clone() as db:
            threads.submit(Worker(db, context).work_on_next)
            wait_until(is_ready)
            context.stopping.set()
        assert jobs.project.rows("select state, attempts from pgdrain.ranges") == [("pending", 0)]

    return stop


def test_stopped_handler_leaves_no_query_running(jobs, stopped, monkeypatch):
    monkeypatch.setattr(runner, "_FORCE_AFTER_SECONDS", 60)
    jobs.handlers("def stuck(job): job.connection.execute('select pg_sleep(600)')")
    stopped(jobs.sleepers)
    wait_until(lambda: not jobs.sleepers())


def test_handler_that_ignores_sigterm_is_killed_with_what_it_started(jobs, stopped):
    jobs.handlers("""
        def stuck(job):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            # Its session lasts until every process that holds the socket has gone.
            started = subprocess.Popen(["sleep", "600"], pass_fds=[job.connection.fileno()])
            job.connection.execute("insert into effects (n) values (pg_backend_pid())")
            started.wait()""")
    stopped(jobs.effects)
    session = "select from pg_stat_activity where pid in (select n from effects)"
    wait_until(lambda: not jobs.project.rows(session))
