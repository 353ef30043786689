"""`verify`: a second opinion on what a policy should have taken."""

import json
from datetime import datetime, timedelta
from itertools import count

import pytest

from pgdrain.operations import verify
from pgdrain.tasks.drain.verifying import census, counting
from tests.families.support import exempt, forest
from tests.policies.support import apply, policy, run
from tests.policies.test_schemas import tenants
from tests.support.command import call
from tests.support.project import POLICY
from tests.support.waiting import wait_until

SLICED = """
    create table t (id int, at timestamptz) partition by range (at);
    create table old partition of t for values from ('2019-01-01Z') to ('2021-01-01Z')
        partition by list (id);
    create table old_1 partition of old for values in (1);
    create table old_rest partition of old default;
    create table rest partition of t default;
    insert into t values (1, '2020-01-01Z'), (2, '2020-01-01Z'), (3, '2022-01-01Z'), (4, now())"""


@pytest.fixture
def in_small_steps(monkeypatch):
    """Each call counts one page."""
    monkeypatch.setattr(verify, "SECONDS", 0)
    monkeypatch.setattr(counting, "_FIRST_SLOTS", census.SLOTS_ON_A_PAGE)


def verified(project, *arguments):
    done = call(project, "verify", *(arguments or ["p"]), "--json")
    found = json.loads(done.stdout)
    assert done.returncode == (0 if found["holds"] else 1)
    return found


def counts(found):
    return found["rows_overdue"], found["rows_exempt"]


def test_it_counts_before_a_run_passes_after_it_and_sees_a_late_arrival(project):
    project.table(expired=5000, live=100)
    apply(project, where="id > 10")
    exempt(project, "t", "id", 1, 11, 5001)

    before = verified(project)
    assert (*counts(before), before["run_id"]) == (4989, 1, None)
    assert before["oldest"] == "2020-01-01T00:00:12+00:00"

    receipt = project.run()
    after = verified(project)
    assert (*counts(after), after["cutoff"], after["holds"]) == (0, 1, receipt["cutoff"], True)

    project.sql("insert into t values (9999, '2021-01-01Z')")
    said = call(project, "verify")
    assert (said.returncode, "1 row, the oldest from 2021-01-01" in said.stdout) == (1, True)


def test_it_trusts_neither_the_runs_record_nor_the_index(project):
    project.table(expired=3000, live=0)
    project.sql("create index by_time on t (at) where id < 0")
    project.admin.execute(
        "update pg_index set indpred = null where indexrelid = 'by_time'::regclass"
    )

    receipt = run(project)

    assert (receipt["state"], receipt["rows_deleted"]) == ("complete", 0)
    assert counts(verified(project)) == (3000, 0)


def test_the_cutoff_is_never_one_that_keep_protects(project):
    project.table(expired=0, live=1)
    run(project, keep="1 day")
    project.sql("insert into t values (7, now() - interval '2 days')")
    assert verified(project)["rows_overdue"] == 1
    assert verified(project, "p", "--cutoff", "2020-01-01")["holds"]
    assert call(project, "verify", "p", "--cutoff", "2999-01-01").returncode == 2

    apply(project, keep="10 days")

    assert verified(project)["holds"]


def aged(project, *ages):
    for age in ages:
        project.sql(f"insert into t select max(id) + 1, now() - interval '{age}' from t")


@pytest.mark.parametrize(
    ("keys", "hours"), [({}, 24), ({"schedule": "0 2 * * *"}, 68), ({"max_behind": "6 hours"}, 6)]
)
def test_long_after_the_last_run_it_allows_only_max_behind(project, keys, hours):
    project.table(expired=1, live=1)
    run(project, **keys)

    project.travel(f"30 days {hours - 1} hours")
    found = verified(project)
    assert (found["holds"], found["run_id"]) == (True, None)
    assert found["seconds_uncovered"] == found["max_behind_seconds"] == hours * 3600

    project.travel("2 hours")
    assert counts(verified(project)) == (1, 0)
    assert "as it may be at most" in call(project, "verify").stdout


@pytest.mark.parametrize(
    "before", [{"keep": "100 years"}, {"where": "id < 0"}, {"keep_last": 100}, {"table": "other"}]
)
def test_a_run_of_the_policy_as_it_was_proves_nothing(project, before):
    project.table(expired=10, live=1)
    project.sql("create table other (like t)")
    assert run(project, **before)["state"] == "complete"

    apply(project)

    assert counts(verified(project)) == (10, 0)


def test_a_run_with_an_early_cutoff_never_makes_the_cutoff_earlier(project):
    project.table(expired=10, live=1)
    apply(project)
    project.run(cutoff="2019-01-01")
    assert counts(verified(project)) == (10, 0)

    full = project.run(approve=True)
    aged(project, "30 days 1 hour")
    project.run(cutoff=(datetime.fromisoformat(full["cutoff"]) - timedelta(hours=2)).isoformat())

    found = verified(project)
    assert (found["run_id"], found["rows_overdue"]) == (full["run_id"], 1)


@pytest.mark.parametrize(
    ("unit", "seconds", "wrong"),
    [
        ("s", 1, 1577836800000),
        ("s", 1, 1577836800000000000),
        ("ms", 1000, 1577836800),
        ("us", 10**6, 1577836800000),
        ("s", 1, 18262),
    ],
)
@pytest.mark.parametrize("time", [{}, {"expression": "at + 0"}])
def test_a_number_in_another_unit_proves_nothing(project, unit, seconds, wrong, time):
    project.sql(f"""
        create table t (at bigint, kind int default 1);
        insert into t select extract(epoch from now()) * {seconds} from generate_series(1, 20);
        insert into t values (0), (-1), (null), (253402300799 * {seconds}), ({2**63 - 1})""")
    apply(project, column_unit=unit, where="kind = 1", **time)
    project.sql(f"insert into t values ({wrong}, 2)")
    assert verified(project)["holds"]

    project.sql(f"insert into t values ({wrong})")

    found = verified(project)
    assert not found["holds"]
    assert "in 1 row, which no run would take" in found["unverified"][0]["why"]


def test_a_number_in_another_unit_is_found_in_a_partition_for_later_times(project):
    project.sql("""
        create table t (at bigint) partition by range (at);
        create table later partition of t for values from (9000000000) to (maxvalue)""")
    apply(project, column_unit="s")
    project.sql("insert into t values (1577836800000)")

    assert "not proven" in call(project, "verify").stdout


def with_an_update_in_mid_count(project, statement):
    """Row 2000 is overdue. Its page is full, and the first page has room for it."""
    project.sql("""
        create table t with (autovacuum_enabled = off) as
        select g as id, case when g = 2000 then '2020-01-01Z' else now() end as at
        from generate_series(1, 2300) g;
        delete from t where id < 20""")
    project.admin.execute("vacuum (index_cleanup on) t")
    apply(project)
    found = project.do("verify", name="p")
    with project.connect(autocommit=True) as application:  # It reports its updates as it ends.
        application.execute(statement)
    updated = "select pg_stat_get_tuples_updated('t'::regclass)"
    wait_until(lambda: "update" not in statement or project.value(updated))
    while found["bookmark"]:
        found = project.do("verify", name="p", bookmark=found["bookmark"])
    return found


MOVE = "update t set id = 0 where id = 2000"


def test_a_row_that_an_update_moves_behind_the_count_is_found(project, in_small_steps):
    found = with_an_update_in_mid_count(project, MOVE)

    assert project.value("select ctid::text from t where id = 0").startswith("(0,")
    assert found["tables"] == [{"table": "public.t", "rows_overdue": 1}]


@pytest.mark.parametrize(("statement", "doubts"), [(MOVE, 1), ("delete from t where id = 2000", 0)])
def test_a_table_too_large_for_one_snapshot_is_proven_only_if_no_row_has_moved(
    project, in_small_steps, monkeypatch, statement, doubts
):
    monkeypatch.setattr(counting, "SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr(counting, "STATISTICS_SECONDS", 0)

    found = with_an_update_in_mid_count(project, statement)

    assert (found["rows_overdue"], len(found["unverified"])) == (0, doubts)


def test_a_snapshot_that_times_out_falls_back_on_the_statistics(project, monkeypatch):
    project.table(expired=1, live=0)
    apply(project, where="pg_sleep(0.1) is null")
    monkeypatch.setattr(counting, "SNAPSHOT_SECONDS", 0.05)
    monkeypatch.setattr(counting, "STATISTICS_SECONDS", 0)
    assert verified(project)["holds"]

    project.admin.execute(f"alter database {project.database} set track_counts = off")

    assert "Index at" in verified(project)["unverified"][0]["why"]


def test_it_only_reads_and_goes_on_from_a_bookmark_after_a_rewrite(
    project, pipeline, in_small_steps
):
    project.table(expired=2000, live=0)
    apply(project)
    project.admin.execute(
        f"alter database {project.database} set default_transaction_read_only = on"
    )
    bookmark = None

    for calls in count(1):
        found = pipeline.control("verify", {"name": "p", "bookmark": bookmark})
        if not (bookmark := found["bookmark"]):
            break
        if calls == 3:
            project.sql("delete from t where id <= 100")
            project.admin.execute("vacuum full t")

    assert (found["rows_overdue"], calls > 10) == (1900, True)


@pytest.mark.parametrize(
    ("kind", "old", "keys"),
    [
        ("timestamp", "'2020-01-01 09:00'", {"column_timezone": "Asia/Tokyo"}),
        ("date", "'2020-01-01'", {}),
        ("bigint", "1577836800000000000", {"column_unit": "ns"}),
        ("float8", "1577836800", {"column_unit": "s"}),
        ("text", "'2020-01-01'", {"expression": "at::timestamptz"}),
    ],
)
def test_the_oldest_is_an_instant_whatever_the_column_holds(project, kind, old, keys):
    project.sql(f"create table t (at {kind}); insert into t values ({old}), (null)")
    apply(project, **keys)

    assert verified(project)["oldest"] == "2020-01-01T00:00:00+00:00"


def test_a_row_whose_expression_fails_is_counted_and_proves_nothing(project):
    project.sql("""
        create table t as
        select g as id, case when g % 200 = 0 then 'soon' else '2020-01-01' end as at
        from generate_series(1, 1000) g""")
    apply(project, expression="at::timestamptz", where="id <> 200")
    exempt(project, "t", "id", 1, 400)

    found = verified(project)
    assert (*counts(found), found["rows_failing"]) == (994, 1, 3)
    project.run()
    assert "not proven" in call(project, "verify").stdout


def test_a_scrubbed_row_is_not_overdue(project):
    project.table(expired=10, live=1)
    project.sql("alter table t add ip text default 'x'; update t set ip = null where id = 1")
    apply(project, scrub=["ip"])

    assert counts(verified(project)) == (9, 0)
    project.run()
    assert verified(project)["holds"]


def test_a_row_that_keep_last_kept_is_not_overdue_when_a_newer_one_arrives(project):
    project.table(expired=10, live=1)
    apply(project, keep_last=3)
    assert counts(verified(project)) == (8, 0)
    project.run()
    project.sql("insert into t values (12, now())")

    assert verified(project)["holds"]
    assert counts(verified(project, "p", "--cutoff", "2021-01-01")) == (1, 0)


def sessions(project, **keys):
    """Three rows have expired, and three expire in a year."""
    project.table(expired=3, live=3)
    project.sql("update t set at = now() + interval '1 year' where id > 3")
    apply(project, keep="0 seconds", **keys)


def test_rows_of_the_future_count_among_the_newest(project):
    sessions(project, keep_last=3)
    project.sql("create table pins (id int references t); insert into pins values (1), (2)")
    assert project.run(approve=True)["rows_blocked"] == 2
    assert counts(verified(project)) == (2, 0)

    project.sql("update t set at = at + interval '1 day' where id > 3")

    found = verified(project)
    assert (found["holds"], found["rows_overdue"]) == (False, 0)
    assert "no longer keeps 2 rows" in found["unverified"][0]["why"]


@pytest.mark.parametrize("keys", [{}, {"where": "id > 0"}])
def test_a_later_row_of_the_future_makes_no_kept_row_overdue(project, keys):
    sessions(project, keep_last=5, **keys)
    assert project.run()["rows_deleted"] == 1

    project.sql("insert into t values (7, now() + interval '1 year')")

    assert verified(project)["holds"]


@pytest.mark.parametrize("change", ["import", "policy", "hold"])
def test_updated_rows_of_the_future_do_not_pass_for_later_ones(project, change):
    sessions(project, keep_last=6 if change == "policy" else 3)
    if change == "hold":
        exempt(project, "t", "id", 1)
    project.run(approve=True)
    if change == "import":
        project.sql("insert into t values (0, '2019-01-01Z')")
    project.sql("update pgdrain.exemptions set until = now()")
    apply(project, keep="0 seconds", keep_last=3)

    project.sql("update t set at = at + interval '1 day' where id > 3")

    assert not verified(project)["holds"]


def test_a_later_row_makes_a_kept_one_overdue_once_max_behind_has_passed(project):
    project.table(expired=3, live=0)
    run(project, keep_last=3)
    aged(project, "0 days")

    project.travel("25 hours")

    assert counts(verified(project)) == (1, 0)


def test_a_row_with_an_exempt_child_is_exempt(project):
    forest(project, expired=5)
    apply(project, children=["parts", "marks"])
    exempt(project, "marks", "id", 11)

    assert counts(verified(project)) == (4, 1)


@pytest.mark.parametrize(
    ("whole", "expected"), [("rows", (2, 1)), ("drop", (2, 1)), ("detach", (1, 2))]
)
def test_partitions_count_as_the_policy_treats_them(project, in_small_steps, whole, expected):
    project.sql(SLICED)
    apply(project, partitions=whole)
    exempt(project, "t", "id", 1)

    assert counts(verified(project)) == expected
    project.run()
    assert counts(verified(project)) == (0, expected[1])


def test_each_schema_is_counted_and_a_refused_one_proves_nothing(project, in_small_steps):
    tenants(project, "s1", "s2", "s3")
    apply(project, schemas="s*")
    project.sql("alter table s2.t drop at")

    found = verified(project)

    assert [(one["table"], one["rows_overdue"]) for one in found["tables"]] == [
        ("s1.t", 3),
        ("s3.t", 3),
    ]
    project.run()
    found = verified(project)
    assert (found["rows_overdue"], found["holds"]) == (0, False)
    assert [one["schema"] for one in found["unverified"]] == ["s2"]


def test_without_a_name_each_enabled_policy_is_verified_alone(project):
    project.table(expired=3, live=0)
    project.sql("create table gone as table t")
    policies = {"p": POLICY, "broken": policy(table="gone"), "off": policy(enabled=False)}
    project.apply(policies=policies, jobs={"j": {"sql": "select 1"}})
    project.sql("drop table gone")

    found = json.loads(call(project, "verify", "--json").stdout)

    assert [(one["policy"], bool(one["refusal"])) for one in found["policies"]] == [
        ("broken", True),
        ("p", False),
    ]
    assert (found["rows_overdue"], found["holds"]) == (3, False)
    assert [call(project, "verify", name).returncode for name in ("off", "j", "nope")] == [1, 2, 2]


def test_with_no_policy_it_does_not_pass(project):
    project.apply()

    assert call(project, "verify").returncode == 2


def test_a_where_that_raises_leaves_the_other_policies_verified(project):
    project.table(expired=0, live=1)
    project.sql("""
        create function judge(id int) returns bool language plpgsql
            as $$ begin if id = 7 then raise 'no verdict'; end if; return true; end $$""")
    project.apply(
        policies={"p": POLICY | {"where": "judge(id)"}, "q": POLICY | {"where": "id < 0"}}
    )
    project.sql("insert into t values (7, '2020-01-01Z')")

    first, second = json.loads(call(project, "verify", "--json").stdout)["policies"]

    assert "no verdict" in first["refusal"]
    assert (first["holds"], second["holds"]) == (False, True)


def test_a_role_whose_transactions_are_deferrable_does_not_wait_for_the_application(project):
    project.table(expired=10, live=10)
    project.policy()
    application = project.connect()
    application.execute("set transaction isolation level serializable")
    application.execute("insert into t values (0, now())")
    options = "-c default_transaction_isolation=serializable -c default_transaction_read_only=on"
    options += " -c default_transaction_deferrable=on -c statement_timeout=5s"

    done = project.pgdrain("verify", "--json", env={"PGOPTIONS": options})

    assert json.loads(done.stdout)["policies"][0]["rows_overdue"] == 10
