"""A kind of run, a sink, a filter, an action and a gate that the engine has never heard of."""

from dataclasses import dataclass

import pytest

from pgdrain.config.section import Section
from pgdrain.control.blocked_rows import New
from pgdrain.control.tally import Tally
from pgdrain.engine import gates, states
from pgdrain.engine.batches.halving import Halving
from pgdrain.engine.batches.range_batcher import RangeBatcher
from pgdrain.engine.context import WorkerContext
from pgdrain.engine.task import TASKS, Task
from pgdrain.engine.worker import Worker
from pgdrain.rows.actions import Sink
from pgdrain.rows.actions.base import Action
from pgdrain.rows.filters import FILTERS, Filter
from pgdrain.store import literal
from pgdrain.tasks.drain import sinks
from tests.support import faults
from tests.support.command import call
from tests.support.faults import EXPIRED, LIVE
from tests.support.project import POLICY


@dataclass(frozen=True)
class OnlyEven(Filter):
    key = "only_even"

    @classmethod
    def of(cls, policy):
        return cls()

    def check(self, tx, target):
        return []

    def condition(self, target):
        return f"{target.qualified('id')} % 2 = 0 OR false"


class Forget(Action):
    privileges = ("SELECT", "UPDATE")

    def statement(self, table, condition):
        return "UPDATE {} SET at = NULL WHERE {}".format(*table.expired_rows(condition))


class Lunch(gates.Gate):
    def check(self, rules):
        with self.db.transaction() as tx:
            is_closed = tx.run("SELECT FROM public.lunch")
        return gates.Closed("it is lunch", 3600) if is_closed else None


class Stamp(Section, frozen=True):
    batch_rows: int = 20
    window: str | None = None


class Stamping(Task):
    """Stamps the rows of `notes`. A range is some ids, and its checkpoint the next of them."""

    spec_type, noun, verb = Stamp, "stamp", "stamped"

    def work(self, turn):
        batcher = RangeBatcher(turn)
        Stamps(batcher).through(range(turn.lease.position, turn.lease.hi))
        batcher.run(lambda batch: batch.checkpoint(turn.lease.hi, done=True))


class Stamps(Halving):
    def act(self, batch, part):
        stamp = "UPDATE public.notes SET stamps = stamps + 1 WHERE id = ANY ({})"
        rows = batch.tx.run(stamp.format(literal(list(part.items))))
        batch.checkpoint(part.items[-1] + 1, Tally(rows, {"batches": 1}))

    def blame(self, item, rejected):
        self._batcher.block_alone([New([str(item)], rejected.error.sqlstate, "It takes no stamp.")])


class Copies(Sink):
    key = "copies"

    @classmethod
    def is_for(cls, policy):
        return True

    def keep(self, tx, arriving):
        for shape, rows, csv in list(arriving):
            tx.connection.execute("INSERT INTO copies VALUES (%s, %s, %s)", [shape.name, rows, csv])


@pytest.fixture
def stamping(project, monkeypatch):
    """Creates a run of the new kind over 200 notes, of which the 77th takes no stamp."""
    monkeypatch.setitem(TASKS, "stamp", f"{__name__}:Stamping")
    project.sql("""
        create table notes (id int primary key, stamps int default 0,
            check (id <> 77 or stamps = 0));
        insert into notes select generate_series(0, 199)""")
    project.apply()
    bounds = [(0, 100), (100, 200)]
    return lambda **keys: project.db.once(
        states.create_planned, "stamp", "stamp:notes", Stamp(**keys), bounds
    )


def work_until_idle(project):
    worker = Worker(project.db, WorkerContext())
    while worker.work_on_next():
        pass


def test_a_new_kind_gets_batches_counts_a_receipt_and_the_isolation_of_a_bad_row(project, stamping):
    run_id = stamping()

    work_until_idle(project)

    receipt = project.receipt(run_id)
    assert (receipt["state"], receipt["rows"], receipt["rows_blocked"]) == ("complete", 199, 1)
    assert [row["key"] for row in receipt["blocked"]] == [{"1": "77"}]
    assert project.rows("select id from notes where stamps <> 1") == [(77,)]
    assert project.value("select sum((other_rows -> 'batches')::int) from pgdrain.ranges") >= 10
    assert "stamped   199 rows" in call(project, "status", run_id).stdout


def test_a_new_kind_goes_through_the_queue(pipeline, project, stamping):
    run_id = stamping()

    pipeline.tick()
    while project.receipt(run_id)["state"] != "complete":
        pipeline.handle(pipeline.receive())

    assert project.value("select sum(stamps) from notes") == 199


def test_a_new_kind_obeys_pause_and_the_gates(project, stamping):
    hour = (project.value("select extract(hour from now())::int") + 6) % 24
    paused, outside = stamping(), stamping(window=f"{hour:02}:00-{hour:02}:30")
    project.do("pause", run=str(paused))

    work_until_idle(project)

    assert "is closed until" in project.receipt(outside)["waiting_on"]
    assert project.value("select sum(stamps) from notes") == 0


def test_a_new_kind_waits_for_a_locked_table_and_blames_no_row(project, stamping):
    run_id = stamping()
    with project.connect() as application:
        application.execute("lock notes")
        Worker(project.db, WorkerContext()).work_on_next()

    receipt = project.receipt(run_id)
    assert "holds a lock on the table" in receipt["waiting_on"]
    assert receipt["rows_blocked"] == 0


@pytest.mark.parametrize("children", [[], ["items"]], ids=["alone", "with a family"])
def test_a_sink_gets_each_row_in_the_transaction_that_takes_it(project, monkeypatch, children):
    monkeypatch.setattr(sinks, "SINKS", [Copies])
    project.table(expired=300, live=100)
    project.sql("create table copies (name text, rows int, csv bytea)")
    if children:
        project.sql("create table items (id int references t); insert into items select id from t")
    project.policy(children=children, batch_rows=50)

    assert project.run()["rows_deleted"] == 300
    for name in ["t", *children]:
        text = project.value("select string_agg(csv, '') from copies where name = %s", name)
        assert sorted(int(line.split(b",")[0]) for line in text.splitlines()) == [*range(1, 301)]


def test_a_filter_narrows_the_estimate_and_every_batch(project, monkeypatch):
    monkeypatch.setattr("pgdrain.rows.selection.FILTERS", (*FILTERS, OnlyEven))
    faults.start(project, where="id > 100")

    (plan,) = project.do("plan", policies={"p": POLICY})["policies"]
    receipt = project.run()

    assert plan["estimated_rows"] == EXPIRED / 2
    assert receipt["rows_deleted"] == (EXPIRED - 100) / 2
    assert project.value("select count(*) from t where id % 2 = 1") == (EXPIRED + LIVE) / 2


def test_no_filter_goes_with_whole_partitions(project, monkeypatch):
    monkeypatch.setattr("pgdrain.rows.selection.FILTERS", (OnlyEven,))
    project.sql("create table t (id int, at timestamptz) partition by range (at)")

    (plan,) = project.do("plan", policies={"p": POLICY | {"partitions": "drop"}})["policies"]

    assert "cannot obey `only_even`" in plan["refusal"]


def test_an_action_gets_the_walk_the_checkpoints_and_the_count(project, monkeypatch):
    monkeypatch.setattr("pgdrain.rows.actions.Delete", Forget)
    faults.start(project)

    assert project.run()["rows_deleted"] == EXPIRED
    assert project.rows("select count(*), count(at) from t") == [(EXPIRED + LIVE, LIVE)]


def test_a_gate_makes_the_run_wait_and_says_why(project, monkeypatch):
    monkeypatch.setattr(gates, "GATES", (*gates.GATES, Lunch))
    project.sql("create table lunch as select")
    faults.start(project)
    worker = Worker(project.db, WorkerContext())

    assert worker.work_on_next()
    assert not worker.work_on_next()
    assert project.receipt()["waiting_on"] == "it is lunch"
    assert faults.expired_left(project) == EXPIRED

    project.sql("delete from lunch")
    project.travel("1 hour")
    faults.assert_drained(project, project.run())


def test_a_run_of_a_kind_that_this_code_lacks_is_shown_and_can_be_cancelled(project, stamping):
    run_id = stamping()
    del TASKS["stamp"]

    assert [run["run_id"] for run in project.do("status")["runs"]] == [run_id]
    assert project.do("cancel", run=str(run_id))["state"] == "cancelled"


def test_a_new_kind_is_not_told_as_a_policy(project, stamping):
    run_id = stamping()
    work_until_idle(project)

    assert project.receipt(run_id)["next_step"]["command"] == f"pgdrain cancel {run_id}"
    assert project.do("history")["runs"][0]["rows_deleted"] == 0
    assert "not planned" not in call(project, "status", run_id).stdout


def test_a_policy_with_two_sinks_is_refused(project, monkeypatch):
    monkeypatch.setattr(sinks, "SINKS", [*sinks.SINKS, Copies])
    project.table(expired=1, live=0)

    (plan,) = project.do("plan", policies={"p": POLICY | {"archive": "/archive"}})["policies"]

    assert plan["refusal"] == "archive: a policy has one sink. Remove it or `copies`."
