import re

import pytest

from pgdrain import config
from pgdrain_cli.suggestions.tables import MOST_SUGGESTIONS


def suggested(project, say):
    """The policies in the file that `init` writes, once each has been planned."""
    say("init")
    policies = config.load(project.folder / "pgdrain.toml").policies
    assert [plan["policy"] for plan in say("plan", "--json")["policies"]] == list(policies)
    assert not any(policy.enabled for policy in policies.values())
    return policies


def test_columns_get_a_keep_that_suits_their_meaning(project, say):
    project.sql("""
        create domain instant as timestamptz;
        create table sessions (created_at timestamptz, expires_at instant);
        create table login_log (born date, "createdAt" timestamp);
        create table logs (ts timestamptz, created_on date);
        create table notes (expires_at text, updated_at timestamptz, born date);
        create view recent as select * from sessions;
        create table readings (taken timestamptz) partition by range (taken);
        create table readings_rest partition of readings default;
        create table old_logs () inherits (logs)""")
    found = {name: (p.column, str(p.keep)) for name, p in suggested(project, say).items()}
    assert found == {
        "expired_sessions": ("expires_at", "0 seconds"),
        "old_login_log": ('"createdAt"', "13 months"),
        "old_logs": ("created_on", "13 months"),
        "old_readings": ("taken", "13 months"),
    }


def test_numbers_get_the_unit_of_their_values_or_no_policy(project, say):
    values = {"s": "1.7e9::int", "ms": "1.7e12::bigint", "us": "1.7e15", "ns": "1.7e18"}
    for name, value in (values | {"span": "3600", "nan": "'NaN'::float", "none": "0"}).items():
        project.sql(f"create table {name} as select {value} as ttl union all values (0), (0)")
    project.sql("create table empty (expires_ms bigint)")
    units = {p.table: p.column_unit for p in suggested(project, say).values()}
    assert units == {"public.s": "s", "public.ms": "ms", "public.us": "us", "public.ns": "ns"}


@pytest.mark.slow
def test_only_the_biggest_tables_are_listed_and_partitions_count_together(project, say):
    rows = "select now() as created_at from generate_series(1, {})"
    for n in range(1, MOST_SUGGESTIONS + 2):
        project.sql(f"create table log{n} (created_at timestamptz)")
        project.sql(f"insert into log{n} {rows.format(500 * n)}")
    project.sql("create table logs (created_at timestamptz, n serial) partition by hash (n)")
    for n in range(4):
        project.sql(
            f"create table p{n} partition of logs for values with (modulus 4, remainder {n})"
        )
    project.sql(f"insert into logs {rows.format(20_000)}")
    tables = [policy.table for policy in suggested(project, say).values()]
    assert tables == [
        "public.logs",
        *(f"public.log{n}" for n in range(MOST_SUGGESTIONS + 1, 2, -1)),
    ]


@pytest.mark.slow
def test_what_cannot_be_planned_is_commented_out_with_the_reason(project, say):
    project.sql("""
        create table error_log (id int primary key, created_at timestamptz,
                            parent int references error_log on delete cascade);
        create table busy (purge_at timestamptz)""")
    project.admin.execute("create table theirs (purge_at timestamptz)")
    with project.connect() as migration:
        migration.execute("lock table busy")
        result = say("init", "--json")
    assert config.load(project.folder / "pgdrain.toml").policies == {}
    text = (project.folder / "pgdrain.toml").read_text().replace("\n# ", " ")
    for says in ("allow_self_cascade = true", "lacks the privileges", "holds a lock on"):
        assert says in text
    granted = re.findall(r"DELETE ON public\.(\w+)", " ".join(result["grants"]))
    assert granted == ["busy", "theirs"]


def test_commented_examples_load_once_uncommented(project, say):
    assert suggested(project, say) == {}
    path = project.folder / "pgdrain.toml"
    path.write_text(re.sub(r"(?m)^# (?=\[|\w+ += )", "", path.read_text()))
    loaded = config.load(path)
    assert (list(loaded.policies), loaded.aws.dbname) == (["old_events"], project.database)


def test_a_column_that_is_all_null_is_passed_over(project, say):
    project.sql("""
        create table logs as select null::timestamptz as expires_at, now() as created_at;
        create table unused as select null::date as expires_at;
        create table tokens as select case n when 5000 then now() end as expires_at
        from generate_series(1, 5000) n""")
    found = {name: policy.column for name, policy in suggested(project, say).items()}
    assert found == {"old_logs": "created_at", "expired_tokens": "expires_at"}


def test_index_advice_can_be_pasted_and_covers_every_partition(project, say):
    name = '"name  that is long enough to need a second line for its log"'
    project.sql(f"""
        create table {name} (n int, created_at timestamptz) partition by list (n);
        create table "{"p" * 63}" partition of {name} for values in (1);
        create table rest partition of {name} default;
        insert into {name} select n % 2, '2020-01-01' from generate_series(1, 100) n""")
    say("init")
    assert "No index on" in say("plan")
    text = (project.folder / "pgdrain.toml").read_text()
    statements = re.findall(r"(?m)^#   (CREATE INDEX .*;)$", text)
    assert len(statements) == text.count("CREATE INDEX")
    for statement in statements:
        project.admin.execute(statement)
    assert "No index on" not in say("plan")


def test_with_nothing_to_suggest_it_speaks_of_no_policies(project, say):
    printed = say("init")
    assert printed.startswith("-- Wrote")
    assert "no suggested policy" in " ".join(printed.replace("--", "").split())
    assert "enabled" not in printed + (project.folder / "pgdrain.toml").read_text()


def test_it_only_reads(project, say):
    project.sql("create table log as select 1.7e9 as created")
    project.admin.execute(
        f"alter database {project.database} set default_transaction_read_only = on"
    )
    assert list(suggested(project, say)) == ["old_log"]
