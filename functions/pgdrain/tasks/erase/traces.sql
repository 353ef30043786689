-- name: remove
-- Bounds that are only numbers and times stay, because there are many, and they name nobody.
with recursive above (oid) as (
    select unnest(%(oids)s::oid[])
    union
    select confrelid from pg_constraint join above on conrelid = above.oid where contype = 'f'
), near (oid) as (
    table above union select inhrelid from pg_inherits join near on inhparent = near.oid
), near_runs as (
    select run_id from pgdrain.leaves where relid in (select oid::bigint from near)
    union
    select id from pgdrain.runs where kind = 'restore'
), gone as (
    delete from pgdrain.blocked_rows
    where id in (select b.id from pgdrain.blocked_rows b
                 join jsonb_each_text(%(deleting)s) as steps (name, table_oid)
                     on table_oid::oid = coalesce(pg_partition_root(relid::oid), relid::oid)
                 join pgdrain.erasure_parents on step = name and request_id = any(%(requests)s::bigint[])
                 where jsonb_path_query_array(row, '$.*') @> b.key
                   and (select array_agg(attname::text) from pg_index join pg_attribute
                            on attrelid = indrelid and attnum = any(indkey)
                        where indrelid = table_oid::oid and indisprimary)
                       <@ array(select key from jsonb_each(row) where b.key @> value))
    returning id
), blocked as (
    update pgdrain.blocked_rows set reason = pgdrain.without_values(error_class, reason, %(removed)s)
    where run_id in (table near_runs) and id not in (table gone)
      and reason <> pgdrain.without_values(error_class, reason, %(removed)s)
)
update pgdrain.ranges g
set error = pgdrain.without_values(error_class, error, %(removed)s),
    lo = case when not is_spent then lo end, hi = case when not is_spent then hi end,
    checkpoint = case when not is_spent then checkpoint end
from (select o.id, is_over and leaf_id is not null and jsonb_path_exists(
                 jsonb_build_array(o.lo, o.hi, o.checkpoint), '$.** ? (@ like_regex "[^-+0-9:. ]")') as is_spent
      from pgdrain.ranges o join pgdrain.runs r on r.id = run_id
      where run_id in (table near_runs) and o.state <> 'leased') found
where g.id = found.id and (is_spent or error <> pgdrain.without_values(error_class, error, %(removed)s))
