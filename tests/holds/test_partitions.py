"""A partition goes whole only if none of its rows must stay."""

import threading

import pytest

from tests.families.support import exempt, ids
from tests.support.faults import meanwhile

SLICED = """
    create table customers (id int primary key); insert into customers values (1), (2);
    create table t (id int, customer_id int references customers, at timestamptz)
        partition by range (at);
    create table first partition of t for values from (minvalue) to ('2020-01-01Z');
    create table second partition of t for values from ('2020-01-01Z') to ('2021-01-01Z');
    create table rest partition of t default;
    insert into t values (1, 1, '2019-06-01Z'), (2, 1, '2020-06-01Z'), (3, 2, now());"""


@pytest.mark.parametrize(("how", "left"), [("drop", [3, 4]), ("detach", [1, 3, 4])])
@pytest.mark.parametrize("row", ["(4, 2, '2019-06-01Z')", "(4, 1, '1970-01-01Z')"])
def test_a_held_row_or_a_time_that_means_never_keeps_it(project, how, left, row):
    project.sql(f"{SLICED} insert into t values {row}")
    project.policy(partitions=how)
    exempt(project, "customers", "id", 2)

    receipt = project.run(workers=1)

    assert ids(project) == left
    assert [one["table"] for one in receipt["partitions"]] == ["public.second"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["drop", "detach"])
def test_a_hold_on_none_of_its_rows_does_not_keep_it_beside_a_writer(project, how):
    project.sql(f"{SLICED} insert into t select 5, 1, '2020-06-01Z' from generate_series(1, 50000)")
    project.sql("create index on t (id)")
    project.policy(partitions=how, hold_above=1)
    exempt(project, "customers", "id", 2)
    done, application = threading.Event(), project.connect(autocommit=True)

    def write():
        while not done.is_set():
            application.execute("update t set id = 3 where id = 3")

    with meanwhile(write):
        try:
            receipt = project.run(workers=1)
        finally:
            done.set()

    assert (receipt["state"], ids(project)) == ("complete", [3])


def test_a_partition_that_somebody_detaches_takes_its_holds_along(project):
    project.sql(f"{SLICED} insert into t values (4, 2, '2020-06-01Z')")
    project.policy()
    exempt(project, "t", "id", 4)
    project.sql("alter table t detach partition second")
    project.policy(table="second")

    assert (project.run(workers=1)["rows_deleted"], ids(project, "second")) == (1, [4])
