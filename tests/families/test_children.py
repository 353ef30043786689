"""`children`: which rows go with their parent, and how they are counted."""

import pytest

from tests.families.support import (
    BOTH,
    THREE,
    TREE,
    WALKS,
    forest,
    ids,
    keeping,
    largest_transaction,
    left,
    log_transactions,
    outcome,
    sizes,
)
from tests.support import faults

LABELS = f"""{THREE}
    create table labels (id int primary key, kind text, owner int);
    insert into labels values (1, 't%s', 1), (2, 'user', 1), (3, 't%s', 3), (4, 't%s', null);"""

PARTITIONED = """
    create table t (id int primary key, at timestamptz) partition by range (id);
    create table t_low partition of t for values from (0) to (2);
    create table t_high partition of t default;
    insert into t values (1, '2020-01-01Z'), (2, '2020-01-02Z'), (3, now());"""

# The rows of these two partitions have the same ctids.
SPLIT_PARTS = """
    create table parts (id int, side text, t_id int) partition by list (side);
    create table parts_a partition of parts for values in ('a');
    create table parts_b partition of parts for values in ('b');
    insert into parts values (1, 'a', 1), (2, 'a', 3), (3, 'b', 3), (4, 'b', 2);"""

# Each case has a schema, the list of children, and the ids that must be left in each table.
CASES = {
    "listed deepest first": (TREE, ["marks", "parts"], {"parts": [31, 32], "marks": [31, 32]}),
    "listed twice": (TREE, [*BOTH, "public.parts"], {"parts": [31, 32], "marks": [31, 32]}),
    "restricted and deferred keys": (
        f"""{THREE}
        create table a (id int primary key, up int not null references t on delete restrict);
        create table b (id int primary key, up int references a deferrable initially deferred);
        create table c (id int primary key, up int references b on delete cascade);
        create table d (id int primary key, up int references c on delete restrict);
        insert into a select id, id from t; insert into b table a;
        insert into c table a; insert into d table a""",
        ["c", "a", "d", "b"],
        {"a": [3], "b": [3], "c": [3], "d": [3]},
    ),
    "a diamond": (
        f"""{THREE}
        create table a (id int primary key, up int references t);
        create table b (id int primary key, up int references t);
        create table c (id int primary key, a int references a, b int references b);
        create table d (id int, c int references c);
        insert into a select id, id from t; insert into b table a;
        insert into c values (1, 1, 1), (2, 1, 2), (3, null, 2), (4, 3, 3), (5, null, null);
        insert into d select id, id from c""",
        ["a", "b", "c", "d"],
        {"a": [3], "b": [3], "c": [4, 5], "d": [4, 5]},
    ),
    "two keys to one parent": (
        f"""{THREE}
        create table moves (id int, source int references t, goal int references t);
        insert into moves values (1, 1, 2), (2, 2, 1), (3, 2, null), (4, 3, 3)""",
        ["moves"],
        {"moves": [4]},
    ),
    "a ring within one child": (
        f"""{THREE}
        create table a (id int primary key, up int references t, next int references a);
        insert into a values (1, 1, 3), (2, null, 1), (3, null, 2), (4, 3, 5), (5, null, 4),
                             (6, 2, 6)""",
        ["a"],
        {"a": [4, 5]},
    ),
    "a cycle between two children": (
        f"""{THREE}
        create table a (id int primary key, up int references t, b int);
        create table b (id int primary key, a int references a);
        insert into a values (1, 1, 2), (2, null, 1), (3, 3, 3);
        insert into b values (1, 1), (2, 2), (3, 3);
        alter table a add foreign key (b) references b""",
        ["a", "b"],
        {"a": [3], "b": [3]},
    ),
    "a key back to the parent": (
        f"{TREE} alter table t add best int references parts; update t set best = 10 * id + 1",
        BOTH,
        {"parts": [31, 32], "marks": [31, 32]},
    ),
    "keys that set null or a default": (
        f"""{THREE}
        create table a (id int, up int references t, seen int references t on delete set null,
                        desk int default 3 references t on delete set default);
        insert into a values (1, 1, 1, 1), (2, 3, 1, 3), (3, 3, 3, 2)""",
        ["a"],
        {"a": [2, 3]},
    ),
    "a composite key in another order": (
        f"""{THREE}
        alter table t add x int, add y int, add unique (x, y);
        update t set x = (array[5, 6, 5])[id], y = (array[7, 8, 8])[id];
        create table a (id int, q int, p int, foreign key (q, p) references t (y, x));
        create index on a (q, p);
        insert into a values (1, 7, 5), (2, 8, 6), (3, 8, 5), (4, null, 5)""",
        ["a"],
        {"a": [3, 4]},
    ),
    "a condition with a percent sign, braces and a comment": (
        LABELS,
        [{"table": "labels", "on": "owner = t.id and kind in ('t%s', '{}', '$1') -- ours"}],
        {"labels": [2, 3, 4]},
    ),
    "a condition with an or": (
        LABELS,
        [{"table": "labels", "on": "owner = t.id and kind = 'user' or labels.id = t.id + 2"}],
        {"labels": [1]},
    ),
    "a condition on a listed parent, with a key below it": (
        f"""{TREE}
        create table labels (id int primary key, owner int);
        create table votes (id int, label int references labels);
        insert into labels values (1, 11), (2, 31), (3, 1);
        insert into votes select id, id from labels""",
        ["votes", {"table": "labels", "on": "owner = parts.id", "parent": "parts"}, *BOTH],
        {"parts": [31, 32], "marks": [31, 32], "labels": [2, 3], "votes": [2, 3]},
    ),
    "one table joined to two parents": (
        f"{TREE} create table labels (id int, owner int);"
        "insert into labels values (1, 1), (2, 21), (3, 3), (4, 31)",
        [
            *BOTH,
            {"table": "labels", "on": "owner = t.id"},
            {"table": "labels", "on": "owner = parts.id", "parent": "parts"},
        ],
        {"parts": [31, 32], "marks": [31, 32], "labels": [3, 4]},
    ),
    "a condition above a cycle": (
        f"{LABELS} alter table labels add up int references labels;"
        "update labels set up = 1 where id = 4",
        [{"table": "labels", "on": "owner = t.id and kind like 't%' -- ours"}],
        {"labels": [2, 3]},
    ),
    "odd names": (
        f"""{THREE}
        create schema "a.b";
        create table "a.b"."it's ""1%s"" {{x}}" ("Key %" int primary key, id int,
                                                "select" int references t);
        create table "order" (id int, "a""b" int references "a.b"."it's ""1%s"" {{x}}");
        insert into "a.b"."it's ""1%s"" {{x}}" select id, id, id from t;
        insert into "order" select id, id from t""",
        ['"a.b"."it\'s ""1%s"" {x}"', "order"],
        {'"a.b"."it\'s ""1%s"" {x}"': [3], '"order"': [3]},
    ),
    "three tables of one name": (
        f"""{THREE}
        create schema east; create schema west;
        create table east.t (id int primary key, up int references public.t);
        create table west.t (id int primary key, up int references east.t,
            too int references west.t);
        insert into east.t values (1, 3), (3, 1); insert into west.t values (1, 1), (2, 3)""",
        ["east.t", "west.t"],
        {"east.t": [1], "west.t": [1]},
    ),
    "names that the statement itself uses": (
        f"""{THREE}
        create table own (id int, member int primary key, tid int references t);
        create table unlinked (id int primary key, relid int references own,
                               name int references unlinked);
        insert into own select id, id, id from t; insert into unlinked select id, id from t""",
        ["own", "unlinked"],
        {"own": [3], "unlinked": [3]},
    ),
    "a partitioned parent and child": (
        f"{PARTITIONED} {SPLIT_PARTS} alter table parts add foreign key (t_id) references t",
        ["parts"],
        {"parts": [2, 3]},
    ),
    "a partitioned child that is searched first": (
        f"{THREE} {SPLIT_PARTS} alter table parts add foreign key (t_id) references t;"
        + keeping("parts", "false"),
        ["parts"],
        {"parts": [2, 3]},
    ),
    "a condition on a partitioned parent": (
        f"{PARTITIONED} create table a as select id from t",
        [{"table": "a", "on": "a.id = t.id"}],
        {"a": [3]},
    ),
    "a key on one partition": (
        f"{THREE} {SPLIT_PARTS} alter table parts_a add foreign key (t_id) references t",
        ["parts"],
        {"parts": [2, 3]},
    ),
    "a key to one partition of the parent": (
        """create table t (id int, at timestamptz) partition by range (at);
        create table t_old partition of t (unique (id))
            for values from (minvalue) to ('2021-01-01Z');
        create table t_new partition of t (unique (id)) default;
        insert into t values (1, '2020-01-01Z'), (3, '2020-01-01Z'), (3, now()), (2, '2022-01-01Z');
        create table a (id int references t_new (id)); insert into a values (2), (3)""",
        ["a"],
        {"a": [3]},
    ),
    "a key to one partition of a child": (
        f"""{THREE} {SPLIT_PARTS}
        alter table parts add foreign key (t_id) references t; alter table parts_a add unique (id);
        insert into parts values (2, 'b', 1);
        create table a (id int references parts_a (id)); insert into a values (1), (2)""",
        ["parts", "a"],
        {"parts": [2, 3], "a": [2]},
    ),
    "a key does not reach the parent's heir": (
        f"{TREE} create table heir () inherits (t); insert into heir values (3, '2020-01-01Z')",
        BOTH,
        {"parts": [31, 32], "marks": [31, 32]},
    ),
    "below a cascade that is not listed": (
        f"""{THREE}
        create table a (id int primary key, up int references t on delete cascade);
        create table b (id int, up int references a);
        insert into a select id, id from t; insert into b table a""",
        ["b"],
        {"b": [3]},
    ),
}


@pytest.mark.parametrize(("setup", "children", "expected"), CASES.values(), ids=CASES)
def test_expired_families_go_and_each_table_is_counted(project, setup, children, expected):
    project.sql(setup)
    before, roots = left(project, expected), len(ids(project))
    project.policy(children=children)

    receipt = project.run(workers=1)

    assert outcome(receipt) == ("complete", roots - 1, 0), receipt
    assert left(project, ["t", *expected]) == {"t": [3]} | expected
    assert receipt["children"] == {
        table if "." in table else f"public.{table}": len(before[table]) - len(kept)
        for table, kept in expected.items()
    }


KEY_TYPES = [
    ("bigint", "smallint", "id", "id"),
    ("int", "bigint", "id", "id"),
    ("numeric", "int", "id + 0.00", "id"),
    ("text", "varchar(5)", "id", "id"),
    ("varchar(9)", 'text collate "C"', "id", "id"),
    ("char(4)", "text", "id", "id || ' '"),
    ("positive", "int", "id", "id"),
    ("bigint", "positive", "id", "id"),
    ("size", "size", "(enum_range(null::size))[id]", "(enum_range(null::size))[id]"),
    ("int[]", "int[]", "array[id, 0]", "array[id, 0]"),
    ("timestamp", "date", "date '2001-01-01' + id", "date '2001-01-01' + id"),
]


def test_keys_of_other_types_are_compared_as_postgres_compares_them(project):
    project.sql(f"""{THREE}
        create domain positive as int check (value > 0);
        create type size as enum ('s', 'm', 'l')""")
    children = []
    for n, (parent_type, child_type, parent_value, child_value) in enumerate(KEY_TYPES):
        project.sql(f"alter table t add k{n} {parent_type} unique")
        project.sql(f"update t set k{n} = {parent_value}")
        for table, index in ((f"plain_{n}", ""), (f"indexed_{n}", "unique")):
            children.append(table)
            project.sql(f"""
                create table {table} (id int, k {child_type} {index} references t (k{n}));
                insert into {table} select id, {child_value} from t""")
    project.policy(children=children)

    assert outcome(project.run(workers=1)) == ("complete", 2, 0)
    assert left(project, children) == {table: [3] for table in children}


KEPT = {
    "a trigger keeps the parent": keeping("t", "old.id = 2"),
    "a trigger keeps a child": keeping("parts", "old.id = 21"),
    "a trigger keeps a grandchild": keeping("marks", "old.id = 22"),
    "a trigger keeps a child that cascades": keeping("marks", "old.id = 22")
    + """alter table marks drop constraint marks_part_id_fkey,
             add foreign key (part_id) references parts on delete cascade""",
    "an unlisted table refers to a grandchild": """
        create table claims (mark int references marks); insert into claims values (21)""",
    "an unlisted table has a deferred key": """
        create table claims (mark int references marks deferrable initially deferred);
        insert into claims values (21)""",
    "a live parent refers to a child": """
        alter table t add best int references parts; update t set best = 22 where id = 3""",
    "the family is larger than a batch": "insert into marks select generate_series(100, 120), 21",
}


@pytest.mark.parametrize("obstacle", KEPT.values(), ids=KEPT)
def test_a_family_that_cannot_go_whole_stays_whole(project, obstacle):
    project.sql(TREE + obstacle)
    before = left(project, ["t", *BOTH])
    project.policy(children=BOTH, batch_rows=20)

    receipt = project.run(workers=1)

    assert outcome(receipt) == ("complete", 1, 1)
    assert receipt["children"] == {"public.parts": 2, "public.marks": 2}
    assert [row["key"] for row in receipt["blocked"]] == [{"id": "2"}]
    assert left(project, before) == {
        table: [id for id in found if id not in (1, 11, 12)] for table, found in before.items()
    }


def test_where_sees_the_children_as_they_were(project):
    project.sql(TREE)
    project.policy(children=BOTH, where="exists (select from parts where t_id = t.id and id = 21)")

    assert outcome(project.run(workers=1)) == ("complete", 1, 0)
    assert ids(project, "marks") == [11, 12, 31, 32]


@pytest.mark.slow
@pytest.mark.parametrize("walk", WALKS)
def test_each_walk_counts_exactly_and_keeps_each_transaction_within_batch_rows(project, walk):
    forest(project, expired=120)
    log_transactions(project, "t", *BOTH)
    project.policy(children=BOTH, walk=walk, batch_rows=40)

    receipt = project.run(workers=2)

    assert outcome(receipt) == ("complete", 120, 0)
    assert receipt["children"] == {"public.parts": 240, "public.marks": 240}
    assert sizes(project) == [10, 20, 20]
    assert largest_transaction(project) <= 40


def test_a_family_of_exactly_batch_rows_goes(project):
    project.sql(TREE)
    project.policy(children=BOTH, batch_rows=5)

    assert outcome(project.run(workers=1)) == ("complete", 2, 0)


@pytest.mark.slow
def test_the_rate_limit_counts_the_rows_of_every_table(project):
    forest(project, expired=100)
    project.policy(faults.PATIENT, children=BOTH, max_rows_per_second=1000, batch_rows=50)
    project.do("start", name="p")
    began = project.value("select clock_timestamp()")

    assert outcome(project.run(workers=1)) == ("complete", 100, 0)

    # A slow machine only adds time, so this side of the limit holds anywhere.
    paid_until = project.value("select paced_to from pgdrain.runs")
    assert 1000 * (paid_until - began).total_seconds() + 50 >= 500


@pytest.mark.slow
def test_the_handlers_drain_families_and_count_a_repeated_message_once(project, pipeline):
    forest(project, expired=60)
    project.sql("create table pins (id int references t); insert into pins values (1), (61)")
    project.policy(children=BOTH, unlink=["pins.id"], batch_rows=40)
    project.do("start", name="p")
    pipeline.tick()
    event = pipeline.receive()
    pipeline.handle(event)
    pipeline.acknowledge(event, pipeline.handle(event))

    receipt = pipeline.drain()

    assert outcome(receipt) == ("complete", 60, 0)
    assert receipt["children"] == {"public.parts": 120, "public.marks": 120}
    assert (receipt["rows_unlinked"], sizes(project)) == (1, [10, 20, 20])
