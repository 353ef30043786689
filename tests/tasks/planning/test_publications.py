"""Logical replication: the control schema, and the tables that a policy changes."""

import tomllib

import psycopg
import pytest

from pgdrain.errors import Refused
from tests.archive import folders
from tests.families.support import THREE
from tests.policies.support import codes, notice, plan, refusal

pytestmark = pytest.mark.unmigrated


@pytest.fixture
def recent(project):
    if project.postgres.version < 15:
        pytest.skip("A publication has no schemas, row filters or column lists")
    return project


def is_refused_until_allowed(project):
    found = refusal(project)
    assert (found.code, "publication feed" in found.text) == ("publication", True)
    assert project.value("select to_regclass('pgdrain.migrations')") is None
    return "publication" not in codes(project.policy(database=tomllib.loads(found.config)))


def test_the_control_schema_is_not_created_under_a_publication_for_all_tables(project):
    project.sql(THREE)
    project.admin.execute("create publication feed for all tables")

    assert is_refused_until_allowed(project)


def test_nor_under_one_for_its_schema(recent):
    recent.sql(f"{THREE} create schema pgdrain")
    recent.admin.execute("""create publication feed for tables in schema pgdrain;
                            create publication harmless for tables in schema public""")

    assert is_refused_until_allowed(recent)


def test_a_publication_that_comes_after_apply_stops_nothing(project):
    project.sql(f"{THREE} create table items (id int primary key references t)")
    project.sql("insert into items select id from t")
    keys = {"archive": "archive", "children": ["items"], "database": {"history": "1 day"}}
    project.policy(**keys)
    project.admin.execute("create publication feed for all tables")

    assert "publication" in codes(project.policy(**keys))
    assert project.run()["rows_deleted"] == 2
    assert folders.restore(project)["state"] == "complete"
    project.travel("3 days")
    project.tick()
    assert project.value("select count(*) from items") == 3


KIDS = "create table kids (id int primary key, t_id int references t on delete {}, state text)"
PARTED = """partition by list (id); create table kids0 partition of kids default"""
VIA_ROOT = "with (publish_via_partition_root)"
NO_KEY = "; alter table kids drop constraint kids_pkey"
# Each has more SQL for the table, its publication, and the words of the cure if it needs one.
PUBLISHED = {
    "a filter": ("", "table kids where (state = 'x')", "REPLICA IDENTITY FULL"),
    "a filter on the key": ("", "table kids where (id > 0)", None),
    "a filter for inserts": ("", "table kids where (state = 'x') with (publish = 'insert')", None),
    "a filter and a list": ("", "table kids (id, state) where (state = 'x')", "USING INDEX"),
    "a list": ("", "table kids (state)", "lacks id of its replica identity"),
    "a list with the key": ("", "table kids (id, state)", None),
    "a list under FULL": ("; alter table kids replica identity full", "table kids (id)", "Remove"),
    "a root's filter": (PARTED, f"table kids where (state = 'x') {VIA_ROOT}", "kids0 REPLICA"),
    "a root without a key": (PARTED + NO_KEY, f"table kids {VIA_ROOT}", "kids0 REPLICA"),
    "a schema": (NO_KEY, "tables in schema public", "no replica identity"),
}


@pytest.mark.parametrize("action", ["cascade", "set null"])
@pytest.mark.parametrize(("more", "published", "cure"), PUBLISHED.values(), ids=PUBLISHED)
def test_a_family_is_refused_exactly_when_postgres_would_reject_it(
    recent, action, more, published, cure
):
    recent.sql(f"{THREE} {KIDS.format(action)} {more}; insert into kids values (1, 1)")
    recent.policy()
    recent.admin.execute(f"create publication feed for {published}")

    if cure:
        with pytest.raises(psycopg.Error, match=r"cannot (delete from|update) table"):
            recent.admin.execute("delete from t")
        with pytest.raises(Refused, match=cure) as raised:
            recent.run()
        if not raised.value.notice.sql:
            return
        recent.sql(raised.value.notice.sql)
    assert recent.run(workers=1)["rows_deleted"] == 2


@pytest.mark.parametrize(("keys", "statement"), [({}, "DELETE"), ({"scrub": ["ip"]}, "UPDATE")])
def test_a_row_filter_on_the_policys_own_table(recent, keys, statement):
    recent.sql(f"""{THREE} alter table t add ip text;
                   create publication feed for table t where (ip <> '')""")

    found = refusal(recent, **keys)

    assert (found.code, f"every {statement}" in found.text) == ("no_replica_identity", True)


@pytest.mark.parametrize("whole", ["drop", "detach"])
def test_subscribers_keep_the_rows_of_a_whole_partition(project, whole):
    project.sql("""create table t (at date primary key) partition by range (at);
        create table t1 partition of t for values from ('2020-01-01') to ('2021-01-01');
        create publication warehouse for table t""")

    said = notice(plan(project, partitions=whole), "publication")["text"]

    assert ("warehouse" in said, "subscribers keep the rows" in said) == (True, True)
    assert "publication" not in codes(plan(project))
