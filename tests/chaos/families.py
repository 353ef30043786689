"""Gives the rows of t families, and watches them go. Plain SQL, with none of pgdrain's code."""

from contextlib import contextmanager

from tests.chaos import background

POLICY = {"children": ["notes", "items"], "unlink": ["customers.last_item"]}
TABLES = ("t", "items", "notes")  # These lose rows.
MEAN_SIZE = 4  # rows that a batch changes for each row of t
MUST_BE_ZERO = ("families torn", "exempt families touched", "looks with wrong counts")

# A row has up to three items, an item up to two notes, and every fifth item a customer.
_TABLES = """
create table items (id int primary key, t_id uuid not null references t);
create table notes (id int primary key, item_id int not null references items on delete cascade);
create table customers (id int primary key, last_item int references items);
insert into items
select row_number() over (order by md5(id::text || n)), id
from t, generate_series(1, get_byte(uuid_send(id), 15) % 4) n;
insert into notes select 2 * id + n, id from items, generate_series(1, id % 3) n;
insert into customers select id, id from items where id % 5 = 0;
create index on items (t_id);
create index on notes (item_id);
create index on customers (last_item);

create view members as
select id as root, 't' as kind, id::text from t
union all select t_id, 'items', id::text from items
union all select t_id, 'notes', notes.id::text from notes join items on items.id = item_id
union all select t_id, 'customers', c.id::text from customers c join items on items.id = last_item;

create table holds as
select root, kind, case kind when 'customers' then 'last_item' else 'id' end as by_column, id
from members where md5(root || kind || id) < '02';
update before set expired = false where id in (select root from holds);
create table families as
select root, count(*) as size, root in (select root from holds) as exempt
from members group by root;
create table totals as
select (select count(*) from items) as items,
       (select count(*) from notes) as notes, (select count(*) from customers) as customers;
analyze t, items, notes, customers, families
"""

_GONE = """
select (select count(*) from before) - (select count(*) from t) as own,
       items - (select count(*) from items) as items,
       notes - (select count(*) from notes) as notes,
       (select count(*) from customers where last_item is null) as unlinked,
       customers - (select count(*) from customers) as customers
from totals
"""

_LOOK = f"""
select count(*) filter (where now.size <> families.size),
       count(*) filter (where exempt and now.size is distinct from families.size),
       (select (own, items, notes, unlinked) from ({_GONE}) gone) is distinct from
       (select (coalesce(sum(rows_deleted), 0)::bigint,
                coalesce(sum((other_rows -> 'public.items')::int), 0),
                coalesce(sum((other_rows -> 'public.notes')::int), 0),
                coalesce(sum((other_rows -> 'unlinked')::int), 0))
        from pgdrain.ranges where run_id = %s)
from families left join (select root, count(*) as size from members group by root) now using (root)
"""


@contextmanager
def made(project):
    """About one row in a hundred of each table is exempt, and its root no longer counts as due."""
    project.sql(_TABLES)
    holds = project.rows("select kind, by_column, array_agg(id) from holds group by 1, 2")
    for table, column, values in holds:
        project.do("exempt.add", table=table, column=column, values=values, reason="suit", by="ann")
    yield
    for table, column, values in holds:
        project.do("exempt.remove", table=table, column=column, values=values, by="ann")
    project.sql("drop view members; drop table items, notes, customers, holds, families, totals")


def gone(project):
    """What the receipt must say, under its own names."""
    [(_, items, notes, unlinked, customers)] = project.rows(_GONE)
    children = {"public.items": items, "public.notes": notes}
    if customers:
        children["public.customers"] = customers
    return {"children": children, "rows_unlinked": unlinked}


class Watch(background.Watch):
    """Looks at every family again and again, while the faults land, and once more at the end."""

    query = _LOOK

    def count(self):
        self.look()
        torn, touched, wrong = zip(*self._seen, strict=True)
        worst = zip(MUST_BE_ZERO, (max(torn), max(touched), sum(wrong)), strict=True)
        return {"looks at the families": len(self._seen), **dict(worst)}
