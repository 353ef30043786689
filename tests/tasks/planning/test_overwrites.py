"""A policy's own writes must not change which rows it takes."""

import pytest

from pgdrain.errors import Refused
from tests.policies.support import apply, refusal

TABLES = """
    create table t (id int primary key, at timestamptz, parent int references t, note text,
                    is_top bool generated always as (parent is null) stored);
    create table items (id int primary key, t_id int references t);
    create table "Pins" ("T id" int references t, item_id int references items, note text);
    create table logs (ref int); create index on t (id) where parent is null;
    create view tops as select id from t where parent is null;
    create function is_top(int) returns bool language plpgsql stable
    as 'begin return (select parent is null from t where id = $1); end';
    insert into t select g, '2020-01-01Z', nullif(g - 1, 0) from generate_series(1, 3) g"""
FAMILY = {"children": ["items"], "unlink": ["t.parent", '"Pins"."T id"', '"Pins".item_id']}
HARMFUL = [
    {"where": "parent is null"},
    {"where": "public.t.parent is not null"},
    {"where": "is_top"},
    {"where": "is_top(id)"},
    {"where": "id in (table tops)"},
    {"where": "to_jsonb(t) ->> 'parent' is null"},
    {"where": "not exists (select from t p where p.id = t.parent)"},
    {"where": 'id not in (select "T id" from "Pins")'},
    {"where": 'exists (select from "Pins" t where "T id" is null)'},
    {"where": 'id in (select ref from logs except select item_id from "Pins")'},
    {"expression": "case when parent is null then at end"},
    {"expression": "(select max(at) from t o where o.parent = t.parent)"},
    {"keep_last": 1, "per": ["is_top"]},
    {"children": ["items", {"table": "logs", "on": "logs.ref = t.parent"}]},
]
HARMLESS = [
    {"where": "note <> 't.parent' -- parent"},
    {"where": "not exists (select from t reply where reply.parent = t.id and reply.note = 'x')"},
    {"where": 'note is null or not exists (select from "Pins" where "T id" = t.id)'},
    {"where": 'id in (select "T id" from "Pins")'},
    {"where": 'not exists (select from items i join "Pins" on item_id = i.id where t_id = t.id)'},
    {"where": 'not exists (select from "Pins" p join t o using (note) where o.id = t.id)'},
    {"expression": "(select max(at) from t reply where reply.parent = t.id)"},
    {"children": ["items", {"table": "logs", "on": "logs.ref = t.id"}]},
]


@pytest.mark.parametrize("keys", HARMFUL, ids=str)
def test_unlink_may_not_overwrite_what_the_policy_reads(project, keys):
    project.sql(TABLES)

    assert "`unlink` overwrites" in refusal(project, **FAMILY | keys).text


@pytest.mark.parametrize("keys", HARMLESS, ids=str)
def test_a_policy_may_read_other_columns_and_a_rows_own_links(project, keys):
    project.sql(TABLES)

    assert apply(project, **FAMILY | keys)["added"] == ["p"]


@pytest.mark.parametrize("action", ["set null", "set default"])
def test_a_key_that_is_added_after_apply_refuses_the_run(project, action):
    project.sql("create table t (id int primary key, at timestamptz, parent int)")
    apply(project, where="parent is null")
    project.sql(f"alter table t add foreign key (parent) references t on delete {action}")

    with pytest.raises(Refused, match=r"ON DELETE SET overwrites parent of public\.t"):
        project.run()


def test_the_time_may_not_be_overwritten(project):
    project.sql("create table t (day date primary key, at date references t on delete set null)")

    assert "`column` reads" in refusal(project).text


def test_only_the_columns_that_the_key_sets_count(project):
    if project.postgres.version < 15:
        pytest.skip("ON DELETE SET NULL takes no columns")
    project.sql("""create table t (shop int, id int, at date, parent int, primary key (shop, id),
        foreign key (shop, parent) references t on delete set null (parent))""")

    apply(project, where="shop = 1")
    assert refusal(project, where="parent = 1").code == "bad_table"


def test_a_scrub_may_read_its_column_only_in_the_row_itself(project):
    project.sql(TABLES)

    apply(project, scrub=["note"], where="length(note) > 3")
    newer = "exists (select from t o where o.note = t.note and o.id > t.id)"
    assert refusal(project, scrub=["note"], where=newer).code == "bad_scrub"
