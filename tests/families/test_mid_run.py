"""The application writes to a family, or changes its tables, while a run is under way."""

from contextlib import contextmanager

import pytest

from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from pgdrain.operations import perform
from tests.families.support import BOTH, TREE, exempt, forest, ids, outcome, sizes
from tests.support import faults
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

CASCADING = """alter table parts drop constraint parts_t_id_fkey,
    add foreign key (t_id) references t on delete cascade;"""


def apart(project, operation, **arguments):
    """On a connection of its own, because the run in another thread uses the project's."""
    with project.db.clone() as db:
        return perform(db, operation, arguments)


@contextmanager
def batch_in_flight(project, **keys):
    """Holds the first batch after it has taken its snapshot, and before it has locked any row."""
    project.sql("""
        create function snag() returns trigger language plpgsql as $$ begin
            while not pg_try_advisory_xact_lock_shared(1) loop perform pg_sleep(0.01); end loop;
            return null;
        end $$;
        create trigger snag before delete on t for each statement execute function snag()""")
    project.policy(faults.PATIENT, **keys)
    project.admin.execute("select pg_advisory_lock(1)")
    with faults.meanwhile(project.run, workers=1) as run:
        try:
            wait_until(lambda: faults.sessions(project, "wait_event = 'PgSleep'"))
            yield run
        finally:
            release(project)


def release(project):
    project.admin.execute("select pg_advisory_unlock_all()")


# Each has the application's write, the rows of t and `parts` that stay, and the parts that go.
WRITES = {
    "a new child": ("insert into parts values (13, 1)", [3], [31, 32], 5),
    "a child moves to a live row": (
        "update parts set t_id = 3 where id = 11",
        [3],
        [11, 31, 32],
        3,
    ),
    "a child moves to an expired row": ("update parts set t_id = 1 where id = 31", [3], [32], 5),
    "the parent is renewed": ("update t set at = now() where id = 1", [1, 3], [11, 12, 31, 32], 2),
}


@pytest.mark.parametrize("key", ["", CASCADING], ids=["no action", "cascade"])
@pytest.mark.parametrize(("write", "roots", "parts", "gone"), WRITES.values(), ids=WRITES)
def test_a_write_during_a_batch_is_obeyed_and_counted(project, key, write, roots, parts, gone):
    project.sql(TREE + key)

    with batch_in_flight(project, children=BOTH) as run:
        project.sql(write)

    assert outcome(run.result()) == ("complete", 3 - len(roots), 0)
    assert [ids(project, table) for table in ("t", *BOTH)] == [roots, parts, parts]
    assert run.result()["children"]["public.parts"] == gone


def test_a_link_that_is_made_during_a_batch_is_cut_and_does_not_cascade(project):
    project.sql(f"{TREE} create table pins (id int references t on delete cascade)")

    with batch_in_flight(project, children=BOTH, unlink=["pins.id"]) as run:
        project.sql("insert into pins values (1)")

    assert (*outcome(run.result()), run.result()["rows_unlinked"]) == ("complete", 2, 0, 1)
    assert ids(project, "pins") == [None]


@pytest.mark.parametrize(
    "write", ["insert into kids values (1, 'held')", "update kids set owner = 'held' where id = 1"]
)
def test_a_child_that_becomes_exempt_during_a_batch_is_not_taken_by_a_cascade(project, write):
    project.table(expired=2, live=1)
    project.sql("""
        create table kids (id int references t on delete cascade, owner text);
        insert into kids select id, 'free' from t""")
    project.apply()
    exempt(project, "kids", "owner", "held")

    with batch_in_flight(project) as run:
        project.sql(write)

    assert (outcome(run.result()), ids(project)) == (("complete", 1, 0), [1, 3])


def test_exempt_add_returns_only_when_the_batch_in_flight_has_ended(project):
    project.table(expired=200, live=0)

    values = [str(id) for id in range(1, 201)]
    hold = {"table": "t", "column": "id", "reason": "Audit", "by": "ann"}

    with (
        batch_in_flight(project, batch_rows=20, walk="key") as run,
        faults.meanwhile(apart, project, "exempt.add", values=values, **hold) as added,
    ):
        try:
            wait_until(lambda: added.done() or faults.waiting_for_a_lock(project))
            assert not added.done()
        finally:
            release(project)
        added.result()
        then = ids(project)

    assert ids(project) == then
    assert len(then) >= 180
    assert outcome(run.result()) == ("complete", 200 - len(then), 0)


def test_pause_stops_between_whole_families_and_resume_finishes(project):
    forest(project, expired=40, live=0)

    with (
        batch_in_flight(project, children=BOTH, batch_rows=25),
        faults.meanwhile(apart, project, "pause", run="p") as paused,
    ):
        wait_until(lambda: paused.done() or faults.waiting_for_a_lock(project))
        release(project)
        paused.result()
        roots, parts, marks = sizes(project)

    assert sizes(project) == [roots, 2 * roots, 2 * roots]
    assert project.receipt()["children"] == {"public.parts": 80 - parts, "public.marks": 80 - marks}
    assert outcome(project.receipt()) == ("paused", 40 - roots, 0)
    project.do("resume", run="p")
    assert project.run(workers=1)["children"] == {"public.parts": 80, "public.marks": 80}


def begin(project, **keys):
    """Starts a run, and works on its first range. The family of row 200 is still there."""
    project.policy(**{"children": BOTH, "batch_rows": 40, "walk": "key"} | keys)
    project.do("start", name="p")
    assert Worker(project.db, WorkerContext()).work_on_next()
    assert ids(project)[0] > 1
    assert 200 in ids(project)


def test_a_new_table_blocks_its_rows_and_a_new_key_of_a_listed_one_is_followed(project):
    forest(project, expired=200, live=1)
    begin(project)
    project.sql("""
        create table claims (id int references marks); insert into claims values (2001);
        alter table marks add t_id int references t; insert into marks values (1, null, 199)""")

    receipt = project.run(workers=1)

    assert outcome(receipt) == ("complete", 199, 1)
    assert receipt["children"] == {"public.parts": 398, "public.marks": 399}
    assert sizes(project) == [2, 4, 4]


@pytest.mark.parametrize(
    "change",
    [
        "alter table marks drop constraint marks_part_id_fkey",
        "drop table marks",
        "alter table marks enable row level security, force row level security",
        "alter table t add best int references marks on delete cascade",
    ],
)
def test_a_family_that_is_no_longer_as_listed_stops_the_run(project, change):
    forest(project, expired=200, live=1)
    begin(project)
    project.sql(change)
    before = sizes(project, ["t", "parts"])

    receipt = project.run(workers=1)

    assert receipt["state"] == "failed"
    assert "public.marks" in receipt["reason"] or receipt["reason_code"] == "self_cascade"
    assert sizes(project, ["t", "parts"]) == before


def test_a_key_that_is_dropped_between_two_batches_is_no_longer_followed(project):
    forest(project, expired=30, live=1)
    project.sql("""
        alter table marks add t_id int constraint side references t;
        insert into marks values (1, null, 30)""")
    application = project.connect(autocommit=True)

    with (
        batch_in_flight(project, children=BOTH, batch_rows=25, walk="key") as run,
        faults.meanwhile(application.execute, "alter table marks drop constraint side"),
    ):
        wait_until(lambda: faults.waiting_for_a_lock(project))
        release(project)

    assert outcome(run.result()) == ("complete", 30, 0)
    assert ids(project, "marks") == [1, 311, 312]


def test_a_listed_table_is_followed_through_a_rename_and_its_namesake_is_left(project):
    forest(project, expired=200, live=1)
    begin(project)
    project.sql("alter table marks rename to notes; create table marks as table notes")
    before = ids(project, "marks")

    receipt = project.run(workers=1)

    assert outcome(receipt) == ("complete", 200, 0)
    assert (ids(project, "marks"), ids(project, "notes")) == (before, [2011, 2012])


def test_an_exemption_reaches_a_run_under_way(project):
    forest(project, expired=200, live=0)
    begin(project)
    exempt(project, "marks", "id", 2001)

    assert outcome(project.run(workers=1)) == ("complete", 199, 0)
    assert ids(project, "marks") == [2001, 2002]


def test_a_run_under_way_stops_when_an_exempt_column_is_dropped(project):
    forest(project, expired=200, live=0)
    project.sql("alter table marks add owner int; update marks set owner = 7 where id = 2001")
    project.apply()
    exempt(project, "marks", "owner", 7)
    begin(project)
    project.sql("alter table marks drop owner")

    receipt = project.run(workers=1)

    assert (receipt["state"], receipt["reason_code"]) == ("failed", "exempt_column_gone")
    assert 200 in ids(project)
