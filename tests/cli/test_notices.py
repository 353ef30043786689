"""Warnings, refusals and next steps carry a code, and their cure apart from their text."""

import json
import re
from pathlib import Path

import pytest

from pgdrain.errors import Code
from tests.support.command import call
from tests.support.project import POLICY

ROOT = Path(__file__).parents[2]


def answer(project, *arguments):
    return json.loads(call(project, *arguments, "--json").stdout)


def test_the_reference_lists_exactly_the_codes_and_the_source_uses_each():
    section = (ROOT / "docs/reference.md").read_text().split("## Codes")[1].split("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    source = "".join(f.read_text() for d in ("functions", "cli") for f in (ROOT / d).rglob("*.py"))

    assert set(re.findall(r"`(\w+)`", first_cells)) == set(Code)
    assert set(re.findall(r"\bCode\.([A-Z_]+)", source)) == set(Code.__members__)


@pytest.mark.parametrize("command", ["plan", "apply"])
def test_the_sql_of_a_warning_cures_it(project, command):
    project.table(expired=10, live=10)
    project.configure(policies={"p": POLICY})

    def result():
        found = answer(project, command)
        return found["policies"][0] if command == "plan" else found

    (notice,), (warning,) = result()["notices"], result()["warnings"]
    assert notice["code"] == "no_expiry_index"
    assert warning == f"{notice['text']} {notice['sql']}"
    assert f"\n            {notice['sql']}\n" in call(project, command).stdout
    project.admin.execute(notice["sql"])
    assert result()["notices"] == result()["warnings"] == []


def test_the_config_line_of_a_refusal_cures_it(project):
    project.sql("""create table t (id int primary key, at timestamptz,
                                   parent int references t on delete cascade)""")
    file = project.folder / "pgdrain.toml"
    file.write_text('[policies.p]\ntable = "t"\ncolumn = "at"\nkeep = "1 day"\n')

    error = answer(project, "apply")
    file.write_text(file.read_text() + error["notices"][0]["config"])

    assert (error["code"], error["exit_code"]) == ("self_cascade", 2)
    assert answer(project, "apply")["added"] == ["p"]


def test_each_fault_of_a_config_is_a_notice(project):
    project.configure(policies={"p": POLICY | {"keep": "soon", "schedule": "daily"}})

    error = answer(project, "plan")

    assert error["code"] == "bad_config"
    assert [notice["code"] for notice in error["notices"]] == ["bad_config"] * 2
    assert all(notice["text"] in error["error"] for notice in error["notices"])


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["status", "7"], "not_found"),
        (["status", "nobody"], "not_applied"),
        (["plan", "--bogus"], "bad_argument"),
        (["run", "p", "--cutoff", "soon"], "bad_argument"),
        (["schedule", "next", "61 * * * *"], "bad_schedule"),
        (["status", "--dsn", "host=a port=b"], "bad_connection"),
    ],
)
def test_an_error_has_its_code(project, arguments, code):
    project.table(expired=1, live=0)
    project.policy()

    assert answer(project, *arguments)["code"] == code


def test_a_failed_run_keeps_the_code_and_the_sql_of_its_reason(project):
    project.admin.execute("create table t (at timestamptz); grant all on t to app")
    project.policy(schedule="@hourly")
    project.admin.execute("revoke delete on t from app")
    project.travel("1 hour")
    project.tick()

    receipt = project.receipt()

    assert (receipt["state"], receipt["reason_code"]) == ("failed", "missing_privilege")
    assert receipt["next_step"]["code"] == "run_failed"
    assert f"\n            {receipt['reason_sql']}\n" in call(project, "status", "p").stdout
    project.admin.execute(receipt["reason_sql"])
    assert project.run()["state"] == "complete"
