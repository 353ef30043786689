"""`keep_last`: against a model, beside the application, and the index that it needs."""

import os
import random
import threading
from collections import defaultdict
from itertools import count

import pytest
from psycopg import sql

from tests.families.support import WALKS, ids, keeping, outcome
from tests.policies.support import apply, codes, notice, plan, refusal, run
from tests.support import faults
from tests.support.waiting import wait_until

SEEDS = range(int(os.environ.get("TEST_SEEDS", "40")))
OLD_DAYS, LIVE_DAY = range(6), 40_000  # after 1 January 2000
VERSIONS = """
    create table t (id int primary key, page int, at timestamptz);
    insert into t select g, g % 100, '2020-01-01Z'::timestamptz + g * interval '1 s'
    from generate_series(1, 3000) g;"""


def rows_read(project):
    """In t and its indexes. A session reports them when it ends."""
    project.db.close()
    wait_until(lambda: not faults.sessions(project))
    through_indexes = "select sum(idx_tup_read) from pg_stat_user_indexes where relname = 't'"
    in_order = "select seq_tup_read from pg_stat_user_tables where relname = 't'"
    return wait_until(lambda: project.value(through_indexes)) + project.value(in_order)


class Case:
    """A table and a policy. Each row is (id, a, b, day, state)."""

    def __init__(self, seed):
        chance = random.Random(seed)
        pick, walk = chance.choice, ["auto", *WALKS][seed % 4]
        nulls, widths = [None] * (seed % 3 == 0), (pick([1, 3, 40]), pick([1, 4]))
        days = [*OLD_DAYS, *OLD_DAYS, None, *[LIVE_DAY] * pick([0, 1])]
        self.rows = [
            (id, *(pick([*range(n), *nulls]) for n in widths), pick(days), pick("aaab"))
            for id in chance.sample(range(1000), pick([30, 300]))
        ]
        per = pick([[], ["a"], ["a"], ["a", "b"], ["b", "a"]])
        self.has_key = walk == "key" or chance.random() < 0.8
        self.is_partitioned = chance.random() < 0.3
        self.keys = {
            "keep_last": pick([1, 2, 7, 50]),
            "walk": walk,
            "batch_rows": pick([3, 20, 500]),
        }
        self.keys |= {"per": per} if per else {}
        self.keys |= pick([{}, {"where": "state = 'a'"}])
        ways = ["", " desc", " nulls first", " desc nulls last"]
        own = [name + pick(ways) for name in chance.sample(per, len(per))]
        fitting = ", ".join([*own, "at" + pick(ways)])
        self.index = fitting if walk == "expiry" else pick([fitting, fitting, "a", "at", None])

    def build(self, project):
        key = ", primary key (id)" if self.has_key else ""
        parts = "".join(
            f"create table t{n} partition of t for values with (modulus 3, remainder {n});"
            for n in range(3 * self.is_partitioned)
        )
        values = ", ".join(f"({', '.join(map(sql.quote, row))})" for row in self.rows)
        project.sql(f"""
            create table t (id int, a int, b int, at timestamptz, state text, pad char(200){key})
                {"partition by hash (id)" if parts else ""}; {parts}
            insert into t
            select id, a::int, b::int, date '2000-01-01' + day, state, ''
            from (values {values}) given (id, a, b, day, state);
            {f"create index on t ({self.index});" if self.index else ""}
            {"create index on t (at);" if self.keys["walk"] == "expiry" else ""} select""")

    def left(self):
        """A row goes if it is old, and at least N rows of its group are newer."""
        groups, gone = defaultdict(list), set()
        for id, a, b, day, state in self.rows:
            if day is not None and (state == "a" or "where" not in self.keys):
                group = tuple({"a": a, "b": b}[name] for name in self.keys.get("per", []))
                groups[group].append(((day, id if self.has_key else 0), id))
        for rows in groups.values():
            for age, id in rows:
                newer = sum(other > age for other, _ in rows)
                if age[0] in OLD_DAYS and newer >= self.keys["keep_last"]:
                    gone.add(id)
        return sorted({row[0] for row in self.rows} - gone)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_run_leaves_what_the_model_says(project, seed):
    case = Case(seed)
    case.build(project)

    receipt = run(project, **case.keys)

    assert ids(project) == case.left(), (case.keys, case.index)
    assert outcome(receipt) == ("complete", len(case.rows) - len(case.left()), 0)


@pytest.mark.slow
@pytest.mark.parametrize("walk", WALKS)
def test_no_group_goes_below_its_number_beside_many_workers_and_inserts(project, walk):
    project.sql(f"{VERSIONS} create index on t (page, at)")
    apply(project, keep_last=5, per=["page"], walk=walk, batch_rows=20)
    done, smallest = threading.Event(), []

    def application():
        connection, chance = project.connect(autocommit=True), random.Random(1)
        insert = "insert into t values (%s, %s, '2020-01-01Z'::timestamptz + %s * interval '1 s')"
        sizes = "select count(*), min(n) from (select count(*) from t group by page) sizes (n)"
        for id in count(10_000):
            connection.execute(insert, [id, chance.randrange(100), chance.randrange(6000)])
            smallest.append(connection.execute(sizes).fetchone())
            if done.is_set():
                return

    with faults.meanwhile(application):
        try:
            receipt = project.run(workers=6)
        finally:
            done.set()

    assert receipt["rows_deleted"] == 3000 + len(smallest) - len(ids(project)) >= 2500
    assert all(groups == 100 and least >= 5 for groups, least in smallest)


def test_the_delete_itself_sees_that_newer_rows_have_gone_since_planning(project):
    project.sql(f"{VERSIONS} create index on t (page, at)")
    apply(project, keep_last=5, per=["page"])
    project.do("start", name="p")
    project.sql("delete from t where id > 600")

    assert project.run()["rows_deleted"] == 100
    assert ids(project) == list(range(101, 601))


def test_a_row_that_moves_to_a_small_group_under_the_delete_stays(project):
    project.sql(f"{VERSIONS} create index on t (page, at)")
    apply(project, keep_last=5, per=["page"], walk="pages")
    application = project.connect()
    application.execute("update t set page = 777 where id = 1")

    with faults.meanwhile(project.run) as receipt:
        wait_until(lambda: faults.waiting_for_a_lock(project))
        application.commit()

    assert receipt.result()["rows_deleted"] == 2499
    assert ids(project)[0] == 1


def test_numbers_that_are_no_time_do_not_count(project):
    project.sql("""
        create table t (id int primary key, at bigint);
        insert into t values (1, 1500000000), (2, 1500000001), (3, 0), (4, 0)""")

    assert run(project, column_unit="s", keep_last=1)["rows_deleted"] == 1
    assert ids(project) == [2, 3, 4]


def test_a_key_on_each_partition_breaks_ties(project):
    project.sql("""
        create table t (id int, at timestamptz) partition by range (at);
        create table t_all partition of t (primary key (id)) default;
        insert into t select generate_series(9, 1, -1), '2020-01-01Z'""")

    run(project, keep_last=2)

    assert ids(project) == [8, 9]


def test_plan_prints_the_index_and_then_goes_group_by_group(project):
    project.sql(VERSIONS)
    before = plan(project, keep_last=5, per=["page"])
    warning = notice(before, "no_keep_last_index")
    assert warning["sql"] == 'CREATE INDEX CONCURRENTLY ON public.t ("page", "at", "id");'

    project.admin.execute(warning["sql"])

    after = plan(project, keep_last=5, per=["page"])
    assert (after["walk"], codes(after)) == ("expiry", [])
    assert before["estimated_rows"] == after["estimated_rows"] == 2500


@pytest.mark.slow
def test_a_large_table_without_the_index_is_refused(project):
    project.sql("""
        create table t (id int, page int, at timestamptz, pad char(900)) with (fillfactor = 10);
        insert into t select g, g, now(), '' from generate_series(1, 8200) g""")

    found = refusal(project, keep_last=5, per=["page"])

    assert (found.code, "CREATE INDEX" in found.sql) == ("bad_keep_last", True)


@pytest.mark.slow
@pytest.mark.parametrize(("groups", "newest"), [(2000, 5), (2000, 10_000), (40, 400)])
def test_the_entries_read_grow_with_the_table_and_not_with_the_batches(project, groups, newest):
    project.sql(f"""
        create table t (id int primary key, page int not null, at timestamptz);
        insert into t select g, g % {groups}, '2020-01-01Z'::timestamptz + g * interval '1 s'
        from generate_series(1, 40000) g;
        create index newest on t (page, at); create index on t (at); analyze t""")

    receipt = run(project, keep_last=newest, per=["page"], batch_rows=500)

    assert receipt["rows_deleted"] == max(40_000 - groups * newest, 0)
    assert rows_read(project) < 20 * 40_000


@pytest.mark.slow
def test_a_delete_by_keys_does_not_read_the_whole_table(project):
    project.sql(f"""
        create table t (id int primary key, page int not null, at timestamptz);
        insert into t select g, g % 100, case when g <= 2000 then '2020-01-01Z' else now() end
                                         + g * interval '1 ms'
        from generate_series(1, 40000) g;
        create index on t (page, at); create index on t (at); analyze t; {keeping("t", "false")}""")

    assert run(project, keep_last=5, per=["page"], batch_rows=50)["rows_deleted"] == 2000

    assert rows_read(project) < 30 * 40_000  # Reading it all for each batch makes that 135.


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"per": ["page"]}, "Add that key"),
        ({"keep_last": 0}, "from 1 to 100,000"),
        ({"keep_last": 1, "per": "page"}, "a list of columns"),
        ({"keep_last": 1, "per": ["pages"]}, "Did you mean page?"),
        ({"keep_last": 1, "per": ["doc"]}, "json"),
        ({"keep_last": 1, "per": list("abcde")}, "the limit is 4"),
    ],
)
def test_bad_keys_are_refused_with_the_cause(project, keys, words):
    project.sql(f"{VERSIONS} alter table t add doc json")

    assert words in refusal(project, **keys).text


@pytest.mark.parametrize(
    ("action", "keys"),
    [
        ("no action", {"unlink": ["t.page"]}),
        ("set null", {}),
        ("no action", {"scrub": ["page"]}),
        ("no action", {"scrub": [{"column": "at", "value": "2999-01-01"}]}),
    ],
)
def test_a_policy_that_would_regroup_its_own_rows_is_refused(project, action, keys):
    project.sql(
        f"create table t (id int primary key, page int references t on delete {action}, at date)"
    )

    assert refusal(project, keep_last=1, per=["page"], **keys).code == "bad_keep_last"


@pytest.mark.parametrize("index", ["", "create index on t (page)"])
def test_a_row_whose_expression_fails_blocks_only_the_old_rows_of_its_group(project, index):
    project.sql(f"""
        create table t (id int primary key, page int, at text);
        insert into t select g, g % 10, case when g <= 2 then 'soon' when g > 90 then now()::text
                                             else '2020-01-01' end from generate_series(1, 100) g;
        {index}""")

    receipt = run(project, expression="at::timestamptz", where="id <> 2", keep_last=2, per=["page"])

    assert outcome(receipt) == ("complete", 71, 9)
    assert {int(row["key"]["id"]) for row in receipt["blocked"]} == set(range(1, 91, 10))
