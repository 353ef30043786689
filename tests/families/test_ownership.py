"""A listed child goes with its parent wherever it lies, but not if a row that stays owns it too."""

import pytest

from pgdrain.errors import Refused
from pgdrain.rows.family import catalog, loading
from tests.archive import folders
from tests.families.support import BOTH, THREE, TREE, ids, left, outcome, plan
from tests.holds.support import trigger

# In each, row 2 shares the kid 7 with a row that stays, and row 1 has a kid of its own.
SHARED = {
    "two keys to the policy's table": (
        """create table kids (id int, payer int references t, payee int references t);
        insert into kids values (1, 1, 1), (7, 2, 3)""",
        ["kids"],
    ),
    "a copy of an expired row's kid": (
        """create table kids (id int primary key, up int references t, copy_of int references kids);
        insert into kids values (1, 1, null), (2, 2, null), (7, 3, 2)""",
        ["kids"],
    ),
    "an owner that belongs to nobody": (
        """create table boxes (id int primary key, up int references t);
        create table kids (id int, up int references t on delete cascade, box int references boxes);
        insert into boxes values (1, 1), (2, null); insert into kids values (1, 1, 1), (7, 2, 2)""",
        ["boxes", "kids"],
    ),
    "a join by a column that is not unique": (
        """alter table t add blob int; update t set blob = case id when 1 then 1 else 7 end;
        create table kids as select distinct blob as id from t""",
        [{"table": "kids", "on": "kids.id = t.blob"}],
    ),
}


@pytest.mark.parametrize("keys", [{}, {"archive": "archive"}, {"keep_last": 1}])
@pytest.mark.parametrize(("setup", "children"), SHARED.values(), ids=SHARED)
def test_a_shared_child_stays_and_blocks_its_parent(project, setup, children, keys):
    project.sql(THREE + setup)
    project.policy(children=children, **keys)

    receipt = project.run(workers=1)

    assert (outcome(receipt), ids(project)) == (("complete", 1, 1), [2, 3])
    assert 7 in ids(project, "kids")
    assert "public.kids belongs both" in receipt["blocked"][0]["reason"]


def test_a_child_of_two_expired_rows_goes_although_they_are_in_different_batches(project):
    project.table(expired=40, live=0)
    project.sql("""create table kids (id int, payer int references t, payee int references t);
                   insert into kids select id, id, 41 - id from t""")
    project.policy(children=["kids"], batch_rows=6, walk="key")

    assert (outcome(project.run(workers=1)), ids(project, "kids")) == (("complete", 40, 0), [])


def test_allow_shared_lets_a_child_go_with_either_owner(project):
    project.sql(THREE + SHARED["two keys to the policy's table"][0])
    assert "not in `children`" in plan(project, allow_shared=["kids"])["refusal"]
    project.policy(children=["kids"], allow_shared=["kids"])

    assert (outcome(project.run(workers=1)), ids(project, "kids")) == (("complete", 2, 0), [])


def test_a_family_with_a_shared_child_is_not_split(project):
    project.sql(THREE + SHARED["two keys to the policy's table"][0])
    project.sql("delete from kids; insert into kids select g, 2, 2 from generate_series(1, 40) g")
    project.sql("insert into kids values (41, 2, 3)")
    project.policy(children=["kids"], split_families=True, batch_rows=10)

    assert outcome(project.run(workers=1)) == ("complete", 1, 1)
    assert len(ids(project, "kids")) == 41


def test_a_pool_that_listed_rows_refer_to_is_refused_unless_each_has_its_own(project):
    project.sql(f"""{THREE}
        create table blobs (id int primary key); insert into blobs select id from t;
        create table links (up int references t, blob int references blobs);
        insert into links select id, id from t""")
    children = ["links", {"table": "blobs", "parent": "links", "on": "blobs.id = links.blob"}]

    with pytest.raises(Refused, match=r"several rows of public\.links") as refused:
        project.policy(children=children)

    project.sql(refused.value.notices[0].sql)
    project.policy(children=children)
    assert (outcome(project.run(workers=1)), ids(project, "blobs")) == (("complete", 2, 0), [3])


def test_a_child_that_lasts_into_a_live_period_stays(project):
    if project.postgres.version < 18:
        pytest.skip("PERIOD keys came with PostgreSQL 18.")
    project.sql("""
        create table t (id int4range, valid daterange, at date,
                        primary key (id, valid without overlaps));
        create table kids (id int, up int4range, valid daterange,
                           foreign key (up, period valid) references t);
        insert into t values ('[1,2)', '[2018-01-01,2019-01-01)', '2019-01-01'),
            ('[1,2)', '[2019-01-01,2020-01-01)', '2020-01-01'), ('[1,2)', '[2020-01-01,)', null);
        insert into kids values (1, '[1,2)', '[2018-02-01,2018-03-01)'),
                                (2, '[1,2)', '[2019-06-01,)')""")
    project.policy(children=["kids"])

    assert (outcome(project.run(workers=1)), ids(project, "kids")) == (("complete", 1, 1), [2])


def test_a_key_that_is_not_enforced_acts_only_for_a_listed_child(project):
    if project.postgres.version < 18:
        pytest.skip("NOT ENFORCED came with PostgreSQL 18.")
    project.sql(f"""{THREE}
        create table kids (id int references t on delete cascade not enforced);
        insert into kids select id from t""")
    assert plan(project)["family"] == []

    project.policy(children=["kids"])
    assert (outcome(project.run(workers=1)), ids(project, "kids")) == (("complete", 2, 0), [3])


@pytest.mark.parametrize(
    ("on", "is_certain"),
    [
        ("kids.n = t.id and kids.ref = 'T'", True),
        ("t.id::text = ref", True),
        ("ref = 'order:' || t.id", True),
        ("kids.n = t.id / 10", False),
        ("kids.n = abs(t.id)", False),
        ("kids.n = t.id or ref = 'T'", False),
        ("kids.n >= t.id", False),
        ("kids.ref = t.at::text", False),
    ],
)
def test_only_a_comparison_with_a_whole_key_proves_one_parent(project, on, is_certain):
    project.sql(f"{THREE} create table kids (n int, ref text)")
    oids = project.value("select array['t', 'kids']::regclass[]::oid[]")
    with project.db.transaction() as tx:
        assert loading.has_one_parent(tx, *catalog.members(tx, oids), on) is is_certain


@pytest.mark.parametrize("keys", [{}, {"archive": "archive"}])
@pytest.mark.parametrize(
    "entry", ["marks", {"table": "marks", "parent": "parts", "on": "marks.part_id = parts.id"}]
)
def test_the_heirs_of_a_listed_child_lose_their_rows_too(project, entry, keys):
    project.sql(f"""{TREE}
        create table heir (note text) inherits (marks); create table later () inherits (heir);
        insert into heir values (98, 11), (99, 31); insert into later values (97, 21)""")
    if entry != "marks":
        project.sql("alter table marks drop constraint marks_part_id_fkey")
    project.policy(children=["parts", entry], **keys)
    before = folders.contents(project, "marks", "heir")

    receipt = project.run(workers=1)

    assert left(project, BOTH) == {"parts": [31, 32], "marks": [31, 32, 99]}
    assert (receipt["children"]["public.heir"], receipt["children"]["public.later"]) == (1, 1)
    if keys:
        folders.restore(project)
        assert folders.contents(project, "marks", "heir") == before


def test_a_partition_without_a_key_is_refused_if_its_siblings_disagree(project):
    project.sql(f"""{THREE}
        create table u (id int primary key);
        create table kids (kind text, up int) partition by list (kind);
        create table of_t partition of kids (foreign key (up) references t) for values in ('t');
        create table of_u partition of kids (foreign key (up) references u) for values in ('u')""")
    assert plan(project, children=["kids"])["refusal"] is None

    project.sql("create table of_others partition of kids default")

    assert "cannot tell whose" in plan(project, children=["kids"])["refusal"]


@pytest.mark.parametrize("keys", [{}, {"archive": "archive"}])
@pytest.mark.parametrize("when", ["before delete", "after delete"])
def test_what_a_history_trigger_writes_for_the_rows_goes_with_them(project, when, keys):
    project.sql(f"""{TREE}
        create table versions (id int, kind text); insert into versions values (1, 't'), (3, 't');
        {trigger("t", "insert into versions values (old.id, 't')", when)}
        {trigger("parts", "insert into versions values (old.id, 'part'), (0, 'other')", when)}""")
    joins = [
        {"table": "versions", "on": "versions.id = t.id and kind = 't'"},
        {"table": "versions", "parent": "parts", "on": "versions.id = parts.id and kind = 'part'"},
    ]
    project.policy(children=[*BOTH, *joins], **keys)

    receipt = project.run(workers=1)

    assert receipt["last_error"] is None
    assert (outcome(receipt), ids(project, "versions")) == (("complete", 2, 0), [0, 0, 0, 0, 3])


SOFT_DELETES = {
    "a new time": trigger(
        "t", "update t set at = now() where id = old.id; return null", "before delete"
    ),
    "a new row": trigger("t", "insert into public.t values (old.id, now())"),
    "a rule": """create rule soft as on delete to t
        do instead update t set at = null where id = old.id""",
}


@pytest.mark.parametrize("soft", SOFT_DELETES.values(), ids=SOFT_DELETES)
def test_a_soft_delete_is_undone_and_its_rows_are_blocked(project, soft):
    project.sql(THREE + soft)
    before = folders.contents(project)
    project.policy()

    receipt = project.run(workers=1)

    assert (outcome(receipt), folders.contents(project)) == (("complete", 0, 2), before)
    assert "turns its delete into a change" in receipt["blocked"][0]["reason"]


@pytest.mark.parametrize(
    ("setup", "keys", "expected"),
    [
        ("", {"where": "exists (select from kids where up = t.id and kids.id = 20)"}, (1, 0, 0)),
        (trigger("kids", "update t set at = now() where id = old.up"), {}, (0, 1, 40)),
    ],
    ids=["where reads a child", "a trigger stamps the parent"],
)
def test_splitting_never_leaves_half_a_family_that_is_no_longer_expired(
    project, setup, keys, expected
):
    project.table(expired=1, live=0)
    project.sql(f"""create table kids (id int, up int references t);
                    insert into kids select generate_series(1, 40), 1; {setup}""")
    project.policy(children=["kids"], split_families=True, batch_rows=10, **keys)

    receipt = project.run(workers=1)

    assert (*outcome(receipt)[1:], len(ids(project, "kids"))) == expected


@pytest.mark.parametrize(
    "keeper",
    [
        "insert into kids values (2, 2, 3)",
        "create table invoices (id int references t); insert into invoices values (2)",
        "create table u ();"
        + trigger("t", "if old.id = 2 then return null; end if", "before delete"),
    ],
    ids=["another shared child", "a key", "a trigger"],
)
def test_a_child_stays_if_its_other_owner_is_expired_but_blocked(project, keeper):
    project.sql(f"""{THREE}
                    create table kids (id int, payer int references t, payee int references t);
                    insert into kids values (1, 1, 2); {keeper}""")
    project.policy(children=["kids"])

    assert (outcome(project.run(workers=1)), ids(project, "kids")[:1]) == (("complete", 0, 2), [1])


def test_a_joined_row_that_the_parent_points_at_takes_no_unlisted_row_along(project):
    project.sql(f"""{THREE}
        create table blobs (id int primary key); alter table t add blob int unique references blobs;
        create table avatars (blob int references blobs on delete cascade)""")
    blobs = {"table": "blobs", "on": "blobs.id = t.blob"}

    assert "public.avatars also refers" in plan(project, children=[blobs])["refusal"]
    assert plan(project, children=[blobs, "avatars"])["refusal"] is None
