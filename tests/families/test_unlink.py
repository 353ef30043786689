"""`unlink`: links to rows that go become NULL, and no other link changes."""

import pytest

from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from tests.families.support import (
    BOTH,
    THREE,
    TREE,
    WALKS,
    ids,
    keeping,
    largest_transaction,
    log_transactions,
    outcome,
)
from tests.support.project import POLICY

# Each case has a schema, the policy's keys, the rows left in `pins`, and how many were unlinked.
CASES = {
    "two columns of one table": (
        f"""{THREE} create table pins (id int, a int references t, b int references t);
        insert into pins values (1, 1, 1), (2, 1, 3), (3, 3, 2), (4, 3, null)""",
        {"unlink": ["pins.a", "pins.b"]},
        [(1, None, None), (2, None, 3), (3, 3, None), (4, 3, None)],
        3,
    ),
    "a row that both goes and refers": (
        f"""{THREE} create table pins (id int, owner int references t, a int references t);
        insert into pins values (1, 1, 1), (2, 3, 2), (3, 3, 3)""",
        {"children": ["pins"], "unlink": ["pins.a"]},
        [(2, 3, None), (3, 3, 3)],
        1,
    ),
    "a row that refers and goes by a cascade": (
        f"""{THREE}
        create table pins (id int, owner int references t on delete cascade, a int references t);
        insert into pins values (1, 1, 1), (2, 3, 2)""",
        {"unlink": ["pins.a"]},
        [(2, 3, None)],
        1,
    ),
    "a key that would cascade": (
        f"""{THREE} create table pins (id int, a int references t on delete cascade);
        insert into pins values (1, 1), (2, 3)""",
        {"unlink": ["pins.a"]},
        [(1, None), (2, 3)],
        1,
    ),
    "a key that would restrict or set a default": (
        f"""{THREE} create table pins (id int, a int references t on delete restrict,
                                       b int default 3 references t on delete set default);
        insert into pins values (1, 1, null), (2, null, 2)""",
        {"unlink": ["pins.a", "pins.b"]},
        [(1, None, None), (2, None, None)],
        2,
    ),
    "a link to a grandchild": (
        f"""{TREE} create table pins (id int, a int references marks);
        insert into pins values (1, 12), (2, 31)""",
        {"children": BOTH, "unlink": ["pins.a"]},
        [(1, None), (2, 31)],
        1,
    ),
    "a link to a row that an unlisted cascade takes": (
        f"""{THREE} create table a (id int primary key references t on delete cascade);
        create table pins (id int, a int references a);
        insert into a select id from t; insert into pins values (1, 1), (2, 3)""",
        {"unlink": ["pins.a"]},
        [(1, None), (2, 3)],
        1,
    ),
    "a link within a child": (
        f"""{THREE}
        create table pins (id int primary key, t_id int references t, a int references pins);
        insert into pins values (1, 1, null), (2, 1, 1), (3, 3, 2), (4, 3, 3)""",
        {"children": ["pins"], "unlink": ["pins.a"]},
        [(3, 3, None), (4, 3, 3)],
        1,
    ),
    "a link from the policy's table to a child": (
        f"""{TREE} alter table t add best int references parts;
        update t set best = 11 where id <> 2;
        create view pins as select id, best from t""",
        {"children": BOTH, "unlink": ["t.best"]},
        [(3, None)],
        1,
    ),
    "one column of a composite key, with an odd name": (
        f"""{THREE} alter table t add shop int default 7, add unique (shop, id);
        create table pins (id int, shop int not null, "a.B %" int,
                           foreign key (shop, "a.B %") references t (shop, id));
        insert into pins values (1, 7, 1), (2, 7, 3)""",
        {"unlink": ['public.pins."a.B %"']},
        [(1, 7, None), (2, 7, 3)],
        1,
    ),
    "links across the partitions of the policy's table": (
        """create table t (id int primary key, at timestamptz, next int) partition by list (id);
        create table t_odd partition of t for values in (1, 3);
        create table t_even partition of t default;
        insert into t values (1, '2020-01-01Z', 3), (2, '2020-01-01Z', 2), (3, now(), 2);
        alter table t add foreign key (next) references t;
        create view pins as select id, next from t""",
        {"unlink": ["t.next"]},
        [(3, None)],
        1,
    ),
    "a partitioned table whose row moves": (
        f"""{THREE} create table pins (id int, a int references t) partition by list (a);
        create table pins_set partition of pins for values in (1, 2, 3);
        create table pins_loose partition of pins default;
        insert into pins values (1, 1), (2, 3)""",
        {"unlink": ["pins.a"]},
        [(1, None), (2, 3)],
        1,
    ),
}


@pytest.mark.parametrize(("setup", "keys", "pins", "unlinked"), CASES.values(), ids=CASES)
def test_only_links_to_rows_that_go_are_cut(project, setup, keys, pins, unlinked):
    project.sql(setup)
    project.policy(**keys)

    receipt = project.run(workers=1)

    assert outcome(receipt) == ("complete", 2, 0), receipt
    assert (ids(project), project.rows("select * from pins order by id")) == ([3], pins)
    assert receipt["rows_unlinked"] == unlinked


OBSTACLES = {
    "another key blocks it": """
        create table claims (id int references t);
        insert into claims select 2""",
    "a trigger keeps it": keeping("t", "old.id = 2"),
    "a trigger keeps the link": keeping("pins", "old.a = 2", "update"),
    "a check forbids the null": "alter table pins add check (id <> 2 or a is not null)",
}


@pytest.mark.parametrize("obstacle", OBSTACLES.values(), ids=OBSTACLES)
def test_a_row_that_stays_keeps_its_links(project, obstacle):
    project.sql(f"""{THREE} create table pins (id int, a int references t);
        insert into pins select id, id from t; {obstacle}""")
    project.policy(unlink=["pins.a"])

    receipt = project.run(workers=1)

    assert (*outcome(receipt), receipt["rows_unlinked"]) == ("complete", 1, 1, 1)
    assert project.rows("select * from pins order by id") == [(1, None), (2, 2), (3, 3)]


@pytest.mark.slow
@pytest.mark.parametrize("walk", WALKS)
@pytest.mark.parametrize("link", ["nullif(id - 1, 0)", "1 + (id * 37) % 420"])
def test_no_row_of_a_chain_is_missed_though_unlinking_moves_it(project, walk, link):
    project.table(expired=400, live=20)
    project.sql(f"""
        alter table t add prior int references t; create index on t (prior); create index on t (at);
        update t set prior = {link}""")
    project.admin.execute("vacuum t")
    staying = "select id, case when prior > 400 then prior end from t where id > 400 order by id"
    expected = project.rows(staying)
    project.policy(unlink=["t.prior"], walk=walk, batch_rows=60)

    assert outcome(project.run(workers=2)) == ("complete", 400, 0)
    assert project.rows("select id, prior from t order by id") == expected


def test_unlinked_rows_count_towards_batch_rows(project):
    project.table(expired=20, live=1)
    project.sql("""
        create table pins (a int references t);
        insert into pins select id from t, generate_series(1, 4)""")
    log_transactions(project, "t", "pins", event="delete or update")
    project.policy(unlink=["pins.a"], batch_rows=20)

    receipt = project.run(workers=1)

    assert (*outcome(receipt), receipt["rows_unlinked"]) == ("complete", 20, 0, 80)
    assert largest_transaction(project) <= 20


@pytest.mark.slow
@pytest.mark.parametrize("applied", ["before the run", "in mid-run"])
def test_rows_that_another_policy_unlinks_and_so_moves_are_not_missed(project, applied):
    project.sql("""
        create table u (id int primary key, at timestamptz);
        insert into u values (1, '2020-01-01Z');
        create table t (id int, at timestamptz, u_id int references u, filler text)
            with (autovacuum_enabled = off);
        insert into t select g, '2020-01-01Z', case when g > 500 then 1 end, repeat('x', 200)
        from generate_series(1, 600) g""")
    own = {"p": POLICY | {"walk": "pages", "batch_rows": 40}}
    both = own | {"q": POLICY | {"table": "u", "unlink": ["t.u_id"]}}
    project.apply(policies=both if applied == "before the run" else own)
    project.do("start", name="p")
    assert Worker(project.db, WorkerContext()).work_on_next()
    assert project.value("select count(u_id) from t") == 100
    project.admin.execute("vacuum t")
    project.apply(policies=both)

    assert project.run("q", workers=1)["rows_unlinked"] == 100

    assert outcome(project.run(workers=1)) == ("complete", 600, 0)
    assert ids(project) == []
