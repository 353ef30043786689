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

-- name: set_on_delete
-- Since PostgreSQL 15, confdelsetcols can name some of the key's columns.
select attname::text as name,
       coalesce(case when confdeltype = 'd' then coalesce(pg_get_expr(adbin, adrelid), pg_get_expr(typdefaultbin, 0)) end,
                'NULL') as value
from pg_constraint k
join pg_attribute on attrelid = conrelid and attnum = any(conkey)
join pg_type t on t.oid = atttypid
left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
where k.oid = %(key)s::oid and coalesce(nullif(to_jsonb(k) -> 'confdelsetcols', 'null') @> to_jsonb(attnum), true)
order by attnum
