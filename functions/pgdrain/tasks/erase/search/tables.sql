-- name: pages
with recursive tree (oid) as (
    select %(oid)s::oid union all select inhrelid from pg_inherits join tree on inhparent = tree.oid
)
select coalesce(max(pg_relation_size(oid)), 0) / current_setting('block_size')::int as pages from tree
