"""An exemption holds through the renames and rebuilds that migrations make."""

import pytest

from tests.families.support import THREE, exempt, ids, plan
from tests.families.test_exemptions import OWNED, removal_in, say, start_with

SWAP = """create table new (like {0} including all); insert into new table {0};
    alter table {0} rename to old; alter table new rename to {0};"""
RENAME = "alter table t rename to u"


@pytest.mark.parametrize(
    "steps",
    [
        [(RENAME, "u"), (SWAP.format("u") + "drop table old", "u")],
        [(SWAP.format("t") + "drop table old", "t"), (RENAME, "u")],
    ],
    ids=["renamed first", "rebuilt first"],
)
def test_it_follows_one_change_after_another(project, steps):
    start_with(project, OWNED)
    exempt(project, "t", "owner", 10)

    for change, table in steps:
        project.sql(change)
        project.policy(table=table)
        project.run(workers=1)

    assert ids(project, "u") == [1, 3]


def test_plan_refuses_a_new_table_while_an_exemption_has_lost_its_own(project):
    start_with(project, OWNED)
    exempt(project, "t", "owner", 10)
    project.sql("create table u as table t; drop table t")

    notice = plan(project, table="u")["notices"][0]

    assert notice["code"] == "exempt_table_gone"
    assert "table is gone" in say(project, "list")
    say(project, *removal_in(notice["text"]))
    assert say(project, "list", "--json") == []


def test_exempting_more_of_the_old_table_leaves_the_new_one_covered(project):
    start_with(project, OWNED)
    exempt(project, "t", "owner", 10)
    project.sql(SWAP.format("t"))

    exempt(project, "old", "owner", 20)
    project.run(workers=1)

    assert ids(project) == [1, 3]
    first = say(project, "list", "--json")[0]
    assert sorted(one["table"] for one in first["covers"]) == ["public.old", "public.t"]
    assert "also covered public.t" in say(project, "remove", "old", "owner", 10)


def test_a_column_that_takes_the_name_is_covered_too(project):
    start_with(project, OWNED)
    exempt(project, "t", "owner", 10)
    project.sql("""alter table t rename owner to was; alter table t add owner int;
        insert into t (id, at, owner) values (4, '2020-01-01Z', 10)""")

    project.run(workers=1)

    assert ids(project) == [1, 3, 4]


def test_freeing_a_table_that_only_took_the_name_keeps_the_renamed_one_covered(project):
    start_with(project, OWNED)
    exempt(project, "t", "owner", 10)
    project.sql(f"{RENAME}; alter index t_pkey rename to u_pkey; {THREE}")

    say(project, *removal_in(plan(project)["refusal"]))

    assert plan(project)["refusal"] is None
    project.policy(table="u")
    project.run(workers=1)
    assert ids(project, "u") == [1, 3]
