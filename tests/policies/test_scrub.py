"""`scrub`: what it writes, what it needs, and what it refuses."""

import pytest

from tests.families.support import WALKS, keeping, log_transactions
from tests.policies.support import apply, codes, notice, plan, policy, refusal, run
from tests.support import faults
from tests.support.command import call
from tests.support.project import POLICY

LOGINS = """
    create table t (id int primary key, at timestamptz, ip inet, agent text not null);
    insert into t select g, case when g % 3 > 0 then '2020-01-01Z'::timestamptz + g * interval '1 s'
                                 else now() end, '192.0.2.1', 'agent ' || g
    from generate_series(1, 3000) g;"""
BOTH = ["ip", {"column": "agent", "value": "it's 100% gone"}]
SCRUBBED = "select count(*) from t where ip is null and agent like 'it''s 100_ gone'"


def scrubbed(receipt):
    return receipt["state"], receipt["rows_scrubbed"], receipt["rows_blocked"]


@pytest.mark.parametrize("walk", WALKS)
def test_each_expired_row_is_written_once_although_updates_move_it_ahead(project, walk):
    project.sql(f"{LOGINS} create index on t (at); delete from t where id > 1500 and id % 2 = 0")
    project.admin.execute("vacuum t")  # The later pages have room, so the new versions go there.
    log_transactions(project, "t", event="update")

    receipt = run(project, scrub=BOTH, walk=walk, batch_rows=50)

    assert (*scrubbed(receipt), receipt["rows_deleted"]) == ("complete", 1500, 0, 0)
    assert project.value(SCRUBBED) == project.value("select count(*) from changes") == 1500
    assert (
        project.value("select count(*) from t where id % 3 = 0 and agent = 'agent ' || id") == 750
    )


@pytest.mark.parametrize(
    ("kind", "old", "value", "new"),
    [
        ("json", '{"a": 1}', "{}", "{}"),
        ("jsonb", '{"a": 1}', '{"b":2}', '{"b": 2}'),
        ("numeric(5, 2)", "3.5", 1, "1.00"),
        ("float8", "3.5", 0.1, "0.1"),
        ("boolean", "true", False, "false"),
        ("char(5)", "abcde", "x", "x"),
        ("timestamptz", "2021-01-01Z", "2000-01-01", "2000-01-01 00:00:00+00"),
        ("box", "(1,1),(0,0)", "(3,3),(2,2)", "(3,3),(2,2)"),  # Boxes of one area are equal.
        ("text", None, "a\\b", "a\\b"),
        ("pair", "(secret,)", None, None),
    ],
)
def test_a_second_run_writes_no_row(project, kind, old, value, new):
    project.sql(f"create type pair as (a text, b text); create table t (at timestamptz, v {kind})")
    project.admin.execute("insert into t values ('2020-01-01Z', %s)", [old])
    entry = "v" if value is None else {"column": "v", "value": value}

    assert run(project, scrub=[entry])["rows_scrubbed"] == 1
    version = project.value("select xmin::text from t")

    assert scrubbed(project.run()) == ("complete", 0, 0)
    assert project.rows("select v::text, xmin::text from t") == [(new, version)]


@pytest.mark.parametrize("is_partitioned", [False, True])
def test_it_needs_update_on_its_columns_only(project, is_partitioned):
    partition = "create table t0 partition of t for values with (modulus 1, remainder 0);"
    project.admin.execute(f"""
        set role other;
        create table t (id int, at timestamptz, ip inet, agent text)
            {"partition by hash (id)" if is_partitioned else ""};
        {partition * is_partitioned}
        insert into t values (1, '2020-01-01Z', '192.0.2.1', 'a');
        grant select on t to app; reset role""")

    grant = refusal(project, scrub=["ip"]).sql
    assert grant == 'GRANT UPDATE ("ip") ON public.t TO app;'
    project.admin.execute(grant)

    assert scrubbed(run(project, scrub=["ip"])) == ("complete", 1, 0)


@pytest.mark.parametrize(
    ("change", "entries", "words"),
    [
        ("", ["agent"], "cannot be NULL"),
        ("", ["ip", "IP"], "listed twice"),
        ("", ["addr"], "has no column addr"),
        ("", [], "is empty"),
        ("", [{"column": "ip"}], "`value` or `expression`"),
        ("", [{"column": "ip", "value": "nowhere"}], "Give a value of the type inet"),
        ("", [{"column": "at", "value": "Now()"}], "Give a fixed time"),
        ("alter table t add v varchar(3)", [{"column": "v", "value": "four"}], "too long"),
        ("alter table t add v int generated always as (id) stored", ["v"], "is generated"),
        ("create domain d text not null default ''; alter table t add v d", ["v"], "cannot take"),
        ("alter table t add check (agent like 'a%')", BOTH, "t_agent_check"),
        ("create unique index on t (agent)", BOTH, "only one row"),
        (
            "create table k (id int references t)",
            [{"column": "id", "value": 0}],
            "foreign key of k",
        ),
        (
            "drop table t; create table t (at timestamptz, v text) partition by list (lower(v))",
            ["v"],
            "partition key",
        ),
    ],
)
def test_what_no_row_could_take_is_refused(project, change, entries, words):
    project.sql(LOGINS + change)

    found = refusal(project, scrub=entries).text

    assert "scrub" in found
    assert words in found


def test_a_published_table_needs_a_replica_identity(project):
    project.sql(f"{LOGINS} alter table t drop constraint t_pkey")
    project.admin.execute("create publication p for table t with (publish = 'update')")

    found = refusal(project, scrub=["ip"])

    assert (found.code, "every UPDATE" in found.text) == ("no_replica_identity", True)


def test_what_only_a_delete_would_meet_is_no_concern_of_a_scrub(project):
    project.sql(f"""{LOGINS} create index on t (at); {keeping("t", "true")}
        alter table t add parent int references t on delete cascade;
        create table items (t_id int references t); insert into items values (1)""")

    assert apply(project, scrub=["ip"])["warnings"] == []
    assert scrubbed(project.run()) == ("complete", 2000, 0)


def test_a_row_that_resists_blocks_only_itself(project):
    project.sql(f"""{LOGINS} {keeping("t", "old.id = 1", "update")}
        alter table t add check (ip is not null or id <> 2);
        create unique index on t (agent) where id in (4, 5)""")

    assert {"update_trigger", "scrub_may_clash"} <= set(codes(apply(project, scrub=BOTH)))
    receipt = project.run(workers=1)

    assert scrubbed(receipt) == ("complete", 1997, 3)
    reasons = {row["key"]["id"]: row["reason"] for row in receipt["blocked"]}
    assert "kept the row from taking its new values" in reasons["1"]
    assert "t_check" in reasons["2"]


def test_a_row_that_is_renewed_after_planning_keeps_its_values(project):
    project.sql(LOGINS)
    apply(project, scrub=BOTH)
    project.do("start", name="p")
    project.sql("update t set at = now() where id = 1")

    assert project.run()["rows_scrubbed"] == project.value(SCRUBBED) == 1999


def test_a_delete_finds_the_rows_that_a_scrub_has_moved_behind_its_walk(project):
    project.sql("""
        create table t (id int, at timestamptz, ip text) with (autovacuum_enabled = off);
        insert into t select g, '2020-01-01Z', 'x' from generate_series(1, 5000) g""")
    policies = {"p": POLICY | {"walk": "pages"}, "forget": POLICY | {"scrub": ["ip"]}}
    project.apply(policies=policies)
    project.do("start", name="p")  # Its ranges end at the table's last page as it is now.
    assert project.run("forget")["rows_scrubbed"] == 5000

    assert project.run()["rows_deleted"] == 5000


def test_the_index_that_plan_prints_spares_a_run_the_rows_that_are_done(project):
    project.sql(LOGINS)
    run(project, scrub=BOTH)
    project.sql("update t set ip = '192.0.2.2' where id = 1")

    project.admin.execute(notice(plan(project, scrub=BOTH), "no_expiry_index")["sql"])

    receipt = project.run()
    assert (receipt["rows_scrubbed"], receipt["tables"][0]["walk"]) == (1, "expiry")


def test_the_command_and_the_metrics_say_scrubbed_and_never_deleted(project, pipeline):
    project.table(expired=20_000, live=0)
    project.sql("alter table t add ip text default 'x'")
    project.configure(policies={"p": policy(scrub=["ip"], schedule="@daily")})
    assert "scrubs    about 20,000 rows" in call(project, "plan").stdout
    call(project, "apply")
    assert "It would scrub about" in project.do("start", name="p")["reason"]
    project.do("approve", run="p")

    pipeline.drain()

    worked = [one for one in pipeline.emitted() if "RowsScrubbed" in one]
    totals = [sum(one[name][0] for one in worked) for name in ("RowsScrubbed", "RowsDeleted")]
    assert totals == [20_000, 0]
    said = call(project, "status", "p").stdout
    assert "scrubbed  20,000 rows" in said
    assert "backups" in said
    assert faults.expired_left(project) == 20_000
