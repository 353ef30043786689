"""An exempt row never goes, by any way that a delete could reach it."""

import json
import re
import shlex

import pytest

from pgdrain.errors import BadArgument, Refused
from pgdrain.handlers import control
from pgdrain_cli.sandbox.poller import LambdaContext
from tests.families.support import BOTH, THREE, TREE, exempt, ids, left, outcome, plan
from tests.support.command import call

OWNED = f"{THREE} alter table t add owner int; update t set owner = 10 * id;"


def start_with(project, setup, **keys):
    project.sql(setup)
    project.policy(**keys)


def say(project, *arguments, exit=0):
    done = call(project, "exempt", *arguments)
    assert done.returncode == exit, done.stderr
    if "--json" in arguments:
        return json.loads(done.stdout)
    return " ".join((done.stdout + done.stderr).split())


def removal_in(text):
    return shlex.split(re.search(r"`pgdrain exempt (remove .*?)`", text)[1])


def listed(project, *flags):
    return [(one["value"], one["in_force"]) for one in say(project, "list", "--json", *flags)]


def test_the_commands_record_who_placed_and_ended_each_exemption_and_why(project):
    start_with(project, OWNED)
    assert say(project, "list") == "There are no exemptions."

    added = say(project, "add", "t", "owner", 10, 20, "020", "--reason", "Case 9", "--by", "ann")
    again = say(project, "add", "t", "owner", 10, "--reason", "Case 9", "--json")
    typo = say(project, "add", "t", "owner", "--reason", "Case 9", "--", -1)
    removed = say(project, "remove", "t", "owner", "+20", "--reason", "Settled", "--by", "bob")

    assert added.startswith("Exempted 2 values of owner in public.t. This covers 2 rows now.")
    assert (again["added"], again["already_exempt"]) == (0, 1)
    assert "check for a typing mistake" in typo
    assert removed == "Removed 1 exemption of owner in public.t, placed for: Case 9"
    assert listed(project) == [("10", True), ("-1", True)]
    assert "by ann" in say(project, "list")
    assert "by bob: Settled" in say(project, "list", "--all")
    receipt = project.run(workers=1)
    assert (outcome(receipt), receipt["next_step"]) == (("complete", 1, 0), None)
    assert (ids(project), call(project, "status").returncode) == ([1, 3], 0)


def test_an_exemption_ends_by_itself_and_stays_on_record(project):
    start_with(project, OWNED)
    until = project.value("select (now() + interval '1 day')::text")
    say(project, "add", "t", "owner", 10, "--reason", "Audit", "--until", until)
    assert project.run(workers=1)["rows_deleted"] == 1

    project.travel("2 years")
    project.tick()

    assert (listed(project), listed(project, "--all")) == ([], [("10", False)])
    project.run(workers=1)
    assert 1 not in ids(project)


def test_a_value_that_two_cases_hold_stays_until_both_have_ended(project):
    start_with(project, OWNED)
    exempt(project, "t", "owner", 10, 20, reason="First")
    exempt(project, "t", "owner", 10, reason="Second")

    assert "placed for Third" in say(
        project, "remove", "t", "owner", "--all", "--placed-for", "Third", exit=2
    )
    say(project, "remove", "t", "owner", "--all", "--placed-for", "First")
    project.run(workers=1)
    assert ids(project) == [1, 3]

    say(project, "remove", "t", "owner", "--all")
    project.run(workers=1)
    assert ids(project) == [3]


def test_a_file_from_windows_gives_the_values_that_it_shows(project):
    start_with(project, f"{THREE} alter table t add name text; update t set name = 'é ' || id")
    (project.folder / "names").write_bytes("\ufeffé 1\r\n\r\né 2\r\n".encode())

    added = say(project, "add", "t", "name", "--file", "names", "--reason", "Audit", "--json")

    assert (added["added"], added["rows"]) == (2, 2)
    assert outcome(project.run(workers=1)) == ("complete", 0, 0)


def test_every_file_is_read_and_values_that_match_no_row_are_named(project):
    start_with(project, f"{THREE} alter table t add name text; update t set name = 'n' || id")
    (project.folder / "a").write_text('n1\n"n3 "\n')
    (project.folder / "b").write_text("n2\n")

    said = say(project, "add", "t", "name", "--file", "a", "--file", "b", "--reason", "Audit")

    assert "covers 2 rows" in said
    assert "mistakes: 'n3 '" in said
    assert "bears on: p." in said


def test_a_value_is_removed_by_any_spelling_that_its_type_takes_as_equal(project):
    start_with(project, f"{THREE} alter table t add price numeric")
    exempt(project, "t", "price", "30")

    assert say(project, "remove", "t", "price", "30.0", "--json")["removed"] == 1


def test_bad_input_is_refused_and_changes_nothing(project):
    start_with(project, f"{OWNED} alter table t add doc json, add spot point, add docs json[]")
    exempt(project, "t", "owner", 10)
    (project.folder / "latin").write_bytes(b"\xe9\n")
    why = ["--reason", "Audit"]
    refused = [
        (["add", "t", "owner", *why], "no value"),
        (["add", "t", "owner", 20, "--reason", " "], "--reason is empty"),
        (["add", "t", "owner", 20, "ten", *why], "ten"),
        (["add", "t", "owner", 2**31, *why], "out of range"),
        (["add", "t", "owner", "20\r", *why], "carriage return"),
        (["add", "t", "owner", "2" * 1001, *why], "over 1,000 bytes"),
        (["add", "t", "owner", "--file", "latin", *why], "not UTF-8"),
        (["add", "t", "owner", 20, "--until", "2020-01-01", *why], "has passed"),
        (["add", "t", "owner", 20, "--until", "soon", *why], "--until"),
        (["add", "t", "onwer", 20, *why], "Did you mean owner?"),
        (["add", "absent", "owner", 20, *why], "no table absent"),
        (["add", "pgdrain.runs", "id", 1, *why], "not an application's table"),
        (["add", "t", "doc", "{}", *why], "cannot be compared"),
        (["add", "t", "spot", "(1,1)", *why], "cannot be compared"),
        (["add", "t", "docs", "{1}", *why], "cannot be compared"),
        (["remove", "t", "owner"], "either the values"),
        (["remove", "t", "owner", 10, "--all"], "either the values"),
        (["remove", "t", "owner", 10, 20], "20 is not an exempt value"),
        (["remove", "t", "owner", 10, "ten"], "ten"),
    ]

    answers = [(words, call(project, "exempt", *line)) for line, words in refused]

    assert [
        done
        for words, done in answers
        if done.returncode != 2 or words not in " ".join(done.stderr.split())
    ] == []
    assert listed(project, "--all") == [("10", True)]


# Each has a type, the value as it is stored, and the value as a person gives it.
TYPES = [
    ("smallint", "-7", " -07"),
    ("bigint", "9007199254740993", "9007199254740993"),
    ("uuid", "0f8fad5b-d9cb-469f-a165-70867728950e", "{0F8FAD5BD9CB469FA16570867728950E}"),
    ("text", "", ""),
    ("varchar(3)", "Ünï", "Ünï"),
    ("char(5)", "ab", "ab "),
    ("numeric(6, 2)", "1.50", "1.5"),
    ("float8", "0.30000000000000004", "0.30000000000000004"),
    ("boolean", "true", "yes"),
    ("date", "2001-02-03", "2001-02-03"),
    ("timestamptz", "2001-02-03 04:00Z", "2001-02-03T06:00+02:00"),
    ("interval", "-1 day -2 hours", "-1 day -2 hours"),
    ("bytea", "\\x00ff", "\\x00FF"),
    ("inet", "10.0.0.1", "10.0.0.1"),
    ("bit(3)", "101", "101"),
    ("jsonb", '{"a": 1}', '{"a":1.0}'),
    ("int[]", "{1,2}", "{1, 2}"),
    ('"Far".mood', "sad", "sad"),
    ('"Far".code', "7", "07"),
]


@pytest.mark.slow
def test_values_are_read_as_the_columns_type_whatever_the_databases_settings(project):
    project.table(expired=len(TYPES) + 1, live=0)
    project.sql("""
        create schema "Far"; create type "Far".mood as enum ('glad', 'sad');
        create domain "Far".code as int check (value > 0);
        alter database THIS_DATABASE set datestyle = 'SQL, DMY';
        alter database THIS_DATABASE set intervalstyle = 'sql_standard';
        alter database THIS_DATABASE set extra_float_digits = -3""")
    for n, (kind, stored, _) in enumerate(TYPES, 1):
        project.sql(f"alter table t add c{n} {kind}; update t set c{n} = '{stored}' where id = {n}")
    project.policy()

    covered = {
        kind: exempt(project, "t", f"c{n}", given)["rows"]
        for n, (kind, _, given) in enumerate(TYPES, 1)
    }
    project.sql("alter database THIS_DATABASE reset all")
    project.db.close()

    assert covered == dict.fromkeys(covered, 1)
    assert outcome(project.run(workers=1)) == ("complete", 1, 0)
    assert ids(project) == list(range(1, len(TYPES) + 1))


def test_a_column_that_ignores_case_is_compared_so(project):
    if not project.postgres.has_icu:
        pytest.skip("This build of PostgreSQL has no ICU.")
    start_with(
        project,
        f"""{THREE}
        create collation loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        alter table t add name text collate loose; update t set name = 'Ann' where id = 1""",
    )

    assert exempt(project, "t", "name", "ANN")["rows"] == 1
    project.run(workers=1)
    assert ids(project) == [1, 3]


def test_hostile_values_and_names_stay_data(project):
    values = ["'); drop table t; --", "%s %(id)s {} $1", "\\", '{"a",b}', "NULL", "a\nb", "\x1b[2J"]
    project.table(expired=len(values) + 2, live=0)
    project.sql("""alter table t add "it's ""1%"" {}" text default 'null'""")
    column = '"it\'s ""1%"" {}"'
    for id, value in enumerate([*values, None], 1):
        update = f"update t set {column.replace('%', '%%')} = %s where id = %s"
        project.admin.execute(update, [value, id])
    project.policy()

    assert exempt(project, "t", column, *values)["rows"] == len(values)

    assert outcome(project.run(workers=1)) == ("complete", 2, 0)
    assert ids(project) == list(range(1, len(values) + 1))
    assert "\x1b" not in say(project, "list")
    assert say(project, "remove", "t", column, *values, "--json")["removed"] == len(values)


CASCADES = TREE.replace("references t", "references t on delete cascade").replace(
    "references parts", "references parts on delete cascade"
)
SLICED = f"""{THREE}
    create table kids (id int, side text, up int references t on delete cascade)
        partition by list (side);
    create table kids_a partition of kids for values in ('a');
    create table kids_b partition of kids default;
    insert into kids values (7, 'a', 1), (7, 'b', 2)"""

# Each has a schema, the policy's keys, and an exemption that must keep the family of row 1.
WAYS = {
    "a listed grandchild": (TREE, {"children": BOTH}, ("marks", "id", 12)),
    "two cascades": (CASCADES, {}, ("marks", "id", 12)),
    "a cascade below a listed child": (CASCADES, {"children": ["parts"]}, ("marks", "id", 12)),
    "a cycle": (
        f"""{TREE} alter table marks add prior int references marks;
        insert into marks values (1, null, 11), (2, null, 1);
        update marks set prior = 2 where id = 11""",
        {"children": BOTH},
        ("marks", "id", 2),
    ),
    "a condition": (
        f"{THREE} create table kids as select id, id as owner from t",
        {"children": [{"table": "kids", "on": "owner = t.id -- ours"}]},
        ("kids", "id", 1),
    ),
    "a cascade within the table": (
        f"{THREE} alter table t add up int references t on delete cascade;"
        "update t set up = 1 where id = 3",
        {"allow_self_cascade": True},
        ("t", "id", 3),
    ),
    "one partition of a child": (SLICED, {}, ("kids_a", "id", 7)),
    "a partitioned child": (SLICED, {"children": ["kids"]}, ("kids", "side", "a")),
    "the table that a child inherits from": (
        f"{TREE} create table base (id int); alter table marks inherit base",
        {"children": BOTH},
        ("base", "id", 12),
    ),
    "a link that is itself the exempt value": (
        TREE,
        {"unlink": ["parts.t_id"]},
        ("parts", "t_id", 1),
    ),
    "a family that would be split": (
        f"{TREE} insert into parts select generate_series(100, 130), 1",
        {"children": BOTH, "split_families": True, "batch_rows": 10},
        ("parts", "id", 130),
    ),
}


@pytest.mark.parametrize(("setup", "keys", "held"), WAYS.values(), ids=WAYS)
def test_an_exempt_row_keeps_its_whole_family(project, setup, keys, held):
    start_with(project, setup, **keys)
    table, column, value = held
    query = f"select * from {table} where {column} = '{value}'"
    before = project.rows(query)
    exempt(project, *held)

    assert outcome(project.run(workers=1)) == ("complete", 1, 0)
    assert (ids(project), project.rows(query)) == ([1, 3], before)


def by_year(project, partitions):
    project.sql("create table t (id int, at timestamptz) partition by range (at)")
    for n in (1, 2):
        project.sql(f"""
            create table t{n} partition of t
                for values from ('202{n}-01-01Z') to ('202{n + 1}-01-01Z');
            insert into t values ({n}1, '202{n}-06-01Z'), ({n}2, '202{n}-06-01Z')""")
    project.policy(partitions=partitions)


@pytest.mark.parametrize(("table", "is_planned"), [("t", False), ("t1", False), ("t", True)])
def test_a_partition_with_an_exempt_row_goes_by_rows_and_the_others_whole(
    project, table, is_planned
):
    by_year(project, "drop")
    if is_planned:
        project.do("start", name="p")
    exempt(project, table, "id", 11)

    receipt = project.run(workers=1)

    assert (outcome(receipt), ids(project)) == (("complete", 1, 0), [11])
    assert [(one["table"], one["outcome"]) for one in receipt["partitions"]] == [
        ("public.t2", "dropped")
    ]


def test_under_detach_a_partition_with_an_exempt_row_stays_attached_and_whole(project):
    by_year(project, "detach")
    exempt(project, "t", "id", 11)

    receipt = project.run(workers=1)

    assert (outcome(receipt), receipt["partitions_exempt"]) == (("complete", 0, 0), ["public.t1"])
    assert left(project, ["t", "t2"]) == {"t": [11, 12], "t2": [21, 22]}


def test_an_exemption_on_the_whole_table_binds_a_policy_on_one_partition(project):
    by_year(project, "rows")
    project.policy(table="t1")
    exempt(project, "t", "id", 11)

    project.run(workers=1)

    assert ids(project) == [11, 21, 22]


@pytest.mark.parametrize(
    "change",
    [
        "alter table t rename owner to client; alter table t add owner int",
        "alter table t alter owner type bigint",
        "alter table t rename to was; create table t as select owner, at, id from was",
        "create table u as select owner, at, id from t; drop table t; alter table u rename to t",
    ],
)
def test_an_exemption_follows_a_migration_that_keeps_its_meaning(project, change):
    start_with(project, OWNED)
    exempt(project, "t", "owner", 10)
    project.sql(change)

    assert outcome(project.run(workers=1)) == ("complete", 1, 0)
    assert ids(project) == [1, 3]


def test_an_exemption_follows_its_table_to_a_new_name(project):
    start_with(project, OWNED)
    exempt(project, "t", "owner", 10)
    project.sql("create schema far; alter table t rename to u; alter table u set schema far")
    project.policy(table="far.u")

    project.run(workers=1)

    assert ids(project, "far.u") == [1, 3]
    assert say(project, "remove", "far.u", "owner", 10, "--json")["removed"] == 1


@pytest.mark.parametrize(
    "change", ["drop owner", "drop owner, add owner int", "alter owner type text"]
)
def test_a_column_that_is_gone_refuses_the_policy_until_the_printed_command_is_run(project, change):
    start_with(project, f"{CASCADES} alter table marks add owner int")
    exempt(project, "marks", "owner", 10)
    project.sql(f"alter table marks {change}")

    with pytest.raises(Refused, match=r"public\.marks are exempt by the column owner"):
        project.run()
    (notice,) = plan(project)["notices"]
    assert notice["code"] == "exempt_column_gone"

    say(project, *removal_in(notice["text"]))
    assert outcome(project.run(workers=1)) == ("complete", 2, 0)


def test_the_cure_for_a_retyped_column_keeps_the_rows_that_were_exempted_again(project):
    start_with(project, OWNED)
    exempt(project, "t", "owner", 10)
    project.sql("alter table t alter owner type text")
    removal = removal_in(plan(project)["refusal"])

    exempt(project, "t", "owner", 10)
    call(project, "exempt", *removal)

    project.run(workers=1)
    assert ids(project) == [1, 3]


def test_exempting_by_a_replaced_column_does_not_quietly_end_the_refusal(project):
    start_with(project, OWNED)
    exempt(project, "t", "owner", 10)
    project.sql("alter table t drop owner, add owner int")

    exempt(project, "t", "owner", 99, reason="Another case")

    assert plan(project)["refusal"]


def test_the_control_function_adds_lists_and_removes(project, monkeypatch):
    start_with(project, OWNED)
    monkeypatch.setenv("PGDRAIN_DSN", project.dsn)
    own = {"table": "t", "column": "owner", "by": "ann"}

    def invoke(operation, **arguments):
        event = {"operation": f"exempt.{operation}", "arguments": arguments}
        return json.loads(json.dumps(control.handler(event, LambdaContext(60))))

    added = invoke("add", **own, values=["10", "20"], reason="Audit", until="2999-01-01T00:00:00Z")
    assert added["result"]["until"] == "2999-01-01T00:00:00+00:00"
    assert invoke("remove", **own, values=["20"])["result"]["removed"] == 1
    assert [one["value"] for one in invoke("list", ended_too=False)["result"]] == ["10"]
    refused = invoke("add", **own, values=["ten"], reason="Audit")
    assert (refused["kind"], refused["code"]) == ("Refused", BadArgument.code)
