-- name: parent
select relowner::regrole::text as owner, attname::text as "column", format_type(atttypid, -1) as type,
       partdefid <> 0 as has_default
from pg_partitioned_table join pg_class c on c.oid = partrelid
join pg_attribute on (attrelid, attnum) = (partrelid, partattrs[0])
where partrelid = %(oid)s::oid
