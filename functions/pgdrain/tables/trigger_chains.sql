-- name: any_is_a_view
select exists (select from pg_class where oid = any(%(oids)s::oid[]) and relkind = 'v')

-- name: table_of
with recursive above (oid, depth) as (
    select oid, 0 from pg_class where oid = %(oid)s::oid and relkind in ('r', 'p', 'f')
    union all
    select inhparent, depth + 1 from pg_inherits join above on inhrelid = above.oid
)
select (select array_agg(oid::bigint order by depth) from above) as lineage,
       format('%%s.%%I', relnamespace::regnamespace, relname) as label
from above join pg_class using (oid) order by depth desc limit 1
