-- name: are_recorded
select from pg_class
where relnamespace = to_regnamespace('pgdrain') and relname = 'copies'
  and has_schema_privilege(relnamespace, 'usage') and has_table_privilege(oid, 'select')

-- name: find
-- A table that has taken the original's name counts as the original, unless that is asked for too.
select distinct on (copy, c.oid) copy::oid::bigint as oid, c.oid::bigint as original, columns, has_changes
from pgdrain.copies join pg_class c
    on c.oid = original or (label = format('%%s.%%I', relnamespace::regnamespace, relname)
                            and original::oid <> all(%(oids)s::oid[]))
where c.oid = any(%(oids)s::oid[]) and copy::oid <> all(%(oids)s::oid[])
  and exists (select from pg_class where oid = copy and relkind in ('r', 'p') and not relispartition)
order by copy, c.oid

-- name: note
select pgdrain.note_copy(%(copy)s::oid, %(original)s::oid, %(has_changes)s)
