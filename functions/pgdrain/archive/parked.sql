-- name: foreign_keys
select conrelid::regclass::text as "table", conname::text as name from pg_constraint
where conrelid = any(%(oids)s::oid[]) and contype = 'f' and conparentid = 0

-- name: add
insert into pgdrain.parked_tables (relation, label, top, run_id, shape, step, storage)
select c.oid, format('%%I.%%I', nspname, relname), %(top)s::oid, %(run_id)s, %(shape)s,
       greatest(%(member_bytes)s::numeric * pg_relation_size(c.oid) / greatest(pg_table_size(c.oid), 1)
                / current_setting('block_size')::int, 1),
       pgdrain.storage(c.oid)
from pg_class c join pg_namespace n on n.oid = relnamespace where c.oid = any(%(leaves)s::oid[])

-- name: first
select relation::oid::bigint as oid, label, top::oid::bigint, shape, step, next_page,
       (select oid::regclass::text from pg_class where oid = relation) as name,
       (select oid::regclass::text from pg_class where oid = top) as top_name,
       coalesce(storage <> pgdrain.storage(relation), false) as is_rewritten,
       exists (select from pg_class where oid = top and relispartition) as is_attached
from pgdrain.parked_tables where run_id = %(run_id)s order by top, next_page is null, relation limit 1

-- name: next_segment
with made as (
    update pgdrain.archives a set segments = a.segments + 1 from pgdrain.parked_tables p
    where relation = %(oid)s::oid and a.run_id = p.run_id and segment is null returning a.segments
)
update pgdrain.parked_tables set segment = coalesce(segment, (table made))
where relation = %(oid)s::oid returning segment

-- name: advance
update pgdrain.parked_tables set next_page = %(next_page)s, segments = segments || segment, segment = null
where relation = %(oid)s::oid and segment = %(segment)s and storage = pgdrain.storage(relation)

-- name: start_again
with begun as (
    select unnest(array_remove(segments || segment, null)) as segment from pgdrain.parked_tables
    where top = %(top)s::oid
), unlisted as (
    delete from pgdrain.archive_files where run_id = %(run_id)s and segment in (table begun)
), reset as (
    update pgdrain.parked_tables
    set next_page = 0, segment = null, segments = '{}', storage = pgdrain.storage(relation)
    where top = %(top)s::oid
)
table begun

-- name: forget
delete from pgdrain.parked_tables where top = %(top)s::oid
