"""Two policies of which one would defeat the other."""

import json

import pytest

from pgdrain import config
from pgdrain.errors import Refused
from pgdrain.operations.apply import apply
from tests.policies.support import policy
from tests.support.command import call

TABLES = """
    create table users (id int primary key, at timestamptz, days int);
    create table t (id int primary key, at timestamptz, user_id int references users, ip text);
    create table items (t_id int references t on delete cascade, at timestamptz);
    insert into users values (1); insert into t values (1, now(), 1);
    create table heir () inherits (t);
    create table posts (id int primary key, at timestamptz);
    alter table items add post_id int references posts on delete cascade;
    create table events (at timestamptz) partition by range (at);
    create table old partition of events for values from ('2020-01-01Z') to ('2021-01-01Z');
    create table new partition of events default;
    create schema s1; create table s1.logs (at timestamptz, ip text);
    create schema s2; create table s2.logs (at timestamptz, ip text)"""
ARCHIVE = {"archive": "archive", "children": ["items"]}
EVENTS = {"table": "events", "archive": "archive"}
LOGS = {"table": "logs", "schemas": "s*"}
NEWEST = {"keep_last": 5, "per": ["user_id"]}
UNLINK = {"table": "users", "unlink": ["t.user_id"]}
PERIOD = {"expression": "at + (select days * interval '1 day' from users where id = t.user_id)"}
# In each pair, the second policy is the one that does the harm.
CLASHES = {
    "a later delete": (ARCHIVE, {"keep": "1 year"}),
    "the same where": (ARCHIVE | {"where": "id > 1"}, {"where": "id>1"}),
    "no where": (ARCHIVE | {"where": "id > 1"}, {}),
    "a part, later": (ARCHIVE, {"where": "id > 1", "keep": "1 year"}),
    "a drop": (EVENTS, {"table": "events", "partitions": "drop"}),
    "a detach": (EVENTS, EVENTS | {"partitions": "detach"}),
    "a partition": (EVENTS, {"table": "old"}),
    "the whole of a partition": (EVENTS | {"table": "old"}, {"table": "events"}),
    "an heir": (ARCHIVE, {"table": "heir"}),
    "an archived child": (ARCHIVE, {"table": "items"}),
    "a cascade": ({"table": "items", "archive": "archive"}, {}),
    "a listed child": (ARCHIVE, {"table": "users", "children": ["t"]}),
    "one of the schemas": (LOGS | {"archive": "archive"}, {"table": "s2.logs"}),
    "all of the schemas": ({"table": "s2.logs", "archive": "archive"}, LOGS),
    "a scrubbed group": (NEWEST, {"scrub": ["user_id"]}),
    "a constant that counts": (
        NEWEST | {"where": "user_id is not null"},
        {"scrub": [{"column": "user_id", "value": 1}]},
    ),
    "a tenant's groups": (LOGS | {"keep_last": 1, "per": ["ip"]}, LOGS | {"scrub": ["ip"]}),
    "an unlinked group": (NEWEST, UNLINK),
    "a scrubbed time": ({"keep": "1 year"}, {"scrub": ["at"]}),
    "an unlinked period": (PERIOD, UNLINK),
    "a scrubbed period": (PERIOD, {"table": "users", "scrub": ["days"]}),
}
FRIENDS = {
    "different wheres": (ARCHIVE | {"where": "id > 1"}, {"where": "id <= 1"}),
    "a part, sooner": (ARCHIVE, {"where": "ip is null", "keep": "1 day"}),
    "two archives": (ARCHIVE, ARCHIVE | {"keep": "1 year"}),
    "a scrub first": (ARCHIVE | {"keep": "1 year"}, {"scrub": ["ip"]}),
    "other partitions": (EVENTS | {"table": "old"}, {"table": "new"}),
    "other schemas": (LOGS | {"schemas": "s1", "archive": "archive"}, LOGS | {"schemas": "s2"}),
    "a child of two tables": (ARCHIVE, {"table": "posts"}),
    "a disabled one": (ARCHIVE | {"enabled": False}, {}),
    "another column": (NEWEST, {"scrub": ["ip"]}),
    "groups that leave out NULL": (NEWEST | {"where": "user_id is not null"}, UNLINK),
    "an upper limit": (NEWEST, {"keep": "1 year"}),
    "a time that is scrubbed last": ({"scrub": ["ip"]}, {"scrub": ["at"], "keep": "1 year"}),
}


def pair(first, second):
    return {"first": policy(**first), "second": policy(**second)}


@pytest.mark.parametrize(("first", "second"), CLASHES.values(), ids=CLASHES)
def test_apply_and_plan_refuse_a_pair_that_clashes(project, first, second):
    project.sql(TABLES)

    with pytest.raises(Refused, match="clashes with the policy first") as raised:
        project.apply(policies=pair(first, second))

    assert [(one.code, one.policy) for one in raised.value.notices] == [
        ("policies_clash", "second")
    ]
    planned = json.loads(call(project, "plan", "--json").stdout)["policies"]
    assert [bool(one["refusal"]) for one in planned] == [False, True]


@pytest.mark.parametrize(("first", "second"), FRIENDS.values(), ids=FRIENDS)
def test_a_pair_with_a_use_is_applied(project, first, second):
    project.sql(TABLES)

    assert project.apply(policies=pair(first, second))["added"] == ["first", "second"]


@pytest.mark.parametrize(
    ("first", "action"), [(ARCHIVE, "cascade"), (NEWEST, "set null")], ids=["archive", "keep_last"]
)
def test_a_clash_that_a_migration_makes_stops_only_the_harmful_policy(project, first, action):
    project.sql(TABLES)
    project.apply(policies=pair(first, {"table": "users"}))
    project.sql(f"alter table t add foreign key (user_id) references users on delete {action}")

    with pytest.raises(Refused, match="clashes with the policy first"):
        project.run("second")
    assert project.run("first")["state"] == "complete"


def test_a_deploy_refuses_a_new_policy_that_an_unchanged_one_would_defeat(project):
    project.sql(TABLES)
    project.apply(policies={"second": policy()})
    project.configure(policies=pair(ARCHIVE, {}))

    with pytest.raises(Refused, match="clashes with the policy first"):
        apply(project.db, config.load(project.folder / "pgdrain.toml"), check_unchanged=False)


def test_plan_tries_one_policy_against_the_others_of_its_config(project):
    project.sql(TABLES)

    found = project.do("plan", policies={"p": policy()}, others={"first": policy(**ARCHIVE)})

    assert found["policies"][0]["notices"][0]["code"] == "policies_clash"


def test_plan_of_one_policy_shows_that_another_would_defeat_it(project):
    project.sql(TABLES)

    found = project.do("plan", policies={"p": policy(**ARCHIVE)}, others={"second": policy()})

    assert found["policies"][0]["refusal"].startswith("[policies.second] It clashes")
