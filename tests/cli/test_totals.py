"""`run --all`, the space in `plan`, and what `history` says of `keep` and of trimmed runs."""

import json

import pytest

from tests.support.command import call
from tests.support.project import POLICY

FAMILY = """create table child (id int references t, body text);
    insert into child select id, repeat('x', 300) from t where id > 4000;
    create index on child (id); analyze"""


def as_json(project, *words):
    done = call(project, *words, "--json")
    return done.returncode, json.loads(done.stdout)


def test_run_all_goes_on_after_one_that_fails_and_leaves_the_disabled(project):
    project.table(expired=3, live=2)
    project.sql("create table gone (like t); create table off as table t")
    others = {"a": POLICY | {"table": "gone"}, "off": POLICY | {"table": "off", "enabled": False}}
    project.apply(policies=others | {"p": POLICY})
    project.sql("drop table gone")

    code, result = as_json(project, "run", "--all")

    assert (code, list(result["policies"])) == (1, ["a", "p"])
    assert [project.value(f"select count(*) from {name}") for name in ("t", "off")] == [2, 5]
    assert call(project, "run", "--all").stdout.endswith("A person is needed for a.\n")
    assert call(project, "run").returncode == call(project, "run", "p", "--all").returncode == 2


@pytest.mark.parametrize(
    ("keys", "shares"),
    [
        ({}, (0.5, 0)),
        ({"children": ["child"]}, (0.5, 1 / 6)),
        ({"scrub": ["note"]}, (0, 0)),
    ],
)
def test_plan_says_what_each_policy_would_free(project, keys, shares):
    project.table(expired=5000, live=5000)
    project.sql(f"alter table t add note text default 'x'; {FAMILY}")
    project.configure(policies={"p": POLICY | keys})
    sizes = [project.value("select pg_total_relation_size(%s)", name) for name in ("t", "child")]

    _, result = as_json(project, "plan")

    expected = sum(size * share for size, share in zip(sizes, shares, strict=True))
    assert result["freed_bytes"] == result["policies"][0]["freed_bytes"]
    assert result["freed_bytes"] == pytest.approx(expected, rel=0.35)
    assert ("would free about" in call(project, "plan").stdout.splitlines()[-1]) is bool(expected)


def test_history_has_each_runs_keep_and_says_when_records_are_gone(project):
    project.table(expired=3, live=2)
    for keep in ("47 days", "33 days"):
        project.policy(keep=keep)
        project.run()
    _, before = as_json(project, "history")
    assert ([run["keep"] for run in before["runs"]], before["gone_to"]) == (
        ["33 days", "47 days"],
        None,
    )

    project.travel("401 days")
    project.tick()

    assert as_json(project, "history")[1]["gone_to"] == before["runs"][0]["finished_at"]
    assert "are gone" in call(project, "history").stdout
    assert "are gone" in call(project, "history", "--csv").stderr
    assert "are gone" not in call(project, "history", "--since", "2999-01-01").stdout


def test_run_all_does_not_undo_a_restore(project):
    project.table(expired=3, live=2)
    project.policy(archive="archive", schedule="0 2 * * *")
    project.run()
    call(project, "restore", "p", "--by", "support")

    assert as_json(project, "run", "--all") == (0, {"policies": {}, "skipped": ["p"]})
    assert project.value("select count(*) from t") == 5
    assert as_json(project, "history")[1]["runs"][0]["started_by"] == "support"


@pytest.mark.parametrize("wheres", [(None, None), ("id < 2500", "id >= 2500")])
def test_the_total_counts_a_tables_rows_once(project, wheres):
    project.table(expired=5000, live=0)
    keys = [POLICY | ({"where": where} if where else {}) for where in wheres]
    project.configure(policies=dict(zip("ab", keys, strict=True)))

    size = project.value("select pg_total_relation_size('t')")
    assert as_json(project, "plan")[1]["freed_bytes"] == pytest.approx(size, rel=0.2)
