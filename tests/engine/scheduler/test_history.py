import pytest

from tests.support import faults

pytestmark = pytest.mark.slow


def counts(project):
    tables = ("runs", "leaves", "ranges", "blocked_rows")
    return {name: project.value(f"select count(*) from pgdrain.{name}") for name in tables}


def test_a_finished_run_is_trimmed_whole_once_it_is_older_than_history(project):
    faults.start(project, database={"history": "10 days"})
    project.sql(
        "create table child as select 7 as id; alter table child add foreign key (id) references t"
    )
    project.run()
    before = counts(project)
    assert all(before.values())

    project.travel("9 days")
    project.tick()
    assert counts(project) == before

    project.travel("2 days")
    project.tick()
    assert not any(counts(project).values())
    assert project.do("status")["policies"][0]["drained_to"] is not None


def test_a_run_that_is_not_over_keeps_its_history_however_old(project):
    faults.start(project)
    project.do("pause", run="p")
    before = counts(project)
    project.travel("400 days")
    project.tick()

    assert counts(project) == before
    project.do("resume", run="p")
    faults.assert_drained(project, project.run())


def test_a_long_history_goes_in_bounded_steps(project):
    run_id = faults.start(project)
    project.do("cancel", run="p")
    project.sql(
        f"insert into pgdrain.ranges (run_id) select {run_id} from generate_series(1, 25000)"
    )
    project.travel("401 days")

    project.tick()
    assert 0 < counts(project)["ranges"] < 25_000
    project.tick()
    assert not any(counts(project).values())
