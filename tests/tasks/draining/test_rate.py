import pytest

from tests.support import faults

pytestmark = pytest.mark.slow

RATE, ROWS = 1000, 2000


@pytest.mark.parametrize("workers", [1, 8])
def test_all_workers_together_never_outrun_the_limit(project, workers):
    project.table(ROWS, live=100)
    project.sql("""
        create table batches (at timestamptz, pid int, deleted bigint);
        create function note() returns trigger language plpgsql as $$ begin
            insert into batches select clock_timestamp(), pg_backend_pid(), count(*) from gone;
            return null;
        end $$;
        create trigger note after delete on t referencing old table as gone
            for each statement execute function note()""")
    project.policy(database=faults.PATIENT, max_rows_per_second=RATE, batch_rows=50, walk="key")
    project.do("start", name="p")
    began = project.value("select clock_timestamp()")

    assert project.run(workers=workers)["rows_deleted"] == ROWS

    # A slow machine only adds time, so this side of the limit holds anywhere. Each worker may
    # have one batch that it has not yet paid for.
    deleted = 0
    for at, rows in project.rows("select at, deleted from batches order by at"):
        deleted += rows
        assert deleted <= RATE * (at - began).total_seconds() + workers * 50
    assert (project.value("select count(distinct pid) from batches") > 1) == (workers > 1)


def test_a_sparse_table_books_no_more_of_the_rate_than_a_batch_should_use(project):
    project.table(expired=0, live=40_000)
    project.sql("""
        update t set at = '2020-01-01Z' where mod(id, 40) = 0;
        create table booked (ahead interval);
        create function note() returns trigger language plpgsql as $$ begin
            insert into booked select paced_to - clock_timestamp() from pgdrain.runs;
            return null;
        end $$;
        create trigger note after delete on t for each statement execute function note()""")
    project.policy(max_rows_per_second=RATE, batch_rows=2000, walk="key")

    assert project.run(workers=1)["rows_deleted"] == 1000
    assert project.value("select max(ahead) from booked").total_seconds() <= 0.1


def test_deletes_that_are_rolled_back_count_against_the_limit(project):
    project.table(expired=400, live=0)
    project.sql("""
        create table child (id int references t);
        insert into child select id from t where mod(id, 20) = 0;
        create sequence tried;
        create function note() returns trigger language plpgsql as
            $$ begin perform nextval('tried'); return old; end $$;
        create trigger note before delete on t for each row execute function note()""")
    project.policy(database=faults.PATIENT, max_rows_per_second=RATE, batch_rows=50)
    began = project.value("select clock_timestamp()")

    assert project.run(workers=2)["rows_deleted"] == 380

    tried = project.value("select last_value from tried")
    paid_until = project.value("select paced_to from pgdrain.runs")
    assert tried > 2 * 380
    assert tried <= RATE * (paid_until - began).total_seconds() + 2 * 50
