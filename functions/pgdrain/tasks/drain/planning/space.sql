-- name: size
select coalesce(sum(pg_total_relation_size(oid)), 0)::bigint as bytes,
       coalesce(sum(greatest(reltuples, 0)), 0)::bigint as rows
from pg_class where oid = any(%(oids)s::oid[]) and relkind = 'r'
