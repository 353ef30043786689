"""`schemas`: one policy, one run and one receipt for a table in many schemas."""

import pytest
from psycopg import sql

from pgdrain.engine.context import WorkerContext
from pgdrain.engine.scheduler.tick import tick
from pgdrain.engine.worker import Worker
from pgdrain.errors import Refused
from pgdrain.rows.family import catalog
from tests.archive import folders
from tests.families.support import exempt
from tests.policies.support import apply, codes, notice, plan, refusal, run
from tests.support.command import call
from tests.support.project import POLICY


def tenants(project, *names, expired=3, more=""):
    """Each gets a table t with `expired` old rows and a live one. {s} in `more` is its name."""
    script = ""
    for name in (sql.Identifier(name).as_string() for name in names):
        script += f"""
            create schema {name}; create table {name}.t (id int primary key, at timestamptz);
            insert into {name}.t select g, case when g > 0 then '2020-01-01Z' else now() end
            from generate_series(0, {expired}) g; {more.format(s=name)};"""
    project.sql(script + "select")


def sizes(project, *names, table="t"):
    tables = (sql.Identifier(name, table).as_string() for name in names)
    return [project.value(f"select count(*) from {one}") for one in tables]


def lines(receipt):
    return {one["schema"]: one["rows_deleted"] for one in receipt["schemas"]}


def test_only_the_star_is_special_and_each_run_looks_anew(project):
    matching = ["a_1", 'a_"; drop', "a_", "b%.1", "b%.\\"]
    others = ["ab1", "A_1", "xa_1", "bx.1", "b%x1"]
    tenants(project, *matching[:1], *others)
    project.sql("create schema a_bare")
    apply(project, schemas=["a_*", "b%.*", "a_1"])
    tenants(project, *matching[1:])
    tenants(project, "a_idle", expired=0)

    receipt = project.run()

    assert (receipt["state"], receipt["rows_deleted"]) == ("complete", 15)
    assert (lines(receipt), receipt["schemas_covered"]) == (dict.fromkeys(matching, 3), 6)
    assert sizes(project, *matching, *others) == [1] * 5 + [4] * 5
    said = call(project, "status", "p").stdout
    assert "a_1: 3 rows" in said
    assert "1 more had nothing to do" in said


def test_a_star_alone_leaves_out_postgres_own_schemas_and_pgdrains(project):
    project.sql("create table runs (id int, created_at timestamptz)")
    apply(project, schemas="*", table="runs", column="created_at", keep="0 seconds")

    assert project.run()["schemas_covered"] == 1


def test_each_schema_uses_its_own_tables_first_and_shared_ones_after(project):
    tenants(project, "s1", "s2", more="create table {s}.pins (id int)")
    project.sql("""
        create table pins (id int); insert into pins values (3);
        insert into s1.pins values (1); insert into s2.pins values (2);
        create table terms as select interval '1 day' as grace""")

    run(project, schemas="s*", where="id not in (table pins)", expression="at + (table terms)")

    assert project.rows("select id from s1.t union all select id from s2.t") == [
        (0,),
        (1,),
        (0,),
        (2,),
    ]


def test_a_join_does_not_fall_through_to_a_table_of_another_schema(project):
    tenants(project, "s1", "s2")
    project.sql("""
        create table s1.notes as select 1 as t_id; create table notes as select 1 as t_id""")

    receipt = run(project, schemas="s*", children=[{"table": "notes", "on": "t_id = t.id"}])

    assert "s2 has no table notes" in receipt["reason"]
    assert sizes(project, "s1", "public", table="notes") == [0, 1]


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        ("alter table s2.t rename at to made", "bad_column"),
        ("revoke delete on s2.t from app", "missing_privilege"),
        ("alter table s2.t rename to u; create view s2.t as table s2.u", "bad_table"),
    ],
)
def test_a_refused_schema_stops_no_other_and_then_needs_a_person(project, damage, code):
    tenants(project, "s1", "s2", "s3")
    project.sql(damage)
    assert "The schema s2 is refused" in notice(apply(project, schemas="s*"), code)["text"]

    receipt = project.run()

    assert (receipt["state"], receipt["reason_code"]) == ("failed", "schemas_refused")
    assert sizes(project, "s1", "s2", "s3") == [1, 4, 1]
    assert [one["notice"] and one["notice"]["code"] for one in receipt["schemas"]] == [
        None,
        code,
        None,
    ]
    status = project.do("status")
    assert "s2" in status["needs_a_person"][0]["problem"]
    assert (status["metrics"]["RunsFailed"], status["policies"][0]["drained_to"]) == (1, None)


def test_a_schema_that_changes_in_mid_run_fails_alone_and_one_that_is_dropped_is_done(project):
    tenants(project, "s1", "s2", "s3")
    apply(project, schemas="s*")
    project.do("start", name="p")
    project.sql("drop schema s1 cascade; alter table s2.t rename at to made")

    receipt = project.run()

    assert lines(receipt) == {"s2": 0, "s3": 3}
    assert receipt["reason"].startswith("The schema s2 was refused")
    assert sizes(project, "s2") == [4]


def test_a_locked_schema_keeps_the_others_waiting_for_a_minute_at_most(project):
    tenants(project, "s1", "s2")
    apply(project, schemas="s*")
    project.connect().execute("lock table s1.t")

    waiting = project.do("start", name="p")
    assert (waiting["planning"], "lock on s1.t" in waiting["waiting_on"]) == (
        {"done": 1, "total": 2},
        True,
    )
    project.travel("2 minutes")
    tick(project.db)

    receipt = project.run()
    assert (receipt["state"], lines(receipt)) == ("failed", {"s1": 0, "s2": 3})
    assert "lock on s1.t" in receipt["reason"]


def test_blocked_rows_are_counted_for_their_schema(project):
    tenants(project, "s1", "s2", more="create table {s}.items (id int references {s}.t)")
    project.sql("insert into s2.items values (1), (2)")

    receipt = run(project, schemas="s*")

    assert [(one["rows_deleted"], one["rows_blocked"]) for one in receipt["schemas"]] == [
        (3, 0),
        (1, 2),
    ]
    assert {row["table"] for row in receipt["blocked"]} == {"s2.t"}


@pytest.mark.slow
def test_hold_above_judges_each_table(project):
    tenants(project, "s1", expired=11_000)
    tenants(project, "s2", more="insert into {s}.t select generate_series(4, 50000), now()")
    apply(project, schemas="s*")

    held = project.run()

    assert (held["state"], held["rows_deleted"], "s1.t" in held["reason"]) == ("held", 0, True)
    assert project.run(approve=True)["rows_deleted"] == 11_003


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"schemas": "S*"}, 'no schema that matches "S*"'),
        ({"schemas": "s*", "table": "s1.t"}, "without a schema"),
        ({"schemas": "s*", "column": "made"}, "has no column made"),
        ({"schemas": []}, "is empty"),
        ({"schemas": 5}, "a pattern in quotes"),
    ],
)
def test_a_policy_that_fits_no_schema_is_refused(project, keys, words):
    tenants(project, "s1", "s2")

    assert words in refusal(project, **keys).text


def test_start_leaves_nothing_behind_if_every_schema_is_refused(project):
    tenants(project, "s1")
    apply(project, schemas="s*")
    project.sql("alter table s1.t drop at")

    with pytest.raises(Refused, match="has no column at"):
        project.do("start", name="p")
    assert project.rows("table pgdrain.runs") == []


def test_a_parent_is_refused_if_the_policy_covers_its_heirs_too(project):
    tenants(project, "s1", "s2")
    project.sql("alter table s2.t inherit s1.t")

    receipt = run(project, schemas="s*")

    assert lines(receipt) == {"s1": 0, "s2": 3}
    assert "inheritance child" in receipt["reason"]


def test_plan_sums_up_the_schemas_and_warns_once(project):
    tenants(project, "s1", "s2")
    tenants(project, "s3", expired=10)

    described = plan(project, schemas="s*")

    assert (described["estimated_rows"], described["table_shown"]) == (16, "s3.t")
    assert codes(described) == ["no_expiry_index"]
    assert described["warnings"][0].startswith("In 3 schemas")
    cures = [one["notices"][0]["sql"] for one in described["schemas"]]
    assert cures == [f'CREATE INDEX CONCURRENTLY ON s{n}.t ("at");' for n in (1, 2, 3)]
    assert "s3: about 10 rows" in call(project, "plan").stdout


def test_planning_stops_after_any_schema_or_partition_and_goes_on_there(project):
    tenants(project, "s1", "s3")
    project.sql("""
        create schema s2; create table s2.t (like s1.t) partition by list (id);
        create table s2.a partition of s2.t for values in (1);
        create table s2.b partition of s2.t default; insert into s2.t table s1.t""")
    apply(project, schemas="s*", schedule="* * * * *")
    project.sql("update pgdrain.cron_schedules set next_run_at = date_trunc('minute', now())")
    tick(project.db, planning_seconds=0)
    seen = []

    while not project.value("select planned_at from pgdrain.runs"):
        assert Worker(project.db, WorkerContext(seconds_left=lambda: 0)).work_on_next()
        seen.append((project.receipt()["planning"] or {}).get("done"))

    assert seen == [1, 1, 2, None]
    assert lines(project.run()) == {"s1": 3, "s2": 3, "s3": 3}


def test_it_drains_through_the_queue(project, pipeline):
    tenants(project, "s1", "s2")
    apply(project, schemas="s*", schedule="* * * * *")
    project.sql("update pgdrain.cron_schedules set next_run_at = date_trunc('minute', now())")

    receipt = pipeline.drain()

    assert (receipt["state"], lines(receipt)) == ("complete", {"s1": 3, "s2": 3})


def test_rows_that_another_policy_moves_in_one_schema_are_swept(project):
    tenants(project, "s1", "s2", expired=2000, more="alter table {s}.t add ip text default 'x'")
    keys = POLICY | {"schemas": "s*", "walk": "pages"}
    project.apply(policies={"p": keys, "forget": keys | {"scrub": ["ip"], "schemas": "s2"}})
    project.do("start", name="p")
    project.run("forget")

    assert lines(project.run()) == {"s1": 2000, "s2": 2000}


def test_a_table_that_is_planned_again_stays_in_its_schema(project):
    tenants(project, "s1", "s2", more="create table {s}.pins as select 1 as id")
    apply(project, schemas="s*", where="id not in (table pins)")
    project.do("start", name="p")
    project.admin.execute("vacuum full s2.t")

    while Worker(project.db, WorkerContext()).work_on_next():
        pass

    assert lines(project.receipt()) == {"s1": 2, "s2": 2}


def test_an_exemption_binds_its_own_schema(project):
    tenants(project, "s1", "s2")
    apply(project, schemas="s*")

    assert exempt(project, "s2.t", "id", 1)["policies"] == ["p"]
    assert lines(project.run()) == {"s1": 3, "s2": 2}


def test_whole_partitions_go_in_each_schema(project):
    for name in ("s1", "s2"):
        project.sql(f"""
            create schema {name}; create table {name}.t (at timestamptz) partition by range (at);
            create table {name}.old partition of {name}.t
                for values from ('2019-01-01Z') to ('2021-01-01Z');
            insert into {name}.t values ('2020-01-01Z')""")

    receipt = run(project, schemas="s*", partitions="drop")

    assert [one["table"] for one in receipt["partitions"]] == ["s1.old", "s2.old"]
    assert list(lines(receipt)) == ["s1", "s2"]


@pytest.mark.slow
def test_many_schemas_are_archived_and_come_back_all_or_one(project):
    names = [f"s{n}" for n in range(40)]
    more = "create table {s}.notes as select generate_series(1, 3) as t_id"
    tenants(project, *names, more=more)
    children = [{"table": "notes", "on": "notes.t_id = t.id"}]
    folder = folders.archive(project, schemas="s*", children=children)
    assert len(folders.segments(folder)) > 1

    assert "Name one with --schema" in folders.refusal(project, "restore", "p", "--key", 1)
    assert "has no row from S7" in folders.refusal(project, "restore", "p", "--schema", "S7")
    folders.restore(project, "p", "--schema", "s7", "--key", 1)
    folders.restore(project, "p", "--schema", "s8")
    assert sizes(project, "s6", "s7", "s8") == [1, 2, 4]
    assert sizes(project, "s6", "s7", "s8", table="notes") == [0, 1, 3]

    assert folders.counts(folders.restore(project)) == (116, 4)
    assert sizes(project, *names) == [4] * 40
    assert sizes(project, *names, table="notes") == [3] * 40


def test_a_schema_that_is_renamed_in_mid_run_is_not_taken_for_done(project):
    tenants(project, "s1", "s2")
    apply(project, schemas="s*")
    project.do("start", name="p")
    project.sql("alter schema s2 rename to s3")

    assert project.run()["reason"].startswith("The schema s2 was refused")


def test_plan_warns_of_an_idle_pattern(project):
    tenants(project, "s1", "s2")

    assert '"s?"' in notice(plan(project, schemas=["s*", "s?"]), "pattern_unmatched")["text"]


OWN_SETTINGS = """
    create table {s}.settings as select interval '100 years' as keep;
    create view {s}.choices as table {s}.settings; create table {s}.notes (t_id int);
    create function {s}.period() returns interval language sql as 'select interval ''100 years'''"""
SHARED_SETTINGS = """
    create table settings as select interval '1 day' as keep; create view choices as table settings;
    create function period() returns interval language sql as $$ select interval '1 day' $$;
    create function looked_up() returns interval language plpgsql stable
    as 'begin return (select keep from settings); end'"""
JOINED = {"table": "notes", "on": "t_id = t.id and exists (table settings)"}


@pytest.mark.parametrize(
    ("keys", "lost"),
    [
        ({"expression": "at + (select keep from settings)"}, "table s2.settings"),
        ({"where": 'at + (table "choices") < now()'}, "view s2.choices"),
        ({"expression": "at + period()"}, "function s2.period"),
        ({"expression": "at + looked_up()"}, "table s2.settings"),
        ({"children": [JOINED]}, "table s2.settings"),
    ],
)
def test_a_schema_that_would_read_a_shared_name_in_place_of_its_own_is_refused(project, keys, lost):
    tenants(project, "s1", "s2", more=OWN_SETTINGS)
    project.sql(SHARED_SETTINGS)
    apply(project, schemas="s*", **keys)
    project.sql(f"alter {lost} rename to renamed")

    receipt = project.run()

    assert (receipt["state"], sizes(project, "s2")) == ("failed", [4])
    assert "although s1 has its own" in receipt["reason"]
    assert "reads_shared_table" in codes(plan(project, schemas="s*", **keys))


def test_a_table_that_all_schemas_share_or_that_is_named_with_its_schema_may_be_read(project):
    tenants(project, "s1", "s2")
    project.table(0, 0)
    project.sql("create table pins (id int); create table s1.pins (id int); create table all_of ()")
    where = "id not in (select pins.id from public.pins) and not exists (table all_of) -- pins"

    assert lines(run(project, schemas="*", where=where)) == {"s1": 3, "s2": 3}


def test_a_restore_of_one_schema_takes_the_latest_run_that_had_it(project):
    tenants(project, "s1", "s2")
    folders.archive(project, schemas="s*")
    project.sql("insert into s2.t values (9, '2020-01-01Z')")
    assert lines(project.run()) == {"s2": 1}

    folders.restore(project, "p", "--schema", "s1")

    assert sizes(project, "s1", "s2") == [4, 1]


@pytest.mark.parametrize("child", ["public.k", "s1.k"])
def test_a_child_that_another_schema_also_owns_goes_only_if_that_is_allowed(project, child):
    tenants(project, "s1", "s2", expired=1)
    project.sql(f"""
        create table {child} (a int not null references s1.t, b int not null references s2.t);
        insert into {child} values (1, 0)""")

    said = refusal(project, schemas="s*", children=[child])

    assert f"{child} also refers to s2.t" in said.text
    run(project, schemas="s*", children=[child], allow_shared=[child])
    assert project.rows(f"table {child}") == []


def test_a_child_may_refer_to_a_table_of_the_same_name_that_the_policy_does_not_cover(project):
    project.sql("create table t (id int primary key); insert into t values (1)")
    child = "create table {s}.k as select 1 as a, 1 as b; alter table {s}.k"
    keys = "add foreign key (a) references {s}.t, add foreign key (b) references public.t"
    tenants(project, "s1", "s2", more=f"{child} {keys}")

    run(project, schemas="s*", children=["k"])

    assert sizes(project, "s1", "s2", table="k") == [0, 0]


def started_under_a_lock(project):
    """s1 is planned, and s2 is not."""
    tenants(project, "s1", "s2")
    apply(project, schemas="s*")
    with project.connect() as application:
        application.execute("lock table s2.t")
        assert project.do("start", name="p")["planning"] == {"done": 1, "total": 2}


def test_a_command_that_joins_a_run_gives_a_locked_schema_its_whole_minute(project):
    started_under_a_lock(project)
    project.travel("2 minutes")
    with project.connect() as application:
        application.execute("lock table s2.t")
        project.do("start", name="p")
        tick(project.db)

    assert lines(project.run()) == {"s1": 3, "s2": 3}


def test_a_schema_that_is_renamed_while_others_are_planned_is_drained_once(project):
    started_under_a_lock(project)
    project.sql("alter schema s1 rename to s3")

    receipt = project.run()

    assert (receipt["state"], receipt["schemas_covered"]) == ("complete", 2)
    assert lines(receipt) == {"s2": 3, "s3": 3}


def test_a_table_is_examined_without_reading_the_triggers_of_other_schemas(project):
    each = "create schema s{} create table t (id int primary key, parent int references t);"
    project.sql("".join(each.format(n) for n in range(200)))
    read = "select seq_tup_read + idx_tup_fetch from pg_stat_xact_sys_tables where relname = %s"

    with project.db.transaction() as tx:
        (oid,) = tx.connection.execute("select 's7.t'::regclass::oid").fetchone()
        (before,) = tx.connection.execute(read, ["pg_trigger"]).fetchone()
        assert [one.label for one in catalog.members(tx, [oid])] == ["s7.t"]
        (after,) = tx.connection.execute(read, ["pg_trigger"]).fetchone()
    assert 0 < after - before < 20
