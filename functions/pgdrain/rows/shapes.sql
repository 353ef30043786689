-- name: unique_keys
select array_agg(attname::text order by place) as columns, bool_and(attnotnull) as is_never_null
from pg_index i, unnest(i.indkey::int2[]) with ordinality as k (attnum, place)
join pg_attribute a on (a.attrelid, a.attnum) = (%(oid)s::oid, k.attnum)
where indrelid = %(oid)s::oid and indisunique and indisvalid and indpred is null and indexprs is null
  and place <= indnkeyatts
group by indexrelid, indisprimary, indnkeyatts
order by indisprimary desc, indnkeyatts, indexrelid

-- name: never_null
-- A NOT NULL that is NOT VALID leaves the old nulls in place.
select attname::text from pg_attribute
where attrelid = any(%(oids)s::oid[]) and attnum > 0 and not attisdropped
group by attname
having bool_and(attnotnull and not exists (
    select from pg_constraint
    where conrelid = attrelid and contype = 'n' and not convalidated and conkey[1] = attnum))

-- name: declared_type
select format_type(oid, %(modifier)s) as declared from pg_type
where oid = to_regtype(%(name)s) and typtype <> 'p'

-- name: has_index
select from pg_index where indrelid = %(oid)s::oid limit 1

-- name: missing_temporary_grant
select format('GRANT TEMPORARY ON DATABASE %%I TO %%I;', current_database(), current_user) as grant
where not has_database_privilege(current_database(), 'temporary')

-- name: has_schema
select from pg_namespace where nspname = %(name)s::text::name

-- name: comment
select obj_description(%(oid)s::oid, 'pg_class') as comment
