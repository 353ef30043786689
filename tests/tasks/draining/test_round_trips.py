"""What a batch, a partition and a blocked row cost, in messages to the database."""

import pytest

from pgdrain.engine import worker
from pgdrain.engine.batches import pace, sizing
from pgdrain.hosts.standalone import serving
from pgdrain.store import Transaction
from pgdrain.tasks.drain.planning import planner

pytestmark = pytest.mark.slow


@pytest.fixture
def messages(monkeypatch):
    """What the clock sets off is put off, so that a slow machine sends no more of them."""
    for module, name in [
        (pace, "CHECK_SECONDS"),
        (worker, "CHECK_SECONDS"),
        (serving, "TICK_SECONDS"),
        (planner, "_GROUP_SECONDS"),
    ]:
        monkeypatch.setattr(module, name, 60)
    sent, send = [], Transaction._send
    monkeypatch.setattr(Transaction, "_send", lambda *a: (sent.append(a[1]), send(*a))[1])
    return sent


def drain(project, messages, **keys):
    project.policy(pace="fast", **keys)
    messages.clear()
    return project.run(workers=1, approve=True), len(messages)


@pytest.mark.parametrize("walk", ["pages", "key", "expiry"])
def test_a_batch_takes_few_round_trips(project, messages, walk):
    project.table(expired=200_000, live=0)
    project.sql("create index on t (at)")

    receipt, trips = drain(project, messages, walk=walk, batch_rows=1000)

    assert receipt["rows_deleted"] == 200_000
    assert trips < 200 * (2 if walk == "pages" else 4)


@pytest.mark.parametrize(("walk", "ties"), [("key", 1), ("expiry", 7), ("expiry", 900)])
def test_small_batches_over_an_index_share_one_search(project, messages, monkeypatch, walk, ties):
    monkeypatch.setattr(pace, "FAST", pace.Pace(40_000))
    monkeypatch.setattr(sizing, "TRIP_SECONDS", 10)
    project.sql(f"""
        create table t (id int primary key, at timestamptz);
        insert into t select g,
            case when mod(g, 10) = 0 then now()
                 else '2020-01-01Z'::timestamptz + g / {ties} * interval '1 s' end
        from generate_series(1, 60000) g;
        create index on t (at)""")

    receipt, _ = drain(project, messages, walk=walk)

    assert (receipt["rows_deleted"], project.value("select count(*) from t")) == (54_000, 6000)
    most = max(str(one).count("pgdrain.batch(") for one in messages)
    assert most > 2 or ties == 900


def test_a_small_partition_takes_few_round_trips(project, messages):
    project.sql("create table t (id int, at timestamptz) partition by list (id)")
    for n in range(150):
        project.sql(f"create table t{n} partition of t for values in ({n})")
    project.sql("insert into t select mod(g, 150), '2020-01-01Z' from generate_series(1, 1500) g")

    receipt, trips = drain(project, messages)

    assert receipt["rows_deleted"] == 1500
    assert trips < 150 * 7


@pytest.mark.parametrize("every", [1, 20])
def test_rows_that_a_foreign_key_holds_take_no_transaction_each(project, messages, every):
    project.table(expired=2000 * every, live=0)
    project.sql(f"""
        create table child (id int primary key references t);
        insert into child select id from t where mod(id, {every}) = 0""")

    receipt, trips = drain(project, messages, max_blocked_rows=10_000)

    assert (receipt["rows_blocked"], receipt["rows_deleted"]) == (2000, 2000 * (every - 1))
    assert all(f"Key (id)=({row['key']['id']})" in row["reason"] for row in receipt["blocked"])
    assert trips < 2000


def test_a_row_that_a_cascade_frees_is_not_blocked_for_being_referred_to(project, messages):
    project.table(expired=200, live=0)
    project.sql("""
        create table child (owner int references t on delete cascade,
                            editor int references t deferrable initially deferred);
        insert into child select id, id from t;
        insert into child values (null, 7)""")

    receipt, _ = drain(project, messages)

    assert (receipt["rows_deleted"], [row["key"] for row in receipt["blocked"]]) == (
        199,
        [{"id": "7"}],
    )


def test_lambda_workers_finish_what_one_tick_has_only_partly_sent(pipeline, project, monkeypatch):
    monkeypatch.setenv("PGDRAIN_WORKERS", "1")
    project.table(expired=5000, live=0)
    project.policy(batch_rows=10)
    ranges = project.do("start", name="p")["ranges"]["total"]

    pipeline.tick()

    assert pipeline.work() < ranges
    assert (project.receipt()["state"], project.receipt()["rows_deleted"]) == ("complete", 5000)
