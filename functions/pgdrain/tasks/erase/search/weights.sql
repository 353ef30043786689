-- name: pages
with recursive tree (top, oid) as (
    select oid, oid from unnest(%(oids)s::oid[]) oid
    union all
    select top, inhrelid from pg_inherits join tree on inhparent = tree.oid
)
select top::bigint as oid, (coalesce(sum(pg_relation_size(oid)), 0) / current_setting('block_size')::int)::bigint as pages
from tree group by top
