-- name: unkeyed_columns
-- Letter case and underscores do not count, so orgId is like org_id. A plain id is a table's own.
select format('%%s.%%I', relnamespace::regnamespace, relname) as "table", attname as "column"
from pg_class c join pg_attribute on attrelid = c.oid and attnum > 0 and not attisdropped
where relkind in ('r', 'p') and not relispartition
  and relnamespace in (select relnamespace from pg_class where oid = any(%(reached)s::oid[]))
  and lower(replace(attname, '_', '')) in (select lower(replace(name, '_', ''))
                                           from unnest(%(names)s::text[]) name where name ~* '.id$')
  and not exists (select from pg_constraint
                  where conrelid = c.oid and attnum = any(conkey)
                    and (contype = 'f' or contype = 'p' and c.oid = any(%(reached)s::oid[])
                                          and cardinality(conkey) = 1))
order by 1, 2 limit 100
