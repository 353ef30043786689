-- name: set_off
-- Bits of tgtype: 4 insert, 8 delete, 16 update.
with recursive tree (oid) as (
    select %(oid)s::oid union select inhrelid from pg_inherits join tree on inhparent = tree.oid
)
select distinct prosrc, nspname
from pg_trigger join pg_proc p on p.oid = tgfoid join pg_namespace n on n.oid = pronamespace
where tgrelid in (table tree) and tgenabled in ('O', 'A') and not tgisinternal and not prosecdef
  and tgtype & case %(verb)s when 'INSERT' then 4 when 'DELETE' then 8 when 'UPDATE' then 16 end > 0
  and (%(columns)s::text[] = '{}' or tgattr::int2[] <@ '{}'
       or exists (select from pg_attribute where attrelid = tgrelid and attnum = any(tgattr::int2[])
                    and attname = any(%(columns)s::text[]::name[])))

-- name: called
select coalesce(pg_get_function_sqlbody(p.oid), prosrc), nspname
from pg_proc p join pg_namespace n on n.oid = pronamespace
where proname = any(%(names)s::text[]::name[]) and not prosecdef
  and nspname !~ '^(pg_|information_schema$|pgdrain$)'
limit 50

-- name: relation
select c.oid::bigint
from unnest(case when %(schema)s::text is null then current_schemas(false) || %(fallback)s::text::name
                 else array[%(schema)s::text::name] end) with ordinality as path (name, place)
join pg_namespace n on n.nspname = path.name and n.nspname !~ '^(pg_|information_schema$)',
lateral (select oid from pg_class
         where relname = %(name)s::text::name and relnamespace = n.oid and relkind not in ('i', 'I', 'c')
         offset 0) c
order by place limit 1

-- name: needed
with wanted (oid, privilege) as (
    select %(oid)s::oid, %(privilege)s::text
    union
    select refobjid, 'USAGE'
    from pg_attrdef f join pg_depend on (classid, objid) = ('pg_attrdef'::regclass, f.oid)
    join pg_class s on (refclassid, refobjid) = ('pg_class'::regclass, s.oid) and s.relkind = 'S'
    where adrelid = %(oid)s::oid and %(privilege)s = 'INSERT'
)
select need.* from wanted join pg_class c using (oid),
lateral (select ' (' || string_agg(quote_ident(attname), ', ' order by attnum) || ')' as listed,
                bool_and(has_column_privilege(c.oid, attnum, 'UPDATE')) as may_update
         from pg_attribute
         where attrelid = c.oid and attnum > 0 and attname = any(%(columns)s::text[]::name[])) own,
lateral (values
    ('USAGE', 'SCHEMA', relnamespace::regnamespace::text, has_schema_privilege(relnamespace, 'USAGE')),
    (wanted.privilege || coalesce(listed, ''),
     case relkind when 'S' then 'SEQUENCE' else 'TABLE' end,
     format('%%s.%%I', relnamespace::regnamespace, relname),
     case when wanted.privilege = 'USAGE' then relkind <> 'S' or has_sequence_privilege(c.oid, 'USAGE')
          when wanted.privilege = 'DELETE' then has_table_privilege(c.oid, 'DELETE')
          else coalesce(may_update, has_any_column_privilege(c.oid, wanted.privilege)) end)
) need (privilege, kind, name, is_held)
