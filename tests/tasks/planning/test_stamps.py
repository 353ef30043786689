"""A policy is refused if its triggers, or another policy, would change which rows it takes."""

import re

import pytest

from pgdrain.errors import Refused
from tests.families.support import ids, outcome
from tests.holds.support import trigger
from tests.policies.support import policy

COMMENTS = """
    create table t (id int primary key, up int, replies int, ip text default 'a', at timestamptz);
    insert into t values (1, null, 1, 'a', '2020-01-01Z'), (2, 1, 0, 'a', '2020-01-02Z');"""
STAMP = trigger("t", "new.at := now(); return new", "before update")
SELF = "alter table t add foreign key (up) references t on delete set null;"
COUNTER = trigger("t", "update t set replies = replies - 1 where id = old.up")
CASES = {
    "a stamp after SET NULL": (SELF + STAMP, {"p": policy()}),
    "moddatetime after SET NULL": (
        f"""{SELF} create trigger react before update on t
            for each row execute function moddatetime(at);""",
        {"p": policy()},
    ),
    "a counter that `where` reads": (COUNTER, {"p": policy(where="replies = 0")}),
    "a stamp under keep_last": (STAMP, {"p": policy(scrub=["ip"], keep_last=1)}),
    "a stamp on another's time": (STAMP, {"p": policy(scrub=["ip"]), "q": policy(keep="1 year")}),
}


@pytest.mark.parametrize(("setup", "policies"), CASES.values(), ids=CASES)
def test_such_a_trigger_is_refused_until_it_has_the_printed_when(project, setup, policies):
    project.admin.execute("create extension moddatetime")
    project.sql(COMMENTS + setup)

    with pytest.raises(Refused, match="trigger react overwrites") as refused:
        project.apply(policies=policies)

    when = re.search(r"WHEN \(.*''\)", str(refused.value))[0]
    made = project.value("select pg_get_triggerdef(oid) from pg_trigger where tgname = 'react'")
    project.sql(f"drop trigger react on t; {made.replace('EXECUTE', f'{when} EXECUTE')}")
    project.apply(policies=policies)
    assert project.run(workers=1)["state"] == "complete"
    assert project.rows("select from t where at > '2021-01-01Z' or (id, replies) = (1, 0)") == []


@pytest.mark.parametrize(
    ("setup", "keys"),
    [
        (STAMP, {}),
        (STAMP, {"scrub": ["ip"]}),
        (COUNTER, {}),
        (SELF + STAMP.replace("update on", "update of ip on"), {}),
        (
            SELF
            + trigger("t", "if new.at = old.at then null; end if; return new", "before update"),
            {},
        ),
    ],
)
def test_a_trigger_that_cannot_change_its_rows_is_no_fault(project, setup, keys):
    project.sql(COMMENTS + setup)
    project.policy(**keys)

    receipt = project.run(workers=1)

    assert receipt["rows_deleted"] + receipt["rows_scrubbed"] == 2


def test_a_policy_may_not_delete_what_another_takes_its_time_from_too_soon(project):
    project.sql(f"{COMMENTS} create table logins (id int, at timestamptz)")
    last = "coalesce((select max(at) from logins where logins.id = t.id), at)"
    idle = policy(expression=last, keep="2 years")

    with pytest.raises(Refused, match="from which q takes a row's time"):
        project.apply(policies={"p": policy(table="logins"), "q": idle})

    project.apply(policies={"p": policy(table="logins", keep="2 years"), "q": idle})


def test_two_wheres_that_meet_in_a_row_to_archive_clash(project):
    project.sql(COMMENTS)
    policies = {"p": policy(where="replies >= 0"), "q": policy(where="id = 3", archive="archive")}
    project.apply(policies=policies)
    project.sql("insert into t values (3, null, 0, 'a', '2020-01-01Z')")

    with pytest.raises(Refused, match="that q must archive"):
        project.run()


@pytest.mark.parametrize(
    ("expression", "left"),
    [
        ("at + interval '7 days'", [1, 2]),
        ("greatest(at, '2020-01-01')", []),
        ("to_timestamp(extract(epoch from at)) + interval '7 days'", [1, 2]),
    ],
)
def test_a_period_added_to_a_time_that_means_never_is_never_too(project, expression, left):
    project.sql("""create table t (id int, at timestamptz);
        insert into t values (1, '0001-01-01Z'), (2, '1970-01-01Z'), (3, '2020-01-01Z')""")
    project.apply(policies={"p": policy(expression=expression)})

    assert (outcome(project.run(workers=1))[0], ids(project)) == ("complete", left)


@pytest.mark.parametrize("expression", ["to_timestamp(n / 1000)", "to_timestamp(n * 1000)"])
def test_an_expression_that_counts_in_the_wrong_unit_is_refused(project, expression):
    project.sql("create table t as select extract(epoch from now())::bigint as n")

    with pytest.raises(Refused, match="expression: most values"):
        project.apply(policies={"p": policy(expression=expression)})
