import csv
import io

import pytest

from pgdrain.operations import apply
from pgdrain_cli.commands import status
from tests.support.command import call
from tests.support.project import POLICY

IS_SET_UP = "select to_regnamespace('pgdrain') is not null"
HOLD = ("exempt", "add", "t", "id", "--reason", "Audit")
HOLDS = "select count(*) from pgdrain.exemptions"
ARCHIVING = {"p": POLICY | {"archive": "a/{database}"}}
USER = {"user": {"table": "t", "ledger": "l/{database}"}}


def test_plan_and_apply_put_alike_changes_together(fleet):
    fleet.configure(policies={"p": POLICY, "q": POLICY | {"databases": ["ap"], "where": "id = 1"}})

    assert "== eu, us\nThe file differs" in fleet.call("plan").stdout
    assert "== eu, us\nApplied.\n  added     p\n" in fleet.call("apply").stdout
    assert list(fleet.json("start", "q", "--all-databases")[1]) == ["ap"]
    assert "only for ap" in fleet.call("start", "q", "--database", "eu").stderr


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("drop table t", "bad_table"),
        ("reset role; revoke create on database THIS_DATABASE from app", "missing_privilege"),
    ],
)
def test_apply_changes_none_if_one_would_refuse(fleet, fault, code):
    fleet.ap.sql(fault)

    assert fleet.codes("apply") == (2, ["not_tried", "not_tried", code])
    assert fleet.values(IS_SET_UP) == [False] * 3


def test_apply_says_where_it_got_to(fleet, monkeypatch):
    store = apply.store

    def with_an_outage(db, *arguments, lasts=True):
        if lasts and db.name.own == "us":
            db.connection()
            db.conninfo = lambda fresh: fleet.us.dsn + "_gone"
            db.cut()
        return store(db, *arguments, lasts=lasts)

    monkeypatch.setattr(apply, "store", with_an_outage)

    assert fleet.codes("apply") == (1, [None, "unreachable", "not_tried"])
    assert fleet.values(IS_SET_UP) == [True, False, False]


def test_two_names_for_one_database_are_refused_before_it_has_one(fleet):
    fleet.point("ap", fleet.eu.dsn.replace("app@", "postgres@"))

    done = fleet.call("apply")

    assert (done.returncode, "eu and ap are one database" in done.stderr) == (2, True)
    assert fleet.values(IS_SET_UP) == [False] * 3


def test_swapped_or_missing_addresses_change_nothing(fleet):
    fleet.apply()
    fleet.point("eu", fleet.us.dsn)
    fleet.point("us", fleet.eu.dsn)
    refused = (2, ["wrong_database", "wrong_database", "not_tried"])

    assert fleet.codes("apply") == fleet.codes(*HOLD, 1, "--all-databases") == refused
    assert fleet.call("apply", "--database", "eu", "--was", "us").returncode == 2
    fleet.point("us", "")
    assert "US_DSN is not set" in fleet.call(*HOLD, 1, "--all-databases").stderr
    assert fleet.values(HOLDS) == [0] * 3


def test_a_file_for_one_database_is_not_applied_to_a_member_by_mistake(fleet):
    fleet.apply()
    fleet.eu.configure(policies={"p": POLICY | {"keep": "1 day"}})

    assert "the database eu of a fleet" in fleet.call("apply").stderr
    assert fleet.call("apply", "--was", "eu").returncode == fleet.call("apply").returncode == 0


@pytest.mark.parametrize(
    "words",
    [
        (*HOLD, 1),
        ("pause", "--all"),
        ("cancel", 1, "--all-databases"),
        ("restore", "p", "--all-databases"),
        ("status", "--database", "nowhere"),
        ("status", "--dsn", "postgresql:///x"),
    ],
)
def test_a_command_must_say_where(fleet, words):
    done = fleet.call(*words)

    assert (done.returncode, "--database" in done.stderr) == (2, True)


def test_a_broken_fleets_file_never_falls_back_on_the_variable(fleet):
    fleet.eu.policy()
    (fleet.eu.folder / "pgdrain.toml").write_text("[databases.us]\ndsn_env = US_DSN\n")

    assert fleet.call("pause", "--all").returncode == 2


def test_a_hold_that_reaches_only_some_names_the_rest(fleet, monkeypatch):
    fleet.apply()
    fleet.take_down("us")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"1\n2\n")))

    done = fleet.call(*HOLD, "--file", "-", "--all-databases")

    assert done.returncode == 1
    assert done.stdout.endswith("Done in 2 of 3 databases. Not done in us.\n")
    assert fleet.values(HOLDS) == [2, 0, 2]


def test_erase_run_pause_and_the_sheets_cover_the_fleet(fleet):
    fleet.apply(subjects=USER)

    for words in (("erase", "user", 5), ("run", "p"), ("pause", "--all")):
        assert fleet.codes(*words, "--all-databases") == (0, [None] * 3)

    assert fleet.values() == [1] * 3
    assert fleet.values("select paused_at is not null from pgdrain.settings") == [True] * 3
    rows = list(csv.DictReader(io.StringIO(fleet.call("erasures", "--csv").stdout)))
    assert [(row["database"], row["key"]) for row in rows] == [(n, "5") for n in fleet.projects]
    assert "resume --all --database us" in fleet.call("status").stdout


def test_status_does_not_wait_for_one_that_hangs(fleet, silent_dsn, monkeypatch):
    fleet.apply()
    fleet.point("eu", silent_dsn)
    monkeypatch.setattr(status, "_MOST_SECONDS", 4)

    assert fleet.codes("status") == (1, ["unreachable", None, None])


def test_a_database_that_joins_keeps_its_history_holds_archives_and_ledger(fleet):
    alone, folder = {"user": USER["user"] | {"ledger": "l"}}, fleet.eu.folder
    fleet.eu.folder = folder / "earlier"
    fleet.eu.folder.mkdir()
    fleet.eu.apply(policies={"p": POLICY | {"archive": "a"}}, subjects=alone)
    for words in ((*HOLD, 1), ("run", "p"), ("erase", "user", 5)):
        assert call(fleet.eu, *words).returncode == 0
    fleet.eu.folder = folder

    fleet.apply(policies=ARCHIVING, subjects=USER)

    assert len(fleet.json("history")[1]["eu"]["runs"]) == 2
    assert fleet.json("erasures", "replay", "--database", "eu")[1]["eu"]["entries"] == 1
    assert fleet.call("erase", "user", 2, "--database", "eu").returncode == 0
    assert fleet.call("restore", "p", "--database", "eu").returncode == 0
    assert fleet.values("select array_agg(id order by id) from t")[0] == [1, 3, 4]
    assert fleet.values(HOLDS) == [1, 0, 0]


def test_a_renamed_database_takes_one_command(fleet):
    fleet.apply(policies=ARCHIVING)
    fleet.call("run", "p", "--database", "us")
    fleet.point("west", fleet.us.dsn)
    fleet.configure(("eu", "west"), policies=ARCHIVING)
    cure = fleet.call("apply").stderr.split("`")[1]

    assert fleet.call(*cure.split()[1:]).returncode == fleet.call("apply").returncode == 0
    assert fleet.call("restore", "p", "--database", "west").returncode == 0
    assert fleet.values() == [5] * 3


def test_so_does_a_clone_and_its_original_stays_as_it_is(fleet):
    fleet.apply(("eu", "us"), policies=ARCHIVING, subjects=USER)
    fleet.call("run", "p", "--database", "us")
    copy_into(fleet, fleet.ap, fleet.us)
    fleet.configure(policies=ARCHIVING, subjects=USER)

    assert fleet.codes("apply")[1][2] == "wrong_database"
    assert fleet.json("apply", "--database", "ap", "--was", "us")[1]["ap"]["fleet"] == "cloned"
    assert fleet.call("archive", "adopt", "--all-databases").returncode == 0
    assert fleet.call("erase", "user", 2, "--database", "ap").returncode == 0
    assert fleet.codes("restore", "p", "--database", "ap") == (2, ["not_found"])
    assert "was copied" in fleet.call("restore", 1, "--database", "ap").stderr
    assert fleet.call("restore", "p", "--database", "us").returncode == 0
    assert fleet.values() == [5, 5, 2]


def copy_into(fleet, copy, original):
    original.admin.close()
    copy.admin.close()
    fleet.eu.admin.execute(f"drop database {copy.database} with (force)")
    fleet.eu.admin.execute(
        f"create database {copy.database} owner app template {original.database}"
    )


@pytest.mark.parametrize("is_an_older_backup", [False, True])
def test_one_that_is_moved_and_renamed_never_skips_its_earlier_archives(fleet, is_an_older_backup):
    fleet.apply(("us",), policies=ARCHIVING, subjects=USER)
    steps = [
        lambda: fleet.call("run", "p", "--all-databases"),
        lambda: copy_into(fleet, fleet.ap, fleet.us),
    ]
    for step in reversed(steps) if is_an_older_backup else steps:
        step()
    fleet.configure(("ap",), {"ap": {"was": "us"}}, policies=ARCHIVING, subjects=USER)
    assert fleet.json("apply")[1]["ap"]["fleet"] == "renamed"

    (request,) = fleet.json("erase", "user", 2, "--database", "ap")[1]["ap"]["requests"]

    assert (request["state"], "archive adopt" in request["reason"]) == ("blocked", True)


def test_a_copy_outside_a_fleet_erases_once_it_has_disowned_the_archives(fleet):
    fleet.us.apply(policies={"p": POLICY | {"archive": "a"}}, subjects={"user": {"table": "t"}})
    call(fleet.us, "run", "p")
    fleet.us.db.close()
    copy_into(fleet, fleet.ap, fleet.us)
    fleet.ap.apply(policies={"p": POLICY | {"archive": "b"}}, subjects={"user": {"table": "t"}})

    assert "archive disown" in " ".join(call(fleet.ap, "erase", "user", 2).stdout.split())
    assert "1 run to its original" in call(fleet.ap, "archive", "disown").stdout
    assert call(fleet.ap, "erase", "user", 2).returncode == 0
    assert call(fleet.us, "archive", "check", "p").returncode == 0


def test_a_ledger_follows_its_database_and_is_not_obeyed_by_one_that_gets_its_name(fleet):
    fleet.apply(("us",), subjects=USER)
    fleet.call("erase", "user", 5, "--all-databases")
    fleet.point("west", fleet.us.dsn)
    fleet.apply(("west",), {"west": {"was": "us"}}, subjects=USER)
    fleet.point("us", fleet.ap.dsn)
    fleet.apply(("west", "us"), subjects=USER)
    fleet.ap.sql("delete from t where id = 5")

    code, each = fleet.json("erasures", "replay", "--approve", "--all-databases")

    assert (code, [one["verdict"] for one in each["us"]["people"]]) == (1, ["unsure"])
    assert len(list(fleet.eu.folder.glob("l/west/user/*.jsonl"))) == each["west"]["entries"] == 1


def test_one_report_covers_the_fleet_and_says_what_it_did_not_reach(fleet):
    fleet.apply()
    fleet.call("run", "p", "--database", "eu")
    fleet.take_down("ap")
    page = fleet.eu.folder / "audit.html"

    code, each = fleet.json("report", "--out", page)

    verdicts = [one.get("verdict") for one in each.values()]
    assert (code, verdicts) == (1, ["holds", "needs_attention", None])
    assert "1 of 3 databases could not be read. In the rest, 1 of 2" in page.read_text()
    assert fleet.call("report", "--out", page, "--database", "eu").returncode == 0
    assert "left out on request: us, ap" in page.read_text()
    assert fleet.call("report", "--out", "none.html", "--database", "ap").returncode == 1
    assert not (fleet.eu.folder / "none.html").exists()
