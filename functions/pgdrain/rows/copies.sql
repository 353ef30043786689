-- name: are_recorded
select from pg_class c join pg_namespace n on n.oid = relnamespace
where (nspname, relname) = ('pgdrain', 'copies')
  and has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select')

-- name: find
select copy::oid::bigint as oid, original::oid::bigint, false as has_changes from pgdrain.copies
where original = any(%(oids)s::oid[]::regclass[])
  and exists (select from pg_class where oid = copy and relkind in ('r', 'p') and not relispartition)
union
select objoid::bigint, c.oid::bigint, ending <> ''
from pg_class c join pg_namespace n on n.oid = relnamespace,
     unnest('{"",_scrubbed,_unlinked}'::text[]) ending,
     (select * from pg_description
      where classoid = 'pg_class'::regclass and objsubid = 0 and starts_with(description, %(comment)s)) d
where c.oid = any(%(oids)s::oid[])
  and description = format('%%s, from "%%s"."%%s"', %(comment)s::text, replace(nspname, '"', '""'),
                           replace(relname || ending, '"', '""'))
order by 1, 2

-- name: note_detached
insert into pgdrain.copies
values (%(partition)s::oid, coalesce(pg_partition_root(%(table)s::oid), %(table)s::oid))
on conflict do nothing
