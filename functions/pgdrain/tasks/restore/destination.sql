-- name: reactions
-- Bits of tgtype: 4 insert, 16 update.
with recursive tree (oid) as (
    select %(oid)s::oid
    union all
    select unnest(array(select inhrelid from pg_inherits where inhparent = tree.oid)) from tree
)
select bool_or(exists (select from pg_trigger where tgrelid = tree.oid and tgenabled <> 'D' and not tgisinternal
                         and tgtype & case when %(updated)s then 16 else 4 end > 0)) as has_trigger,
       bool_or(exists (select from pg_rewrite where ev_class = tree.oid and ev_enabled <> 'D'
                         and ev_type::text = case when %(updated)s then '2' else '3' end)) as has_rule
from tree

-- name: rules
select '23514' as error_class, format('It breaks the constraint %%I.', conname) as reason,
       format('NOT (%%s)', pg_get_expr(conbin, conrelid)) as is_broken
from pg_constraint k
where conrelid = %(oid)s::oid and contype = 'c' and to_jsonb(k) -> 'conenforced' is distinct from 'false'
union all
select '23502', format('Its %%I is NULL, which that column no longer allows.', attname),
       format('pg_catalog.num_nulls(%%I) > 0', attname)
from pg_attribute where attrelid = %(oid)s::oid and attnum > 0 and attnotnull and not attisdropped
union all
select '23514', format('It has no partition in %%s. Create one.', partrelid::regclass),
       format('(%%s) IS NOT TRUE', coalesce(
           (select string_agg(format('(%%s)', coalesce(pg_get_partition_constraintdef(inhrelid), 'true')), ' OR ')
            from pg_inherits where inhparent = partrelid), 'false'))
from pg_partitioned_table where partrelid = %(oid)s::oid

-- name: missing_temporary_grant
select format('GRANT TEMPORARY ON DATABASE %%I TO %%I;', current_database(), current_user) as grant
where not has_database_privilege(current_database(), 'temporary')
