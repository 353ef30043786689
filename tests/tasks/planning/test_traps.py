"""What would go wrong without an error, and the receipt's way to free the space."""

import pytest

from pgdrain.cron import Cron
from pgdrain.errors import Refused
from tests.families.support import THREE
from tests.policies.support import codes, notice, plan, refusal, run
from tests.support.command import call
from tests.support.waiting import wait_until


@pytest.mark.parametrize(
    ("kind", "value", "keys"),
    [
        ("timestamptz", "null", {}),
        ("date", "'infinity'", {}),
        ("bigint", "0", {"column_unit": "s"}),
        ("jsonb", "'{}'", {"expression": "(at ->> 'at')::date"}),
    ],
)
def test_a_time_that_is_never_set(project, kind, value, keys):
    project.sql(f"create table t (at {kind})")
    assert "no_times" not in codes(plan(project, **keys))

    project.sql(f"insert into t select {value} from generate_series(1, 500)")

    assert "NULL" in notice(plan(project, **keys), "no_times")["text"]


@pytest.mark.parametrize(
    ("kind", "value", "shown"),
    [
        ("timestamptz", "0001-01-01 00:00+09", "0001-12-31 BC"),
        ("timestamp", "1970-01-01", "1970-01-01"),
        ("timestamptz", "1969-12-31 19:00Z", "1969-12-31"),
        ("date", "1753-01-01", "1753-01-01"),
        ("date", "1970-01-02", "1970-01-02"),
    ],
)
@pytest.mark.parametrize("walk", ["pages", "expiry"])
def test_a_time_that_stands_for_never_stays_unless_it_is_to_expire(
    project, kind, value, shown, walk
):
    project.sql(f"""
        create table t (id int, "At" {kind}); create index on t ("At");
        insert into t values (1, '{value}'), (2, '1970-01-03'), (3, '1969-12-30'),
                             (4, '-infinity')""")
    keys = {"column": "At", "walk": walk}

    assert f"is {shown}," in notice(plan(project, **keys), "placeholder_time")["text"]
    run(project, **keys)
    assert project.rows("select id from t") == [(1,)]

    assert "placeholder_time" not in codes(plan(project, **keys, placeholder_times="expire"))
    run(project, **keys, placeholder_times="expire")
    assert project.rows("select id from t") == []


def test_a_placeholder_in_a_small_default_partition_is_seen_and_a_real_date_is_not(project):
    project.sql("""
        create table t (at date) partition by range (at);
        create table most partition of t for values from ('1950-01-01') to ('2021-01-01');
        create table rest partition of t default;
        insert into t select date '1955-01-01' + g from generate_series(1, 2000) g""")
    assert "placeholder_time" not in codes(plan(project))

    project.sql("insert into t values ('0001-01-01')")

    assert "placeholder_time" in codes(plan(project))


def test_large_objects_that_would_stay_behind(project):
    project.sql("""
        create domain blob as oid; create table t (id int primary key, at date, ip text, scan oid);
        create table files (t_id int references t on delete cascade, body blob)""")

    def columns(**keys):
        found = plan(project, **keys)["notices"]
        return [one["text"].split()[0] for one in found if one["code"] == "large_objects"]

    assert (columns(), columns(scrub=["scan"]), columns(scrub=["ip"])) == (
        ["body", "scan"],
        ["scan"],
        [],
    )
    project.admin.execute("""create extension lo; create trigger manage before update or delete on t
                             for each row execute function lo_manage(scan)""")
    assert columns() == ["body"]


@pytest.mark.parametrize(
    ("table", "kind", "value"),
    [("t", "oid", "{}"), ("files", "oid[]", "array[{}]"), ("heir", "blob", "{}")],
)
def test_large_objects_cannot_be_archived(project, table, kind, value):
    project.sql(f"""{THREE} create domain base as oid; create domain blob as base;
        create table files (t_id int references t); insert into files values (1);
        create table heir () inherits (t); insert into heir values (4, '2020-01-01Z');
        alter table {table} add body {kind} default {value.format("'t'::regclass::oid")}""")
    project.policy(archive="archive", children=["files"])  # These oids are no large objects.
    project.sql(f"update {table} set body = " + value.format("lo_from_bytea(0, 'x')"))

    with pytest.raises(Refused, match=f"body of public.{table} refers to large objects"):
        project.run()


def test_a_column_under_lo_manage_cannot_be_archived_even_while_it_is_empty(project):
    project.sql("create table t (at date, scan oid)")
    project.admin.execute("""create extension lo; create trigger manage before update or delete on t
                             for each row execute function lo_manage(scan)""")

    assert refusal(project, archive="archive").code == "bad_archive"


@pytest.mark.parametrize(
    ("hypertable", "keys"),
    [("t", {}), ("t", {"table": "chunk"}), ("parts", {}), ("pins", {"unlink": ["pins.id"]})],
)
def test_a_hypertable_is_refused_once_it_has_compression(project, hypertable, keys):
    """No test can reach TimescaleDB, so this stands in for its catalog alone."""
    project.sql(f"""{THREE} create table chunk () inherits (t); create table u (at date);
        create table parts (id int references t on delete cascade);
        create table pins (id int references t); create schema _timescaledb_catalog;
        create table _timescaledb_catalog.hypertable as select 'public'::name as schema_name,
            '{hypertable}'::name as table_name, 0::smallint as compression_state""")
    assert "hypertable" in codes(project.policy(**keys))

    project.sql("update _timescaledb_catalog.hypertable set compression_state = 1")

    with pytest.raises(Refused, match=f"public.{hypertable} is a TimescaleDB hypertable with"):
        project.run()
    assert "hypertable" not in codes(plan(project, table="u"))


@pytest.mark.parametrize(
    ("declared", "digits"), [("s", 3), ("s", 9), ("ms", 6), ("us", 9), ("ms", 0), ("ns", 6)]
)
@pytest.mark.parametrize("is_partitioned", [False, True])
def test_a_wrong_unit_refuses_each_run(project, declared, digits, is_partitioned):
    start = 1_500_000_000 * 10**digits
    parts = f"""partition by range (at);
        create table t1 partition of t for values from ({start}) to (maxvalue)"""
    project.sql(f"create table t (at bigint) {parts if is_partitioned else ''}")
    project.policy(column_unit=declared)
    project.sql(f"insert into t select {start} + g from generate_series(1, 20) g")

    with pytest.raises(Refused, match="Check the unit"):
        project.run()


def test_numbers_that_mean_never_and_a_stray_one_are_not_taken_for_a_wrong_unit(project):
    project.sql("""create table t as select unnest(array[
        1500000000, 1500000000000, 9999999999, 253402300799, 9223372036854775807]) as at""")

    assert "finer unit" in notice(plan(project, column_unit="s"), "far_future")["text"]
    assert run(project, column_unit="s")["rows_deleted"] == 1


@pytest.mark.parametrize(
    "text",
    [
        "0 0 * * * UTC",
        "0 0 * * * Europe/Paris",
        "CRON_TZ=UTC 0 0 * * *",
        "@daily EST",
        "0 0 * * * +02:00",
    ],
)
def test_a_zone_in_a_schedule_points_to_timezone(text):
    with pytest.raises(Refused, match="`timezone`"):
        Cron(text)


def test_a_sixth_field_that_is_a_weekday_is_not_taken_for_a_zone():
    with pytest.raises(Refused, match="it has 6 fields"):
        Cron("0 0 0 * * sat")


@pytest.mark.parametrize(
    ("expired", "live", "is_large"), [(20_000, 100, True), (20_000, 90_000, False), (50, 1, False)]
)
def test_after_a_large_drain_the_receipt_has_the_command_that_gives_the_space_back(
    project, expired, live, is_large
):
    project.table(expired, live)
    before = project.value("select pg_table_size('t')")

    ways = run(project)["disk"]["reclaim"]

    assert len(ways) == is_large == ("VACUUM (FULL" in call(project, "status", "p").stdout)
    for way in ways:
        assert way["command"].endswith("--table=public.t")
        project.admin.execute(way["sql"])
        assert before - project.value("select pg_table_size('t')") == pytest.approx(
            way["bytes"], rel=0.1
        )
        assert project.receipt()["disk"]["reclaim"] == []


def test_the_receipt_also_gives_back_the_space_of_children(project):
    project.table(100, 50)
    project.sql("""
        create table parts (t_id bigint references t, note text);
        create index on parts (t_id);
        insert into parts select id, repeat('x', 100) from t, generate_series(1, 200)""")
    before = project.value("select pg_table_size('parts')")
    # Postgres's counts arrive late, and an idle connection may send its own only when it is used.
    live = "select pg_stat_get_live_tuples('parts'::regclass)"
    wait_until(lambda: project.value(live) == 30_000)
    run(project, children=["parts"])
    wait_until(lambda: project.receipt() and project.value(live) == 10_000)

    disk = project.receipt()["disk"]

    (way,) = disk["reclaim"]
    assert (way["table"], way["command"]) == ("public.parts", None)
    assert disk["reusable_bytes"] > way["bytes"]
    assert f"  {way['sql']}\n" in call(project, "status", "p").stdout
    project.admin.execute(way["sql"])
    freed = before - project.value("select pg_table_size('parts')")
    assert freed == pytest.approx(way["bytes"], rel=0.1)
    assert project.receipt()["disk"]["reclaim"] == []


@pytest.mark.parametrize(("limit", "warns"), [("1 day", True), ("26 hours", False)])
def test_a_max_behind_that_passes_between_two_slots(project, limit, warns):
    project.table(10, 10)
    planned = plan(project, schedule="0 2 * * *", max_behind=limit)
    assert ("max_behind_too_short" in codes(planned)) == warns


@pytest.mark.parametrize("keys", [{}, {"schemas": "pub*"}])
def test_a_receipt_repeats_the_warnings_of_its_plan(project, keys):
    project.table(expired=2, live=1)
    project.sql("create table kids (id int primary key references t on delete cascade)")

    receipt = run(project, **keys)

    assert codes(receipt) == codes(plan(project, **keys)) == ["cascade", "no_expiry_index"]
    assert "warning   Cascades also delete" in call(project, "status", "p").stdout
