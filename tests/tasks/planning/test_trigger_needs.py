"""The grants that `plan` and a failed run print for triggers are enough, and no more."""

import json

import pytest

from tests.support.command import call
from tests.support.project import POLICY

THEIRS = """
create schema "Side"; create sequence "Side".tickets;
create table "Side".history (id serial, was int, note text);
create table "Side".counts (day date primary key, n int, secret text);
create table "Side".rates (rate int);
create table unrelated (n int);
create function "Side".rate() returns int language sql as 'select max(rate) from "Side".rates';
create function "Side".count() returns trigger language plpgsql as $$ begin
    insert into "Side".counts (day, n) values (current_date, 1)
    on conflict (day) do update set n = counts.n + 1;
    return null; end $$;
create trigger count after insert on "Side".history execute function "Side".count();
create function keep() returns trigger language plpgsql as $$ begin
    -- delete from unrelated
    INSERT INTO "Side".History (was, note)
    values (old.id, nextval('"Side".tickets') + "Side".rate());
    return null; end $$;
create function own() returns trigger language plpgsql security definer
    as 'begin delete from public.unrelated; return null; end';
create trigger keep after delete on t for each row execute function keep();
create trigger own after delete on t for each row execute function own();
create trigger other after insert on t for each row execute function "Side".count()"""


def missing(project):
    (plan,) = json.loads(call(project, "plan", "--json").stdout)["policies"]
    return [one["sql"] for one in plan["notices"] if one["code"] == "missing_privilege"]


def test_plan_prints_all_that_a_chain_of_triggers_and_functions_needs(project):
    project.table(expired=3, live=0)
    project.admin.execute(THEIRS)
    project.configure(policies={"p": POLICY})

    (grants,) = missing(project)
    project.admin.execute(grants)

    assert "unrelated" not in grants
    assert not project.value(
        """select has_column_privilege('app', '"Side".counts', 'secret', 'update')"""
    )
    assert missing(project) == []
    project.policy()
    assert project.run()["rows_deleted"] == 3


@pytest.mark.parametrize("statement", ["insert into kept values (1)", "delete from kept"])
def test_a_statement_that_a_trigger_makes_up_gets_its_grant_when_it_fails(project, statement):
    project.table(expired=1, live=0)
    project.admin.execute(f"""create table kept (id serial);
        create function made_up() returns trigger language plpgsql
            as $$ begin execute reverse('{statement[::-1]}'); return null; end $$;
        create trigger made_up after delete on t for each row execute function made_up()""")
    project.policy(max_attempts=1)

    project.admin.execute(project.run(workers=1)["last_error"].partition("run: ")[2])

    assert project.run(workers=1)["rows_deleted"] == 1


@pytest.mark.parametrize(
    ("body", "setting"),
    [
        ("perform from a for update", ""),
        ("update a set (n, m) = (n - 1, 0), id = id", ""),
        ("update a set n = util.less(n)", ""),
        ("perform from a x, b as y where x.id = y.id", ""),
        ("delete from a using b where a.id = b.id", ""),
        ("insert into hidden values (1)", "set search_path = util, public"),
        ("merge into a using b on a.id = b.id when matched then update set n = 1", ""),
    ],
)
def test_each_way_to_use_a_table_or_function_gets_its_grant(project, body, setting):
    if body.startswith("merge") and project.postgres.version < 15:
        pytest.skip("MERGE came with PostgreSQL 15.")
    project.table(expired=1, live=0)
    project.admin.execute(f"""
        create table a as select 1 as id, 1 as n, 1 as m; create table b as table a;
        create schema util; create table util.hidden (n int);
        create function util.less(n int) returns int language sql as 'select n - 1';
        revoke all on function util.less from public;
        create function f() returns trigger language plpgsql {setting}
            as 'begin {body}; return null; end';
        create trigger f after delete on t for each row execute function f()""")
    project.configure(policies={"p": POLICY})

    project.admin.execute(*missing(project))

    project.policy(max_attempts=1)
    assert project.run(workers=1)["rows_deleted"] == 1
