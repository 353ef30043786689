-- name: scanned
select alias, c.oid::bigint, coalesce(pg_partition_root(c.oid), c.oid)::oid::bigint as whole
from unnest(%(aliases)s::text[], %(schemas)s::text[], %(names)s::text[]) given (alias, schema, name)
join pg_namespace n on n.nspname = given.schema::name,
lateral (select oid from pg_class where relname = given.name::name and relnamespace = n.oid offset 0) c

-- name: function_bodies
select coalesce(pg_get_function_sqlbody(p.oid), prosrc) as body
from pg_proc p join pg_language l on l.oid = prolang
where proname = any(%(names)s::text[]::name[]) and lanname not in ('c', 'internal')
  and pronamespace = any(array(
      select oid from pg_namespace
      where nspname = any(%(schemas)s::text[]::name[] || current_schemas(false))
        and nspname <> 'pg_catalog'))
