"""`scrub` with an `expression`."""

import pytest

from tests.policies.support import plan, refusal, run

TABLE = """
    create table t (id int primary key, at timestamptz, email varchar(20) not null unique,
                    doc jsonb, ip inet, wiped_at timestamptz);
    insert into t select g, '2020-01-01Z', g || '@example.com', '{"who": "a", "what": "b"}',
    '192.0.2.77' from generate_series(1, 300) g"""
SCRUB = [
    {"column": "email", "expression": "t.id || '@invalid' -- stays unique"},
    {"column": "doc", "expression": "doc - 'who'"},
    {"column": "ip", "expression": "network(set_masklen(ip, 24))"},
    {"column": "wiped_at", "expression": "coalesce(wiped_at, now())"},
]


def computed(column, expression):
    return [{"column": column, "expression": expression}]


def test_each_row_gets_its_own_values_once(project):
    project.sql(TABLE)

    assert plan(project, scrub=SCRUB)["scrub"] == SCRUB
    assert [run(project, scrub=SCRUB)["rows_scrubbed"] for _ in range(2)] == [300, 0]
    assert project.rows(
        "select distinct email = id || '@invalid', doc, ip::text, wiped_at is null from t"
    ) == [(True, {"what": "b"}, "192.0.2.0/24", False)]


def test_an_archive_undoes_it(project):
    project.sql(TABLE)
    before = project.rows("table t order by id")
    run(project, scrub=SCRUB, archive="archive", archive_keep="1 day")

    assert project.pgdrain("restore", "p").returncode == 0
    assert project.rows("table t order by id") == before


@pytest.mark.parametrize("has_rows", [True, False])
@pytest.mark.parametrize(
    ("column", "expression", "words"),
    [
        ("email", "left(md5(email), 20)", "its own result"),
        ("email", "left(gen_random_uuid()::text, 20)", "volatile"),
        ("wiped_at", "now()", "coalesce(wiped_at, now())"),
        ("wiped_at", "current_setting('pgdrain.slot')::timestamptz", "moves with the time"),
        ("email", "'a'), at = (null", "exactly one SQL expression"),
        ("email", "mail", "does not exist"),
    ],
)
def test_one_that_would_never_be_done_is_refused(project, has_rows, column, expression, words):
    project.sql(TABLE + "; truncate t" * (not has_rows))

    found = refusal(project, scrub=computed(column, expression))

    assert (found.code, words in found.text, column in found.text) == ("bad_scrub", True, True)


def test_an_entry_needs_a_value_or_an_expression(project):
    project.sql(TABLE)
    for entry in ({"column": "ip"}, {"column": "ip", "value": "::1", "expression": "null"}):
        assert "Give one" in refusal(project, scrub=[entry]).text


@pytest.mark.parametrize("odd", ["email || 'x'", "repeat('x', 21)"])
def test_a_row_that_cannot_take_its_value_is_blocked_and_unchanged(project, odd):
    project.sql(
        f"{TABLE}; insert into t select g, '2020-01-01Z', g from generate_series(301, 1500) g"
    )
    scrub = computed("email", f"case id when 1400 then {odd} else id || '@invalid' end")

    receipt = run(project, scrub=scrub)

    assert (receipt["rows_scrubbed"], receipt["rows_blocked"]) == (1499, 1)
    assert project.value("select email from t where id = 1400") == "1400"
