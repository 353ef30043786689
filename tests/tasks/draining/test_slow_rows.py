"""A row that takes too long to delete blocks itself, and no other."""

import pytest

pytestmark = pytest.mark.slow

HASTY = {"statement_timeout": "200 ms"}


def slow_down(project, which):
    """Each try that reaches such a row is counted, although it is rolled back."""
    project.sql(f"""
        create sequence tries;
        create function dawdle() returns trigger language plpgsql as $$ begin
            perform nextval('tries'), pg_sleep(60);
            return null;
        end $$;
        create trigger dawdle after delete on t for each row when ({which})
            execute function dawdle()""")


@pytest.mark.parametrize("walk", ["pages", "key", "expiry"])
def test_one_slow_row_is_blocked_alone_after_few_tries_with_its_cause(project, walk):
    project.table(expired=2000, live=100)
    project.sql("create index on t (at)")
    slow_down(project, "old.id = 777")
    project.policy(database=HASTY, walk=walk)

    receipt = project.run(workers=1)

    assert (receipt["state"], receipt["rows_deleted"]) == ("complete", 1999)
    (blocked,) = receipt["blocked"]
    assert (blocked["key"], blocked["error_class"]) == ({"id": "777"}, "57014")
    assert "statement_timeout (200 milliseconds)" in blocked["reason"]
    assert "dawdle" in blocked["reason"]
    assert project.value("select last_value from tries") <= 8
    assert project.value("select sum(attempts) from pgdrain.ranges") == 0


def test_a_row_with_too_many_children_is_blamed_on_them(project):
    project.table(expired=50, live=5)
    project.sql("""
        create table child (id int, parent int references t on delete cascade);
        create index on child (parent);
        insert into child select g, 7 from generate_series(1, 50) g;
        create function dawdle() returns trigger language plpgsql as
            $$ begin perform pg_sleep(0.1); return null; end $$;
        create trigger dawdle after delete on child for each row execute function dawdle()""")
    project.policy(database=HASTY)

    receipt = project.run()

    assert (receipt["rows_deleted"], project.value("select count(*) from child")) == (49, 50)
    assert "foreign keys act on public.child" in receipt["blocked"][0]["reason"]


def test_a_table_whose_every_row_is_slow_is_quarantined_and_not_listed_row_by_row(
    project, monkeypatch
):
    monkeypatch.setattr("pgdrain.tasks.drain.working.keyed_rows._MOST_SLOW_IN_A_ROW", 3)
    project.table(expired=12, live=0)
    slow_down(project, "true")
    project.policy(database=HASTY)

    receipt = project.run()

    assert receipt["state"] == "stalled"
    assert "3 rows, one after another, were too slow" in receipt["last_error"]


def test_a_row_on_which_where_is_too_slow_is_not_said_to_have_expired(project):
    project.table(expired=50, live=5)
    project.policy(database=HASTY, where="id <> 7 or (select false from pg_sleep(id / 7 * 60))")

    receipt = project.run()

    assert receipt["rows_deleted"] == 49
    assert "may be one that should stay" in receipt["blocked"][0]["reason"]
