import pytest

from pgdrain import config
from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from pgdrain.errors import Refused
from pgdrain.monitoring import wait_while
from pgdrain.operations.apply import apply
from tests.support import faults
from tests.support.command import call


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("update flags set busy = true", "wait_while is true"),
        ("update flags set busy = null", "wait_while gives NULL instead of true or false"),
        ("delete from flags", "wait_while gives no row"),
        ("insert into flags values (false)", "wait_while gives several rows"),
        ("drop table flags", 'wait_while fails: relation "flags" does not exist'),
        ("alter table flags alter busy type int using 0", "wait_while does not give one column"),
    ],
)
def test_only_false_lets_a_drain_work_and_jobs_go_on(project, change, said):
    project.sql("create table flags as select false as busy")
    limits = {"wait_while": "select busy from flags where 'a' like '%'; -- set by the deploy"}
    faults.start(project, database=limits)
    project.sql(change)

    assert Worker(project.db, WorkerContext()).work_on_next()

    assert said in project.receipt()["waiting_on"]
    status = project.do("status")
    assert said in status["database"]["trouble"]
    troubles = [one["code"] for one in status["needs_a_person"]]
    assert troubles == ([] if said.endswith("is true") else ["wait_while"])
    assert (faults.expired_left(project), faults.attempts(project)) == (faults.EXPIRED, 0)
    project.sql("drop table if exists flags; create table flags as select false as busy")
    project.travel("1 minute")
    faults.assert_drained(project, project.run())


def test_a_query_that_hangs_counts_as_failing(project):
    limits = {"wait_while": "select pg_sleep(600) is null", "statement_timeout": "200 ms"}
    applied = project.apply(database=limits, jobs={"j": {"sql": "select 1"}})
    assert "Drains will wait" in applied["warnings"][0]
    assert applied["database"] == ["wait_while", "statement_timeout"]
    planned = project.do("plan", policies={}, database=limits)
    assert "Drains will wait" in planned["notices"][0]["text"]
    assert "statement timeout" in project.do("status")["database"]["trouble"]
    assert project.run("j")["state"] == "complete"


def test_plan_and_apply_refuse_what_is_not_one_query_for_a_boolean(project):
    project.table(expired=1, live=0)
    for query in [
        "select busy from missing",
        "select 1",
        "select true, false",
        "now() > '2020-01-01'",
        "delete from t returning true",
        "with gone as (delete from t returning 1) select false",
        "select false; commit; delete from t",
        "select true from t where false",
        "select max(id) > 1 from t where false",
        "select $1",
    ]:
        with pytest.raises(Refused, match="wait_while"):
            project.apply(database={"wait_while": query})
        assert call(project, "plan").returncode == 2
    assert project.value("select count(*) from t") == 1


def test_a_deploy_may_roll_back_to_a_query_that_now_fails(project):
    def deploy(query):
        project.configure(database={"wait_while": query})
        apply(project.db, config.load(project.folder / "pgdrain.toml"), check_unchanged=False)

    project.sql("create table flags as select false as busy")
    deploy("select busy from flags")
    deploy("select false")
    project.sql("drop table flags")

    deploy("select busy from flags")
    with pytest.raises(Refused, match="wait_while fails"):
        deploy("select busy from other")


def test_a_query_on_what_the_role_cannot_see_is_refused_with_the_grant(project):
    busy = "select count(*) > 50 from pg_stat_activity where state = 'active'"
    with pytest.raises(Refused, match='GRANT pg_monitor TO "app"'):
        project.apply(database={"wait_while": busy})
    project.apply(database={"wait_while": busy.replace("state", "application_name")})


def test_a_query_leaves_no_lock_or_setting_behind(project):
    probe = "select not pg_try_advisory_lock(42) or set_config('work_mem', '77kB', false) = ''"
    project.apply(database={"wait_while": probe})

    assert project.do("status")["database"]["trouble"] is None
    assert project.value("select pg_try_advisory_lock(42)")
    assert project.db.connection().execute("show work_mem").fetchone() != ("77kB",)


def test_a_slow_query_is_not_asked_before_every_batch(project, monkeypatch):
    asked, ask = [], wait_while.ask
    monkeypatch.setattr(wait_while, "ask", lambda *given: asked.append(1) or ask(*given))
    limits = {"wait_while": "select pg_sleep(1.1) is null"}
    faults.start(project, database=limits, batch_rows=600)
    asked.clear()

    assert Worker(project.db, WorkerContext()).work_on_next()

    assert len(asked) == 1 and faults.expired_left(project) < faults.EXPIRED - 100
