-- name: written
select oid::bigint, oid::regclass::text as name,
       jsonb_build_object('INSERT', pg_stat_get_xact_tuples_inserted(oid),
                          'UPDATE', pg_stat_get_xact_tuples_updated(oid)) as rows,
       current_setting('track_counts')::bool and relkind = 'r' as is_counted
from pg_catalog.pg_class
where oid = any(coalesce(%(oids)s::oid[], (select pgdrain.written_tables())))
  and relkind in ('r', 'f') and relpersistence <> 't' and relnamespace <> 'pgdrain'::regnamespace
