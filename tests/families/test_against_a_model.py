"""For random schemas, rows, triggers, policies and holds, a run does what the model says it must.

TEST_SEEDS=300 tries the first 300 seeds in place of the usual ones.
"""

import os
import random
from collections import Counter

import pytest
from psycopg import sql

from pgdrain.errors import Refused
from pgdrain.rows.holds import bearing
from tests.families.cases import COMMON_SHAPES, RARE_SHAPES, draw
from tests.families.model import JOINS, ROOT, SPARE, Model
from tests.support.project import POLICY

pytestmark = pytest.mark.slow

USUAL_SEEDS = (
    *(14, 20, 31, 36, 43, 59, 67, 72, 73, 74),
    *(75, 106, 126, 128, 130, 192, 196, 213, 220, 223),
)
SEEDS = range(int(os.environ.get("TEST_SEEDS", 0))) or USUAL_SEEDS
# With no time to list the held rows, a batch searches upwards from its own rows.
SECONDS_TO_LIST = (0, 10)
REFUSALS = {
    "unrelated child": "has no foreign key to",
    "unrelated unlink": "is in no foreign key to",
    "cascade into the root": "back into itself",
    "required unlink": "cannot be NULL",
}


def create_table(case, table):
    """The padding spreads a few rows over several pages."""
    names, layout = list(case.rows[table, SPARE]), case.layouts.get(table)
    types = {"tag": "text", "expired": "boolean"}
    typed = ", ".join(f"{name} {types.get(name, 'int')}" for name in names)
    create = f"create table {table} ({typed}, at timestamptz, pad char(900), primary key (id))"
    rows = {id: values for (of, id), values in case.rows.items() if of == table}
    if layout == "inheritance child":
        yield f"{create}; create table {table}_1 (primary key (id)) inherits ({table})"
    elif layout:
        yield f"{create} partition by list (id)"
        odd = ", ".join(map(str, range(1, len(rows) + 2, 2)))
        yield f"create table {table}_0 partition of {table} default"
        yield f"create table {table}_1 partition of {table} for values in ({odd})"
    else:
        yield create
    for id, values in rows.items():
        at = f"'2020-01-0{1 + id * 7 % 5}Z'" if values.get("expired") else "now()"
        into = f"{table}_1" if layout and id % 2 else table
        yield f"insert into {into} values ({', '.join(map(sql.quote, values.values()))}, {at}, '')"
    for referenced in sorted({key.referenced for key in case.keys if key.parent == table}):
        if len(referenced) > 1:
            yield f"alter table {table} add unique ({', '.join(reversed(referenced))})"


def create_key(case, key):
    own, keyed = ", ".join(key.columns), key.child
    if case.is_partial(key) and case.layouts[key.child] == "keyless partition":
        keyed += "_0"
    if key.action not in JOINS:
        yield (
            f"alter table {keyed} add foreign key ({own}) references {key.parent} "
            f"({', '.join(key.referenced)}) on delete {key.action}"
        )
    for column in key.columns:
        yield f"alter table {key.child} alter {column} set default {SPARE}"
        if not key.nullable:
            yield f"alter table {key.child} alter {column} set not null"
    if key.indexed:
        yield f"create index on {key.child} ({own})"


def create_trigger(case, one):
    target = f"public.{one.child}"
    write = f"delete from {target}" if one.verb == "delete" else f"update {target} set touched = 1"
    yield f"""create function {one.name}() returns trigger language plpgsql as
        'begin {write} where {one.name} = old.id; return coalesce(new, old); end'"""
    has_heir = case.layouts.get(one.parent) == "inheritance child"
    for table in [one.parent, *[f"{one.parent}_1"] * has_heir]:
        yield f"""create trigger {one.name} {one.timing} {one.event} on {table}
            for each row execute function {one.name}()"""


def script(case):
    parts = [
        *(create_table(case, table) for table in case.tables),
        [f"create index on {ROOT} (at)"],
        *(create_key(case, key) for key in case.keys),
        *(create_trigger(case, trigger) for trigger in case.triggers),
    ]
    return ";\n".join(statement for part in parts for statement in part)


def config(policy):
    def join(key):
        pairs = zip(key.columns, key.referenced, strict=True)
        on = " and ".join(f"{key.child}.{own} = {key.parent}.{other}" for own, other in pairs)
        parent = {} if key.parent == policy.table else {"parent": key.parent}
        return {"table": key.child, "on": on} | parent

    plain = [table for table in policy.listed if table not in {k.child for k in policy.joins}]
    keys = {
        "table": policy.table,
        "children": [*plain, *map(join, policy.joins)],
        "unlink": [f"{key.child}.{key.name}" for key in policy.unlink],
        "allow_shared": policy.allow_shared,
        "allow_self_cascade": policy.allow_self_cascade,
        "scrub": ["secret"] * policy.scrubs,
    }
    return POLICY | {name: value for name, value in keys.items() if value}


def drain(project, case):
    """Some holds are placed before the policies are applied, and some after."""

    def place(holds):
        for hold in holds:
            keys = vars(hold) | {"values": list(map(str, hold.values))}
            project.do("exempt.add", **keys, reason="suit", by="ann")

    own, *others = map(config, case.policies)
    own |= {key: getattr(case, key) for key in ("walk", "batch_rows", "split_families")}
    if early := case.holds[1::2]:
        project.apply()
        place(early)
    project.apply(policies={"p": own} | {f"q{n}": keys for n, keys in enumerate(others)})
    place(case.holds[::2])
    return project.run(workers=case.workers)


def read(project, case, what="to_jsonb(r) - 'at' - 'pad'"):
    each = (f"select '{table}', id, {what} from {table} r" for table in case.tables)
    return {(table, id): value for table, id, value in project.rows(" union all ".join(each))}


def label(case, table, id):
    """The receipt counts an inheritance child under its own name, but not a partition."""
    is_heir = case.layouts.get(table) == "inheritance child" and id % 2
    return f"public.{table}_1" if is_heir else f"public.{table}"


def assert_safe(model, went, rows):
    """This holds in whatever order the rows were taken."""
    changed = {row for row, values in model.case.rows.items() if rows.get(row) != values}
    lost = model.case.rows.keys() - rows.keys()
    writes = model.writes(went | model.torn(went))
    assert changed & model.held == set(), "held rows changed"
    assert changed - writes.changed == set(), "live rows changed"
    assert model.shared(lost - writes.shot, lost | model.family(*model.torn(went))) == [], (
        "a row that stays lost its child"
    )


def assert_exact(model, went, rows, receipt):
    assert model.fewest - went == set(), "nothing keeps these"
    assert went - model.most == set(), "these had to stay"
    if not model.torn(went):
        assert rows == model.rows_left(went)
        listed = [row for row in model.writes(went).taken if row[0] in model.policy.listed]
        assert +Counter(receipt["children"]) == Counter(label(model.case, *row) for row in listed)
        assert receipt["rows_unlinked"] in model.rows_unlinked(went)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_run_changes_no_held_or_live_row_and_takes_the_rest(project, monkeypatch, seed):
    case, _ = draw(seed)
    project.sql(script(case))
    for refusal in case.refusals():
        with pytest.raises(Refused, match=REFUSALS[refusal]):
            drain(project, case)
        assert read(project, case) == case.rows
        return
    model, versions = Model(case), read(project, case, "xmin::text")
    for_the_run, for_the_proof = random.Random(seed).sample(SECONDS_TO_LIST, 2)
    monkeypatch.setattr(bearing, "SECONDS_TO_LIST", for_the_run)

    receipt = drain(project, case)

    rows = read(project, case)
    went = {root for root in model.expired if not rows.get(root, {}).get("secret")}
    assert_safe(model, went, rows)
    rewritten = versions.items() - read(project, case, "xmin::text").items()
    assert {row for row, _ in rewritten} & model.held == set()
    assert receipt["state"] == "complete", receipt["last_error"]
    blocked = {(ROOT, int(one["key"]["id"])) for one in receipt["blocked"]}
    count = receipt["rows_scrubbed" if case.policy.scrubs else "rows_deleted"]
    if model.is_tangled:
        assert model.due - went - blocked == set(), "neither gone, exempt nor blocked"
        assert count <= len(went)
        return
    assert_exact(model, went, rows, receipt)
    assert blocked == model.due - went
    assert (count, receipt["rows_blocked"]) == (len(went), len(blocked))
    monkeypatch.setattr(bearing, "SECONDS_TO_LIST", for_the_proof)
    proof = project.do("verify", name="p")
    assert proof["rows_exempt"] == len(model.expired - model.due)
    assert proof["rows_overdue"] == len(blocked)


def test_the_usual_seeds_reach_every_shape():
    reached = set().union(*(draw(seed)[1] for seed in USUAL_SEEDS))

    assert {*COMMON_SHAPES, *RARE_SHAPES} - reached == set()
