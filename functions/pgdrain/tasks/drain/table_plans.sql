-- name: add
-- Each item has a table's plan, its ranges' bounds and, under `schemas`, its schema. A plan that
-- another worker has just added is skipped, with its ranges.
with items as (
    select item -> 0 as plan, item -> 1 as bounds, item ->> 2 as schema_name, place
    from jsonb_array_elements(%(items)s) with ordinality as given (item, place)
), added as (
    insert into pgdrain.leaves (run_id, relid, filenode, walk, plan, replaces, schema_name)
    select %(run_id)s, (plan ->> 'oid')::bigint, (plan ->> 'filenode')::bigint, plan ->> 'walk', plan,
           %(replaces)s, coalesce(schema_name, (select schema_name from pgdrain.leaves where id = %(replaces)s))
    from items order by place
    on conflict do nothing
    returning id, relid
)
insert into pgdrain.ranges (run_id, leaf_id, lo, hi)
select %(run_id)s, added.id, ends -> 0, ends -> 1
from added join items on added.relid = (plan ->> 'oid')::bigint,
     jsonb_array_elements(bounds) with ordinality as each (ends, n)
order by added.id, n

-- name: note_batch_rows
update pgdrain.leaves set batch_rows = %(rows)s
where id = (select id from pgdrain.leaves where id = %(id)s for no key update skip locked)

-- name: is_unfinished
select from pgdrain.leaves l join pgdrain.ranges g on (g.run_id, g.leaf_id) = (l.run_id, l.id)
where l.run_id = %(run_id)s and l.relid = %(relid)s and g.state <> 'done' limit 1

-- name: planned_since
select from pgdrain.leaves where run_id = %(run_id)s and relid = %(relid)s and id > %(id)s

-- name: of_run
select l.plan, coalesce(r.rows_deleted, 0) as rows_deleted, r.outcome
from pgdrain.leaves l
left join (select leaf_id, sum(rows_deleted)::bigint as rows_deleted, max(outcome) as outcome
           from pgdrain.ranges where run_id = %(run_id)s group by leaf_id) r on r.leaf_id = l.id
where l.run_id = %(run_id)s
order by l.id

-- name: lock
select from pgdrain.leaves where id = %(id)s for no key update
