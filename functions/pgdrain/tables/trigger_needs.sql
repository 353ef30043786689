-- name: set_off
-- Bits of tgtype: 4 insert, 8 delete, 16 update.
with recursive tree (oid) as (
    select %(oid)s::oid union select inhrelid from pg_inherits join tree on inhparent = tree.oid
)
select distinct tgfoid::bigint from pg_trigger
where tgrelid in (table tree) and tgenabled in ('O', 'A') and not tgisinternal
  and tgtype & case %(verb)s when 'INSERT' then 4 when 'DELETE' then 8 when 'UPDATE' then 16 end > 0
  and (%(columns)s::text[] = '{}' or tgattr::int2[] <@ '{}'
       or exists (select from pg_attribute where attrelid = tgrelid and attnum = any(tgattr::int2[])
                    and attname = any(%(columns)s::text[]::name[])))

-- name: called
select p.oid::bigint from pg_proc p join pg_namespace n on n.oid = pronamespace
where proname = any(%(names)s::text[]::name[]) and nspname !~ '^(pg_|information_schema$|pgdrain$)'
limit 50

-- name: run_as_the_caller
-- Its own schema comes last, for a tenant's function that runs with that schema in the path.
select p.oid::bigint, coalesce(pg_get_function_sqlbody(p.oid), prosrc) as source,
       coalesce((select string_to_array(translate(replace(substr(setting, 13), ', ', ','), '"', ''), ',')
                 from unnest(proconfig) setting where starts_with(setting, 'search_path=')),
                current_schemas(false)::text[] || nspname::text) as path
from pg_proc p join pg_namespace n on n.oid = pronamespace
where p.oid = any(%(oids)s::oid[]) and not prosecdef

-- name: to_call
select need.* from pg_proc p, lateral (
    select 'USAGE', 'SCHEMA', pronamespace::regnamespace::text, has_schema_privilege(pronamespace, 'USAGE')
    where prorettype <> 'trigger'::regtype
    union all
    select 'EXECUTE', 'ROUTINE',
           format('%%s.%%I(%%s)', pronamespace::regnamespace, proname, oidvectortypes(proargtypes)),
           has_function_privilege(p.oid, 'EXECUTE')
    where prorettype <> 'trigger'::regtype and not has_function_privilege('public', p.oid, 'EXECUTE')
) need (privilege, kind, name, is_held)
where p.oid = any(%(oids)s::oid[])

-- name: relation
select c.oid::bigint
from unnest(coalesce(%(path)s::text[], current_schemas(false)::text[])) with ordinality as path (name, place)
join pg_namespace n on n.nspname = path.name::name and n.nspname !~ '^(pg_|information_schema$)',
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
