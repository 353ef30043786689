"""Four keys beside every other feature, judged by plain SQL. The pairs take the walks in turn."""

from itertools import combinations, cycle, product

import pytest

from tests.archive import folders
from tests.families.support import WALKS, exempt
from tests.policies.support import apply, refusal

KEYS = {
    "expression": {"expression": "coalesce(closed, at)"},
    "keep_last": {"keep_last": 3, "per": ["page"]},
    "scrub": {"scrub": ["ip"]},
    "schemas": {"schemas": "s*", "table": "t"},
    "children": {"children": ["items"], "unlink": ["pins.t_id"]},
    "archive": {"archive": "archive"},
    "exemptions": {},
    "partitions": {},
    "where": {"where": "id % 11 > 0"},
}
FOUR = list(KEYS)[:4]
CLASHES = [("scrub", "children"), ("scrub", "archive")]
PAIRS = [pair for pair in combinations(KEYS, 2) if pair[0] in FOUR and pair not in CLASHES]
MOST = [tuple(KEYS.keys() - out) for out in ({"scrub"}, {"children", "archive"})]
CASES = [
    (tuple(sorted(features)), walk)
    for features, walk in (*zip(PAIRS, cycle(WALKS)), *product(MOST, WALKS))
]


def build(project, schema, features, time):
    parts = "".join(
        f"create table {schema}.t{n} partition of {schema}.t for values from ({lo}) to ({lo + 50});"
        for n, lo in enumerate(range(0, 150, 50) if "partitions" in features else [])
    )
    project.sql(f"""
        create schema if not exists {schema}; set search_path = {schema};
        create table t (id int primary key, page int not null, at timestamptz, closed timestamptz,
                        ip char(300)) {"partition by range (id)" if parts else ""}; {parts}
        insert into t select g, g % 7,
            case when g % 13 = 0 then now()
                 else '2020-01-01Z'::timestamptz + g * 5 % 42 * interval '1 h' end,
            case when g % 17 = 0 then now() when g % 29 = 0 then '2019-01-01Z' end, 'x'
        from generate_series(1, 120) g;
        create index on t (({time})); create index on t (page, ({time}));
        create table due as select id from (
            select id, {time} as time,
                   row_number() over (partition by page order by {time} desc, id desc)
            from t where {KEYS["where"]["where"] if "where" in features else "true"}) ranked
        where time < '2021-01-01Z' and row_number > {3 if "keep_last" in features else 0}
          and {"id not in (1, 2, 60)" if "exemptions" in features else "true"}""")
    if "children" in features:
        project.sql("""
            create table items (t_id int references t); insert into items select id from t;
            create table pins (t_id int references t); insert into pins select id from t""")
    project.sql("set search_path = public")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("features", "walk"), CASES, ids=lambda one: "+".join(one) * (type(one) is tuple) or one
)
def test_exactly_the_rows_that_both_allow_are_taken(project, features, walk):
    keys = {key: value for name in features for key, value in KEYS[name].items()}
    schemas = ["s1", "s2"] if "schemas" in features else ["public"]
    for schema in schemas:
        build(project, schema, features, keys.get("expression", "at"))
    before = folders.contents(project, *(f"{schema}.t" for schema in schemas))
    apply(project, walk=walk, batch_rows=15, **keys)
    for schema in schemas if "exemptions" in features else []:
        exempt(project, f"{schema}.t", "id", 1, 2, 60)

    receipt = project.run()

    due = project.value(f"select count(*) from {schemas[0]}.due")
    taken = receipt["rows_scrubbed" if "scrub" in features else "rows_deleted"]
    assert (receipt["state"], taken) == ("complete", due * len(schemas))
    assert due > 50
    assert {table["walk"] for table in receipt["tables"]} == {walk}
    for schema in schemas:
        stay = project.rows(f"select generate_series(1, 120) except table {schema}.due order by 1")
        assert project.rows(f"select id from {schema}.t where ip is not null order by 1") == stay
        assert project.value(f"select count(*) from {schema}.t") == (
            120 if "scrub" in features else len(stay)
        )
        for child in ("items", "pins") if "children" in features else ():
            linked = f"select t_id from {schema}.{child} where t_id is not null order by 1"
            assert project.rows(linked) == stay
    if "archive" in features:
        assert folders.restore(project)["rows_restored"] == taken
        assert folders.contents(project, *before) == before


@pytest.mark.parametrize(
    ("keys", "cure"),
    [
        (KEYS["scrub"] | KEYS["children"], "Remove `children`"),
        (KEYS["scrub"] | KEYS["archive"], "archive_keep"),
        *(
            (KEYS[name] | {"partitions": whole}, 'partitions = "rows"')
            for name in ("expression", "keep_last", "scrub")
            for whole in ("drop", "detach")
        ),
        ({"expression": "at", "column": "at"}, "Keep one of the two"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_the_cure(project, keys, cure):
    assert cure in refusal(project, **keys).text
