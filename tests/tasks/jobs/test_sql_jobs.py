from concurrent.futures import ThreadPoolExecutor

import pytest

from pgdrain.engine.context import WorkerContext
from tests.support.jobs import MARK
from tests.support.waiting import wait_until

INSERT = "insert into effects default values"
COMMITS = f"create procedure commits() language plpgsql as $$ begin {INSERT}; commit; end $$"


def test_statements_with_percent_signs_quotes_and_comments_run_in_order(jobs):
    script = r"""create table notes (said text);
        insert into notes values ('100% %s %(x)s {} \ it''s'), ($$;$$), (7 % 4); -- the end"""
    assert jobs.once(sql=script)["state"] == "complete"
    said = jobs.project.rows("select said from notes")
    assert said == [(r"100% %s %(x)s {} \ it's",), (";",), ("3",)]


def test_failed_statement_undoes_the_earlier_ones_and_shows_in_status(jobs):
    (error,) = jobs.once(sql=f"{MARK}; select 1 / 0")["errors"]
    assert (error["error_class"], jobs.effects()) == ("22012", [])
    assert "division by zero" in jobs.troubles()["run 1 of j"]


def test_job_that_fails_only_at_its_commit_is_not_complete(jobs):
    jobs.project.sql("create table once (n int unique deferrable initially deferred)")
    receipt = jobs.once(sql=f"{MARK}; insert into once values (1), (1)")
    assert (receipt["state"], jobs.effects()) == ("stalled", [])


@pytest.mark.parametrize("statement", ["commit", "call commits()", "vacuum effects"])
def test_what_needs_no_transaction_fails_at_once_with_the_cure(jobs, statement):
    jobs.project.sql(COMMITS)
    receipt = jobs.once(sql=f"{INSERT}; {statement}", max_attempts=5)
    assert (receipt["state"], jobs.effects()) == ("stalled", [])
    assert "transaction = false" in receipt["last_error"]


def test_without_a_transaction_a_job_may_vacuum_or_commit(jobs):
    jobs.project.sql(COMMITS)
    assert jobs.once(sql="call commits()", transaction=False)["state"] == "complete"
    assert jobs.once(sql="vacuum effects -- 100%", transaction=False)["state"] == "complete"
    assert jobs.project.value("select reltuples from pg_class where relname = 'effects'") == 1


@pytest.mark.parametrize(
    ("script", "says"),
    [("vacuum effects; analyze effects", "only statement"), (f"begin; {INSERT}", "left a trans")],
)
def test_without_a_transaction_what_cannot_work_says_why(jobs, script, says):
    assert says in jobs.once(sql=script, transaction=False)["last_error"]


def test_job_that_changes_role_and_settings_still_completes(jobs):
    jobs.project.admin.execute("grant pg_monitor to app")
    try:
        script = f"{MARK}; set role pg_monitor; set search_path = ''; set datestyle = german"
        assert jobs.once(sql=script)["state"] == "complete"
    finally:
        jobs.project.admin.execute("revoke pg_monitor from app")


def test_write_in_a_read_only_transaction_is_a_failure_and_not_an_outage(jobs):
    receipt = jobs.once(sql=f"set local transaction_read_only = on; {MARK}")
    assert (receipt["state"], receipt["errors"][0]["error_class"]) == ("stalled", "25006")


def test_lost_connection_costs_no_attempt_and_shows(jobs):
    receipt = jobs.once(sql="select pg_terminate_backend(pg_backend_pid())", backoff="1 hour")
    assert (receipt["state"], receipt["errors"]) == ("running", [])
    assert "lost its connection" in receipt["waiting_on"]
    assert "administrator command" in receipt["waiting_on"]


@pytest.mark.parametrize("transaction", [True, False])
@pytest.mark.slow
def test_job_is_cancelled_at_its_timeout(jobs, transaction):
    receipt = jobs.once(sql="select pg_sleep(600)", timeout="500 ms", transaction=transaction)
    assert "past its timeout of 500 milliseconds" in receipt["last_error"]
    wait_until(lambda: not jobs.sleepers())


@pytest.mark.slow
def test_job_that_swallows_cancellation_does_not_keep_its_worker(jobs):
    script = """do $$ begin loop
        begin perform pg_sleep(600); exception when query_canceled then null; end;
    end loop; end $$"""
    assert jobs.once(sql=script, timeout="500 ms")["errors"][0]["error_class"] == "timeout"


@pytest.mark.slow
def test_job_may_outlast_the_timeouts_and_lease_of_a_batch(jobs):
    limits = {"statement_timeout": "200 ms", "lease": "1 second"}
    jobs.project.apply(jobs={"j": {"sql": f"select pg_sleep(1.5); {MARK}"}}, database=limits)
    jobs.project.do("start", name="j")
    with ThreadPoolExecutor() as threads:
        working = threads.submit(jobs.work)
        wait_until(lambda: jobs.project.tick() or working.done())
    assert jobs.project.rows("select state, attempts from pgdrain.ranges") == [("done", 0)]


def test_job_is_not_claimed_with_less_time_left_than_its_timeout(jobs):
    jobs.define(timeout="5 minutes")
    jobs.project.do("start", name="j")
    jobs.work(WorkerContext(seconds_left=lambda: 299))
    assert jobs.effects() == []
    jobs.work(WorkerContext(seconds_left=lambda: 360))
    assert len(jobs.effects()) == 1


@pytest.mark.slow
def test_retries_back_off_by_doubling_until_the_attempts_are_spent(jobs):
    jobs.once(sql="select 1 / 0", max_attempts=3, backoff="10 minutes")
    attempts = []
    for minutes in (9, 2, 19, 2, 600):
        jobs.project.travel(f"{minutes} minutes")
        jobs.work()
        attempts.append(jobs.project.receipt("j")["errors"][0]["attempts"])
    assert attempts == [1, 2, 2, 3, 3]


def test_mended_job_reaches_the_run_that_is_replayed(jobs):
    assert jobs.once(sql="select 1 / 0")["state"] == "stalled"
    jobs.define()
    jobs.project.do("replay", run="j")
    jobs.work()
    assert (len(jobs.effects()), jobs.troubles()) == (1, {})


@pytest.mark.parametrize("ending", ["cancel", "lose the lease"])
def test_job_that_is_no_longer_its_workers_commits_nothing(jobs, ending):
    jobs.define(sql=f"{MARK}; select pg_advisory_xact_lock(1)", backoff="1 day")
    jobs.project.do("start", name="j")
    with ThreadPoolExecutor() as threads, jobs.project.connect() as gate:
        gate.execute("select pg_advisory_xact_lock(1)")
        threads.submit(jobs.work)
        wait_until(lambda: jobs.project.value("select is_called from effects_n_seq"))
        if ending == "cancel":
            jobs.project.do("cancel", run="j")
        else:
            jobs.project.travel("1 hour")
            jobs.project.tick()
    assert jobs.effects() == []


def test_job_stored_with_an_unknown_key_does_not_run(jobs):
    jobs.define()
    jobs.project.do("start", name="j")
    jobs.project.sql("""update pgdrain.runs set spec = spec || '{"run_as": "reader"}'""")
    jobs.work()
    assert (jobs.effects(), jobs.project.value("select state from pgdrain.runs")) == ([], "failed")
    assert "has run_as" in jobs.project.value("select reason from pgdrain.runs")
