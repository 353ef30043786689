"""A random application around the table t, with triggers that such applications have."""

import random
from dataclasses import dataclass, field

ROWS = 40
_FUNCTIONS = """
create function stamp() returns trigger language plpgsql as $$ begin
    new.stamp = clock_timestamp(); new.note = upper(new.note); return new; end $$;
create function renumber() returns trigger language plpgsql as $$ begin
    new.id = new.id + 100000; return new; end $$;
create function tally() returns trigger language plpgsql as $$
declare parent int := to_jsonb(coalesce(new, old)) ->> tg_argv[1];
begin
    execute format('update %I set n = n + $1 where id = $2', tg_argv[0])
        using case tg_op when 'INSERT' then 1 else -1 end, parent;
    return null;
end $$;
create function touch() returns trigger language plpgsql as $$ begin
    execute format('update %I set stamp = now() where id = $1', tg_argv[0]) using new.up;
    return null; end $$;
create function welcome() returns trigger language plpgsql as $$ begin
    execute format('insert into %I (id, up, note) values ($1, $2, ''new'')', tg_argv[0])
        using -1000 - abs(new.id), new.id;
    return null; end $$;
"""
_NOTES = """(array['a', '', null, 'x,"y"', E'two\\nlines', '\\.'])[1 + (random() * 5)::int]"""


@dataclass
class Application:
    sql: list[str] = field(default_factory=list)
    triggers: list[str] = field(default_factory=list)  # They are made after the rows.
    tables: list[str] = field(default_factory=lambda: ["shops", "t"])
    policy: dict = field(default_factory=dict)
    scrub: list = field(default_factory=list)

    @property
    def script(self):
        return ";\n".join([*self.sql, _FUNCTIONS + "select", *self.triggers])

    def trigger(self, when, table, call):
        name = f"trigger_{len(self.triggers)}"
        self.triggers.append(
            f"create trigger {name} {when} on {table} for each row execute function {call}"
        )


def application(seed):
    chance, made = random.Random(seed), Application()
    made.sql += [
        f"select setseed({chance.random()})",
        "create table shops (id int primary key, n int default 0)",
        "insert into shops select generate_series(1, 3), 100",
        """create table t (id int primary key, at timestamptz, shop int references shops,
               n int default 0, stamp timestamptz, note text, flag bool, twice int
               generated always as (2 * id) stored)""",
        f"""insert into t
            select g, case when random() < 0.7 and g > 1 then '2020-01-01Z' else now() end,
               1 + g % 3, 50, '2019-01-01Z', {_NOTES}, random() < 0.5
            from generate_series(1, {ROWS}) g""",
    ]
    made.policy = {"children": [], "unlink": [], "batch_rows": chance.choice([40, 150, 50_000])}
    if chance.random() < 0.5:
        made.trigger("after insert or delete", "t", "tally(shops, shop)")
    _stamps(chance, made, "t", may_renumber=True)
    parents = ["t"]
    for n in range(chance.randint(0, 3)):
        parents += _child(chance, made, f"child_{n}", chance.choice(parents))
    for n in range(chance.randint(0, 2)):
        _referrer(chance, made, f"referrer_{n}", parents)
    if chance.random() < 0.5:
        _tree(chance, made)
    if made.policy["children"]:
        made.policy["split_families"] = True
    made.policy["walk"] = chance.choice(["key", "pages"])
    made.scrub = chance.choice([[], ["note"], ["flag", {"column": "note", "value": "gone"}]])
    return made


def _stamps(chance, made, table, may_renumber):
    if chance.random() < 0.4:
        made.trigger("before insert", table, "stamp()")
    if may_renumber and chance.random() < 0.2:
        made.trigger("before insert", table, "renumber()")


def _child(chance, made, name, parent):
    """Returns its name in a list if it can be a parent."""
    has_key, is_joined = chance.random() < 0.6, chance.random() < 0.25
    made.sql += [
        f"""create table {name} (id int {"primary key" * has_key}, n int default 0,
               stamp timestamptz, note text,
               up int not null {f"references {parent}" * (not is_joined)})""",
        # One family is large, and rows without a key are often alike.
        f"""insert into {name} select {"g" if has_key else "g % 2"}, 50, '2019-01-01Z', {_NOTES},
               case when g % 3 = 0 then 2 else 1 + (random() * {ROWS - 1})::int end
            from generate_series(1, {chance.choice([ROWS, 4 * ROWS])}) g""",
    ]
    made.tables.append(name)
    joined = {"table": name, "on": f"{name}.up = {parent}.id", "parent": parent}
    if parent == "t":
        del joined["parent"]
    made.policy["children"].append(joined if is_joined else name)
    _stamps(chance, made, name, may_renumber=has_key)
    if counting := chance.choice([None, "after insert or delete", "after insert"]):
        made.trigger(counting, name, f"tally({parent}, up)")
    if chance.random() < 0.3:
        made.trigger("after insert", name, f"touch({parent})")
    is_renumbered = any(f"on {parent} " in one and "renumber" in one for one in made.triggers)
    if chance.random() < 0.3 and not is_renumbered:
        made.trigger("after insert", parent, f"welcome({name})")
    return [name] * has_key


def _referrer(chance, made, name, parents):
    has_key = chance.random() < 0.6
    made.sql += [
        f"create table {name} (id int {'primary key' * has_key}, note text)",
        f"insert into {name} select {'g' if has_key else 'g % 3'} from generate_series(1, 25) g",
    ]
    made.tables.append(name)
    for column in ("buyer", "clerk")[: chance.randint(1, 2)]:
        rule = chance.choice(["", "on delete set null", "on delete set default"])
        parent = "t" if "default" in rule else chance.choice(parents)
        made.sql += [
            f"alter table {name} add {column} int default 1 references {parent} {rule}",
            f"update {name} set {column} = nullif((random() * {ROWS})::int, 0)",
        ]
        made.policy["unlink"] += [f"{name}.{column}"] * (not rule)


def _tree(chance, made):
    rule = chance.choice(["", "on delete set null"])
    made.sql += [
        f"alter table t add up int references t {rule}",
        f"update t set up = nullif((random() * {ROWS})::int, 0)",
    ]
    made.policy["unlink"] += ["t.up"] * (not rule)
    is_renumbered = any("on t " in one and "renumber" in one for one in made.triggers)
    if is_renumbered:
        made.sql.append("update t set up = null where at < now() - interval '1 day'")
    elif counting := chance.choice([None, "after insert or delete", "after insert"]):
        made.trigger(counting, "t", "tally(t, up)")
