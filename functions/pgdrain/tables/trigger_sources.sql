-- name: reacting
-- Bits of tgtype: 4 insert, 8 delete, 16 update.
with recursive tree (oid) as (
    select %(oid)s::oid union select inhrelid from pg_inherits join tree on inhparent = tree.oid
)
select distinct tgname::text as name, tgfoid::bigint as function, '' as rule,
       nspname::text as schema, relname::text as "table",
       array_remove(string_to_array(encode(tgargs, 'escape'), '\000'), '') as arguments,
       tgoldtable is not null as has_old_table,
       coalesce(substring(pg_get_triggerdef(t.oid) from ' WHEN \((.*)\) EXECUTE '), '') as condition
from pg_trigger t, pg_class c join pg_namespace n on n.oid = relnamespace
where c.oid = %(oid)s::oid and tgrelid in (table tree) and tgenabled in ('O', 'A') and not tgisinternal
  and tgtype & case %(verb)s when 'INSERT' then 4 when 'DELETE' then 8 when 'UPDATE' then 16 end > 0
  and (%(columns)s::text[] = '{}' or tgattr::int2[] <@ '{}'
       or exists (select from pg_attribute where attrelid = tgrelid and attnum = any(tgattr::int2[])
                    and attname = any(%(columns)s::text[]::name[])))
union all
select rulename::text, 0, pg_get_ruledef(oid), '', '', '{}', false, '' from pg_rewrite
where ev_class = %(oid)s::oid and ev_enabled in ('O', 'A')
  and ev_type::text = case %(verb)s when 'UPDATE' then '2' when 'INSERT' then '3' when 'DELETE' then '4' end
order by 1

-- name: with_names
select p.oid::bigint from pg_proc p join pg_namespace n on n.oid = pronamespace
where proname = any(%(names)s::text[]::name[]) and nspname !~ '^(pg_|information_schema$|pgdrain$)'
limit 50

-- name: functions
-- Its own schema comes last, for a tenant's function that runs with that schema in the path.
select p.oid::bigint, coalesce(pg_get_function_sqlbody(p.oid), prosrc) as source,
       coalesce((select string_to_array(translate(replace(substr(setting, 13), ', ', ','), '"', ''), ',')
                 from unnest(proconfig) setting where starts_with(setting, 'search_path=')),
                current_schemas(false)::text[] || nspname::text) as path,
       prosecdef as runs_as_its_owner, lanname::text as language
from pg_proc p join pg_namespace n on n.oid = pronamespace join pg_language l on l.oid = prolang
where p.oid = any(%(oids)s::oid[])

-- name: relation
select c.oid::bigint
from unnest(coalesce(%(path)s::text[], current_schemas(false)::text[])) with ordinality as path (name, place)
join pg_namespace n on n.nspname = path.name::name and n.nspname !~ '^(pg_|information_schema$)',
lateral (select oid from pg_class
         where relname = %(name)s::text::name and relnamespace = n.oid and relkind not in ('i', 'I', 'c')
         offset 0) c
order by place limit 1
