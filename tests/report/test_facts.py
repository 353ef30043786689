"""What the report says of a database, held against what was done to it."""

import json
import shutil

import pytest

from tests.support.command import call
from tests.support.project import POLICY

pytestmark = pytest.mark.slow

NIGHTLY = {"schedule": "0 2 * * *"}
PEOPLE = """create table users (id int primary key);
    insert into users select generate_series(1, 9)"""


def changes(rule):
    return [(one["by"], one["role"], " ".join(one["words"])) for one in rule["changes"]]


def test_a_database_in_order_gets_a_clean_verdict_with_exact_counts(project, report):
    project.table(expired=1234, live=2)
    project.sql("create table c (id int references t)")
    project.sql("insert into c select id from t, generate_series(1, 2)")
    project.policy(children=["c"], **NIGHTLY)
    project.do("exempt.add", table="t", column="id", values=["1"], reason="Case 17", by="legal")
    project.run()

    result = report()

    (policy,) = result["policies"]
    assert (result["code"], result["verdict"], result["findings"]) == (0, "holds", [])
    assert (policy["runs"]["rows_deleted"], policy["runs"]["child_rows"]) == (1233, 2466)
    assert (policy["result"], policy["verify"]["rows_exempt"]) == ("holds", 1)
    assert "Rows of t are deleted 30 days after the time in “at”." in result["page"]
    assert "It is set to run every day at 02:00 UTC." in result["page"]
    assert "<dd>3,699</dd>" in result["page"]
    assert (project.folder / "audit.html").stat().st_mode & 0o077 == 0


def test_overdue_rows_and_a_policy_that_cannot_be_counted_lead_the_page(project, report):
    project.table(expired=3, live=2)
    project.sql("create table gone (like t); create table fine (like t)")
    others = {name: POLICY | {"table": name} for name in ("gone", "fine")}
    project.apply(policies=others | {"p": POLICY})
    project.sql("drop table gone")

    result = report()

    assert [one["result"] for one in result["policies"]] == ["does_not_hold", "not_proven", "holds"]
    assert (result["code"], result["headline"]) == (1, "1 of 3 retention rules does not hold.")
    assert "3 rows are still there" in result["attention"]
    assert "could not be counted" in result["unproven"]
    project.run()
    assert (report()["verdict"], report()["code"]) == ("not_proven", 1)


def test_each_change_is_recorded_once_with_who_and_outlasts_the_history(project, report):
    project.table(expired=0, live=2)
    project.sql(PEOPLE)
    steps = [
        ("a", {"keep": "47 days"}, {}),
        ("same", {"keep": "47 days"}, {}),
        ("refused", {"column": "nothing"}, {}),
        ("b", {"keep": "33 days"}, {"grace": "1 day"}),
        ("c", {"keep": "33 days", "enabled": False}, {"grace": "1 day"}),
    ]
    for by, keys, more in steps:
        project.configure(policies={"p": POLICY | keys}, subjects={"u": {"table": "users"} | more})
        assert call(project, "apply", "--by", by).returncode == 2 * (by == "refused")
    project.configure()
    call(project, "apply", "--by", "d")
    project.travel("10 years")
    project.tick()

    result = report("--since", "2020-01-01")

    added, *later = changes(result["policies"][0])
    assert added[:2] == ("a", "app")
    assert "deleted 47 days after" in added[2]
    assert later == [
        ("b", "app", "The time for which rows are kept changed from 47 days to 33 days."),
        ("c", "app", "Switched off."),
        ("d", "app", "Removed."),
    ]
    assert [by for by, _, _ in changes(result["subjects"][0])] == ["a", "b", "d"]
    assert "switched off on" in result["earlier"]
    assert "No rule is in force" in result["attention"]
    assert report()["policies"] == []  # It was removed before this period.


def test_an_edit_by_hand_shows_before_and_after_the_apply_that_undoes_it(project, report):
    project.table(expired=0, live=2)
    project.policy()
    project.sql("""update pgdrain.definitions set spec = spec || '{"keep": "9 years"}'""")
    assert "without a record of who" in report()["earlier"]

    project.policy()

    assert [role for _, role, _ in changes(report()["policies"][0])] == ["app", None, "app"]


def test_a_time_without_runs_is_a_lapse_unless_the_rule_of_that_time_allowed_it(project, report):
    project.table(expired=3, live=0)
    project.policy(max_behind="40 days")
    for days, keys in ((30, {"max_behind": "2 days"}), (1, None), (9, None), (1, None)):
        project.travel(f"{days} days")
        project.run()
        project.policy(**keys) if keys else None
        project.run() if keys else None

    result = report()

    assert (result["verdict"], len(result["policies"][0]["runs"]["lapses"])) == ("holds", 1)
    assert "no complete run for 9 days" in result["earlier"]


def test_a_run_with_an_earlier_cutoff_ends_no_lapse(project, report):
    project.table(expired=0, live=0)
    project.policy(max_behind="2 days")
    for _ in range(3):
        project.travel("36 hours")
        project.run(cutoff="2020-01-01")

    assert "no complete run for" in report()["earlier"]


def test_it_says_what_the_records_cannot_show(project, report):
    project.table(expired=3, live=0)
    project.policy(database={"history": "1 day"})
    project.run()
    project.sql("update pgdrain.versions set role = null, applied_by = null")
    project.travel("3 days")
    project.tick()

    result = report()

    assert "are gone" in result["limit"]
    assert "not on record for the whole period" in result["limit"]


@pytest.mark.parametrize(
    ("words", "says"),
    [(["pause", "--all"], "All work is paused"), (["schedule", "disable", "p"], "is suspended")],
)
def test_a_policy_that_holds_but_no_longer_runs_needs_attention(project, report, words, says):
    project.table(expired=0, live=2)
    project.policy(**NIGHTLY)
    call(project, *words)

    assert says in report()["attention"]


def test_erasures_show_how_long_they_took_and_what_stops_them(project, report):
    project.sql(PEOPLE)
    project.apply(subjects={"user": {"table": "users", "grace": "7 days"}})
    hold = {"table": "users", "column": "id", "by": "legal"}
    project.do("exempt.add", values=["2"], reason="Case 17", **hold)
    project.do("exempt.add", values=list(map(str, range(20, 50))), reason="Case 18", **hold)
    project.do("exempt.remove", values=["20"], **hold)
    call(project, "erase", "user", 1, 2, "--yes")
    project.travel("9 days")
    call(project, "worker", "--once")

    result = report()

    assert [one["state"] for one in result["erasures"]] == ["erased", "exempt"]
    assert "<td>9 days</td>" in result["page"]
    assert "user 2, requested 9 days ago, waits for a legal hold" in result["attention"]
    assert "1 erasure took longer" in result["earlier"]
    counts = [(one["count"], len(one["values"]), one["in_force"]) for one in result["holds"]]
    assert sorted(counts) == [(1, 1, False), (1, 1, True), (29, 10, True)]


def test_a_hold_that_has_lost_its_table_needs_attention(project, report):
    project.table(expired=0, live=2)
    project.sql(PEOPLE)
    project.policy()
    project.do("exempt.add", table="users", column="id", values=["2"], reason="Case", by="legal")
    project.sql("drop table users")

    assert "has lost track" in report()["attention"]


def test_archives_are_summed_up_with_restores_and_those_overdue_or_missing(project, report):
    project.table(expired=30, live=0)
    project.policy(archive="archive", archive_keep="14 days")
    project.run()
    project.run()  # It takes no row.
    assert call(project, "restore", "1").returncode == 0
    project.run()
    first = report()
    assert [first["archives"][0][key] for key in ("runs", "rows", "missing")] == [2, 60, []]
    assert "brought 30 rows back" in first["earlier"]

    shutil.rmtree(sorted((project.folder / "archive/p").iterdir())[0])
    project.travel("16 days")

    result = report()
    assert "pgdrain did not remove them" in result["earlier"]
    assert "1 run have expired" in result["attention"]


def test_it_gives_the_same_through_a_stack(project, pipeline, report, monkeypatch):
    project.table(expired=30, live=0)
    project.policy(archive=str(project.folder / "archive"))
    project.run()
    direct = report()
    pipeline.stand_in_for_lambda(monkeypatch)

    remote = report("--stack", "pgdrain")

    assert remote["archives"] == direct["archives"] != []
    assert remote["policies"][0]["runs"] == direct["policies"][0]["runs"]
    assert remote["verdict"] == "holds"


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ([], "Name the page"),
        (["--out", "pgdrain.toml"], "not an earlier report"),
        (["--out", "."], "not an earlier report"),
        (["--out", "nowhere/a.html"], "cannot be written"),
        (["--out", "a.html", "--since", "last year"], "not an instant"),
        (["--out", "a.html", "--since", "2999-01-01"], "in the future"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_file(project, words, says):
    project.apply()
    before = {path: path.read_bytes() for path in project.folder.iterdir()}

    done = call(project, "report", *words)

    assert (done.returncode, says in done.stderr) == (2, True), done.stderr
    assert {path: path.read_bytes() for path in project.folder.iterdir()} == before


def test_json_alone_needs_no_file(project):
    project.table(expired=0, live=1)
    project.policy()

    assert json.loads(call(project, "report", "--json").stdout)["verdict"] == "holds"


def test_a_change_is_told_even_if_the_rule_was_off_or_it_moved_to_another_table(project, report):
    project.table(expired=3, live=0)
    project.sql("create table other (like t)")
    for keys in ({}, {"enabled": False}, {"keep": "10 years", "table": "other"}):
        project.policy(**keys)

    result = report()

    for says in ("switched on again", "from 30 days to 10 years", "table changed from t to other"):
        assert says in result["earlier"]
    assert "other, and earlier t" in result["page"]


def test_an_erasure_is_late_by_the_rule_of_its_time(project, report):
    project.sql(PEOPLE)
    user = {"table": "users", "grace": "1 day"}
    project.apply(subjects={"user": user})
    call(project, "erase", "user", 1, "--yes")
    project.travel("10 days")
    call(project, "worker", "--once")
    project.apply(subjects={"user": user | {"max_behind": "30 days"}})

    said = report()["earlier"]

    assert "1 erasure took longer" in said
    assert "The erasure rule user: The delay that is allowed changed" in said


def test_it_says_what_a_hold_does_not_reach_until_that_is_held_too(project, report):
    project.table(expired=0, live=1)
    project.sql(f"{PEOPLE}; alter table t add user_id int")
    project.policy()
    hold = {"values": ["2"], "reason": "Case", "by": "legal"}
    project.do("exempt.add", table="users", column="id", **hold)
    assert "public.t.user_id" in report()["limit"]
    assert "does not reach public.t.user_id" in call(project, "exempt", "list").stdout

    project.do("exempt.add", table="t", column="user_id", **hold)

    assert report()["limit"] == ""


def test_it_names_where_data_may_live_on(project, report):
    project.table(expired=0, live=1)
    project.sql(f"""{PEOPLE}; create table visits (user_id int); create table past (like t);
        create function keep() returns trigger language plpgsql
            as 'begin insert into past values (old.*); return null; end';
        create trigger keep after delete on t for each row execute function keep()""")
    project.apply(policies={"p": POLICY}, subjects={"user": {"table": "users"}})

    said = report()["limit"]

    assert "a copy of what is removed, in public.past" in said
    assert "may name a person: public.visits.user_id" in said


def test_a_change_to_a_list_names_only_the_entries_that_differ(project, report):
    project.table(expired=0, live=0)
    project.sql("create table a (t_id int); create table b (like a); create table c (like a)")
    for tables, column in (("ab", "t.id"), ("bc", "t.id"), ("bc", "t.id + 0")):
        project.policy(children=[{"table": n, "on": f"{n}.t_id = {column}"} for n in tables])

    assert [said for _, _, said in changes(report()["policies"][0])[1:]] == [
        "The tables whose rows go too changed. Added: c. Removed: a.",
        "The tables whose rows go too changed. Defined anew: b and c.",
    ]


def test_a_history_is_named_although_its_trigger_builds_the_name_as_its_owner(project, report):
    project.table(expired=0, live=0)
    project.sql("""
        create table t_history (like t);
        create function keep() returns trigger language plpgsql security definer as $$ begin
            execute format('insert into %I_history select $1.*', tg_table_name) using old;
            return null; end $$;
        create trigger keep after delete on t for each row execute function keep()""")
    project.policy()

    assert report()["policies"][0]["copied_into"] == ["public.t_history"]
