"""After a migration, a restore puts no value into the wrong column, and `--into` always works."""

import re
import shlex

import pytest

from pgdrain.rows import types
from pgdrain.rows.shapes import Column
from pgdrain.tables import catalog
from tests.archive.folders import (
    SMALL_SPOOL,
    archive,
    counts,
    padding,
    refusal,
    restore,
    work,
)
from tests.families.support import ids

pytestmark = pytest.mark.slow

TABLE = """
    create type state as enum ('open', 'canceled', 'paid');
    create table t (id int primary key, at timestamptz, a text, b text, cents int, state state,
                    states state[]);
    insert into t values (1, '2020-01-01Z', 'A', 'B', 1999, 'canceled', '{open,canceled}'),
                         (2, '2020-01-01Z', 'A', 'B', 5, 'paid', null)"""
SWAP = "alter table t rename a to x; alter table t rename b to a; alter table t rename x to b"
REBUILD = "create table u (like t including all); drop table t; alter table u rename to t"
RELABEL = "alter type state rename value 'canceled' to 'cancelled'"


def printed_flags(project):
    said = refusal(project, "restore", "p")
    assert ids(project) == []
    return shlex.split(
        re.split(" --accept-changes reads| A column that| To see", said.split("add: ")[1])[0]
    )


@pytest.mark.parametrize(
    ("migration", "flags", "query", "value"),
    [
        (SWAP, "--map t.a=b --map t.b=a", "b || a", "AB"),
        (f"{SWAP}; {REBUILD}", "--map t.a=b --map t.b=a", "b || a", "AB"),
        ("alter table t rename a to old; alter table t add a text", "--map t.a=old", "old", "A"),
        ("alter table t drop cents, add cents int", "--map t.cents=cents", "cents", 1999),
        ("alter table t alter cents type numeric(9, 2)", "--accept-changes", "cents", 1999),
        (
            "alter table t rename a to c; alter table t drop b, alter at type date",
            "--accept-changes --map t.a=c --skip t.b",
            "c",
            "A",
        ),
        (
            f"{RELABEL}; alter type state add value 'canceled' before 'paid'",
            "--label t.state.canceled=cancelled --label t.states.canceled=cancelled",
            "state || states::text",
            "cancelled{open,cancelled}",
        ),
    ],
    ids=["swap", "swap and rebuild", "rename", "replace", "retype", "several", "label"],
)
def test_the_refusal_prints_flags_that_put_each_value_in_its_place(
    project, migration, flags, query, value
):
    project.sql(TABLE)
    archive(project)
    project.sql(migration)

    assert printed_flags(project) == flags.split()

    assert counts(restore(project, "p", *flags.split())) == (2, 0)
    assert project.value(f"select {query} from t where id = 1") == value


def test_changes_that_alter_no_value_need_no_flag(project):
    project.sql(TABLE)
    archive(project)
    project.sql(f"""
        alter table t alter cents type bigint, alter a type varchar, add c text;
        alter type state add value 'new' before 'open'; alter type state rename to stage;
        {REBUILD}""")

    assert counts(restore(project)) == (2, 0)


def test_only_a_widening_holds_every_value(project):
    widenings = [
        ("smallint", "bigint"),
        ("varchar(5)", "varchar(6)"),
        ("varchar(5)[]", "text[]"),
        ("numeric(5, 2)", "numeric(6, 2)"),
        ("numeric(5, 2)", "numeric"),
        ("timestamptz(0)", "timestamptz"),
    ]
    others = [
        *((b, a) for a, b in widenings),
        ("int", "numeric"),
        ("numeric(5, 2)", "numeric(6, 3)"),
        ("timestamp", "timestamptz"),
        ("char(2)", "char(3)"),
        ("text", "text[]"),
    ]
    kinds = [kind for pair in [*widenings, *others] for kind in pair]
    project.sql(f"create table t ({', '.join(f'c{n} {kind}' for n, kind in enumerate(kinds))})")
    columns = project.db.once(catalog.columns, project.value("select 't'::regclass::oid::bigint"))

    found = [
        types.holds_every_value(Column(old.name, old.type, old.modifier), new)
        for old, new in zip(columns[::2], columns[1::2], strict=True)
    ]

    assert found == [True] * len(widenings) + [False] * len(others)


def test_a_value_that_does_not_fit_its_new_type_blocks_only_its_row(project):
    project.sql(f"{TABLE}; update t set a = 'long' where id = 2")
    archive(project)
    project.sql("alter table t alter a type varchar(2)")

    (blocked,) = restore(project, "p", "--accept-changes", exits=1)["blocked"]

    assert (blocked["key"], "too long" in blocked["reason"]) == ({"id": "2"}, True)
    assert ids(project) == [1]


def test_a_flag_that_names_no_column_is_refused(project):
    project.sql(TABLE)
    archive(project)
    for flag, value in [("--map", "t.z=a"), ("--map", "t.a"), ("--skip", "a"), ("--map", "t.a=z")]:
        assert flag in refusal(project, "restore", "p", flag, value)
    assert ids(project) == []


@pytest.mark.parametrize(
    "migration",
    [RELABEL, "drop type state cascade", "alter type pair add attribute c int", "drop table t"],
)
def test_into_works_whatever_became_of_the_types(project, migration):
    project.sql(f"""{TABLE}; create type pair as (a int, b int); create domain small as int;
        alter table t add pair pair default '(1,2)', add n small default 9""")
    archive(project)
    project.sql(
        f"{migration}; alter table if exists t drop n; alter domain small add check (value < 5)"
    )

    assert counts(restore(project, "p", "--into", "look")) == (2, 0)

    found = project.rows("select state::text, pair::text, n from look.t where id = 1")
    assert found == [("canceled", "(1,2)", 9)]


def test_a_swap_in_mid_restore_stops_it_until_its_id_gets_the_flags(project):
    project.table(expired=60, live=0)
    project.sql(f"{padding()} alter table t add a text default 'A', add b text default 'B'")
    archive(project, SMALL_SPOOL, batch_rows=10)
    run_id = project.do("restore", run="p")["run_id"]
    work(project)
    some = ids(project)
    project.sql(SWAP)

    work(project)

    assert "--map t.a=b" in project.receipt(run_id)["last_error"] and ids(project) == some
    receipt = restore(project, run_id, "--map", "t.a=b", "--map", "t.b=a")
    assert (receipt["run_id"], *counts(receipt)) == (run_id, 60, 0)
    assert project.rows("select distinct b, a from t") == [("A", "B")]


def test_a_renamed_table_takes_its_rows_with_map(project):
    project.sql(TABLE)
    archive(project)
    project.sql("alter table t rename to orders")

    assert "--map" in refusal(project, "restore", "p")
    assert counts(restore(project, "p", "--map", "t=orders")) == (2, 0)
    assert ids(project, "orders") == [1, 2]


def test_a_composite_type_with_other_attributes_is_refused(project):
    project.sql(f"""{TABLE}; create type address as (city text, street text);
        alter table t add home address default ('Rome', 'Via Appia')""")
    archive(project)
    project.sql("alter type address drop attribute city, add attribute zip text")

    assert printed_flags(project) == ["--accept-changes"]


def test_a_label_keeps_the_bounds_of_an_array_and_must_exist(project):
    project.sql(f"{TABLE}; update t set states = '[0:0][1:2]={{{{open,canceled}}}}'")
    archive(project)
    project.sql(RELABEL)
    flags = printed_flags(project)

    assert "Correct --label" in refusal(project, "restore", "p", "--label", "t.state.canceled=no")
    assert "takes no --map" in refusal(project, "restore", "p", "--into", "old", *flags)
    restore(project, "p", *flags)
    assert project.value("select min(states::text) from t") == "[0:0][1:2]={{open,cancelled}}"
