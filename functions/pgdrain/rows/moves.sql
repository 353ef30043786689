-- name: storage
-- Bit 4 of tgtype is INSERT.
with recursive tree (oid) as (
    select %(oid)s::oid
    union all
    select unnest(array(select inhrelid from pg_inherits
                        where inhparent = tree.oid and pg_partition_root(inhrelid) is not null))
    from tree
)
select array_agg(oid::bigint order by oid) as tree,
       bool_and((select relpersistence = 'p' and relkind <> 'f' from pg_class where oid = tree.oid)) as is_logged,
       bool_or(exists (select from pg_trigger where tgrelid = tree.oid and tgtype & 4 > 0
                         and tgenabled <> 'D' and not tgisinternal)) as has_triggers,
       exists (select from pg_rewrite where ev_class = %(oid)s::oid and ev_type = '3' and ev_enabled <> 'D')
           as has_rule
from tree
